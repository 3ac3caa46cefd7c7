"""Expression nodes, and the ways to walk, evaluate and rewrite them."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from math import inf, prod
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from tableball import effort, memory
from tableball.expr import hazards
from tableball.expr.kernels import Array, compact, flatten, run
from tableball.expr.ranges import ANYTHING, Range, range_of, range_of_values
from tableball.expr.schedules import Schedule

type Shape = tuple[int, ...]
type PointDict = dict[Expr, Array]
"""Values for nodes, each with the node's shape followed by the batch axes."""

VARIABLES = attrgetter("variables")
# The data of a guarded log, which is NaN where only rounding makes it infinite.
ALWAYS_ROUNDING = "always rounding"  # its argument is almost never truly zero
PERHAPS_ROUNDING = "perhaps rounding"  # so each infinity has to be traced to its cause

RECENT_NUMBERS = 64  # whose nodes are kept, since a few such as 0 and 1 are asked for all the time
MAX_COMPARED_CELLS = 1024  # an array that is larger equals only itself, as comparing would be slow

_NO_VARIABLES: frozenset[Variable] = frozenset()
_serials = count()
# Every operation that is still in use, so that one written twice is one node.
_living: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


class Expr:
    """An immutable array expression. Two are equal only if they are the same object."""

    __slots__ = (
        "__weakref__",
        "args",
        "data",
        "may_be_nan",
        "may_saturate",
        "op",
        "range",
        "scheduled",
        "serial",
        "shape",
        "size",
        "variables",
    )

    def __init__(
        self, op: str, args: tuple[Expr, ...], data: Any, shape: Shape, bounds: Range
    ) -> None:
        self.op, self.args, self.data, self.range = op, args, data, bounds
        self.shape, self.size = shape, prod(shape)
        self.serial = next(_serials)  # later than every argument's, so it is a topological order
        self.scheduled: _Scheduled | None = None  # the last evaluation that ended in this node
        self.variables = _NO_VARIABLES
        if sets := [arg.variables for arg in args if arg.variables]:
            self.variables = sets[0].union(*sets[1:]) if len(sets) > 1 else sets[0]
            self.may_be_nan: bool = hazards.may_be_nan(op, data, args)
            self.may_saturate: bool = not bounds.integer and hazards.may_saturate(op, data, args)
        else:  # a constant's range is unknown only if it holds a NaN
            self.may_be_nan, self.may_saturate = bounds is ANYTHING, False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op == "constant":
            return constant, (self.data,)
        return node, (self.op, self.args, self.shape, self.data)

    def __repr__(self) -> str:
        return f"<{self.op} {self.shape}>"


class Variable(Expr):
    """An unknown array. If `simplex`, it sums to one along its last axis."""

    __slots__ = ("name", "simplex")

    def __init__(self, name: str, shape: Shape, bounds: Range, simplex: bool = False) -> None:
        # A continuous variable is almost never exactly zero.
        super().__init__("variable", (), None, shape, bounds._replace(nonzero=not bounds.integer))
        self.name, self.simplex = name, simplex
        self.variables = frozenset([self])

    @property
    def discrete(self) -> bool:
        """Whether it takes whole values only."""
        return self.range.integer

    @property
    def unbounded(self) -> bool:
        """Whether it has no bound on either side."""
        return self.range[:2] == (-inf, inf)

    @property
    def dimension(self) -> int:
        """How many of its elements can move freely."""
        return self.size - self.size // self.shape[-1] if self.simplex else self.size

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.shape, self.range, self.simplex)

    def __repr__(self) -> str:
        return self.name


