"""Spread array work over threads, which run side by side because NumPy releases Python's lock.

The caller cuts the work into tasks without knowing how many threads there are, and gets the results
in order. So no result depends on the number of threads.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Lock

import numpy as np
from threadpoolctl import ThreadpoolController

from tableball import memory

MAX_DEFAULT_THREADS = 4  # as for `pm.sample`. More would mostly wait for Python's lock

_cores: ContextVar[int | None] = ContextVar("cores", default=None)
_busy = Lock()  # held while work is spread
_blas_is_limited = Lock()  # held by whoever set that limit, which is one for the whole process


@contextmanager
def using(cores: int | None) -> Iterator[None]:
    """Use at most so many threads within a block.

    Parameters
    ----------
    cores : int or None
        None leaves the choice as it is, which by default is the CPUs available, but at most four.
    """
    token = _cores.set(_cores.get() if cores is None else max(int(cores), 1))
    try:
        yield
    finally:
        _cores.reset(token)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread within a block, unless that is so already.

    On many small products its threads mostly wait, and meanwhile take the CPUs from other work.
    """
    if not _blas_is_limited.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _blas_is_limited.release()


def available() -> int:
    """Return how many threads may be used here."""
    if (cores := _cores.get()) is not None:
        return cores
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpus or 1, MAX_DEFAULT_THREADS)


def spread[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Call a function on each task, under the caller's context and NumPy error settings.

    Meanwhile BLAS is held to one thread, so that its own do not compete with these. If other work
    is being spread already, then the CPUs are taken, and the tasks are done one after another.
    """
    if len(tasks) < 2 or not _busy.acquire(blocking=False):
        return [function(task) for task in tasks]
    try:
        with one_blas_thread():
            return _on_threads(function, tasks, min(available(), len(tasks)))
    finally:
        _busy.release()


def in_pieces(function: Callable[..., np.ndarray], width: int, *arrays: np.ndarray) -> np.ndarray:
    """Do as `memory.in_pieces` does, with smaller pieces that are spread over the threads."""
    step = max(1, memory.cells_at_once() // (MAX_DEFAULT_THREADS * max(width, 1)))
    pieces = [slice(start, start + step) for start in range(0, max(arrays[0].shape[-1], 1), step)]
    results = spread(lambda some: function(*(array[..., some] for array in arrays)), pieces)
    return np.concatenate(results, axis=-1)


def _on_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> list[Result]:
    """Let this thread and some others each take the next task, until none is left."""
    results: dict[int, Result] = {}
    waiting = list(enumerate(tasks))[::-1]
    taking = Lock()

    def work() -> None:
        try:
            while True:
                with taking:
                    if not waiting:
                        return
                    place, task = waiting.pop()
                results[place] = function(task)
        finally:  # after an error or an interrupt, the other threads stop too
            with taking:
                waiting.clear()

    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(copy_context().run, work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()
    return [results[place] for place in range(len(tasks))]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
