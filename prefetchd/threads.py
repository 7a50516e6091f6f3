"""A pool of daemon threads. Python joins an executor's at exit, so a stalled read hangs it."""

import collections
import contextlib
import functools
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

IS_FREE_THREADED = "t" in sys.abiflags
# There, an object that another thread drops is freed only when the thread that made it runs.
_LONGEST_SLEEP_SECONDS = 0.25 if IS_FREE_THREADED else None
_SIGNAL_CHECK_SECONDS = 0.05
_OUT_OF_THREADS = repr(RuntimeError("can't start new thread"))

_this_thread = threading.local()


class ThreadPool:
    """Up to `size` threads, started as calls come. Any thread may use it."""

    def __init__(self, size: int, initializer: Callable[[], object] | None = None) -> None:
        self.size = size
        self.unfinished = 0  # calls that are running or waiting
        self._initializer = initializer
        self._threads: list[threading.Thread] = []
        self._serving = 0
        self._in_doubt = 0  # threads whose start was interrupted, and which may be serving too
        self._local = threading.local()
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        # Reentrant, so that a thread which was interrupted while holding it can still `close`.
        self._lock = threading.RLock()

    def start(self, call: Callable[[], object]) -> None:
        """`call` must not raise."""
        with self._lock:
            self.unfinished += 1
            self._calls.put(call)
            self._match_threads()

    def submit(self, function: Callable[..., R], *args: Any) -> Future[R]:
        future: Future[R] = Future()
        self.start(functools.partial(_settle, future, function, args))
        return future

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The results in order, or the error of the first item that failed.

        One of the pool's own threads works on the items too, so it never waits for a free one.
        """
        results: dict[int, R] = {}
        errors: dict[int, BaseException] = {}
        calls = collections.deque(enumerate(functools.partial(function, item) for item in items))

        def work() -> None:
            with contextlib.suppress(IndexError):
                while not errors:
                    number, call = calls.popleft()
                    try:
                        results[number] = call()
                    except BaseException as error:
                        errors[number] = error

        helpers: list[Future[None]] = []
        try:
            takes_part = self.runs_this_thread()
            helpers = [self.submit(work) for _ in range(min(self.size, len(items)) - takes_part)]
            if takes_part:
                work()
            for helper in helpers:
                if not (takes_part and helper.cancel()):
                    result_of(helper)
        except BaseException as interrupt:
            errors[-1] = interrupt
        if errors:
            raise errors[min(errors)]
        return [results.pop(number) for number in range(len(items))]

    def map_lazily(
        self, function: Callable[[T], R], items: Iterable[T], most_ahead: int
    ) -> Generator[R, None, None]:
        """Yields the results in order. Closing it cancels the calls that have not begun."""
        pending: collections.deque[Future[R]] = collections.deque()
        try:
            for item in items:
                pending.append(self.submit(function, item))
                if len(pending) >= most_ahead:
                    yield result_of(pending.popleft())
            while pending:
                yield result_of(pending.popleft())
        finally:
            for future in pending:
                future.cancel()

    def resize(self, size: int) -> None:
        """Threads that are too many end after the calls that are already waiting."""
        with self._lock:
            self.size = size
            self._match_threads()

    def close(self) -> None:
        self.resize(0)
        self._initializer = None  # which may hold this pool's owner: a cycle
        for _ in range(self._in_doubt):
            self._calls.put(None)

    def runs_this_thread(self) -> bool:
        return hasattr(self._local, "is_serving")

    def join(self, deadline: float | None = None) -> bool:
        """After `close`: whether every thread had ended by that `time.monotonic()`."""
        for thread in self._threads:
            thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _match_threads(self) -> None:
        while self._serving < min(self.unfinished, self.size):
            serve = functools.partial(self._serve, self._initializer)
            thread = threading.Thread(target=serve, name="prefetchd-worker", daemon=True)
            try:
                start_thread(thread)
            except BaseException as error:
                # Its type alone would not tell it from a signal handler's error.
                if self._serving and repr(error) == _OUT_OF_THREADS:
                    return
                self._in_doubt += 1
                raise
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            self._serving += 1
        while self._serving > self.size:
            self._calls.put(None)
            self._serving -= 1

    def _serve(self, initializer: Callable[[], object] | None) -> None:
        self._local.is_serving = True
        if initializer:
            initializer()
        while call := next_in(self._calls, _LONGEST_SLEEP_SECONDS):
            call()
            del call  # an idle thread must hold no block
            with self._lock:
                self.unfinished -= 1


def start_thread(thread: threading.Thread) -> None:
    """If a signal handler raises inside `Thread.start`, its clean-up can fail and hide that."""
    try:
        return thread.start()
    except (KeyError, RuntimeError) as error:
        if error.args not in ((thread,), ("release unlocked lock",)) or not error.__context__:
            raise
        hidden = error.__context__
    raise hidden


def in_thread(function: Callable[..., R], *args: Any) -> Future[R]:
    """A call on a thread of its own. It cannot be cancelled."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()
    with contextlib.closing(ThreadPool(1)) as pool:
        pool.start(functools.partial(_settle, future, function, args))
    return future


