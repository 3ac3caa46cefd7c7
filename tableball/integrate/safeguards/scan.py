"""Cut space into cells across which no feature moves by more than one step.

The cells are the leaves of a k-d tree. Those that must be resolved are split first, and then the
others in order of their prior mass, for as long as the allowance lasts.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array
from tableball.integrate.features import Features, Kind, steps_between
from tableball.integrate.target import Axis

WORK_AT_ONCE = 1_000_000  # small enough to stay near the processor
# Phases are followed at least to where the prior has fallen by this many nats, or to 1e-11.
PRIOR_DEPTH = 25.0
# A width that is itself unknown can be as small as one likes, so its scan never ends. This many
# cells for each row reach widths as fine as the spacing of the rows.
CELLS_PER_ROW = 8
FEWEST_CELLS = 600
WIDEST = 2.0  # on a ruler. A wider cell could hide a feature that goes out and comes back
LIMIT = 1e15  # on an unbounded axis, past which floats are further apart than any likely width
MAX_PIECES = 32  # from one cell in one round
BAND = 6.0  # nats of prior mass, within which cells are split in the same round

_TICKS = np.linspace(-40, 40, 641)  # places on a ruler at which the prior is tabulated


class Ruler(NamedTuple):
    """A scale for each axis that is even near a centre, and logarithmic further out."""

    centre: Array
    unit: Array
    depths: Array  # how far the prior has fallen for good, by axis and tick

    @classmethod
    def around(cls, centre: Array, unit: Array) -> "Ruler":
        """Return a ruler that knows no prior, and only favours what is near."""
        depths = np.tile(np.abs(_TICKS) * PRIOR_DEPTH / (2 * _TICKS[-1]), (len(centre), 1))
        return cls(centre, unit, depths)

    @classmethod
    def of_priors(cls, log_priors: Sequence[Callable[[Array], Array] | None]) -> "Ruler":
        """Return a ruler that is centred on each axis's prior, and has its width for a unit."""
        ruler = cls.around(np.zeros(len(log_priors)), np.ones(len(log_priors)))
        for axis, log_prior in enumerate(log_priors):
            if log_prior is not None:
                ruler.centre[axis], ruler.unit[axis], ruler.depths[axis] = _profile(log_prior)
        return ruler

    def inward(self, u: Array) -> Array:
        """Return the places of coordinates on the ruler."""
        return np.arcsinh((u - self.centre[:, None]) / self.unit[:, None])

    def outward(self, t: Array) -> Array:
        """Return the coordinates of places on the ruler."""
        return self.centre[:, None] + self.unit[:, None] * np.sinh(t)


def _profile(log_prior: Callable[[Array], Array]) -> tuple[float, float, Array]:
    """Return a prior's mode, its width, and how far it has fallen at each tick."""

    def heights(u: Array) -> Array:
        logs = log_prior(u)
        return np.where(logs < np.inf, logs, -np.inf)

    grid = np.sinh(_TICKS)
    for _ in range(8):  # each pass is 32 times finer
        best = int(heights(grid).argmax())
        mode = grid[best]
        grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 65)
    steps = np.geomspace(1e-12, LIMIT, 91)
    top, *sides = heights(mode + np.r_[0, -steps, steps])
    fallen = np.reshape(sides, (2, -1)).min(axis=0) < top - 0.5
    unit = steps[fallen.argmax()] if fallen.any() else 1.0
    logs, middle = heights(mode + unit * np.sinh(_TICKS)), len(_TICKS) // 2
    left = np.maximum.accumulate(logs[:middle])
    right = np.maximum.accumulate(logs[: middle - 1 : -1])[::-1]
    with np.errstate(invalid="ignore"):
        depths = np.nan_to_num(logs.max() - np.r_[left, right], nan=0.0, posinf=1e300)
    return mode, unit, depths


class Boxes(NamedTuple):
    """Boxes, with a row for each axis. A box is flat along any axis that is not scanned."""

    low: Array
    high: Array
    steps: Array  # into how many each axis has yet to be cut
    phase_steps: Array  # the same, for the phases alone

    def only(self, which: Array) -> "Boxes":
        """Return some of the cells."""
        return Boxes(*(field[:, which] for field in self))

    @property
    def centres(self) -> Array:
        """The middle of each."""
        return (self.low + self.high) / 2


class Scan(NamedTuple):
    """Cells, and whether they resolve every feature wherever the prior has mass."""

    cells: Boxes
    complete: bool

    @property
    def axes(self) -> list[int]:
        """Those that move a feature, and were scanned."""
        return np.flatnonzero(self.cells.high[:, 0] > self.cells.low[:, 0]).tolist()


