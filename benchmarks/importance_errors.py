"""Are the errors that importance sampling states honest? A seeded study on known posteriors.

    python benchmarks/importance_errors.py [-k TEXT] [--models N] [--verbose]

Means and quantiles are judged by `numerical_error`, the log evidence by `log_evidence_error`, and
draws by their binomial error. Prints a Markdown table. Exits with status 1 unless 99% of the
answered models have every figure within four stated errors, and no figure is off by ten.
"""

import argparse
import sys
import zlib
from dataclasses import dataclass, field

import numpy as np
import pymc as pm

import tableball as tb
from benchmarks.importance_models import FAMILIES
from benchmarks.importance_truths import PROBABILITIES

CLOSE, FAR = 4, 10  # in stated errors
LEAST_SHARE_CLOSE = 0.99
TOLERANCES = (0.05, 0.03, 0.02, 0.05, 0.03, 0.02, 0.01)
DRAW_EVERY = 4  # the draws of one model in so many are checked
DRAWS = 2000
# The share of this many draws below a quantile is near enough to normal to be judged as one.
DRAW_ERRORS = np.sqrt(PROBABILITIES * (1 - PROBABILITIES) / DRAWS)
DRAW_LIMIT = 5


@dataclass
class Outcome:
    """What became of one model: how many errors each figure is off by, and what was refused."""

    name: str
    route: str = "refused"
    figures: dict = field(default_factory=dict)
    draws: list = field(default_factory=list)
    refusals: list = field(default_factory=list)

    @property
    def worst(self):
        """The most stated errors by which a figure is off."""
        return max(self.figures.values(), default=0.0)

    def record(self, label, gap, error):
        """Note a figure. One that is not a number is infinitely wrong."""
        self.figures[label] = float(np.nan_to_num(abs(gap) / error, nan=np.inf, posinf=np.inf))

    def ask(self, query, *arguments, **options):
        """Return the answer to a query, or note its refusal and return None."""
        try:
            return query(*arguments, **options)
        except tb.NoExactSolution as refusal:
            self.refusals.append(str(refusal).splitlines()[0])
            return None

    def __str__(self):
        worst = max(self.figures, key=self.figures.get, default=None)
        verdict = f"{worst} is off by {self.worst:.1f} errors" if worst else self.route
        return "; ".join([f"{self.name}: {verdict}", *self.refusals])


def generate(family, index):
    """Return a model, the function that computes its truth, and the generator that made them."""
    rng = np.random.default_rng([zlib.crc32(family.encode()), index])
    with pm.Model() as model:
        find_truth = FAMILIES[family][0](rng)
    return model, find_truth, rng


def compare_marginals(outcome, posterior, truth):
    """Record each mean and quantile that the posterior will give."""
    for name in sorted({name for name, _ in truth.summaries}):
        summaries = {j: each for (other, j), each in truth.summaries.items() if other == name}
        marginal = outcome.ask(posterior.__getitem__, name)
        if marginal is None:
            continue
        answers = {"mean": outcome.ask(marginal.mean)}
        answers |= {f"{p:.0%} quantile": outcome.ask(marginal.ppf, p) for p in PROBABILITIES}
        for j, summary in summaries.items():
            values = [summary.mean, *summary.quantiles]
            for (label, answer), value in zip(answers.items(), values, strict=True):
                if answer is not None:
                    gap = (np.ravel(answer)[j] - value) / summary.sd
                    outcome.record(f"the {label} of {name}[{j}]", gap, posterior.numerical_error)


def compare_draws(outcome, posterior, truth, rng):
    """Record how far the share of the draws below each true quantile is from what it should be."""
    tree = outcome.ask(posterior.sample, DRAWS, chains=1, random_seed=rng)
    if tree is None:
        return
    for (name, j), summary in truth.summaries.items():
        draws = tree.posterior[name].values.reshape(DRAWS, -1)[:, [j]]
        shares = np.mean(draws <= summary.quantiles, axis=0)
        outcome.draws.extend(np.abs(shares - PROBABILITIES) / DRAW_ERRORS)


def run(family, index):
    """Solve one model, and compare it with the truth if it took the importance route."""
    model, find_truth, rng = generate(family, index)
    tolerance = TOLERANCES[index % len(TOLERANCES)]
    outcome = Outcome(f"{family} {index}")
    posterior = outcome.ask(
        tb.solve, model, tolerance=tolerance, random_seed=rng, progressbar=False
    )
    if posterior is None:
        return outcome
    outcome.route = posterior.route
    if posterior.route == "importance":
        truth = find_truth()
        gap = posterior.log_evidence - truth.log_evidence
        outcome.record("the log evidence", gap, posterior.log_evidence_error)
        compare_marginals(outcome, posterior, truth)
        if index % DRAW_EVERY == 0:
            compare_draws(outcome, posterior, truth, rng)
    return outcome


def answered(outcomes):
    """Keep the models that importance sampling answered."""
    return [each for each in outcomes if each.route == "importance"]


def is_honest(outcomes):
    """Say whether the answers meet the study's targets."""
    worst = np.array([each.worst for each in answered(outcomes)])
    few_misses = np.sum(worst <= CLOSE) >= LEAST_SHARE_CLOSE * worst.size
    draws_fit = all(gap < DRAW_LIMIT for each in outcomes for gap in each.draws)
    return bool(few_misses and np.all(worst < FAR) and draws_fit)


def table_row(label, outcomes):
    """Format one line of the table."""
    answers = answered(outcomes)
    figures = [gap for each in answers for gap in each.figures.values()]
    worst = [each.worst for each in answers]
    draws = [gap for each in answers for gap in each.draws]
    refused = sum(each.route == "refused" for each in outcomes)
    in_part = sum(bool(each.refusals) for each in answers)
    cells = [label, len(outcomes), len(answers), refused, in_part]
    cells += [f"{np.mean(np.less_equal(x, CLOSE)):.1%}" if x else "" for x in (figures, worst)]
    cells += [f"{max(gaps):.1f}" if gaps else "" for gaps in (worst, draws)]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    """Run the study."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only the families whose name holds this text")
    parser.add_argument("--models", type=int, help="take so many from each family")
    parser.add_argument("--verbose", action="store_true", help="list the refusals too")
    options = parser.parse_args()

    print(
        f"| family | models | answered | refused | a query refused | figures within {CLOSE} "
        f"| models within {CLOSE} | worst figure | worst of draws |\n|---|" + "--:|" * 8
    )
    outcomes = []
    for family, (_, count) in FAMILIES.items():
        if options.k in family:
            found = [run(family, index) for index in range(options.models or count)]
            print(table_row(family, found), flush=True)
            outcomes += found
    print(table_row("all", outcomes), end="\n\n")
    for each in outcomes:
        if each.worst > CLOSE or (options.verbose and each.refusals):
            print("-", each)
    return int(not is_honest(outcomes))


if __name__ == "__main__":
    sys.exit(main())