def next_in(items: queue.SimpleQueue[T], longest_sleep: float | None = None) -> T:
    """A signal that comes as a sleep begins does not end it, so the main thread's are short."""
    if threading.get_ident() == threading.main_thread().ident:
        longest_sleep = _SIGNAL_CHECK_SECONDS
    while True:
        try:
            return items.get(timeout=longest_sleep)
        except queue.Empty:
            continue


class Completion:
    """A future's end, seen without its lock, which a signal handler's caller could be holding."""

    def __init__(self, future: Future[Any]) -> None:
        self.is_done = False
        self._bells: list[queue.SimpleQueue[None]] = []
        future.add_done_callback(self._ring)

    def wait(self) -> None:
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._bells.append(bell)
        if not self.is_done:
            next_in(bell)

    def _ring(self, _: Future[Any]) -> None:
        self.is_done = True
        for bell in self._bells:
            bell.put(None)


def wait_for(future: Future[Any]) -> None:
    """With no timeout of the future's own, whose error could be mistaken for a signal handler's."""
    if not future.done():
        Completion(future).wait()


def result_of(future: Future[R]) -> R:
    try:
        wait_for(future)
        return future.result()
    finally:
        del future  # an error's traceback holds this frame


@contextlib.contextmanager
def awaited(function: Callable[[], R]) -> Iterator[Future[R]]:
    """`in_thread`, for a call that is abandoned once the block is left, as by Ctrl-C."""
    left = threading.Event()

    def call() -> R:
        abandon_when(left.is_set)
        return function()

    try:
        yield in_thread(call)
    finally:
        left.set()


def parallel_map(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`ThreadPool.map`, on threads that end with it."""
    if threads < 2 or len(items) < 2:
        return [function(item) for item in items]
    ended = threading.Event()  # early, by Ctrl-C
    signs = [ended.is_set, *getattr(_this_thread, "signs", ())]
    with contextlib.closing(ThreadPool(threads, lambda: abandon_when(*signs))) as pool:
        try:
            results = pool.map(function, items)
        finally:
            ended.set()
    pool.join()
    return results


def abandon_when(*signs: Callable[[], bool]) -> None:
    """Once one holds, nobody wants the work of this thread, or of its `parallel_map`."""
    _this_thread.signs = (*getattr(_this_thread, "signs", ()), *signs)


def is_abandoned() -> bool:
    """A call that waits for long asks this now and then."""
    return any(sign() for sign in getattr(_this_thread, "signs", ()))


def _settle(future: Future[R], function: Callable[..., R], args: tuple[Any, ...]) -> None:
    if future.running() or future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)
            del future  # the error's traceback holds this frame
