"""Solve one part: plan it, integrate it, and say what is wrong if that fails."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf, isfinite, isnan

import numpy as np

from tableball.errors import DivergentCorner, NoExactSolution, NoPosterior
from tableball.exact.gaussian import Gaussian
from tableball.exact.part import Part
from tableball.exact.planner import TYPICAL_POINTS, Planner, Roles
from tableball.exact.recognition import Recogniser
from tableball.exact.windows import first_windows, past_features, widened
from tableball.expr.algebra import INEQUALITIES
from tableball.expr.nodes import Variable, ancestry, in_order
from tableball.expr.terms import conditions
from tableball.factors import Factor
from tableball.quadrature.problem import MAX_WORK, Diverges, NoMass, Unresolved


class Impossible(NoPosterior):
    """Every state has probability zero."""


def solve_part(factors: Sequence[Factor], earlier: Part | None = None) -> Part:
    """Return the solved part for factors that are closed under sharing a variable.

    An earlier part with the same variables lends its plan.

    Raises
    ------
    NoExactSolution, NoPosterior
    """
    try:
        return _solve(factors, earlier)
    except Impossible:
        raise NoPosterior(_blame(factors)) from None


def first_plan(factors: Sequence[Factor]) -> Roles:
    """Return the plan that solving these factors would start from."""
    return Planner(factors, Recogniser()).plan(first_windows(factors))


def _solve(factors: Sequence[Factor], earlier: Part | None = None) -> Part:
    if lumpy := [factor.name for factor in factors if factor.atoms]:
        raise NoExactSolution(
            f"{lumpy[0]} is continuous but takes some exact values too, and is not observed"
        )
    recogniser = Recogniser()
    planner, states = Planner(factors, recogniser), first_windows(factors)
    unbounded = [v for v in states if not isfinite(v.range.high - v.range.low)]
    hints = earlier.measure.next_hints() if earlier else ()
    while True:
        build = partial(Part, factors, states=states, recogniser=recogniser, hints=hints)
        try:
            ways = _ways(factors, planner.plan(states, earlier.roles if earlier else None))
            part = _first_to_work(build, ways)
        except Impossible:
            fixed = (
                c.data[binds]
                for f in factors
                for c, binds in conditions(f.log_density)
                if not c.variables
            )
            if not unbounded or not all(holds.all() for holds in fixed):
                raise
            states = states | {v: widened(v, states[v], None)[0] for v in unbounded}
            continue
        wider = {v: widened(v, states[v], part.probabilities(v)) for v in unbounded}
        windows = {v: window for v, (window, _) in wider.items()}
        if windows.items() <= states.items():
            draw = partial(part.draw, rng=np.random.default_rng(0))
            windows = {v: past_features(v, states[v], factors, draw) for v in unbounded}
        if windows.items() <= states.items():
            part.truncation_error = sum(error for _, error in wider.values())
            return part
        states = states | windows


def _ways(factors: Sequence[Factor], roles: Roles) -> list[Roles]:
    """List the coordinates to try. A scale that is itself integrated tends to make a funnel."""
    plain = {variable for variable in roles.integrated if not variable.simplex}
    funnels = tuple(
        f
        for f in factors
        if f.variable in plain
        and f.location_scale
        and f.location_scale[1].variables
        and f.variables <= plain
    )
    return (
        [roles, roles._replace(standardised=funnels)]
        if funnels and roles.dimensions > 2
        else [roles]
    )


def _first_to_work(build: Callable[[Roles], Part], ways: list[Roles]) -> Part:
    """Return the first way that can be integrated, or raise the first refusal."""
    roles, *others = ways
    part = build(roles)
    _check_constants(part)
    try:
        _integrate(part)
        return part
    except (NoExactSolution, NoPosterior) as failure:
        if any(isinstance(block, Gaussian) and block.walks for block in part.blocks):
            return _first_to_work(build, [way._replace(dense_walks=True) for way in ways])
        if isinstance(failure, DivergentCorner):
            raise
        if others and isinstance(failure, NoExactSolution):
            with suppress(NoExactSolution):
                return _first_to_work(build, others)
        raise


def _names(variables: Sequence[Variable]) -> str:
    return ", ".join(variable.name for variable in variables)


def _check_constants(part: Part) -> None:
    """Name an observation that is impossible whatever the variables are."""
    for factor, term in part.rest:
        value = term.value()
        if not value.variables and (ruled_out := value.data == -inf).any():
            raise NoPosterior(_impossible(factor, _first(ruled_out, factor)))


def _first(ruled_out: np.ndarray, factor: Factor) -> list[int]:
    return np.argwhere(ruled_out)[0].tolist() if ruled_out.shape == factor.log_density.shape else []


def _impossible(factor: Factor, place: list[int]) -> str:
    name = f"{factor.name}{place or ''}"
    if factor.kind == "observed":
        cause = "it is outside its support, or its parameters are invalid"
        return f"the observation {name} has probability zero: {cause}"
    return f"{name} {'is -inf everywhere' if factor.is_evidence else 'has invalid parameters'}"


def _integrate(part: Part) -> None:
    measure, roles = part.measure, part.roles
    points = measure.states * TYPICAL_POINTS[roles.dimensions]
    if points > 1 and points * measure.cost > MAX_WORK:
        raise NoExactSolution(
            f"summing over {_names(in_order(part.outer))} needs about {points:,} points of "
            f"{measure.cost:,.0f} operations each, and the budget is {MAX_WORK:.0e} in all"
        )
    try:
        if measure.axes:
            measure.check_corners()
        log_mass = measure.log_mass
    except Diverges as failure:
        raise NoPosterior(
            f"the posterior is improper: its density does not fall off along {failure.axis.name}. "
            "Give that variable a proper prior, or one that keeps it from a degenerate value"
        ) from None
    except Unresolved as failure:
        _check_missing(part)
        _check_blocks(part)
        if isinstance(failure, NoMass) and _is_zero_throughout(part):
            raise Impossible from None
        raise NoExactSolution(
            f"quadrature over {_names(roles.integrated)} failed: {failure}"
        ) from None
    if log_mass == -inf:
        raise Impossible
    if log_mass == inf or isnan(log_mass):
        _check_missing(part)
        _check_blocks(part)
        raise NoExactSolution(
            f"the log density of {_undefined(part)} is NaN or infinite in a possible state"
        )


def _trial_points(part: Part) -> tuple[np.ndarray, np.ndarray]:
    measure = part.measure
    if not measure.axes:
        return np.empty((0, 1)), np.argmax(measure.by_state(np.empty((0, 1))) == inf, axis=0)
    rng = np.random.default_rng(0)
    u = rng.normal(size=(len(measure.axes), 8)) * np.arange(8)
    return u, rng.integers(measure.states, size=8)


def _check_missing(part: Part) -> None:
    """Raise if a NaN among the data is what left the density undefined."""
    for factor in part.factors:
        if any(
            x.op == "constant" and np.isnan(x.data).any() for x in ancestry([factor.log_density])
        ):
            raise NoPosterior(
                f"the parameters of {factor.name} hold a NaN: is a covariate missing, "
                "or out of range?"
            )


def _check_blocks(part: Part) -> None:
    """Raise if some block has no finite integral at any ordinary point."""
    improper = [f.variable for f in part.factors if f.kind == "improper"]
    u, state = _trial_points(part)
    for block in part.blocks:
        masses = part.measure.map(lambda *at, b=block: b.log_mass(part.point(*at)), u, state)
        if (masses == inf).all():
            names = _names(block.variables)
            loose = [v for v in block.variables if v in improper]
            tilted = not isinstance(block, Gaussian) and any(
                f.kind == "potential" for f in part.factors
            )
            if not (loose or tilted):
                raise NoExactSolution(f"the scales of {names} are beyond double precision")
            names = _names(loose) or names
            raise NoPosterior(
                f"the posterior is improper: the data do not pin down {names}, "
                "or not within rounding. "
                "Use proper priors, or remove what is redundant"
            )


def _is_zero_throughout(part: Part) -> bool:
    """Say whether a density that was zero wherever it was tried cannot be anything else."""
    integrated = frozenset(part.roles.integrated)
    abrupt = (*INEQUALITIES, "eq", "floor", "trunc", "sign", "maximum", "minimum", "map", "call")
    steps = ancestry(factor.log_density for factor in part.factors)
    smooth = not any(s.op in abrupt and not integrated.isdisjoint(s.variables) for s in steps)
    return smooth and bool(
        (part.measure.map(part.measure.log_density, *_trial_points(part)) == -inf).all()
    )


def _undefined(part: Part) -> str:
    broken = [
        f.name
        for f, term in part.rest
        if not term.base.variables and not (term.base.data < inf).all()
    ]
    return ", ".join(dict.fromkeys(broken or [f.name for f in part.factors][:8]))


def _blame(factors: Sequence[Factor]) -> str:
    """Find the first piece of evidence that cannot be reconciled with those before it."""
    priors = [f for f in factors if not f.is_evidence]
    evidence = [f for f in factors if f.is_evidence]

    def impossible(count: int) -> bool:
        try:
            with suppress(NoExactSolution):
                _solve(priors + evidence[:count])
        except NoPosterior as failure:
            return isinstance(failure, Impossible)
        return False

    first = bisect_left(range(len(evidence)), True, key=impossible)
    if first == 0:
        return f"the priors of {', '.join(f.name for f in priors[:8])} leave no possible state"
    earlier = (
        f", given {', '.join(f.name for f in evidence[: first - 1][-8:])}" if first > 1 else ""
    )
    return f"the data are impossible: {evidence[first - 1].name} has probability zero{earlier}"
