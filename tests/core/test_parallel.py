import multiprocessing
import threading
from contextlib import contextmanager

import pytest
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS before any limit is set)
from threadpoolctl import threadpool_info, threadpool_limits

import viewfold
from tests.support.synthetic import create_descriptor_table, fit_descriptor_model
from viewfold.core.parallel import get_thread_count, limit_blas_to_one_thread, share_blas_threads
from viewfold.core.poses import CIRCLE


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@contextmanager
def limit_blas_in_another_thread():
    barrier = threading.Barrier(2, timeout=120)

    def hold_limit():
        with limit_blas_to_one_thread():
            barrier.wait()
            barrier.wait()

    thread = threading.Thread(target=hold_limit)
    thread.start()
    barrier.wait()
    try:
        yield
    finally:
        barrier.wait()
        thread.join()


@pytest.mark.parametrize("initial_count", [1, 2])
def test_blas_limits_never_raise_the_thread_count_and_are_restored(initial_count):
    with threadpool_limits(initial_count, "blas"):
        with share_blas_threads(1):
            assert get_blas_thread_counts() == {min(initial_count, get_thread_count())}
            with limit_blas_to_one_thread():
                assert get_blas_thread_counts() == {1}
        with share_blas_threads(get_thread_count() + 1):
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {initial_count}


def test_one_thread_limit_does_not_wait_for_another_thread():
    with limit_blas_in_another_thread(), limit_blas_to_one_thread():
        assert get_blas_thread_counts() == {1}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_fit_runs_in_child_forked_while_another_thread_limits_blas():
    fit_descriptor_model(CIRCLE)  # Compile the kernels before the fork.
    table = create_descriptor_table(CIRCLE)
    child = multiprocessing.get_context("fork").Process(target=viewfold.fit_descriptors, kwargs=table)
    with limit_blas_in_another_thread():
        child.start()
    child.join(60)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
