"""The memory budget, which work in progress shares with all that is kept for later queries.

A large step forecasts its peak and runs under `reserve`, which refuses it or makes room for it.
A large result is stored by `kept`, and so can be dropped to make that room, and computed again.
Work that depends only on a sparsity pattern is `interned`, so that equal patterns share one result.
Sizes are in cells, which are the 8 bytes of a float or an index.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from hashlib import sha256
from threading import RLock
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from tableball import limits
from tableball.errors import BudgetExceeded

CELL = 8  # bytes
KEPT_SHARE = 0.5  # of the budget; the rest is always free for batches that reserve nothing
WORKING_ARRAYS = 12  # as large as its input, which a formula may hold as it is evaluated
PIECE_SHARE = 0.01  # for one such array, in work that is done in pieces
SLIGHT_SHARE = 1e-4  # below this, keeping account would cost more than it saves

_reserved: ContextVar[float] = ContextVar("reserved", default=0.0)  # bytes, by the enclosing steps
# The bytes in each kept attribute of each owner, oldest owner first.
_ledger: WeakKeyDictionary[Any, dict[str, int]] = WeakKeyDictionary()
_lock = RLock()
# The results of interned functions that are still in use.
_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


class Measurable(Protocol):
    """Anything that knows its size, as an array does."""

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""


def cells_at_once() -> int:
    """Return how large an array may be, in work that can be done a piece at a time."""
    return int(PIECE_SHARE * limits.MEMORY_BYTES / CELL)


def in_pieces(function: Callable[..., np.ndarray], width: int, *arrays: np.ndarray) -> np.ndarray:
    """Call a function on pieces of the arrays' last axis, if each place on it needs `width` cells.

    The results are joined on their last axis.
    """
    length = arrays[0].shape[-1]
    step = max(1, cells_at_once() // max(width, 1))
    if length <= step:
        return function(*arrays)
    results = []
    for start in range(0, length, step):
        results.append(function(*(array[..., start : start + step] for array in arrays)))
    return np.concatenate(results, axis=-1)


def is_slight(nbytes: float) -> bool:
    """Say whether so many bytes are too few to keep account of."""
    return nbytes < SLIGHT_SHARE * limits.MEMORY_BYTES


def _unreserved() -> float:
    """Return the bytes that the enclosing steps leave free."""
    return limits.MEMORY_BYTES - _reserved.get()


def fits(cells: float) -> bool:
    """Say whether a step with this peak can run within the steps that enclose it."""
    return CELL * cells <= _unreserved()


def check(cells: float, what: str) -> None:
    """Refuse a step whose peak is past the budget."""
    if not fits(cells):
        needed = _reserved.get() + CELL * cells
        raise BudgetExceeded(
            f"{what} would take {needed / 1e9:,.3g} GB of memory, "
            f"and the budget is {limits.MEMORY_BYTES / 1e9:.3g} GB"
        )


def make_room(cells: float, what: str) -> None:
    """Refuse a step, or drop kept results until it fits. Its peak must count any that it uses."""
    check(cells, what)
    if not is_slight(total := _reserved.get() + CELL * cells):
        _shrink_to(limits.MEMORY_BYTES - total)


@contextmanager
def reserve(cells: float, what: str) -> Iterator[None]:
    """Make room for a step, and hold that room against the steps within it."""
    make_room(cells, what)
    token = _reserved.set(_reserved.get() + CELL * cells)
    try:
        yield
    finally:
        _reserved.reset(token)


class kept[Owner, Value: Measurable]:
    """Like `functools.cached_property`, but the oldest values give way when room is needed."""

    def __init__(self, compute: Callable[[Owner], Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, owner: Owner, _: type | None = None) -> Value:
        """Compute the value, and store it where Python will find it first from now on."""
        if owner is None:
            return self  # type: ignore[return-value]
        value = self._compute(owner)
        nbytes = value.nbytes
        with _lock:
            if not is_slight(nbytes):
                room = min(KEPT_SHARE * limits.MEMORY_BYTES, _unreserved())
                _shrink_to(room - nbytes)
                # Entering the owner afresh makes it the newest.
                _ledger[owner] = _ledger.pop(owner, {}) | {self._name: nbytes}
            vars(owner)[self._name] = value
        return value


def interned[Result](compute: Callable[..., Result]) -> Callable[..., Result]:
    """Let equal calls of a pure function share one result, for as long as any caller holds it.

    The arguments are arrays or numbers, and are compared by a digest. The result is held weakly, so
    this takes no memory of its own, and callers must not change it. The function may choose its
    method, or refuse, by the memory that is free, so calls are equal only if that is equal too.
    """

    @wraps(compute)
    def shared(*arguments: np.ndarray | int) -> Result:
        arrays = [np.asarray(argument) for argument in arguments]
        digest = sha256()
        for array in arrays:
            digest.update(array.ravel())
        formats = tuple((array.shape, array.dtype) for array in arrays)
        key = (compute, formats, digest.digest(), _unreserved())
        if (result := _interned.get(key)) is None:
            result = _interned[key] = compute(*arguments)
        return result

    return shared


def _shrink_to(room: float) -> None:
    """Drop kept values, oldest first, until the rest take no more than so many bytes."""
    with _lock:
        entries = list(_ledger.items())
        total = sum(sum(sizes.values()) for _, sizes in entries)
        for owner, sizes in entries:
            for name in list(sizes):
                if total <= room:
                    return
                total -= sizes.pop(name)
                del vars(owner)[name]
            del _ledger[owner]
