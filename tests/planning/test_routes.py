"""The choice between a plate and no plate, and between quadrature and sampling."""

import numpy as np
import pymc as pm
import pytest

import tableball as tb
from tableball.integrate.sampling import Sampling
from tableball.planning.part_plan import PartPlan
from tableball.planning.routes import SECOND_ROUTE_OPERATIONS, routes_for

SAMPLING = Sampling(0.01)


def hierarchy(groups, slopes=0, factors=1, rows_each=2, family=pm.Normal):
    """Return the plan, with no plate, of a logistic regression with some crossed factors."""
    rng, rows = np.random.default_rng(0), groups * rows_each
    with pm.Model():
        tau = pm.HalfNormal("tau")
        eta = rng.normal(size=(rows, slopes)) @ pm.Normal("b", shape=slopes) if slopes else 0
        for k in range(factors):
            eta += family(f"x{k}", 0, tau, shape=groups)[rng.permutation(rows) % groups]
        pm.Bernoulli("y", logit_p=eta, observed=rng.integers(2, size=rows))
        return PartPlan.of(tb.plan().model_factors)


def kinds(plan, sampling):
    """Name each route by its block or field, and say whether it samples."""
    return [
        ("plate" if x.plate else "field" if x.roles.field else "plain", bool(x.roles.sampling))
        for x in routes_for(plan, sampling)
    ]


def test_what_quadrature_can_do_whole_gets_no_plate():
    assert kinds(hierarchy(2), None) == [("plain", False)]


def test_a_plate_is_exact_if_its_groups_share_little():
    assert kinds(hierarchy(20), None) == [("plate", False)]
    assert kinds(hierarchy(20), SAMPLING)[0] == ("plate", False)


def test_a_plate_whose_groups_share_too_much_needs_a_tolerance():
    plan = hierarchy(1000, slopes=6)
    [refused] = routes_for(plan, None)
    assert "x0 (1000)" in refused.refusal.reason.replace(",", "")
    assert kinds(plan, SAMPLING)[0] == ("plate", True)


def test_a_few_large_groups_are_cheaper_as_a_field():
    assert kinds(hierarchy(20, slopes=6, rows_each=100), SAMPLING)[0] == ("field", True)


def test_a_plate_that_leaves_most_of_the_dimensions_is_not_tried():
    assert kinds(hierarchy(20, factors=4, rows_each=10), SAMPLING) == [("field", True)]


def test_a_hierarchy_that_may_be_far_from_normal_is_sampled_whole_only_as_a_last_resort():
    assert kinds(hierarchy(10, slopes=6, family=pm.Cauchy), SAMPLING)[0] == ("plate", True)


def test_insisting_leaves_only_routes_that_sample():
    assert {samples for _, samples in kinds(hierarchy(20), SAMPLING._replace(insist=True))} == {
        True
    }


@pytest.mark.parametrize(("groups", "count"), [(20, 2), (1500, 1)])
def test_a_second_route_is_offered_only_if_it_is_quick(groups, count):
    _, *others = routes = routes_for(hierarchy(groups), SAMPLING)
    assert len(routes) == count
    assert all(plan.operations <= SECOND_ROUTE_OPERATIONS for plan in others)
