"""The map to free coordinates, beside slow twins: finite differences, and a linear program."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize

import tableball as tb
from tableball.solving.bounds import sequential_bounds
from tableball.solving.coordinates import Coordinates


def ordered():
    pm.Laplace("x", 0, 1, shape=3, transform=pm.distributions.transforms.ordered)
    return lambda v: (np.diff(v["x"], axis=0) > 0).all()


def triangle():
    a, b = pm.Beta("a", 2, 2), pm.HalfNormal("b")
    pm.Potential("room", pt.switch(a + 2 * b < 1, 0, -np.inf))
    return lambda v: ((v["a"] > 0) & (v["b"] > 0) & (v["a"] + 2 * v["b"] < 1)).all()


def partly_constrained():
    x, top = pm.Beta("x", 2, 2, shape=5), pm.HalfCauchy("top", 1)
    pm.Potential("room", pt.switch((x[1] < x[3]) & (x[3] < top), 0, -np.inf))
    pm.Cauchy("y", x.sum(), 1, observed=1.0)
    return lambda v: ((v["x"][1] < v["x"][3]) & (v["x"][3] < v["top"]) & (v["x"] < 1)).all()


def shares_and_scale():
    w, s = pm.Dirichlet("w", np.ones(3)), pm.HalfNormal("s")
    pm.Normal("y", w[0] - w[1], s, observed=0.3)
    return lambda v: np.allclose(v["w"].sum(axis=0), 1) and (v["s"] > 0).all()


def funnel():
    x = pm.Laplace("x", pm.Laplace("m", 0, 1), pm.HalfNormal("s"), shape=2)
    pm.Cauchy("y", x, 1, observed=[0.0, 1.0])
    return lambda v: (v["s"] > 0).all()


@pytest.mark.parametrize("build", [ordered, triangle, partly_constrained, shares_and_scale, funnel])
def test_the_map_stays_inside_has_an_inverse_and_has_its_stated_jacobian(build):
    with pm.Model():
        is_inside = build()
        [plan] = tb.plan().parts
    non_centred = [f for f in plan.factors if f.name == "x"] if build is funnel else []
    coordinates = Coordinates(plan, non_centred)
    u = np.random.default_rng(0).normal(size=(len(coordinates.axes), 20))
    point, log_jacobian = coordinates(u)
    assert is_inside({v.name: point[v] for v in plan.outer})
    np.testing.assert_allclose(coordinates.inverse(point), u, atol=1e-9)

    def free_elements(u):
        point, _ = coordinates(u)
        return np.vstack([point[v].reshape(v.size, -1)[: v.dimension] for v in plan.outer])

    steps = 1e-6 * np.eye(len(u))[..., None]
    slopes = np.transpose([free_elements(u + s) - free_elements(u - s) for s in steps]) / 2e-6
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(slopes)[1], atol=1e-6)


def test_only_the_constrained_elements_of_a_long_vector_are_eliminated(monkeypatch):
    shapes = []

    def recording(rows):
        shapes.append(rows.shape)
        return sequential_bounds(rows)

    monkeypatch.setattr("tableball.solving.coordinates.sequential_bounds", recording)
    with pm.Model():
        x = pm.HalfCauchy("x", 1, shape=2000)
        pm.Potential("order", pt.switch(x[7] < x[1500], 0, -np.inf))
        [plan] = [part for part in tb.plan().parts if part.outer]
    Coordinates(plan)
    assert shapes == [(3, 3)]


@pytest.mark.parametrize("seed", range(20))
def test_each_bound_is_what_a_linear_program_finds(seed):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.normal(size=(6, 3)), rng.normal(0.5, 1, 6)]

    def least(sign, unknown, earlier):
        limits = [(x, x) for x in earlier] + [(None, None)] * (3 - unknown)
        return optimize.linprog(sign * np.eye(3)[unknown], -rows[:, :3], rows[:, 3], bounds=limits)

    bounds = sequential_bounds(rows)
    anywhere = optimize.linprog(np.zeros(3), -rows[:, :3], rows[:, 3], bounds=(None, None))
    assert (bounds is not None) == anywhere.success
    earlier = []
    for unknown, own in enumerate(bounds or ()):
        low, high = (np.ravel(end)[0] for end in own.given([np.array([x]) for x in earlier]))
        for sign, end in ((1, low), (-1, high)):
            found = least(sign, unknown, earlier)
            assert sign * end == pytest.approx(found.fun if found.success else -np.inf)
        margin = min(1, (high - low) / 2)
        earlier.append(np.clip(0, low + margin, high - margin))
