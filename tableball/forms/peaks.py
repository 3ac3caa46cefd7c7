"""Find the mode of a parametric distribution."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from tableball.expr.kernels import Array
from tableball.forms.blocks import Gaussian, Label
from tableball.forms.events import Condition
from tableball.forms.form import CannotAnswer
from tableball.forms.point import Point
from tableball.forms.summaries import quantiles, states_of

if TYPE_CHECKING:
    from tableball.forms.parametric import Parametric

type Place = dict[str, Any]


def mode(form: Parametric) -> Point:
    """Climb from the middle of each component, and return the highest point reached."""
    groups = defaultdict(list)  # components with different labels never overlap
    for component in form._components:
        labels = (b for b in component.blocks if isinstance(b, Label) and any(b.names))
        groups[frozenset((b.names, b.label) for b in labels)].append(component)
    parts = [form._of(group, form._accuracy) for group in groups.values()]
    peaks = [(_height(part, point), point) for part in parts for point in _peaks(part)]
    height, point = max(peaks, key=lambda peak: float(peak[0]))
    if not np.isfinite(height):
        raise CannotAnswer("the density has no finite peak. A Table has a densest cell")
    return Point({name: point[name] for name in form.names})


def _height(form: Parametric, point: Place) -> Array:
    return form._log_mass({name: Condition(at=x) for name, x in point.items()})[0]


def _peaks(form: Parametric) -> list[Place]:
    if len(form._components) > 1:
        return [_climb(form, k) for k in range(len(form._components))]
    # The blocks of one component are independent, so each has its peak whatever the others do.
    [component] = form._components
    point: Place = {}
    for block in component.blocks:
        if isinstance(block, Gaussian) and not any(limit.bounded for limit in block.limits):
            point |= {name: x for name, x in zip(block.names, block.mean, strict=True) if name}
        else:
            point |= _climb(form._of([component._replace(blocks=(block,))], form._accuracy), 0)
    return [point]


def _climb(form: Parametric, component: int) -> Place:
    """Take the best state of each discrete variable and the best place for the rest, in turn."""
    point, bulk, supports = {}, {}, []
    for name, margins in form._margins.items():
        law, limit = margins[component]
        point[name] = (
            law if form._kinds[name] == "label" else np.clip(law.median(), limit.low, limit.high)
        )
        if form._kinds[name] == "continuous":
            bulk[name] = np.ptp(quantiles(law, limit, 0.1)) or 1.0
            supports.append((quantiles(law, limit, 0.0) - point[name]) / bulk[name])
    lows, highs = np.reshape(supports, (-1, 2)).T
    start, scale = np.array([point[name] for name in bulk]), np.array(list(bulk.values()))

    def moved(steps: Array) -> Place:
        return point | dict(zip(bulk, start + scale * steps, strict=True))

    def depth(steps: Array) -> Array:
        # A simplex that is clipped to the bounds goes flat on them, so crossing them costs instead.
        inside = np.clip(steps, lows, highs)
        return np.abs(steps - inside).sum() - _height(form, moved(inside))

    discrete = [name for name, kind in form._kinds.items() if kind == "discrete"]
    steps = np.zeros(len(bulk))
    for _ in range(2):  # a second start also frees a simplex that has gone thin
        for name in discrete:
            states = states_of(form, name).to_numpy()
            point[name] = states[_height(form, point | {name: states}).argmax()]
        if bulk and np.isfinite(_height(form, point)):
            with np.errstate(all="ignore"):
                found = scipy.optimize.minimize(
                    depth,
                    steps,
                    method="Nelder-Mead",
                    options={
                        "adaptive": len(bulk) > 2,
                        "maxfev": 2000 * len(bulk),
                        "xatol": 1e-8,
                        "fatol": 1e-10,
                        "initial_simplex": steps + np.eye(len(bulk) + 1, len(bulk), -1) / 10,
                    },
                )
            if not found.success and np.isfinite(found.fun):
                raise CannotAnswer("the search for the mode did not settle. A Sampler has medians")
            steps = np.clip(found.x, lows, highs)
            point = moved(steps)
    return point
