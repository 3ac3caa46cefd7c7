"""Work that is spread over threads behaves as if it were done in turn."""

from threading import Barrier, get_ident

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tableball.expr import threads


def test_each_thread_has_the_callers_settings():
    together = Barrier(3, timeout=30)

    def settings(task):
        together.wait()
        return task, threads.available(), np.geterr()["over"]

    with threads.using(3), threads.using(None), np.errstate(over="ignore"):
        assert threads.spread(settings, range(3)) == [(task, 3, "ignore") for task in range(3)]


def test_one_core_means_no_other_thread():
    with threads.using(1):
        assert set(threads.spread(lambda _: get_ident(), range(9))) == {get_ident()}


def test_an_error_reaches_the_caller_and_later_work_may_nest():
    with threads.using(2):
        with pytest.raises(ZeroDivisionError):
            threads.spread(lambda x: 1 / x, [1, 0, 2])
        assert threads.spread(lambda x: threads.spread(abs, [x, -x]), [1, 2]) == [[1, 1], [2, 2]]


def test_blas_is_held_to_one_thread_and_let_go():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, user_api="blas"):
        with threads.one_blas_thread():
            with threads.one_blas_thread():
                pass
            assert blas_threads() == {1}
        assert blas_threads() == {2}
