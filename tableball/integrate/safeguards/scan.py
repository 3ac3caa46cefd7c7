"""Cut space into cells across which no feature moves by more than one step.

This is adaptive mesh refinement, and the cells are the leaves of a k-d tree. It evaluates only the
features, and never the density. A cell is *resolved* if no feature moves by more than a step across
it, and then a mode that the features make cannot hide inside it. The cells that must be resolved
are split first. The others follow in order of their prior mass, for as long as an allowance lasts.

Reference: Bentley (1975), Multidimensional binary search trees used for associative searching.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import BudgetExceeded
from tableball.expr.kernels import Array
from tableball.integrate.features import SLOPE_STEP, FeatureKind, Features, steps_between
from tableball.integrate.safeguards.scan_scale import SCAN_LIMIT, PriorInCells, ScanScale
from tableball.integrate.target import Axis

# A width that is itself unknown can be as small as one likes, so its scan never ends. The allowance
# of optional cells reaches widths as fine as the spacing of the rows of data.
OPTIONAL_CELLS_PER_ROW = 8
FEWEST_OPTIONAL_CELLS = 600
LINE_SCAN_OPERATIONS = limits.MAX_SCAN_OPERATIONS / 20  # since each round of a search has its own

MAX_CELL_SPAN = 2.0  # in positions. A wider cell could hide a feature that goes out and comes back
MAX_CELL_PIECES = 32  # from one cell in one round
SPARE_PIECES = 1.1  # features seldom move evenly, so a tenth more pieces often saves a round
# A cell is split only if each piece would still span eight floats. Near a centre of zero, floats
# are taken to be no finer than they are at this share of the scale's unit.
FEWEST_FLOATS_IN_CELL = 8 * MAX_CELL_PIECES
FINEST_SHARE_OF_UNIT = 1e-15

# One round splits the optional cells whose prior mass is within so many nats of the heaviest's.
# It uses half of what is left of the allowance, or all of it once that is only so many cells.
ROUND_NATS = 6.0
LAST_ROUND_CELLS = 4 * MAX_CELL_PIECES

# Features are evaluated in batches that stay in the processor's cache, of at least a few cells.
SCAN_BATCH_OPERATIONS, FEWEST_CELLS_IN_BATCH = 1_000_000, 4
DEPENDENCE_TRIALS = 8  # random points at which an axis is moved, to see whether a feature moves


class ScanCells(NamedTuple):
    """Boxes, with a row for each axis and a column for each box.

    A box has no width along an axis that is not scanned.
    """

    low: Array
    high: Array
    steps: Array  # the most that any feature moves across the box, along each axis
    phase_steps: Array  # the same, for the phases alone

    def only(self, which: Array) -> "ScanCells":
        """Return some of the cells."""
        return ScanCells(*(field[:, which] for field in self))

    @property
    def unresolved(self) -> Array:
        """Whether any feature moves by more than a step across each cell."""
        return self.steps.max(axis=0) > 1

    @property
    def phase_unresolved(self) -> Array:
        """Whether any phase does."""
        return self.phase_steps.max(axis=0) > 1

    @property
    def deciding_steps(self) -> Array:
        """The steps by which each cell is split: those of the phases, until these are resolved."""
        return np.where(self.phase_unresolved, self.phase_steps, self.steps)

    @property
    def pieces(self) -> Array:
        """Into how many pieces each cell would be split."""
        wanted = np.ceil(SPARE_PIECES * self.deciding_steps.max(axis=0))
        return np.clip(wanted, 2, MAX_CELL_PIECES).astype(np.intp)


class Scan(NamedTuple):
    """Cells, and whether they resolve every feature wherever the prior has mass."""

    cells: ScanCells
    complete: bool

    @property
    def axes(self) -> list[int]:
        """The axes that move a feature, and so were scanned."""
        return np.flatnonzero(self.cells.high[:, 0] > self.cells.low[:, 0]).tolist()


def whole_scan(features: Features | None, axes: Sequence[Axis]) -> Scan | None:
    """Scan all the axes that move a feature together, or return None if none does.

    Wherever the prior has mass, this is sure to resolve the phases. It resolves the other features
    too if a single axis moves them, or if they repeat with a phase. Otherwise it does what its
    allowance permits, and says whether that was complete. Outliers are left to the line scans.

    Raises
    ------
    BudgetExceeded
        If what it must resolve would take more cells than the budget allows.
    """
    if features is None:
        return None
    if "whole" not in features.scans:
        features.scans["whole"] = _whole_scan(features, axes[: len(features.log_priors)])
    return features.scans["whole"]


def _whole_scan(features: Features, axes: Sequence[Axis]) -> Scan | None:
    kinds = features.rows.keys() - {FeatureKind.OUTLIER}
    if not kinds:
        return None
    scale = ScanScale.of_priors(features.log_priors)
    moving = _axes_that_move(features, kinds, scale)
    if not moving.any():
        return None
    low, high = np.where(moving, _ends_of(axes), scale.centre)[..., None]
    scanner = _Scanner(
        features,
        kinds,
        scale,
        axes=[axes[index] for index in np.flatnonzero(moving).tolist()],
        dimensions=int(moving.sum()),
        operations=limits.MAX_SCAN_OPERATIONS,
        must_resolve_all=moving.sum() == 1 or features.folded,
    )
    return scanner.run(low, high)


def line_scans(
    features: Features | None,
    axes: Sequence[Axis],
    through: Array,
    widths: Array,
    after_whole_scan: bool = True,
) -> ScanCells | None:
    """Scan along each axis through some points, which are given in columns.

    This is for the features other than phases that no whole scan has resolved, and returns None if
    there are none. The cells are finest within `widths` of the first point. It finds a mode that
    differs from a known one along a single axis, as far as the allowance lasts, and never refuses.
    """
    if features is None:
        return None
    if after_whole_scan and ((whole := whole_scan(features, axes)) is None or whole.complete):
        kinds = features.rows.keys() & {FeatureKind.OUTLIER}
    else:
        kinds = features.rows.keys() - {FeatureKind.PHASE}
    if not kinds:
        return None
    dimensions, count = through.shape
    along = np.repeat(np.eye(dimensions, dtype=bool), count, axis=1)
    low, high = np.where(along, _ends_of(axes)[..., None], np.tile(through, dimensions))
    scale = ScanScale.around(through[:, 0], widths)
    # With no whole scan behind them, each line needs the allowance that they would all share.
    fewest_cells = FEWEST_OPTIONAL_CELLS * (1 if after_whole_scan else dimensions)
    scanner = _Scanner(
        features,
        kinds,
        scale,
        axes,
        dimensions=1,
        operations=LINE_SCAN_OPERATIONS,
        fewest_cells=fewest_cells,
    )
    return scanner.run(low, high).cells


def _ends_of(axes: Sequence[Axis]) -> Array:
    """Return the lowest coordinate that is scanned on each axis, and then the highest."""
    return np.clip(np.transpose([axis.limits for axis in axes]), -SCAN_LIMIT, SCAN_LIMIT)


def _axes_that_move(features: Features, kinds: Collection[FeatureKind], scale: ScanScale) -> Array:
    """Say which axes any feature depends on, by moving each at a few scattered points."""
    dimensions, rng = len(scale.centre), np.random.default_rng(0)
    points, others = map(scale.coordinates, rng.normal(size=(2, dimensions, DEPENDENCE_TRIALS)))
    before, moving = features.at(points), []
    for along in np.eye(dimensions, dtype=bool):
        after = features.at(np.where(along[:, None], others, points))
        unchanged = all(np.array_equal(before[k], after[k], equal_nan=True) for k in kinds)
        moving.append(not unchanged)
    return np.array(moving)


@dataclass(frozen=True)
class _Scanner:
    """The settings of one scan."""

    features: Features
    kinds: Collection[FeatureKind]
    scale: ScanScale
    axes: Sequence[Axis]  # to name in a refusal
    dimensions: int  # of each cell
    operations: float  # the budget
    must_resolve_all: bool = False  # phases must be resolved in any case
    fewest_cells: int = FEWEST_OPTIONAL_CELLS  # that it may make, beyond those that are required

    @property
    def max_cells(self) -> float:
        """The most cells that the budget allows. Features are evaluated on each face of each."""
        faces = 2 * self.dimensions
        return min(limits.MAX_SCAN_CELLS, self.operations / (faces * self.features.cost))

    def run(self, low: Array, high: Array) -> Scan:
        """Split the boxes with these corners, round by round, until no more need or may be."""
        cells = self._measured(low, high)
        required_cells, optional_cells = 0, 0
        while True:
            prior = self.scale.prior_in(cells.low, cells.high)
            chosen = self._must_be_split(cells, prior)
            if chosen.any():
                forecast = self._forecast_cells(cells, chosen, prior)
                if forecast > self.max_cells:
                    raise BudgetExceeded(self._over_budget())
                required_cells = int(forecast)
            else:
                allowance = self._allowance(required_cells) - optional_cells
                chosen = _heaviest(cells, prior, min(allowance, self.max_cells - len(chosen)))
                if not chosen.any():
                    return Scan(cells, complete=not (cells.unresolved & prior.partly_likely).any())
                optional_cells += int(cells.pieces[chosen].sum())
            pieces = self._measured(*self._split(cells.only(chosen)))
            cells = ScanCells(*map(np.hstack, zip(cells.only(~chosen), pieces, strict=True)))

    def _must_be_split(self, cells: ScanCells, prior: PriorInCells) -> Array:
        if not self.must_resolve_all:
            return cells.phase_unresolved & prior.partly_likely
        if self.dimensions > 1:
            return cells.unresolved & prior.partly_likely
        # Along a single axis only phases go on for ever, so the rest are followed past the prior.
        return cells.unresolved & (prior.partly_likely | ~cells.phase_unresolved)

    def _forecast_cells(self, cells: ScanCells, chosen: Array, prior: PriorInCells) -> float:
        """Return about how many cells there will be once the chosen ones are resolved."""
        steps = cells.steps if self.must_resolve_all else cells.phase_steps
        # Of a cell that reaches past the prior, only a small part may need to be resolved.
        most_pieces = np.where(prior.wholly_likely[chosen], limits.MAX_SCAN_CELLS, 2)
        return len(chosen) + np.clip(steps[:, chosen], 1, most_pieces).prod(axis=0).sum()

    def _allowance(self, required_cells: int) -> int:
        """Return how many cells may be made beyond those that are required."""
        rows = max(self.features.rows[kind] for kind in self.kinds)
        allowance = max(self.fewest_cells, OPTIONAL_CELLS_PER_ROW * rows)
        if not self.must_resolve_all and self.kinds != {FeatureKind.PHASE}:
            # The other features have yet to be resolved within each cell that the phases needed.
            allowance += OPTIONAL_CELLS_PER_ROW * required_cells
        return allowance

    def _over_budget(self) -> str:
        names = " and ".join(dict.fromkeys(axis.name for axis in self.axes))
        advice = "Bound its prior more tightly"
        if FeatureKind.PHASE in self.kinds:
            advice += ", away from very short periods, and measure time from the data's middle"
        return (
            f"along {names}, a narrow peak could lie in over {self.max_cells:,.0f} places, "
            f"which is past the budget. {advice}"
        )

    def _measured(self, low: Array, high: Array) -> ScanCells:
        """Return the cells, with how far the features move between the centres of their faces."""
        start = self.scale.positions(low)
        spans = self.scale.positions(high) - start
        centres = np.where(high > low, self.scale.coordinates(start + spans / 2), low)
        cells = ScanCells(low, high, spans / MAX_CELL_SPAN, np.zeros(low.shape))
        axes, columns = np.nonzero(high - low > FEWEST_FLOATS_IN_CELL * self._spacing(centres))
        at_once = max(FEWEST_CELLS_IN_BATCH, int(SCAN_BATCH_OPERATIONS / self.features.cost))
        for done in range(0, len(axes), at_once):
            axis, cell = axes[done : done + at_once], columns[done : done + at_once]
            along = np.arange(len(low))[:, None] == axis
            low_face = np.where(along, low[:, cell], centres[:, cell])
            high_face = np.where(along, high[:, cell], centres[:, cell])
            for kind, steps in self._steps_by_kind(low_face, high_face).items():
                cells.steps[axis, cell] = np.maximum(cells.steps[axis, cell], steps)
                if kind is FeatureKind.PHASE:
                    cells.phase_steps[axis, cell] = steps
        return cells

    def _spacing(self, u: Array) -> Array:
        """Return the spacing of floats at some coordinates, as the scale computes them."""
        offset = np.abs(self.scale.centre) + FINEST_SHARE_OF_UNIT * self.scale.unit
        return np.spacing(np.abs(u) + offset[:, None])

    def _steps_by_kind(self, start: Array, end: Array) -> dict[FeatureKind, Array]:
        """Return how many steps each kind of feature moves, between pairs of points."""
        points = [start, end]
        if FeatureKind.COMPONENT in self.kinds:
            inwards = SLOPE_STEP * (end - start)
            points += [start + inwards, end - inwards]
        values, steps = self.features.at(np.hstack(points)), {}
        for kind in self.kinds:
            before, after, *inside = np.split(values[kind], len(points), axis=1)
            steps[kind] = steps_between(
                kind, before, (inside[0], inside[1]) if inside else None, after
            )
        return steps

    def _split(self, cells: ScanCells) -> tuple[Array, Array]:
        """Cut each cell into equal pieces on the scale, along the axis that needs it most."""
        counts = cells.pieces
        parent = np.repeat(np.arange(len(counts)), counts)
        rank = np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]  # among its siblings
        along = np.arange(len(cells.low))[:, None] == cells.deciding_steps.argmax(axis=0)[parent]
        low, high = cells.low[:, parent], cells.high[:, parent]
        start = self.scale.positions(low)
        span = (self.scale.positions(high) - start) / counts[parent]
        # The outer faces are copied, and not computed again, so that neighbours touch exactly.
        is_first, is_last = rank == 0, rank == counts[parent] - 1
        return (
            np.where(along & ~is_first, self.scale.coordinates(start + rank * span), low),
            np.where(along & ~is_last, self.scale.coordinates(start + (rank + 1) * span), high),
        )


def _heaviest(cells: ScanCells, prior: PriorInCells, room: float) -> Array:
    """Choose the unresolved cells with most prior mass, given room for so many more cells."""
    chosen = np.zeros(len(prior.log_mass), dtype=bool)
    order = np.flatnonzero(cells.unresolved)
    if not order.size or room < MAX_CELL_PIECES:
        return chosen
    order = order[np.argsort(-prior.log_mass[order], kind="stable")]
    heavy = prior.log_mass[order] >= prior.log_mass[order[0]] - ROUND_NATS
    order = order[: max(MAX_CELL_PIECES, heavy.sum())]  # never so few that the rounds are many
    room_in_round = max(room / 2, min(room, LAST_ROUND_CELLS))
    chosen[order[np.cumsum(cells.pieces[order]) <= room_in_round]] = True
    return chosen
