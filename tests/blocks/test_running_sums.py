"""Tables with long sums in them, against listing every joint state."""

from functools import reduce
from itertools import product

import numpy as np
import pytest
from scipy import special

from tableball.blocks.tables.block import Tables
from tableball.blocks.tables.running_sums import with_running_sums
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.nodes import Variable, evaluate
from tableball.expr.ranges import Range
from tableball.expr.summands import LONG

COUNT = LONG + 2
MIXED_SIGNS = np.resize([2.0, -1.0, 1.0], COUNT)


def whole(name, shape, low=0, high=1):
    return Variable(name, shape, Range(low, high, integer=True))


def written_out(op):
    scalars = (whole(f"z{i}", ()) for i in range(2 * LONG))
    return reduce(lambda x, y: a.apply(op, x, y), scalars)


SUMS = {
    "sum": lambda: a.total(whole("z", (COUNT,))),
    "of negatives too": lambda: a.total(whole("z", (LONG + 1,), low=-1)),
    "never zero": lambda: a.total(whole("z", (COUNT,), low=2, high=3)),
    "weighted": lambda: a.total(a.mul(MIXED_SIGNS, whole("z", (COUNT,)))),
    "dot": lambda: layout.linear(np.abs(MIXED_SIGNS)[None], whole("z", (COUNT,)), ()),
    "down columns": lambda: a.total(
        a.mul(np.c_[MIXED_SIGNS, np.ones(COUNT)], whole("z", (COUNT, 1))), [0]
    ),
    "a + b + ...": lambda: written_out("add"),
    "a - b - ...": lambda: written_out("sub"),
    "maximum": lambda: written_out("maximum"),
}


def states_of(expr):
    variables = sorted(expr.variables, key=lambda variable: variable.serial)
    return {v: range(int(v.range.low), int(v.range.high) + 1) for v in variables}


def every_joint_state(states):
    rows = np.array([*product(*(states[v] for v in states for _ in range(v.size)))], float).T
    each = np.split(rows, np.cumsum([v.size for v in states])[:-1])
    return {v: values.reshape(*v.shape, -1) for v, values in zip(states, each, strict=True)}


@pytest.mark.parametrize("name", SUMS)
def test_the_hidden_totals_change_no_probability(name):
    rng, total = np.random.default_rng(0), SUMS[name]()
    states = states_of(total)
    terms = [a.mul(rng.normal(size=v.shape), v) for v in states]
    terms.append(a.mul(-0.1, a.power(a.sub(total, 3), 2)))
    point = every_joint_state(states)
    logs, values = evaluate([a.joint(terms), total], point)
    weights = special.softmax(logs)

    block = Tables(states, terms)
    assert len(block.variables) > len(states)
    assert block.log_mass({}) == pytest.approx(special.logsumexp(logs), abs=1e-11)
    expected = np.concatenate(
        [((point[v][..., None, :] == np.c_[states[v]]) @ weights).ravel() for v in states]
    )
    found = block.probabilities({}, np.ones(1))
    np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-12)
    outcomes, probabilities = block.outcomes(total).at({})[..., 0]
    for value in np.unique(values):
        found = (probabilities * (outcomes == value)).sum(axis=1)
        np.testing.assert_allclose(found, np.ravel((values == value) @ weights), atol=1e-12)


@pytest.mark.parametrize(
    "total",
    [a.total(whole("short", (LONG,))), a.total(a.mul(0.3, whole("fractions", (COUNT,))))],
)
def test_a_sum_that_is_short_or_not_whole_is_left_alone(total):
    assert with_running_sums(states_of(total), [total]) == (states_of(total), [total])