def whole_scan(features: Features | None, axes: Sequence[Axis]) -> Scan | None:
    """Scan all the axes that move a feature together, or return None if none does.

    Raises
    ------
    NotConverged
        If phases, what is made of them, or a single axis cannot be resolved within the budget.
    """
    if features is None:
        return None
    if "whole" not in features.scans:
        features.scans["whole"] = _whole_scan(features, axes[: len(features.log_priors)])
    return features.scans["whole"]


def _whole_scan(features: Features, axes: Sequence[Axis]) -> Scan | None:
    kinds = features.rows.keys() - {Kind.OUTLIER}
    if not kinds:
        return None
    ruler = Ruler.of_priors(features.log_priors)
    moving = _moving(features, kinds, ruler)
    if not moving.any():
        return None
    low, high = np.where(moving, _limits(axes), ruler.centre)[..., None]
    scanner = _Scanner(features, kinds, ruler, limits.MAX_SCAN_OPERATIONS)
    names = " and ".join(dict.fromkeys(a.name for a, m in zip(axes, moving, strict=True) if m))
    try:
        return scanner.run(low, high, insist=moving.sum() == 1 or features.folded)
    except NotConverged as failure:
        advice = "Bound its prior more tightly"
        if Kind.PHASE in kinds:
            advice += ", away from very short periods, and measure time from the data's middle"
        raise NotConverged(
            f"along {names}, a narrow peak could lie in {failure}. {advice}"
        ) from None


def line_scans(
    features: Features, axes: Sequence[Axis], through: Array, ruler: Ruler
) -> Boxes | None:
    """Scan along each axis through each of some points, given in columns.

    That is for the features that the whole scan leaves unresolved. If there are none, return None.
    """
    whole = whole_scan(features, axes)
    unfinished = whole is not None and not whole.complete
    kinds = features.rows.keys() & ({*Kind} - {Kind.PHASE} if unfinished else {Kind.OUTLIER})
    if not kinds:
        return None
    dimensions, count = through.shape
    along = np.repeat(np.eye(dimensions, dtype=bool), count, axis=1)
    low, high = np.where(along, _limits(axes)[..., None], np.tile(through, dimensions))
    return (
        _Scanner(features, kinds, ruler, limits.MAX_SCAN_OPERATIONS / 20)
        .run(low, high, insist=False)
        .cells
    )


def _limits(axes: Sequence[Axis]) -> Array:
    return np.clip(np.transpose([axis.limits for axis in axes]), -LIMIT, LIMIT)


def _moving(features: Features, kinds: Collection[Kind], ruler: Ruler) -> Array:
    """Say which axes any feature depends on, by moving each at a few scattered points."""
    dimensions, rng = len(ruler.centre), np.random.default_rng(0)
    first, second = (ruler.outward(rng.normal(size=(dimensions, 8))) for _ in range(2))
    before, moving = features.at(first), []
    for axis in np.eye(dimensions, dtype=bool):
        after = features.at(np.where(axis[:, None], second, first))
        moving.append(any(not np.array_equal(before[k], after[k], equal_nan=True) for k in kinds))
    return np.array(moving)


