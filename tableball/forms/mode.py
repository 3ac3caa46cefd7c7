"""Find the mode of a parametric distribution.

The search starts from the medians of each component. It takes the best state of each discrete
variable, then moves the continuous ones by the simplex method of Nelder and Mead (1965), "A simplex
method for function minimization". It is a local search: it finds the highest of the peaks that the
starts lead up to.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from tableball.expr.kernels import Array
from tableball.forms.discretising import central_range, states_of
from tableball.forms.events import Condition
from tableball.forms.form import CannotAnswer
from tableball.forms.mixture import MixtureOfProducts
from tableball.forms.pieces import Label, MultivariateNormal
from tableball.forms.point import Point

# The search measures each variable in units of its range from this quantile to the opposite one.
SCALE_QUANTILE = 0.1
FIRST_SIMPLEX_SIZE = 0.1  # in those units: small enough to stay on the peak that it starts on
POSITION_TOLERANCE = 1e-8  # a smooth peak is level to rounding within about this distance
LOG_DENSITY_TOLERANCE = 1e-10
EVALUATIONS_PER_VARIABLE = 2000  # ten times SciPy's default, for these finer tolerances

type Position = dict[str, Any]


def mode_of(mixture: MixtureOfProducts) -> Point:
    """Climb from the middle of each component, and return the highest point reached."""
    peaks = [
        (float(_log_density(group, position)), position)
        for group in _split_by_labels(mixture)
        for position in _local_modes(group)
    ]
    height, position = max(peaks, key=lambda peak: peak[0])
    if not np.isfinite(height):
        raise CannotAnswer("the density has no finite peak. A Table has a densest cell")
    return Point({name: position[name] for name in mixture.kinds})


def _split_by_labels(mixture: MixtureOfProducts) -> list[MixtureOfProducts]:
    """Group the components that have the same labels. The groups never overlap."""
    groups = defaultdict(list)
    for component in mixture.components:
        labels = (x for x in component.pieces if isinstance(x, Label) and any(x.names))
        groups[frozenset((x.names, x.label) for x in labels)].append(component)
    return [MixtureOfProducts(group) for group in groups.values()]


def _log_density(mixture: MixtureOfProducts, position: Position) -> Array:
    return mixture.log_mass({name: Condition(at=x) for name, x in position.items()})[0]


def _local_modes(mixture: MixtureOfProducts) -> list[Position]:
    if len(mixture.components) > 1:
        return [_climb(mixture, k) for k in range(len(mixture.components))]
    # The pieces of one component are independent, so each has its peak whatever the others do.
    [component] = mixture.components
    position: Position = {}
    for piece in component.pieces:
        if isinstance(piece, MultivariateNormal) and not any(x.bounded for x in piece.limits):
            position |= {name: x for name, x in zip(piece.names, piece.mean, strict=True) if name}
        else:
            position |= _climb(MixtureOfProducts.of_pieces(piece), 0)
    return [position]


def _climb(mixture: MixtureOfProducts, component: int) -> Position:
    """Take the best state of each discrete variable and the best place for the rest, in turn."""
    marginals = {name: each[component] for name, each in mixture.marginals.items()}
    position: Position = {}
    for name, (marginal, limit) in marginals.items():
        is_label = mixture.kinds[name] == "label"
        position[name] = marginal if is_label else np.clip(marginal.median(), limit.low, limit.high)

    continuous = mixture.names_of("continuous")
    start = np.array([position[name] for name in continuous])
    widths = [np.ptp(central_range(*marginals[name], SCALE_QUANTILE)) for name in continuous]
    scale = np.array([width or 1.0 for width in widths])
    supports = np.reshape([central_range(*marginals[name], 0.0) for name in continuous], (-1, 2))
    lows, highs = (supports.T - start) / scale

    def moved(steps: Array) -> Position:
        return position | dict(zip(continuous, start + scale * steps, strict=True))

    def cost(steps: Array) -> Array:
        # A simplex that is clipped to the bounds collapses onto them, so a penalty is used instead.
        inside = np.clip(steps, lows, highs)
        return np.abs(steps - inside).sum() - _log_density(mixture, moved(inside))

    steps = np.zeros(len(continuous))
    for _ in range(2):  # the second round also restarts a simplex that has collapsed
        for name in mixture.names_of("discrete"):
            states = states_of(mixture, name).to_numpy()
            position[name] = states[_log_density(mixture, position | {name: states}).argmax()]
        if continuous and np.isfinite(_log_density(mixture, position)):
            steps = np.clip(_nelder_mead(cost, steps), lows, highs)
            position = moved(steps)
    return position


def _nelder_mead(cost: Callable[[Array], Array], start: Array) -> Array:
    corners = np.vstack([np.zeros(len(start)), np.eye(len(start))])
    options = {
        "adaptive": len(start) > 2,
        "maxfev": EVALUATIONS_PER_VARIABLE * len(start),
        "xatol": POSITION_TOLERANCE,
        "fatol": LOG_DENSITY_TOLERANCE,
        "initial_simplex": start + FIRST_SIMPLEX_SIZE * corners,
    }
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(cost, start, method="Nelder-Mead", options=options)
    if not found.success and np.isfinite(found.fun):
        raise CannotAnswer("the search for the mode did not settle. A Sampler has medians")
    return found.x
