"""The pipeline's threads: one runs uvloop, which schedules, and the others work.

All are daemons: Python joins a standard executor's threads at exit, where a stalled read hangs it.
"""

import asyncio
import atexit
import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

import aiofiles.os
import uvloop

from .stats import Stage

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0

_timed_in_thread = aiofiles.os.wrap(Stage.timed)
_running: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class _Workers(Executor):
    """Threads are started as they are needed. Only the loop's thread submits."""

    def __init__(self) -> None:
        self.threads: list[threading.Thread] = []
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._calls = queue.SimpleQueue()
        self._idle: list[None] = []  # a counter that needs no lock
        self._is_heard = True  # whether the loop is still there to take results
        self._reporting = threading.RLock()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._idle:
            self._idle.pop()
        else:
            thread = threading.Thread(target=self._serve, name="prefetchd-worker", daemon=True)
            thread.start()
            self.threads.append(thread)
        future: Future[T] = Future()
        self._calls.put((future, lambda: fn(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._reporting:
            self._is_heard = False
        for _ in self.threads:
            self._calls.put(None)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        if (call := self._calls.get()) is None:
            return False
        future, function = call
        try:
            if future.set_running_or_notify_cancel():
                self._report(future.set_result, function())
            else:
                self._idle.append(None)
        except BaseException as error:
            self._report(future.set_exception, error)
        del call, future  # an error's traceback holds this frame
        return True

    def _report(self, setter: Callable[[T], None], value: T) -> None:
        self._idle.append(None)
        with self._reporting:
            if self._is_heard:
                setter(value)


class Engine:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._workers = _Workers()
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
