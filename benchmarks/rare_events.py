"""Steering against discarding, on non-linear events of 20 normals whose probability is known."""

import argparse
import sys

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from scipy import integrate, optimize, stats

from benchmarks._timing import describe_machine
from tableball.forms import Sampler

DIMENSIONS = 20
CURVATURE = 0.1


def paraboloid_threshold(chance):
    """Return the height that is exceeded with this chance, by integrating over the radius."""

    def log_excess(height):
        def integrand(q):
            return stats.chi2.pdf(q, DIMENSIONS - 1) * stats.norm.sf(height + CURVATURE * q)

        return np.log(integrate.quad(integrand, 0, 150, epsabs=0)[0] / chance)

    return optimize.brentq(log_excess, -2, 8)


# Each event's score, and the threshold that the score exceeds with a given chance.
EVENTS = {
    "near a point": (
        lambda z: -((z - 1) ** 2).sum(axis=1),
        lambda chance: -stats.ncx2.ppf(chance, DIMENSIONS, DIMENSIONS),
    ),
    "outside a sphere": (
        lambda z: (z**2).sum(axis=1),
        lambda chance: stats.chi2.isf(chance, DIMENSIONS),
    ),
    "inside a paraboloid": (
        lambda z: z[:, 0] - CURVATURE * (z[:, 1:] ** 2).sum(axis=1),
        paraboloid_threshold,
    ),
}
DRAWS = {1e-4: 10_000, 1e-8: 19_000}  # at each level
MAX_CALLS = 200_000


def steer(score, threshold, chance, seed):
    """Return one run's estimate over the truth, its calls, and whether its interval covers."""
    calls = []

    def generate(noise):
        calls.append(len(noise))
        return score(noise)

    estimate = (
        Sampler.from_noise(generate, DIMENSIONS)
        .steer("x", threshold, draws=DRAWS[chance], max_calls=MAX_CALLS, random_seed=seed)
        .probability
    )
    low, high = estimate.interval(0.9)
    return estimate.value / chance, sum(calls), low <= chance <= high


def main():
    """Print the figures for each event, and exit with 1 if any misses its target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)

    headings = ("chance", "most calls", "rms error", "fewer calls", "within 1.5×", "covered")
    table = Table("event", *(Column(heading, justify="right") for heading in headings))
    met = True
    for chance in DRAWS:
        for name, (score, threshold_for) in EVENTS.items():
            threshold = threshold_for(chance)
            ratios, calls, covered = np.transpose(
                [steer(score, threshold, chance, s) for s in seeds]
            )
            squares = (ratios - 1) ** 2
            # Discarding is binomial: n calls have a squared relative error of (1 - p) / (n p).
            saving = (1 - chance) / chance / squares.mean() / calls.mean()
            close = np.mean(np.abs(np.log(ratios + 1e-300)) < np.log(1.5))
            met &= saving >= 20 and close >= 0.9 and covered.mean() >= 0.85
            table.add_row(
                name,
                f"{chance:.0e}",
                f"{calls.max():,.0f}",
                f"{np.sqrt(squares.mean()):.1%}",
                f"{saving:,.0f}× ± {stats.sem(squares) / squares.mean():.0%}",
                f"{close:.1%}",
                f"{covered.mean():.1%}",
            )
    Console(width=110).print(
        __doc__,
        table,
        f"{len(seeds)} seeds. 'Fewer calls' compares with discarding at the same error.",
        "Targets: 20× fewer calls, 90% of runs within 1.5×, 85% covered by their 90% intervals: "
        + ("all met." if met else "NOT all met."),
        describe_machine("numpy", "scipy"),
        sep="\n",
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
