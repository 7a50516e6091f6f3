"""Worker threads: one for each core while they compute, and more while they only wait.

Python joins a standard executor's threads at exit, where a stalled read would hang it. These are
daemons.
"""

import asyncio
import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

_REVIEW_SECONDS = 0.02
# The share of their cores' time below which the threads are mostly blocked, and above which not.
_BLOCKED, _BUSY = 0.4, 0.6

_Call = tuple[asyncio.Future[Any], Callable[[], Any]]


def yield_on_waking() -> None:
    """A woken thread that preempts its waker finds the GIL held, and both lose their turn."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Workers(Executor):
    """Only the loop's thread calls its methods.

    More threads than cores cost a quarter of the speed when the files are in the page cache, and
    too few starve on slow storage. So calls queue for `least` threads, unless those use little CPU.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, least: int) -> None:
        self.threads: list[threading.Thread] = []
        self._loop = loop
        self._least = self._allowed = least
        self._serving = 0
        self._unfinished = 0
        self._cpu_seconds = 0.0
        self._is_under_review = False
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()

    def submit(self, function: Callable[[], Any], /) -> Any:  # type: ignore[override]
        """Gives a future of the loop's own, which `run_in_executor` passes on as it is."""
        self._hire(self._unfinished + 1)
        self._unfinished += 1
        self._calls.put((future := self._loop.create_future(), function))
        self._plan_review()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self._serving):
            self._calls.put(None)

    def _hire(self, wanted: int) -> None:
        while self._serving < min(wanted, self._allowed):
            thread = threading.Thread(target=self._serve, name="prefetchd-worker", daemon=True)
            thread.start()
            self.threads = [*filter(threading.Thread.is_alive, self.threads), thread]
            self._serving += 1

    def _plan_review(self) -> None:
        is_settled = self._unfinished <= self._serving <= self._least
        if self._unfinished and not is_settled and not self._is_under_review:
            self._is_under_review, self._cpu_seconds = True, 0.0
            self._loop.call_later(_REVIEW_SECONDS, self._review, time.perf_counter())

    def _review(self, since: float) -> None:
        self._is_under_review = False
        use = self._cpu_seconds / (time.perf_counter() - since) / self._least
        if use < _BLOCKED and self._unfinished > self._serving:
            self._allowed = min(self._unfinished, 2 * self._serving)
            with contextlib.suppress(RuntimeError):  # no more threads are to be had
                self._hire(self._unfinished)
        elif use > _BUSY and self._serving > self._least:
            self._allowed = self._serving = self._serving - 1
            self._calls.put(None)
        self._plan_review()

    def _serve(self) -> None:
        yield_on_waking()
        while call := self._calls.get():
            self._run(*call)
            del call  # an idle thread must hold no block

    def _run(self, future: asyncio.Future[Any], function: Callable[[], Any]) -> None:
        started, result, error = time.thread_time(), None, None
        try:
            result = None if future.cancelled() else function()
        except BaseException as failure:
            error = failure
        with contextlib.suppress(RuntimeError):  # the loop has closed
            used = time.thread_time() - started
            self._loop.call_soon_threadsafe(self._settle, future, result, error, used)
        del future, function, error  # an error's traceback holds this frame

    def _settle(
        self, future: asyncio.Future[Any], result: Any, error: BaseException | None, used: float
    ) -> None:
        self._unfinished -= 1
        self._cpu_seconds += used
        if future.cancelled():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
