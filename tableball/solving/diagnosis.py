"""Name the cause when a part cannot be integrated: a fault of the model, or of the method."""

from collections.abc import Iterable, Sequence
from math import inf

import numpy as np

from tableball import supports
from tableball.errors import DivergesFarOut, NoPosterior, NotConverged
from tableball.expr.algebra import INEQUALITIES
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import PointDict, Variable, ancestry, evaluate
from tableball.factors import Factor
from tableball.integrate.target import Diverges, NoMass
from tableball.planning.part_plan import Collapse
from tableball.solving.breaks import places_past_breaks
from tableball.solving.part import Part

NAMES_SHOWN = 8  # more would bury the cause
TRIAL_POINTS = 8  # ever further from the origin, at which a density is tried
# Operations that can make a density zero in most places, and yet not in all.
_ABRUPT = (*INEQUALITIES, "eq", "floor", "trunc", "sign", "maximum", "minimum", "map", "call")


class Impossible(NoPosterior):
    """Every state has probability zero."""


def _names(named: Iterable[Variable | Factor]) -> str:
    return ", ".join(dict.fromkeys(each.name for each in named))


def check_constants(collapse: Collapse) -> None:
    """Raise if some observation is impossible whatever the variables are."""
    for factor, term in collapse.rest_terms:
        value = term.value()
        if value.variables or not (ruled_out := value.data == -inf).any():
            continue
        name = factor.name
        if ruled_out.ndim and ruled_out.shape == factor.log_density.shape:
            name += str(np.argwhere(ruled_out)[0].tolist())
        if factor.kind == "observed":
            raise NoPosterior(
                f"the observation {name} has probability zero: "
                "it is outside its support, or its parameters are invalid"
            )
        cause = "is -inf everywhere" if factor.is_evidence else "has invalid parameters"
        raise NoPosterior(f"{name} {cause}")


def check_past_breaks(part: Part) -> None:
    """Raise if the mass is infinite where a knot or a change point has every row on one side.

    The other side's parameters then have no data, so an improper prior leaves them infinite mass,
    however unlikely the knot is to be there.
    """
    if not any(f.kind == "improper" and f.variable in part.block_of for f in part.factors):
        return
    for axis, places in places_past_breaks(part.plan, part.coordinates).items():
        u, state = (np.repeat(each, len(places), axis=-1) for each in part.measure.typical)
        u[axis] = places
        if (part.measure.map(part.measure.log_density, u, state) == inf).any():
            name = part.coordinates.axes[axis].name
            raise DivergesFarOut(
                f"the posterior is improper: where {name} lies beyond the data, a variable with an "
                f"improper prior has infinite mass. Keep {name} inside the data, or give that "
                "variable a proper prior"
            )


def improper(failure: Diverges) -> NoPosterior:
    """Explain a density that does not fall off."""
    return NoPosterior(
        f"the posterior is improper: its density does not fall off along {failure.axis.name}. "
        "Give that variable a proper prior, or one that keeps it from a degenerate value"
    )


def not_converged(part: Part, failure: NotConverged) -> Exception:
    """Explain an integration that failed."""
    if cause := _missing_data(part) or _infinite_block(part) or _unknown_plate(part):
        return cause
    if isinstance(failure, NoMass) and _is_zero_throughout(part):
        return Impossible()
    method = "importance sampling" if part.sampled else "quadrature"
    names = _names(part.roles.integrated[:NAMES_SHOWN])
    return NotConverged(f"{method} over {names} failed: {failure}")


def undefined(part: Part) -> Exception:
    """Explain a total mass that is NaN or infinite."""
    if cause := _missing_data(part) or _infinite_block(part) or _unknown_plate(part):
        return cause
    broken = [
        factor
        for factor, term in part.collapse.rest_terms
        if not term.base.variables and not (term.base.data < inf).all()
    ]
    names = _names(broken or part.factors[:NAMES_SHOWN])
    return NotConverged(f"the log density of {names} is NaN or infinite in a possible state")


def inaccurate(part: Part) -> NotConverged:
    """Explain a plate whose own integrals miss their tolerance where there is mass."""
    nodes = part.measure.rough_nodes()
    heaviest = [nodes.log_weights.argmax()]
    return _bad_group(part, nodes.u[:, heaviest], nodes.state[heaviest])


