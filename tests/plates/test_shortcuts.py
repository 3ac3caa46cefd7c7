"""The quick sum of a group's rows, and the rough plate for a search, beside the plain ones."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

import tableball as tb
from tableball.expr.nodes import evaluate
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot
from tableball.plates.block import SEARCHED_GROUPS
from tableball.plates.separable import FACTORS_PER_LOG, SeparableRows
from tests.plates import nested

GROUP = np.random.default_rng(0).permutation(np.repeat([0, 1, 3], [1, 5, 3 * FACTORS_PER_LOG + 2]))
COVARIATE = np.random.default_rng(1).normal(size=len(GROUP))
WEIGHTS = np.random.default_rng(2).choice([-1.0, -1, -1, 2.5], len(GROUP))
ADDER = sparse.csr_array((np.arange(4)[:, None] == GROUP) * WEIGHTS)
PREDICTORS = {
    "effect plus offset": lambda x, b: x[GROUP] + b * COVARIATE,
    "offset minus effect": lambda x, b: b * COVARIATE - x[GROUP],
    "effect minus offset": lambda x, b: (b + b * x)[GROUP] - COVARIATE,
    "scaled": lambda x, b: b * (COVARIATE + x[GROUP]) + 1,
}


def quick_and_plain(link, predictor, slopes):
    """Return the totals by group, point and node, or None for a quick form that does not exist."""
    with pm.Model() as model:
        x, b = pm.Normal("x", shape=4), pm.Normal("b")
    x, b, rows = map(read(Snapshot.of(model)).expression, (x, b, link(predictor(x, b))))
    point = {x: np.random.default_rng(0).normal(0, 2, (4, len(slopes), 5)), b: np.c_[slopes]}
    quick = SeparableRows.of(rows, ADDER, frozenset([x]))
    with np.errstate(all="ignore"):
        plain = np.tensordot(ADDER.toarray(), evaluate([rows], point, 2)[0], 1)
        return quick and quick.total(*evaluate(quick.inputs, point, 2)), plain


@pytest.mark.parametrize("link", [pt.exp, pt.softplus], ids=["exp", "softplus"])
@pytest.mark.parametrize("name", PREDICTORS)
def test_separable_rows_add_up_as_plain_ones_do(name, link):
    np.testing.assert_allclose(*quick_and_plain(link, PREDICTORS[name], [-2, 0, 0.7]), 1e-11, 1e-12)


def test_a_total_that_floats_could_spoil_is_right_or_not_finite():
    slopes = [1, 30, 100, 400, -1e4]
    quick, plain = quick_and_plain(pt.softplus, PREDICTORS["scaled"], slopes)
    is_trusted = np.isfinite(quick)
    assert is_trusted[:, 0].all()
    assert not is_trusted.all()
    np.testing.assert_allclose(quick[is_trusted], plain[is_trusted], 1e-11, 1e-12)


@pytest.mark.parametrize("spread", [2, 1e3, 1e20])
def test_successes_and_failures_add_up_together_however_large_the_effects(spread):
    with pm.Model() as model:
        x, b = pm.Normal("x", shape=4), pm.Normal("b")
    x, b, rows = map(
        read(Snapshot.of(model)).expression, (x, b, pt.softplus(x[GROUP] + b * COVARIATE))
    )
    effects = np.random.default_rng(0).normal(0, spread, (4, 1, 50))
    members = np.arange(4)[:, None] == GROUP
    misses, hits = members * (GROUP != 0) * (COVARIATE < 1), members * 3.0 * (COVARIATE > -1)
    adder, mirrored = sparse.csr_array(1.0 * misses), sparse.csr_array(hits)
    quick = SeparableRows.of(rows, adder, frozenset([x]), mirrored)
    found = quick.total(*evaluate(quick.inputs, {x: effects, b: np.full((1, 1), 0.7)}, 2))
    eta = effects[GROUP, 0] + 0.7 * COVARIATE[:, None]
    expected = misses @ np.logaddexp(0, eta) + hits @ np.logaddexp(0, -eta)
    np.testing.assert_allclose(found[:, 0], expected, 1e-11, 1e-11)


def test_a_slope_for_each_row_has_no_quick_form():
    assert quick_and_plain(pt.softplus, lambda x, b: x[GROUP] * COVARIATE + b, [1])[0] is None


def plate_with(offsets, hits):
    with pm.Model():
        x = pm.Normal("x", 0, nested.spread(), shape=len(hits))
        pm.Binomial("y", 6, logit_p=x + offsets, observed=hits)
        [part] = tb.plan().parts
    [plate], [tau] = part.collapse.blocks, part.outer
    return plate, tau


def test_a_rougher_plate_is_a_fair_sample_of_the_groups():
    rng, count, taus = np.random.default_rng(0), 6 * SEARCHED_GROUPS, np.array([0.3, 0.8, 2.5])
    offsets = rng.normal(size=count)
    hits = rng.binomial(6, special.expit(offsets + rng.normal(0, 0.8, count)))
    # A third of the groups are copies of one, which is sure to be taken and to count in full.
    offsets[::3], hits[::3] = 0, 6
    plate, tau = plate_with(offsets, hits)
    x, log_weights = nested.SHORT_LINE
    prior = np.exp(stats.norm.logpdf(x, 0, taus[:, None]) + log_weights)
    logs = np.log(np.exp(nested.binomial(hits[:, None], x + offsets[:, None])) @ prior.T)
    # Some terms lie outside the plate. Of those, only the normal's constant depends on tau.
    changes = np.diff(logs + np.log(taus), axis=1)
    rougher = plate.rougher()
    error = count * np.delete(changes, np.s_[::3], 0).std(axis=0) / np.sqrt(SEARCHED_GROUPS)
    np.testing.assert_allclose(np.diff(plate.log_mass({tau: taus})), changes.sum(axis=0), 1e-6)
    assert (np.abs(np.diff(rougher.log_mass({tau: taus})) - changes.sum(axis=0)) < 4 * error).all()
    assert rougher.cost < plate.cost / 4


def test_a_plate_with_few_distinct_groups_has_no_rougher_form():
    plate, _ = plate_with(0.0, np.arange(6 * SEARCHED_GROUPS) % 7)
    assert plate.rougher() is plate
