"""The pipeline's own event loop: uvloop in a daemon thread, which schedules the workers."""

import asyncio
import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import aiofiles.os
import uvloop

from .stats import Stage
from .workers import Workers, yield_on_waking

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0

_timed_in_thread = aiofiles.os.wrap(Stage.timed)
_running: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine:
    def __init__(self, threads: int) -> None:
        self._loop = uvloop.new_event_loop()
        self._workers = Workers(self._loop, threads)
        self._thread = threading.Thread(target=self._run, name="prefetchd-loop", daemon=True)
        self._thread.start()
        _running.add(self)

    def call_soon(self, function: Callable[[], object]) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function)

    async def work(self, stage: Stage, function: Callable[..., T], *args: Any) -> T:
        """One hop to a worker thread, whose time counts for `stage`."""
        result: T = await _timed_in_thread(
            stage, function, *args, loop=self._loop, executor=self._workers
        )
        return result

    def stop(self) -> None:
        _running.discard(self)
        self.call_soon(self._loop.stop)

    def join(self, deadline: float | None = None) -> bool:
        """Whether every thread ended in time. One that is stuck ends when its call returns."""
        deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
        # The garbage collector can call this from one of these very threads.
        if threading.current_thread() in (self._thread, *self._workers.threads):
            return False
        self._thread.join(max(0, deadline - time.monotonic()))
        for thread in self._workers.threads:
            thread.join(max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in (self._thread, *self._workers.threads))

    def _run(self) -> None:
        yield_on_waking()
        try:
            self._loop.run_forever()
            while tasks := asyncio.all_tasks(self._loop):
                for task in tasks:
                    task.cancel()
                self._loop.run_until_complete(asyncio.wait(tasks))
        finally:
            self._workers.shutdown()
            self._loop.close()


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
uvloop.new_event_loop().close()