def _bad_group(part: Part, u: Array, state: Array) -> NotConverged:
    assert part.plate is not None
    with np.errstate(all="ignore"):
        name = part.plate.least_accurate(part.point(u, state))
    return NotConverged(
        f"the integrals over the groups do not converge, and the worst is over {name}. It may have "
        "modes that lie far apart, a sharp edge, or a flat prior and data that do not pin it down"
    )


def _unknown_plate(part: Part) -> NotConverged | None:
    """Blame a plate whose mass is unknown at the origin of the outer coordinates."""
    u, state = np.zeros((len(part.measure.axes), 1)), np.zeros(1, np.intp)
    if part.plate is None or not np.isnan(part.plate.log_mass(part.point(u, state))).any():
        return None
    return _bad_group(part, u, state)


def contradiction(priors: Sequence[Factor], evidence: Sequence[Factor]) -> str:
    """Say that the last piece of evidence, or with none the priors, leaves no possible state."""
    if not evidence:
        return f"the priors of {_names(priors[:NAMES_SHOWN])} leave no possible state"
    *earlier, last = evidence
    given = f", given {_names(earlier[-NAMES_SHOWN:])}" if earlier else ""
    return f"the data are impossible: {last.name} has probability zero{given}"


def _missing_data(part: Part) -> NoPosterior | None:
    """Blame a NaN among the data, if it leaves its factor undefined wherever that is tried."""
    rng = np.random.default_rng(0)
    for factor in part.factors:
        constants = (x for x in ancestry([factor.log_density]) if x.op == "constant")
        if not any(np.isnan(x.data).any() for x in constants):
            continue
        point: PointDict = {v: _ordinary_values(v, rng) for v in factor.variables}
        [logs] = evaluate([factor.log_density], point)
        if not np.isfinite(flatten(logs, 1)).all(axis=0).any():
            return NoPosterior(
                f"the parameters of {factor.name} hold a NaN: is a covariate missing, "
                "or out of range?"
            )
    return None


def _ordinary_values(variable: Variable, rng: np.random.Generator) -> Array:
    u = rng.normal(size=(*variable.shape, TRIAL_POINTS))
    if variable.simplex:
        return supports.Simplex().from_free(u[..., 1:, :]).value
    values = supports.between(variable.range.low, variable.range.high).from_free(u).value
    return np.round(values) if variable.discrete else values


def _infinite_block(part: Part) -> Exception | None:
    """Blame a block that has no finite integral at any ordinary point, if there is one."""
    flat = [f.variable for f in part.factors if f.kind == "improper"]
    has_potential = any(f.kind == "potential" for f in part.factors)
    u, state = _trial_points(part)
    for block in part.collapse.blocks:
        masses = part.measure.map(lambda *at, b=block: b.log_mass(part.point(*at)), u, state)
        if not (masses == inf).all():
            continue
        loose = [v for v in block.variables if v in flat]
        if not loose and (block.has_bounded_terms or not has_potential):
            names = _names(block.variables)
            return NotConverged(f"the scales of {names} are beyond double precision")
        return NoPosterior(
            f"the posterior is improper: the data do not pin down "
            f"{_names(loose or block.variables)}, or not within rounding. "
            "Use proper priors, or remove what is redundant"
        )
    return None


def _trial_points(part: Part) -> tuple[Array, Array]:
    """Return a few ordinary points or, if there are only states, one whose mass is infinite."""
    measure = part.measure
    if not measure.axes:
        nowhere = np.empty((0, 1))
        return nowhere, np.argmax(measure.by_state(nowhere) == inf, axis=0)
    rng = np.random.default_rng(0)
    u = rng.normal(size=(len(measure.axes), TRIAL_POINTS)) * np.arange(TRIAL_POINTS)
    return u, rng.integers(measure.states, size=TRIAL_POINTS)


def _is_zero_throughout(part: Part) -> bool:
    """Say whether a density that was zero wherever it was tried cannot be anything else."""
    integrated = frozenset(part.roles.integrated)
    for step in ancestry(factor.log_density for factor in part.factors):
        if step.op in _ABRUPT and not integrated.isdisjoint(step.variables):
            return False
    logs = part.measure.map(part.measure.log_density, *_trial_points(part))
    return bool((logs == -inf).all())
