"""A quick version of benchmarks/check_error_rates.py."""

import pytest
from scipy import stats

from benchmarks import check_error_rates as study

# For each target, the highest rate at which a kind of verdict may occur.
LIMITS = {
    study.SAFE: {("fail",): 0.01},
    study.ACCEPTED: {("fail",): 0.01, ("fail", "inconclusive"): 0.02},
    study.CAUGHT: {("pass", "inconclusive"): 0.05},
    study.PROBABLY_CAUGHT: {("pass", "inconclusive"): 0.1},
    study.NEVER_ACCEPTED: {("pass",): 0},
    study.WITHHELD: {("pass", "fail"): 0},
}
ROWS = [*study.correct_rows(), *study.wrong_rows()]
LENIENT_ROWS = [*study.trusted_rows(), *study.tolerance_rows()]
RUNS = {1.0: 30, study.MODEL_EFFORT: 4, study.WIDE_EFFORT: 2}


CASES = [*((row, RUNS[row.effort]) for row in ROWS), *((row, 8) for row in LENIENT_ROWS)]


@pytest.mark.parametrize(("row", "runs"), CASES, ids=[row.name for row, _ in CASES])
def test_verdicts_are_consistent_with_the_target(row, runs):
    share = row.run(runs)
    for verdicts, limit in LIMITS[row.target].items():
        count = round(runs * sum(share[verdict] for verdict in verdicts))
        # In a few runs chance could explain any count, but a test must be able to fail.
        assert count <= min(stats.binom.ppf(0.999, runs, limit), runs // 4), share


def test_false_alarms_are_rare_across_many_runs():
    row = study.row(
        "many", study.SAFE, study.correct, family="skewed", rho=0.5, draws=300, variables=1
    )
    assert row.run(2000)["fail"] <= 0.005