class _Scanner:
    def __init__(
        self, features: Features, kinds: Collection[Kind], ruler: Ruler, work: float
    ) -> None:
        self.features, self.kinds, self.ruler, self.work = features, kinds, ruler, work

    def run(self, low: Array, high: Array, insist: bool) -> Scan:
        """Split these boxes. Phases must be resolved and, if we `insist`, so must the rest."""
        dimensions = int((high > low).sum(axis=0).max())
        most = min(
            limits.MAX_SCAN_CELLS, self.work / (2 * dimensions * self.features.cost)
        )  # for its faces
        rows = max((self.features.rows[kind] for kind in self.kinds), default=0)
        cells = self._measured(low, high)
        required, optional = 0, 0  # how many cells had to be made, and how many more have been
        while True:
            depths, deepest, log_masses = self._prior(cells)
            likely, unresolved = depths <= PRIOR_DEPTH, cells.steps.max(axis=0) > 1
            phased = cells.phase_steps.max(axis=0) > 1
            # On a single axis, all but phases come to an end, however far out they are followed.
            chosen = unresolved & np.where(phased, likely, insist & (likely | (dimensions == 1)))
            if chosen.any():
                steps = (cells.steps if insist else cells.phase_steps)[:, chosen]
                # Of a cell that reaches past the prior, only a part may need to be resolved.
                cap = np.where(deepest[chosen] <= PRIOR_DEPTH, limits.MAX_SCAN_CELLS, 2)
                needed = len(chosen) + np.prod(np.clip(steps, 1, cap), axis=0).sum()
                if needed > most:
                    raise NotConverged(f"over {most:,.0f} places, which is past the budget")
                required = int(needed)
            else:
                wanted = max(FEWEST_CELLS, CELLS_PER_ROW * rows)
                if not insist and self.kinds != {Kind.PHASE}:
                    wanted += CELLS_PER_ROW * required
                room = min(wanted - optional, most - len(chosen))
                chosen = _heaviest(unresolved, log_masses, _pieces(cells), room)
                if not chosen.any():
                    return Scan(cells, not (unresolved & likely).any())
                optional += int(_pieces(cells)[chosen].sum())
            fresh = self._measured(*self._split(cells.only(chosen)))
            cells = Boxes(*map(np.hstack, zip(cells.only(~chosen), fresh, strict=True)))

    def _prior(self, cells: Boxes) -> tuple[Array, Array, Array]:
        """Return how far the prior has fallen in each cell, at least and at most, and its mass."""
        low, high = self.ruler.inward(cells.low), self.ruler.inward(cells.high)
        scanned = high > low

        def depths(places: Array) -> Array:
            pairs = zip(places, self.ruler.depths, strict=True)
            return scanned * [np.interp(t, _TICKS, row) for t, row in pairs]

        least = depths(np.clip(0.0, low, high)).sum(axis=0)
        widths = np.where(scanned, np.minimum(high - low, 1), 1)
        most = np.maximum(depths(low), depths(high)).sum(axis=0)
        return least, most, np.log(widths).sum(axis=0) - least

    def _measured(self, low: Array, high: Array) -> Boxes:
        """Return the cells, with how far the features move between the centres of their faces."""
        spans = self.ruler.inward(high) - self.ruler.inward(low)
        cells = Boxes(low, high, spans / WIDEST, np.zeros(low.shape))
        middles = self.ruler.outward(self.ruler.inward(low) + spans / 2)
        middles = np.where(high > low, middles, low)
        # Past this, floats cannot tell the pieces of a cell apart.
        divisible = high - low > 8 * MAX_PIECES * np.spacing(np.abs(middles) + self._origin())
        axes, places = np.nonzero(divisible)
        at_once = max(4, int(WORK_AT_ONCE / self.features.cost))
        for start in range(0, len(axes), at_once):
            axis, place = axes[start : start + at_once], places[start : start + at_once]
            along = np.arange(len(low))[:, None] == axis
            faces = [np.where(along, end[:, place], middles[:, place]) for end in (low, high)]
            if Kind.COMPONENT in self.kinds:
                faces.append((faces[0] + faces[1]) / 2)
            values = self.features.at(np.hstack(faces))
            for kind in self.kinds:
                before, after, *middle = np.split(values[kind], len(faces), axis=1)
                steps = steps_between(kind, before, middle[0] if middle else None, after)
                cells.steps[axis, place] = np.maximum(cells.steps[axis, place], steps)
                if kind is Kind.PHASE:
                    cells.phase_steps[axis, place] = steps
        return cells

    def _origin(self) -> Array:
        return np.abs(self.ruler.centre[:, None]) + 1e-15 * self.ruler.unit[:, None]

    def _split(self, cells: Boxes) -> tuple[Array, Array]:
        """Cut each cell into equal pieces on the ruler, along the axis that needs it most."""
        pieces = _pieces(cells)
        parent = np.repeat(np.arange(len(pieces)), pieces)
        rank = np.arange(len(parent)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        along = np.arange(len(cells.low))[:, None] == _urgency(cells).argmax(axis=0)[parent]
        low, high = cells.low[:, parent], cells.high[:, parent]
        start = self.ruler.inward(low)
        width = (self.ruler.inward(high) - start) / pieces[parent]
        return (
            np.where(along & (rank > 0), self.ruler.outward(start + rank * width), low),
            np.where(
                along & (rank + 1 < pieces[parent]),
                self.ruler.outward(start + (rank + 1) * width),
                high,
            ),
        )


def _urgency(cells: Boxes) -> Array:
    """Return the steps to go by: those of the phases, until these are resolved."""
    return np.where(cells.phase_steps.max(axis=0) > 1, cells.phase_steps, cells.steps)


def _pieces(cells: Boxes) -> Array:
    # Features seldom move evenly, so a few pieces to spare save a round.
    return np.clip(np.ceil(1.1 * _urgency(cells).max(axis=0)), 2, MAX_PIECES).astype(np.intp)


def _heaviest(candidates: Array, log_masses: Array, pieces: Array, room: float) -> Array:
    """Pick the candidates with most prior mass, whose pieces take up to half of the room."""
    order = np.flatnonzero(candidates)
    order = order[np.argsort(-log_masses[order], kind="stable")]
    chosen = np.zeros(len(candidates), dtype=bool)
    if order.size and room >= MAX_PIECES:
        order = order[: max(MAX_PIECES, (log_masses[order] >= log_masses[order[0]] - BAND).sum())]
        chosen[order[np.cumsum(pieces[order]) <= max(room / 2, min(room, 4 * MAX_PIECES))]] = True
    return chosen
