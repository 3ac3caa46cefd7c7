"""The nodes of a network against a sum over the joint table, and their near misses."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import tableball as tb
from tableball.graph.conditional_tables import conditional_table
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot

ROOT = np.array([0.2, 0.5, 0.3])
TABLE = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))
TABLE[0, 1] = [0.0, 1.0, 0.0]
EACH = np.arange(3)


def is_read_whole(model, name):
    return conditional_table(model[name], read(Snapshot.of(model)).translate) is not None


@pytest.mark.parametrize("container", [pt.constant, lambda table: pm.Data("table", table)])
def test_evidence_on_parents_and_children(container):
    with pm.Model() as model:
        table = container(TABLE)
        a, seen = pm.Categorical("a", ROOT), pm.Categorical("seen", ROOT, observed=1)
        b = pm.Categorical("b", table[a, seen])
        pm.Categorical("c", table[b, a], observed=2)
        pm.Categorical("d", table[seen, seen], observed=0)
        pm.Categorical("leaf", table[b, b])
    assert all(is_read_whole(model, rv.name) for rv in model.basic_RVs)
    joint = ROOT[1] * TABLE[1, 1, 0] * ROOT[:, None] * TABLE[:, 1] * TABLE[..., 2].T
    posterior, chances = tb.solve(model), joint / joint.sum()
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum()))
    np.testing.assert_allclose(posterior["a"].pmf(EACH), chances.sum(axis=1))
    np.testing.assert_allclose(posterior["leaf"].pmf(EACH), chances.sum(axis=0) @ TABLE[EACH, EACH])


@pytest.mark.parametrize(
    "row",
    [
        lambda table, a: table[a, -1],
        lambda table, a: table[a - 1, a],
        lambda table, a: table[a][1],
        lambda table, a: (table**2 / (table**2).sum(-1, keepdims=True))[a, a],
    ],
)
def test_other_rows_are_left_to_the_general_reader(row):
    with pm.Model() as model:
        pm.Categorical("y", row(pt.constant(TABLE), pm.Categorical("a", ROOT)), observed=1)
    assert not is_read_whole(model, "y")
    joint = ROOT * [row(TABLE, a)[1] for a in EACH]
    np.testing.assert_allclose(tb.solve(model)["a"].pmf(EACH), joint / joint.sum())


@pytest.mark.parametrize("invalid", [[0.5, 0.5, 0.5], [-0.5, 1.0, 0.5]])
def test_an_invalid_row_rules_out_its_state(invalid):
    with pm.Model() as model:
        pm.Categorical("leaf", pt.constant([ROOT, invalid, ROOT])[pm.Categorical("a", ROOT)])
    np.testing.assert_allclose(tb.solve(model)["a"].pmf(EACH), [0.4, 0.0, 0.6])


@pytest.mark.parametrize("value", [-1, 3])
def test_an_observation_that_is_no_state_is_impossible(value):
    with pm.Model() as model:
        pm.Categorical("y", pt.constant(TABLE[1])[pm.Categorical("a", ROOT)], observed=value)
    with pytest.raises(tb.NoPosterior):
        tb.solve(model)


def test_a_later_change_to_the_table_does_not_reach_the_draws():
    table = np.eye(3)
    with pm.Model() as model:
        pm.Categorical("copy", pt.constant(table)[pm.Categorical("a", ROOT)])
    posterior = tb.solve(model)
    table[:] = table[::-1]
    draws = posterior.sample(50, random_seed=0).posterior
    assert (draws["copy"] == draws["a"]).all()