def constant(value: Expr | ArrayLike) -> Expr:
    """Return a number or array as an expression, and an expression as it is."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, (int, float)):
        return _number(float(value))
    return _array(np.asarray(value, dtype=float))


@lru_cache(RECENT_NUMBERS)
def _number(value: float) -> Expr:
    return _array(np.array(value))


def _array(array: Array) -> Expr:
    return Expr("constant", (), array, array.shape, range_of_values(array))


def node(op: str, args: Sequence[Expr], shape: Shape, data: Any = None) -> Expr:
    """Return the operation as written, or its value if that is already known."""
    if not (size := prod(shape)):
        return constant(np.empty(shape))
    if not any(map(VARIABLES, args)):
        with np.errstate(all="ignore"):
            return constant(run(op, data, [arg.data for arg in args], 0))
    key = (op, _key(data), *[id(arg) if arg.variables else _key(arg.data) for arg in args])
    if (found := _living.get(key)) is None:
        inputs_each = args[0].size // size
        bounds = range_of(op, data, [arg.range for arg in args], inputs_each)
        found = _living[key] = Expr(op, tuple(args), data, shape, bounds)
    return found


def _key(data: Any) -> Hashable:
    """Return a key that two operations' data share only if they are equal."""
    if isinstance(data, np.ndarray) and (short := compact(data)).size <= MAX_COMPARED_CELLS:
        return data.shape, short.shape, short.tobytes()
    if data is None or isinstance(data, (int, float, str, tuple)):
        return (data,)  # in a tuple, so that a number cannot be taken for an id
    return id(data)


def in_order[E: Expr](nodes: Iterable[E]) -> list[E]:
    """Sort nodes by when they were made, which for variables is the model's order."""
    return sorted(nodes, key=attrgetter("serial"))


def ancestry(outputs: Iterable[Expr], stop: Container[Expr] = ()) -> list[Expr]:
    """List every node behind the outputs, arguments first, with no recursion."""
    seen = set(outputs)
    stack = list(seen)
    while stack:
        current = stack.pop()
        if current not in stop:
            for arg in current.args:
                if arg not in seen:
                    seen.add(arg)
                    stack.append(arg)
    return in_order(seen)


def fold[T](
    outputs: Sequence[Expr], rule: Callable[[Expr, list[T]], T], known: Mapping[Expr, T]
) -> list[T]:
    """Apply `rule` from the leaves up, forgetting each result once nothing more needs it."""
    steps = [step for step in ancestry(outputs, known) if step not in known]
    last_use = {arg: step for step in steps for arg in step.args}
    for output in outputs:
        last_use.pop(output, None)
    results = dict(known)
    for step in steps:
        results[step] = rule(step, [results[arg] for arg in step.args])
        for arg in step.args:
            if last_use.get(arg) is step:
                results.pop(arg, None)
    return [results[output] for output in outputs]


class _Doubt(NamedTuple):
    """A guarded log or a shortcut, whose values must be reviewed.

    It copies a node's fields. A node keeps its schedule, so to hold the node would make a cycle.
    """

    op: str
    data: Any
    args: tuple[Expr, ...]


class _Scheduled(NamedTuple):
    """A schedule, with the evaluation that it is for, and the nodes at some of its places."""

    key: object
    schedule: Schedule
    inputs: list[Expr]
    doubts: dict[int, _Doubt]


def evaluate(outputs: Sequence[Expr], point: PointDict, batch: int = 1) -> list[Array]:
    """Evaluate at a batch of points. A batch axis that a result does not vary on has length 1."""
    if not outputs:
        return []
    _, schedule, inputs, doubts = _scheduled(outputs, point, batch)

    def review(value: Array, place: int) -> Array:
        step = doubts[place]
        if step.op == "shortcut":
            return _mended(value, step.data, point, batch) if np.isnan(value).any() else value
        if (infinite := np.isinf(value)).any():
            return np.where(_rounded(step, infinite, point, batch), np.nan, value)
        return value

    with np.errstate(all="ignore"):
        return schedule.run([point[step] for step in inputs], review)


def _scheduled(outputs: Sequence[Expr], point: PointDict, batch: int) -> _Scheduled:
    """Return a schedule. The newest output keeps it, since a density is evaluated many times."""
    given = {step.serial for step in point if step.op != "variable"}
    key = [output.serial for output in outputs], given, batch
    newest = max(outputs, key=attrgetter("serial"))
    if (found := newest.scheduled) is None or found.key != key:
        steps = ancestry(outputs, point)
        doubts = {
            place: _Doubt(step.op, step.data, step.args)
            for place, step in enumerate(steps)
            if step.op == "shortcut" or (step.op in hazards.LOGS and step.data)
        }
        schedule = Schedule(steps, outputs, point, doubts, batch)
        inputs = [steps[place] for place in schedule.inputs]
        found = newest.scheduled = _Scheduled(key, schedule, inputs, doubts)
    return found


