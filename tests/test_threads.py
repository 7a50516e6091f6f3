"""Threads that cannot be started, or are interrupted as they start."""

import contextlib
import sys
import threading

import pytest

from prefetchd.threads import ThreadPool, result_of, start_thread


@pytest.fixture
def busy_pool():
    """Its next call needs a second thread."""
    release = threading.Event()
    with contextlib.closing(ThreadPool(2)) as pool:
        pool.start(release.wait)
        yield pool, release
        release.set()


@pytest.mark.parametrize("kind", [RuntimeError, TimeoutError, KeyError, KeyboardInterrupt])
def test_a_handlers_error_as_a_thread_starts_is_raised_as_it_is(busy_pool, kind):
    (pool, _), ran = busy_pool, threading.Event()

    def interrupt(_, event, function):
        if event == "c_return" and function.__name__.startswith(("start_new", "start_joinable")):
            ran.wait(30)
            raise kind("from the handler")

    sys.setprofile(interrupt)
    try:
        with pytest.raises(kind, match="from the handler"):
            pool.start(ran.set)
    finally:
        sys.setprofile(None)


def test_a_handlers_error_while_a_start_is_awaited_is_raised_as_it_is():
    def interrupt(frame, event, _):
        if event == "c_return" and frame.f_code.co_name == "_release_save":
            raise TimeoutError

    class Slow(threading.Thread):
        def _bootstrap(self):
            interrupted.wait(30)
            super()._bootstrap()

    interrupted = threading.Event()
    thread = Slow(daemon=True)
    sys.setprofile(interrupt)
    try:
        with pytest.raises(TimeoutError):
            start_thread(thread)
    finally:
        sys.setprofile(None)
        interrupted.set()


def test_with_no_more_threads_to_be_had_the_others_take_the_calls(busy_pool):
    pool, release = busy_pool
    usual = threading.stack_size(1 << 60)
    try:
        future = pool.submit(threading.current_thread)
        with pytest.raises(RuntimeError, match="can't start new thread"):
            ThreadPool(1).start(print)
    finally:
        threading.stack_size(usual)
    assert not future.done()
    release.set()
    assert result_of(future).name == "prefetchd-worker"
