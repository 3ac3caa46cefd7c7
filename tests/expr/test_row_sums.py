"""The quick sum over rows, beside its slow twin: the same terms, evaluated as they are written."""

import pickle
import tracemalloc

import numpy as np
import pytest

from tableball.expr import algebra as a
from tableball.expr import layout, threads
from tableball.expr.guarding import guarded
from tableball.expr.nodes import Variable, ancestry, constant, evaluate, footprint
from tableball.expr.ranges import Range
from tableball.expr.row_sums import quick_joint
from tableball.expr.terms import Term

SLOPES, EFFECTS = Variable("slopes", (3,), Range()), Variable("effects", (40,), Range())
SCALE = Variable("scale", (), Range(0.0))


def plain_joint(terms):
    return a.joint(term.value() for term in terms)


def is_rewritten(expr):
    return any(step.op == "row_sum" for step in ancestry([expr]))


def random_predictor(rng, rows):
    design = rng.normal(size=(rows, 3)).round(rng.choice([0, 8]))  # rounding makes repeated rows
    match rng.integers(5):
        case 0:
            return a.add(layout.linear(design, SLOPES, (rows,)), SCALE)
        case 1:
            return a.total(a.mul(design, SLOPES), [1])
        case 2:
            effects = layout.gather(a.mul(EFFECTS, SCALE), rng.integers(40, size=rows))
            return a.sub(effects, a.div(a.mul(design[:, 0], layout.take(SLOPES, 1)), 3))
        case 3:
            return layout.reduce("logsumexp", a.mul(design, SLOPES), [1])
    return a.mul(a.sub(design[:, 0], layout.take(SLOPES, 0)), 0.3)


def random_rows(rng, rows, depth):
    if depth == 0:
        return random_predictor(rng, rows)
    x = random_rows(rng, rows, depth - 1)
    match rng.integers(9):
        case 0 | 1:
            return a.apply("softplus", x)
        case 2:
            return a.apply(str(rng.choice(["exp", "log", "log1p", "log_ndtr", "complement"])), x)
        case 3:
            return a.mul(SCALE, a.log1p(a.div(a.power(x, 2), SCALE)))
        case 4:
            return a.log(a.add(a.apply("sigmoid", x), rng.integers(2, size=rows)))
        case 5:
            return a.weigh(rng.integers(2, size=rows), x)
        case 6:
            return a.apply("logaddexp", x, random_predictor(rng, rows))
        case 7:
            return a.log(a.add(a.power(x, 2), SCALE))
    op = str(rng.choice(["add", "sub", "mul", "div", "maximum"]))
    return a.apply(op, x, x if op == "add" else random_predictor(rng, rows))


def random_point(rng, sizes):
    point = {v: rng.normal(size=(*v.shape, len(sizes))) * sizes for v in (SLOPES, EFFECTS)}
    return point | {SCALE: rng.lognormal(size=len(sizes)) * sizes}


def test_random_terms_keep_their_values_at_ordinary_and_extreme_points():
    rng, rewritten, special = np.random.default_rng(0), 0, 0
    sizes = np.repeat([1e-200, 1e-9, 1, 30, 1e3, 1e100, 1e200, np.inf, np.nan], 3)
    for _ in range(300):
        rows = rng.choice([50, 333, 1500])  # the indicators of the effects are then sparse
        weights = rng.integers(rng.choice([0, -1]), rng.choice([2, 4]), rows) * rng.choice(
            [-1, 0.5]
        )
        terms = [Term(constant(weights), 1.0, guarded(random_rows(rng, rows, rng.integers(4))))]
        quick = quick_joint(terms)
        size = a.total(a.apply("abs", terms[0].value()))  # rounding is a share of this
        found, expected, size = evaluate(
            [quick, plain_joint(terms), size], random_point(rng, sizes)
        )
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        assert (np.abs(found[finite] - expected[finite]) <= 1e-9 * size[finite] + 1e-11).all()
        rewritten += is_rewritten(quick)
        special += np.isinf(expected).any()
    assert rewritten > 250
    assert special > 50


def logistic_terms(rows, shift=0.0):
    rng = np.random.default_rng(1)
    predictor = a.add(layout.linear(rng.normal(size=(rows, 3)), SLOPES, (rows,)), shift)
    return [Term(constant(-1.0 * rng.integers(2, size=rows)), 1.0, a.apply("softplus", predictor))]


@pytest.mark.parametrize("shift", [-600, -40, -12, -5, 0, 12, 800])
def test_a_product_of_factors_keeps_the_digits_of_tiny_and_huge_terms(shift):
    terms = logistic_terms(1000, shift)
    point = random_point(np.random.default_rng(0), np.ones(5))
    found, expected = evaluate([quick_joint(terms), plain_joint(terms)], point)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_several_batch_axes_broadcast():
    rng = np.random.default_rng(0)
    x = a.log(a.add(layout.linear(rng.normal(size=(100, 3)), SLOPES, (100,)), SCALE))
    terms = [Term(constant(np.ones(100)), 1.0, x)]
    point = {SLOPES: rng.normal(size=(3, 4, 1)), SCALE: np.array([[0.1, 30.0]])}
    found, expected = evaluate([quick_joint(terms), plain_joint(terms)], point, batch=2)
    assert np.isnan(expected).any()
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(found, expected)


def test_the_number_of_threads_changes_no_bit_and_overflow_stays_silent():
    quick = quick_joint(logistic_terms(6000))
    point = random_point(np.random.default_rng(0), np.tile([1, 1e3], 300))
    results = []
    for cores in (1, 2, 5):
        with threads.using(cores):
            results += evaluate([quick], point)
    assert (results[0] == results[1]).all()
    assert (results[0] == results[2]).all()


def test_repeated_rows_cost_nothing_and_small_terms_are_left_alone():
    x = a.exp(a.mul(np.arange(100_000) % 5, SCALE))
    assert footprint([quick_joint([Term(constant(np.ones(x.size)), 1.0, x)])])[1] < 30
    assert not is_rewritten(quick_joint(logistic_terms(10)))


def test_memory_does_not_grow_with_rows_times_points():
    quick = quick_joint(logistic_terms(200_000))
    point = random_point(np.random.default_rng(0), np.ones(200))
    tracemalloc.start()
    evaluate([quick], point)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6  # all the cells at once would take 160 MB


def test_it_can_be_pickled():
    quick = quick_joint(logistic_terms(100))
    copy, slopes = pickle.loads(pickle.dumps((quick, SLOPES)))
    values = np.array([[1.0, np.inf]] * 3)
    np.testing.assert_equal(evaluate([copy], {slopes: values}), evaluate([quick], {SLOPES: values}))
