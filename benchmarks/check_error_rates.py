"""How often is `tb.check` wrong? A seeded study on chains whose truth is known.

    python benchmarks/check_error_rates.py [--runs 400] [-k TEXT ...]

Prints a Markdown table, and exits with status 1 if a row misses its target.
"""

import argparse
import math
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np
from scipy import special, stats

import tableball as tb
from benchmarks import check_models as models
from benchmarks.check_models import CHAINS, autoregressive

# Rows that are slow get this part of the runs.
MODEL_EFFORT = 0.4
WIDE_EFFORT = 0.1
TOLERANCE = 0.15

TARGETS = {
    "fail ≤ 1%": lambda share: share["fail"] <= 0.01,
    "fail ≤ 1%, pass ≥ 98%": lambda share: share["fail"] <= 0.01 and share["pass"] >= 0.98,
    "fail ≥ 95%": lambda share: share["fail"] >= 0.95,
    "fail ≥ 90%": lambda share: share["fail"] >= 0.90,
    "never pass": lambda share: share["pass"] == 0,
    "always inconclusive": lambda share: share["inconclusive"] == 1,
}
SAFE, ACCEPTED, CAUGHT, PROBABLY_CAUGHT, NEVER_ACCEPTED, WITHHELD = TARGETS

# For each family: its distribution given an array of ones, and the map from a standard normal.
FAMILIES = {
    "normal": (lambda one: stats.norm(0, one), lambda z: z),
    "skewed": (lambda one: stats.lognorm(one), np.exp),
    "heavy-tailed": (lambda one: stats.cauchy(0, one), lambda z: -1 / np.tan(np.pi * uniform(z))),
    "discrete": (lambda one: stats.poisson(3 * one), lambda z: discrete(stats.poisson(3), z)),
    "2% state": (lambda one: stats.bernoulli(0.02 * one), lambda z: uniform(z) < 0.02),
    "0.1% state": (lambda one: stats.bernoulli(0.001 * one), lambda z: uniform(z) < 0.001),
}
uniform = special.ndtr


def discrete(distribution, z):
    """Map standard normals to a distribution on 0, 1, 2, ... with a short tail."""
    return special.ndtri(distribution.cdf(np.arange(30))).searchsorted(z)


def draws_for(ess, rho):
    """Return the length at which AR(1) chains have this effective sample size."""
    return round(ess * (1 + rho) / (1 - rho) / CHAINS)


def correct(rng, family, rho, draws, variables, chains=CHAINS):
    """Draw from the reference itself."""
    distribution, transform = FAMILIES[family]
    z = autoregressive(rng, rho, draws, variables, chains)
    return transform(z), distribution(np.ones(variables))


