"""Tempering: raise likelihoods to a power, as in a power posterior or a weighted likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, constant
from tableball.expr.terms import expand
from tableball.factors import Factor
from tableball.graph.reading import Reading

type Power = float | Mapping[str, ArrayLike]


def powers_by_name(power: Power, names: Sequence[str]) -> dict[str, Array]:
    """Check the powers, and return by name those that are not 1."""
    if not isinstance(power, Mapping):
        if np.ndim(power):
            raise ValueError(
                "to weight each observation, give power as a mapping from its variable's name"
            )
        _checked("the likelihood", power)
        power = dict.fromkeys(names, power)
    if unknown := [name for name in power if name not in names]:
        raise ValueError(
            f"power names {unknown[0]!r}, "
            f"but the observed variables and Potentials are {list(names)}"
        )
    checked = {name: _checked(name, value) for name, value in power.items()}
    return {name: value for name, value in checked.items() if value.ndim or value != 1}


def _checked(name: str, power: ArrayLike) -> Array:
    array = np.array(power, dtype=float)
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ValueError(f"the power of {name} must be finite and at least 0, not {array}")
    return array


def check_shape(name: str, weights: Array, shape: tuple[int, ...]) -> None:
    """Raise unless the weights broadcast to the observations."""
    from_last_axis = zip(weights.shape[::-1], shape[::-1], strict=False)
    if weights.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in from_last_axis):
        raise ValueError(
            f"the weights of {name} have shape {weights.shape}, but its observations have {shape}"
        )


def tempered_likelihoods(reading: Reading, powers: Mapping[str, Array]) -> list[Factor]:
    """Return the observed variables' and the Potentials' factors, each to its power."""
    return [tempered(factor, powers.get(factor.name)) for factor in reading.likelihoods]


def tempered_new_likelihoods(batch: Reading, powers: Mapping[str, Array]) -> list[Factor]:
    """Do the same for the new rows of an update, which can only inherit a power that is scalar."""
    for factor in batch.likelihoods:
        if np.ndim(powers.get(factor.name, 1.0)):
            raise NoExactSolution(
                f"{factor.name} has a weight for each old row and none for the new: solve again"
            )
    return tempered_likelihoods(batch, powers)


def tempered(factor: Factor, weights: Array | None) -> Factor:
    """Return the factor to a power. At power 0 an observation is gone, but a constraint stays."""
    if weights is None:
        return factor
    check_shape(factor.name, weights, factor.log_density.shape)
    log_density = a.weigh(weights, factor.log_density)
    if factor.kind == "potential" and (weights == 0).any():
        log_density = a.add(a.total(log_density), _constraints(factor.log_density))
    return replace(factor, log_density=log_density)


def _constraints(log_density: Expr) -> Expr:
    """Return 0 where a log density is finite, and -inf where it is -inf."""
    kept = []
    for term in expand(log_density, log_density.variables, nonlinear=False):
        value = term.value()
        finite = a.apply("not", a.apply("eq", value, -np.inf))
        if term.statistic == "condition":
            kept.append(value)
        elif not value.variables or _may_vanish(term.base):
            kept.append(a.require(constant(0.0), finite))
    return a.plus(*map(a.total, kept))


def _may_vanish(x: Expr) -> bool:
    """Say whether a term of a log density may be -inf somewhere, so that the density is zero."""
    if x.op in ("log", "log_complement"):
        return not a.equals(a.apply("eq", x, -np.inf), 0)
    return x.op not in ("variable", "power", "abs", "exp", "softplus", "gammaln")