def _value(step: Expr, args: list[Array], batch: int) -> Array:
    if step.op == "constant":
        return step.data[(..., *[None] * batch)]
    value = run(step.op, step.data, args, batch)
    effort.spend(value.size)
    return value


def _mended(value: Array, plain: Expr, point: PointDict, batch: int) -> Array:
    """Replace what a shortcut left as NaN by the value of the scalar it stands for."""
    point = {step: given for step, given in point.items() if step.variables & plain.variables}
    shape = np.broadcast_shapes(value.shape, *(given.shape[-batch:] for given in point.values()))
    mended = np.broadcast_to(value, shape).copy()

    def plainly(places: Array) -> Array:
        where: tuple[Any, ...] = (..., *np.unravel_index(places, shape))
        few = {step: np.broadcast_to(x, step.shape + shape)[where] for step, x in point.items()}
        return np.broadcast_to(evaluate([plain], few)[0], places.shape)

    places = np.flatnonzero(np.isnan(mended))
    mended.flat[places] = memory.in_pieces(plainly, footprint([plain])[0], places)
    return mended


def _rounded(log: _Doubt, infinite: Array, point: PointDict, batch: int) -> Array:
    """Return where a log is infinite only through rounding, and not at a true zero or a root."""
    [x] = log.args
    point = {step: value for step, value in point.items() if step.variables & x.variables}
    if batch == 1 and not (some := flatten(infinite, 1).any(axis=0)).all():
        # Look again at only the points that have an infinity, which are usually few.
        few = {step: v if v.shape[-1] == 1 else v[..., some] for step, v in point.items()}
        found = np.zeros_like(infinite)
        found[..., some] = _rounded(log, infinite[..., some], few, batch)
        return found
    if log.data == PERHAPS_ROUNDING:
        infinite = infinite & _inexact(x, point, batch)
    if not infinite.any():
        return infinite
    # Rounding gives a stretch of zeros, whereas a root has other values on both sides.
    either_side = fold(
        [x], lambda step, args: _value(step, args, batch + 1), hazards.nudged(point, batch)
    )
    return infinite & np.isinf(run(log.op, None, either_side, batch + 1)).any(axis=-1)


def _inexact(x: Expr, point: PointDict, batch: int) -> Array:
    """Evaluate again, and this time follow which values saturation may have touched."""

    def rule(step: Expr, pairs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        args, doubts = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        value = _value(step, args, batch)
        return value, hazards.inexact(step, value, args, doubts, batch)

    given = {step: (value, np.broadcast_to(False, value.shape)) for step, value in point.items()}
    return fold([x], rule, given)[0][1]


def rebuilt(step: Expr, args: list[Expr]) -> Expr:
    """Return the same operation on other arguments of the same shapes."""
    unchanged = all(new is old for new, old in zip(args, step.args, strict=True))
    return step if unchanged else node(step.op, args, step.shape, step.data)


def replace(outputs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """Return the outputs with some of their nodes swapped for others of the same shape."""
    return fold(outputs, rebuilt, replacements)


def batch_of(point: PointDict) -> int:
    """Return how many points a batch holds."""
    return max([1, *(value.shape[-1] for value in point.values())])


def at_points(point: PointDict, which: Array) -> PointDict:
    """Return some of a batch's points."""
    return {key: x if x.shape[-1] == 1 else x[..., which] for key, x in point.items()}


def footprint(outputs: Iterable[Expr]) -> tuple[int, int]:
    """Return, for one point, the cells in the largest intermediate and in all of them."""
    steps = [step for step in ancestry(outputs) if step.variables]
    sizes = [step.size for step in steps]
    in_tiles = sum(step.data.cost for step in steps if step.op == "row_sum")  # never held at once
    return max(sizes, default=1), sum(sizes) + in_tiles