def sticky(rng, family, rho, draws, variables):
    """Repeat the last draw with probability `rho`, as a sampler that rejects would."""
    values, reference = correct(rng, family, 0, draws, variables)
    steps = np.where(rng.random(values.shape) < rho, 0, np.arange(draws)[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(steps, axis=1), axis=1), reference


def metropolis(rng, reference, log_density, step, draws=1000):
    """Run random-walk Metropolis from the target, which lingers in a heavy tail."""
    values = np.empty((draws, CHAINS))
    x = reference.rvs(CHAINS, random_state=rng)
    jumps, slack = step * rng.standard_normal(values.shape), rng.exponential(size=values.shape)
    for i in range(draws):
        proposal = x + jumps[i]
        values[i] = x = np.where(log_density(x) - log_density(proposal) < slack[i], proposal, x)
    return values.T, reference


def reordered(rng, resample):
    """Hide the slowness of correct draws: resample 1,000 of them, or shuffle a random walk."""
    if resample:
        return rng.choice(rng.standard_normal(1000), (CHAINS, 1000)), stats.norm()
    values, reference = metropolis(rng, stats.norm(), lambda x: -(x**2) / 2, step=3)
    return rng.permutation(values.ravel()).reshape(values.shape), reference


def joint(rng, rho, draws, variables, sampled, exact=0.8):
    """Draw normals whose first two have the `sampled` correlation, and should have `exact`."""
    z = autoregressive(rng, rho, draws, variables)
    z[..., 1] = sampled * z[..., 0] + np.sqrt(1 - sampled**2) * z[..., 1]
    covariance = np.eye(variables)
    covariance[0, 1] = covariance[1, 0] = exact
    return z, stats.multivariate_normal(cov=covariance)


def distorted(rng, rho, shift=0.0, scale=1.0):
    """Draw one normal variable at ESS 1,000, with the wrong mean or sd."""
    return shift + scale * autoregressive(rng, rho, draws_for(1000, rho))[..., 0], stats.norm()


def shifted_as_reported(rng, rho):
    """Shift draws by what the report on a like run calls detectable."""
    values, reference = distorted(rng, rho)
    shift = tb.check({"x": values}, {"x": reference}).table.loc["x", "detectable"]
    return distorted(rng, rho, shift)


def frozen(rng, family, chains):
    """Freeze the first few chains where they started."""
    values, reference = correct(rng, family, 0.5, 1000, 1)
    values[:chains] = values[:chains, :1]
    return values, reference


def missed_mode(rng, rho, draws, middle):
    """Never visit a mode that holds 20%, and lies to one side or between two others."""
    centres = np.array([-8.0, 8.0, 0.0 if middle else 16.0])
    reference = stats.Mixture([stats.Normal(mu=mu) for mu in centres], weights=[0.4, 0.4, 0.2])
    z = autoregressive(rng, rho, draws, 2)
    return np.where(z[..., 0] < 0, *centres[:2]) + z[..., 1], reference


def against_run(rng, make, trusted):
    """Hold one maker's draws against another's, in place of its reference."""
    return make(rng)[0], trusted(rng)[0]


def unconverged(rng, apart):
    """Draw normal chains, the first of which lies `apart` sds from the others."""
    z = autoregressive(rng, 0.5, 1000)
    z[0] += apart
    return z, None


def approximate(rng, family, shift, stretch, rho=0.0, variables=1):
    """Shift a family's draws by so many sds, and stretch them. With no sd, quartiles give one."""
    values, reference = correct(rng, family, rho, draws_for(4000, rho), variables)
    centre, unit = reference.mean(), reference.std()
    if not np.isfinite(unit).all():
        centre, unit = reference.median(), np.ptp(reference.interval(0.5), axis=0) / 1.349
    return centre + shift * unit + stretch * (values - centre), reference


def approximate_count(rng, family, shift):
    """Draw a count or a bit whose mean is too high by so many sds."""
    reference = family(0.3)
    mean = 0.3 + shift * reference.std()
    return family(mean).rvs((CHAINS, 1000), random_state=rng), reference


def approximate_joint(rng, sampled, error):
    """Draw two correlated normals, which are shifted and stretched in opposite directions."""
    z, reference = joint(rng, 0, 1000, 2, sampled)
    errors = np.array([error, -error])
    return errors + (1 + errors) * z, reference


def approximate_run(rng, shift):
    """Hold shifted draws against an autocorrelated run."""
    return approximate(rng, "normal", shift, 1)[0], autoregressive(rng, 0.5, 2500)


@dataclass(frozen=True)
class Row:
    """A way to make draws and their reference, and the verdicts that it should get."""

    name: str
    target: str
    make: Callable
    effort: float
    tolerance: float | None = None

    def verdicts(self):
        """Yield the verdict on one run after another. The row's name seeds them."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        while True:
            values, reference = self.make(rng)
            draws = values if isinstance(values, dict) else {"x": values}
            if not isinstance(reference, tb.Posterior):
                reference = {"x": reference}
            options = {"var_names": list(draws), "random_seed": rng}
            yield tb.check(draws, reference, self.tolerance, **options).verdict

    def run(self, runs):
        """Return the share of each verdict."""
        counts = Counter(islice(self.verdicts(), runs))
        return Counter({verdict: count / runs for verdict, count in counts.items()})


def row(name, target, make, /, tolerance=None, **arguments):
    """Bind a generator's arguments."""
    effort = MODEL_EFFORT if make.__module__ == models.__name__ else 1.0
    effort = WIDE_EFFORT if arguments.get("variables", 1) > 100 else effort
    return Row(name, target, partial(make, **arguments), effort, tolerance)


def correct_rows() -> Iterator[Row]:
    """Yield the rows that measure false alarms. ESS 400 is the hardest case that must pass."""
    for variables in (1, 200):
        for family, rho in product(FAMILIES, (0, 0.5, 0.9)):
            name = f"correct {family}, ρ {rho}, ESS 400, {variables} variables"
            size = {"draws": draws_for(400, rho), "variables": variables}
            yield row(name, ACCEPTED, correct, family=family, rho=rho, **size)
        size = {"draws": 1000, "variables": variables}
        for rho in (0, 0.9, 0.99):
            name = f"correct normal, ρ {rho}, 4 × 1,000, {variables} variables"
            yield row(name, SAFE if rho else ACCEPTED, correct, family="normal", rho=rho, **size)
        for rho, chains, draws in ((0.9, 1, 1000), (0.99, 40, 50)):
            name = f"correct normal, ρ {rho}, {chains} × {draws:,}, {variables} variables"
            layout = {"chains": chains, "draws": draws, "variables": variables}
            yield row(name, SAFE, correct, family="normal", rho=rho, **layout)
        for family in ("normal", "discrete", "2% state"):
            name = f"correct {family}, 90% repeats, 4 × 1,000, {variables} variables"
            yield row(name, SAFE, sticky, family=family, rho=0.9, **size)
    for variables, rho in product((2, 200), (0, 0.9)):
        name = f"correct joint normal, ρ {rho}, ESS 400, {variables} variables"
        size = {"draws": draws_for(400, rho), "variables": variables}
        yield row(name, ACCEPTED, joint, rho=rho, sampled=0.8, **size)
    for name, target, reference, log_density in (
        ("normal", SAFE, stats.norm(), lambda x: -(x**2) / 2),
        ("t(3)", SAFE, stats.t(3), lambda x: -2 * np.log1p(x**2 / 3)),
        # Here the walk's autocorrelation time is infinite, and most runs do miss the tails.
        ("Cauchy", SAFE, stats.cauchy(), lambda x: -np.log1p(x**2)),
    ):
        walk = {"reference": reference, "log_density": log_density, "step": 3}
        yield row(f"correct {name} by Metropolis, 4 × 1,000", target, metropolis, **walk)
    yield row("correct normal, resampled", SAFE, reordered, resample=True)
    yield row("correct normal by Metropolis, shuffled", SAFE, reordered, resample=False)
    for dimensions, walk in product((1, 2, 3, 4), (False, True)):
        name = f"correct quadrature in {dimensions} dimensions, {'walk' if walk else 'jumps'}"
        target = SAFE if walk else ACCEPTED
        yield row(name, target, models.logistic, dimensions=dimensions, walk=walk)
    yield from joint_rows("correct", ACCEPTED, lost=False)


def joint_rows(label, target, lost) -> Iterator[Row]:
    """Yield the rows whose dependence is all but invisible in pairs."""
    for rho in (0, 0.9):
        size = {"rho": rho, "draws": draws_for(1000, rho), "lost": lost}
        for reference in ("model", "subset", "SciPy"):
            name = f"{label} constraint among 20, {reference}, ρ {rho}, ESS 1,000"
            yield row(name, target, models.constrained, size=20, reference=reference, **size)
        for bits in (3, 6):
            name = f"{label} parity among {bits}, ρ {rho}, ESS 1,000"
            yield row(name, target, models.parity, size=bits, **size)


def wrong_rows() -> Iterator[Row]:
    """Yield the rows that measure power."""
    for rho in (0, 0.5, 0.9):
        where = f"ρ {rho}, ESS 1,000"
        yield row(f"mean off by 0.2 sd, {where}", CAUGHT, distorted, rho=rho, shift=0.2)
        yield row(f"sd 15% too large, {where}", CAUGHT, distorted, rho=rho, scale=1.15)
        yield row(f"sd 15% too small, {where}", CAUGHT, distorted, rho=rho, scale=0.85)
        name = f"mean off by what is called detectable, {where}"
        yield row(name, PROBABLY_CAUGHT, shifted_as_reported, rho=rho)
    for variables, rho in product((2, 200), (0, 0.9)):
        name = f"correlation 0.8 lost, ρ {rho}, ESS 400, {variables} variables"
        size = {"draws": draws_for(400, rho), "variables": variables}
        yield row(name, CAUGHT, joint, rho=rho, sampled=0, **size)
    for family, chains in product(("normal", "discrete"), (4, 1)):
        name = f"frozen {family}, {chains} of 4 chains"
        yield row(name, NEVER_ACCEPTED, frozen, family=family, chains=chains)
    for middle, rho, draws in product((False, True), (0, 0.9), (50, 1000)):
        name = f"missed {'middle' if middle else 'outer'} mode of 20%, ρ {rho}, 4 × {draws:,}"
        yield row(name, NEVER_ACCEPTED, missed_mode, rho=rho, draws=draws, middle=middle)
    yield from joint_rows("lost", CAUGHT, lost=True)
    for dimensions in (1, 4):
        name = f"one stray draw, quadrature in {dimensions} dimensions"
        yield row(name, CAUGHT, models.stray, dimensions=dimensions)


def trusted_rows() -> Iterator[Row]:
    """Yield the rows whose reference is another run."""

    def pair(name, target, make, trusted):
        return row(f"trusted run: {name}", target, against_run, make=make, trusted=trusted)

    for family, rho in product(("normal", "heavy-tailed", "discrete", "2% state"), (0, 0.9)):
        # The run is the noisier side, so that its noise decides the verdict.
        draws = partial(correct, family=family, rho=0, draws=1000, variables=1)
        run = partial(draws, rho=rho, draws=draws_for(600, rho))
        target = (
            SAFE if family == "2% state" else ACCEPTED
        )  # a dozen visits may be too few to judge
        yield pair(f"correct {family}, run at ρ {rho}, ESS 600", target, draws, run)
    for family in ("discrete", "2% state", "0.1% state"):
        draws = partial(correct, family=family, rho=0, draws=1000, variables=1)
        run = partial(sticky, family=family, rho=0.9, draws=2500, variables=1)
        yield pair(f"correct {family}, run with 90% repeats", SAFE, draws, run)
    run = partial(joint, rho=0.9, draws=draws_for(600, 0.9), variables=3, sampled=0.8)
    draws = partial(run, rho=0, draws=1000)
    yield pair("correct joint normal, run at ρ 0.9, ESS 600", ACCEPTED, draws, run)
    yield pair("correlation 0.8 lost", CAUGHT, partial(draws, sampled=0), run)

    def long_run(rng):
        return autoregressive(rng, 0.5, 2500)[..., 0], None

    yield pair("mean off by 0.25 sd", CAUGHT, partial(distorted, rho=0, shift=0.25), long_run)
    yield pair("sd 20% too large", CAUGHT, partial(distorted, rho=0, scale=1.2), long_run)
    draws = partial(correct, family="normal", rho=0, draws=1000, variables=1)
    yield pair("one of its chains is 1 sd off", WITHHELD, draws, partial(unconverged, apart=1))
    yield pair("its ESS is 20", WITHHELD, draws, partial(draws, rho=0.99))


def tolerance_rows() -> Iterator[Row]:
    """Yield the rows with a tolerance. The hardest draws that must pass lie at its very edge."""

    def tolerant(name, target, make, **arguments):
        return row(f"tolerance: {name}", target, make, tolerance=TOLERANCE, **arguments)

    edge, beyond = TOLERANCE, 2 * TOLERANCE
    for family, sign in product(("normal", "skewed", "heavy-tailed"), (1, -1)):
        # A positive variable may be shifted up and narrowed, but the reverse leaves its support.
        if sign < 0 or family != "skewed":
            name = f"{family} at the edge, {'wide' if sign > 0 else 'narrow'}"
            errors = {"shift": edge, "stretch": 1 + sign * edge}
            yield tolerant(name, ACCEPTED, approximate, family=family, **errors)
    errors = {"family": "normal", "shift": -edge, "stretch": 1 + edge}
    yield tolerant("normal at the edge, ρ 0.5", ACCEPTED, approximate, rho=0.5, **errors)
    for label, target, error in (("at the edge", ACCEPTED, edge), ("at twice it", CAUGHT, beyond)):
        for family in (stats.bernoulli, stats.poisson):
            name = f"{family.name} {label}"
            yield tolerant(name, target, approximate_count, family=family, shift=error)
        yield tolerant(f"against a run, {label}", target, approximate_run, shift=error)
    yield tolerant("joint at the edge", ACCEPTED, approximate_joint, sampled=0.8, error=edge)
    for family in ("normal", "skewed", "heavy-tailed"):
        name = f"{family} shifted by twice it"
        yield tolerant(name, CAUGHT, approximate, family=family, shift=beyond, stretch=1)
    for stretch in (1 - beyond, 1 + beyond):
        name = f"normal stretched by {stretch:g}"
        yield tolerant(name, CAUGHT, approximate, family="normal", shift=0, stretch=stretch)
    yield tolerant("correlation 0.8 lost", CAUGHT, approximate_joint, sampled=0, error=0)
    yield tolerant("missed middle mode", CAUGHT, missed_mode, rho=0, draws=1000, middle=True)


def all_rows() -> list[Row]:
    """Return every row of the study."""
    return [*wrong_rows(), *correct_rows(), *trusted_rows(), *tolerance_rows()]


def main():
    """Run the study."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=400, help="runs for each quick row")
    parser.add_argument(
        "-k", nargs="+", default=[""], help="only rows whose names hold one of these"
    )
    options = parser.parse_args()

    rows = [each for each in all_rows() if any(text in each.name for text in options.k)]
    print(
        "| draws | runs | pass | inconclusive | fail | target | met |\n|---|"
        + "--:|" * 4
        + "---|---|"
    )
    missed = 0
    for each in rows:
        runs = math.ceil(options.runs * each.effort)
        share = each.run(runs)
        met = TARGETS[each.target](share)
        missed += not met
        cells = [f"{share[verdict]:.1%}" for verdict in ("pass", "inconclusive", "fail")]
        cells = [each.name, str(runs), *cells, each.target, "yes" if met else "NO"]
        print("|", " | ".join(cells), "|", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
