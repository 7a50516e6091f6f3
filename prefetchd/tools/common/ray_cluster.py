"""Calls on a Ray cluster that is already running."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_RETRIES = 3
_GRACE_SECONDS = 15


def connect() -> Any:
    """Returns the `ray` module."""
    try:
        import ray
    except ImportError as error:
        raise ImportError('Ray is not installed; add the extra: pip install ".[ray]"') from error
    if not ray.is_initialized():
        try:
            # "auto" gives way to RAY_ADDRESS. Workers' logs would get into the results on stdout.
            ray.init("auto", logging_level="warning", log_to_driver=False)
        except ConnectionError as error:
            raise ConnectionError(
                f"no Ray cluster answers; set RAY_ADDRESS, or run `ray start --head` ({error})"
            ) from None
    return ray


def cpus() -> int:
    return max(1, int(connect().cluster_resources().get("CPU", 1)))


def map_lazily(
    function: Callable[[T], R], items: Iterable[T], most_in_flight: Callable[[], int]
) -> Generator[R, None, None]:
    """Like `ThreadPool.map_lazily`. Closing it also stops the calls that are under way."""
    ray = connect()
    remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)
    shared, rest = ray.put(function), iter(items)
    pending: collections.deque[Any] = collections.deque()
    try:
        while True:
            more = itertools.islice(rest, max(0, most_in_flight() - len(pending)))
            pending.extend(remote.remote(shared, item) for item in more)
            if not pending:
                return
            try:
                result = ray.get(pending[0])
            except ray.exceptions.RayError as failure:
                raise ChildProcessError(f"a task failed on the Ray cluster: {failure}") from failure
            pending.popleft()
            yield result
    finally:
        if pending and ray.is_initialized():
            with contextlib.suppress(ray.exceptions.RayError):
                for reference in pending:
                    ray.cancel(reference)
                ray.wait(list(pending), num_returns=len(pending), timeout=_GRACE_SECONDS)


def _call(function: Callable[[T], R], item: T) -> R:
    return function(item)
