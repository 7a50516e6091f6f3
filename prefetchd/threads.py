"""Daemon threads for blocking calls. Python joins an executor's threads at exit, and not these."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_thread(function: Callable[..., R], *args: Any) -> Future[R]:
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="prefetchd-call", daemon=True).start()
    return future


def parallel_map(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """The results in order, or the error of the first item that failed."""
    if threads < 2 or len(items) < 2:
        return [function(item) for item in items]
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    numbers = iter(range(len(items)))

    def work() -> None:
        while not errors and (number := next(numbers, None)) is not None:
            try:
                results[number] = function(items[number])
            except BaseException as error:
                errors[number] = error

    workers = [
        threading.Thread(target=work, name="prefetchd-call", daemon=True)
        for _ in range(min(threads, len(items)))
    ]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    except BaseException as interrupt:
        errors[-1] = interrupt
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]
