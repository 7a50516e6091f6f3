"""The pipeline's own event loop: uvloop in a daemon thread, which schedules the worker threads."""

import asyncio
import atexit
import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import aiofiles.os

from ..threads import IS_FREE_THREADED, ThreadPool, abandon_when, start_thread
from .stats import Stopwatch

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0
_REVIEW_SECONDS = 0.02
# The share of their cores' time below which the threads are mostly blocked, and above which not.
_BLOCKED, _BUSY = 0.4, 0.6
# A crowded machine looks like blocking for a moment, so added threads must not stay for good.
_UNNEEDED_SECONDS = 2.0

_timed_in_thread = aiofiles.os.wrap(Stopwatch.timed)
_running: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def new_loop() -> asyncio.AbstractEventLoop:
    """With no GIL, uvloop crashes if a thread calls on a loop that is closing."""
    if IS_FREE_THREADED:
        return asyncio.SelectorEventLoop()
    import uvloop

    return uvloop.new_event_loop()


class Engine:
    """It has one worker for each core while they compute, and more while they only wait.

    More threads than cores cost a quarter of the speed when the files are in the page cache, and
    too few starve on slow storage.
    """

    def __init__(self, threads: int) -> None:
        self._may_defer = sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER
        self.workers = ThreadPool(threads, self._prepare_worker)
        self._least_threads = threads
        self._clocks: list[int] = []  # of each worker's CPU time
        self._is_under_review = False
        self._all_blocked_at = 0.0
        self._loop = new_loop()
        # In development mode, a busy machine would fill the user's log with our callbacks.
        self._loop.slow_callback_duration = float("inf")
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="prefetchd-loop", daemon=True)
        start_thread(self._thread)
        _running.add(self)

    def call_soon(self, function: Callable[[], object]) -> None:
        """From any thread."""
        try:  # noqa: SIM105 (`suppress` would cost three more calls at each hop)
            self._loop.call_soon_threadsafe(function)
        except RuntimeError:  # the loop has closed
            pass

    def work(self, stopwatch: Stopwatch, function: Callable[..., T], *args: Any) -> Awaitable[T]:
        """One hop to a worker thread."""
        return _timed_in_thread(stopwatch, function, *args, loop=self)

    def run_in_executor(self, _: None, function: Callable[[], T]) -> asyncio.Future[T]:
        """What aiofiles asks of a loop. The loop's own would inspect the function at each hop."""
        future = self._loop.create_future()
        self.workers.start(functools.partial(self._call, future, function))
        if not self._is_under_review:
            self._plan_review()
        return future

    @contextlib.contextmanager
    def usual_scheduling(self) -> Iterator[None]:
        """For users' code, whose threads and processes would inherit a worker's class."""
        self._set_scheduling_class("SCHED_OTHER")
        try:
            yield
        finally:
            self._defer_on_waking()

    def stop(self) -> None:
        _running.discard(self)
        self.call_soon(self._stopping.set)

    def join(self, deadline: float | None = None) -> bool:
        """Whether every thread ended in time. One that is stuck ends when its call returns."""
        deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
        # The garbage collector can call this from one of these very threads.
        if threading.current_thread() is self._thread or self.workers.runs_this_thread():
            return False
        self._thread.join(max(0, deadline - time.monotonic()))
        return self.workers.join(deadline) and not self._thread.is_alive()

    def _run(self) -> None:
        self._defer_on_waking()
        with contextlib.closing(self._loop), contextlib.closing(self.workers):
            self._loop.run_until_complete(self._until_stopped())

    async def _until_stopped(self) -> None:
        # The stages' generators await nothing as they close, so a dropped one can go at once.
        sys.set_asyncgen_hooks(None, None)
        await self._stopping.wait()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _prepare_worker(self) -> None:
        abandon_when(self._stopping.is_set)
        self._defer_on_waking()
        if sys.platform == "linux":
            self._clocks.append(time.pthread_getcpuclockid(threading.get_ident()))

    def _defer_on_waking(self) -> None:
        """A woken thread that preempts its waker finds the GIL held, and both lose their turn."""
        self._set_scheduling_class("SCHED_BATCH")

    def _set_scheduling_class(self, name: str) -> None:
        if self._may_defer:
            with contextlib.suppress(OSError):
                os.sched_setscheduler(0, getattr(os, name), os.sched_param(0))

    def _call(self, future: asyncio.Future[Any], function: Callable[[], Any]) -> None:
        result, error = None, None
        try:
            result = None if future.cancelled() else function()
        except BaseException as failure:
            error = failure
        self.call_soon(functools.partial(_settle, future, result, error))
        del future, function, error  # an error's traceback holds this frame

    def _plan_review(self) -> None:
        workers = self.workers
        self._is_under_review = max(workers.unfinished, workers.size) > self._least_threads
        if self._is_under_review:
            since = time.perf_counter(), self._cpu_seconds()
            self._loop.call_later(_REVIEW_SECONDS, self._review, *since)

    def _review(self, since: float, before: dict[int, float]) -> None:
        workers, now = self.workers, time.perf_counter()
        used = sum(seconds - before.get(clock, 0) for clock, seconds in self._cpu_seconds().items())
        use = used / (now - since) / self._least_threads
        if use < _BLOCKED and workers.unfinished >= workers.size:
            self._all_blocked_at = now
            workers.resize(min(workers.unfinished, 2 * workers.size))
        elif use > _BUSY or now - self._all_blocked_at > _UNNEEDED_SECONDS:
            workers.resize(max(self._least_threads, workers.size - 1))
        self._plan_review()

    def _cpu_seconds(self) -> dict[int, float]:
        """By clock. A worker that read its own would often be preempted there, holding the GIL."""
        if sys.platform != "linux":
            return {0: time.process_time()}
        seconds = {}
        for clock in tuple(self._clocks):
            try:
                seconds[clock] = time.clock_gettime(clock)
            except OSError:  # its thread has ended
                self._clocks.remove(clock)
        return seconds


def _settle(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


@atexit.register
def _stop_all() -> None:
    """A thread that is cut off inside a C++ library can abort the exiting process."""
    engines, deadline = list(_running), time.monotonic() + _PATIENCE_SECONDS
    for engine in engines:
        engine.stop()
    for engine in engines:
        engine.join(deadline)


os.register_at_fork(after_in_child=_running.clear)
# libuv's first loop opens a pipe for the whole process, which should not look like a loader's leak.
new_loop().close()
