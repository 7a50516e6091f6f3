"""Maps a function over tasks, in order, on this machine's cores or on a Ray cluster."""

import contextlib
import functools
import operator
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import Generic, NamedTuple, TypeVar

from ...machine import usable_cores
from ...threads import ThreadPool, abandon_when
from . import ray_cluster
from .progress import ProgressCounter

T = TypeVar("T")
R = TypeVar("R")

_TASKS_AHEAD = 4  # for each worker
_GRACE_SECONDS = 1

_running = threading.local()


class _Abandoned(BaseException):
    """Ends a task whose result nobody waits for."""


def advance(amount: int = 0) -> None:
    """Called often by a long task: counts work as done, and ends the task if the run is over."""
    if listener := getattr(_running, "listener", None):
        listener(amount)


class TaskRunner:
    """`progress` gets what the tasks pass to `advance`.

    With `ray`, the function, tasks and results are pickled, paths must be absolute, and a task
    whose worker dies runs again. So a task writes only to a new name of its own, as
    `Target.new_shard` does, and returns that name.
    """

    def __init__(
        self, ray: bool = False, workers: int | None = None, progress: ProgressCounter | None = None
    ) -> None:
        if not isinstance(ray, bool):
            raise TypeError(
                "ray must be True or False; ray.init or RAY_ADDRESS chooses the cluster"
            )
        if workers is not None and operator.index(workers) < 1:
            raise ValueError(f"workers must be at least 1, not {workers}")
        self.uses_ray = ray
        self.progress = progress or ProgressCounter()
        self._workers = workers
        if ray:
            ray_cluster.connect()

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> Generator[R, None, None]:
        """Yields `function(task)` for each task in order, or raises the first failing one's error.

        Only a few tasks for each worker are taken ahead of the results. After an error, or when
        the generator is closed, it stops the other tasks and waits briefly for them.
        """
        return (self._on_ray if self.uses_ray else self._on_threads)(function, tasks)

    def _on_threads(
        self, function: Callable[[T], R], tasks: Iterable[T]
    ) -> Generator[R, None, None]:
        is_over = threading.Event()

        def listen(amount: int) -> None:
            if is_over.is_set():
                raise _Abandoned
            self.progress.add(amount)

        def prepare() -> None:
            _listen_with(listen)
            abandon_when(is_over.is_set)

        pool = ThreadPool(self._workers or usable_cores(), prepare)
        try:
            yield from pool.map_lazily(function, tasks, _TASKS_AHEAD * pool.size)
        finally:
            is_over.set()
            pool.close()
            pool.join(time.monotonic() + _GRACE_SECONDS)

    def _on_ray(self, function: Callable[[T], R], tasks: Iterable[T]) -> Generator[R, None, None]:
        def most_in_flight() -> int:  # asked each time, because tasks that wait make a cluster grow
            return self._workers or _TASKS_AHEAD * ray_cluster.cpus()

        remotely = functools.partial(_run_remotely, function)
        with contextlib.closing(
            ray_cluster.map_lazily(remotely, tasks, most_in_flight)
        ) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                self.progress.add(outcome.advanced)
                yield outcome.result


class _FinishedTask(NamedTuple, Generic[R]):
    result: R
    advanced: int


def _run_remotely(function: Callable[[T], R], task: T) -> _FinishedTask[R] | Exception:
    """Returns the error, since Ray would wrap one that is raised in a type of its own."""
    amounts: list[int] = []
    _listen_with(amounts.append)
    try:
        return _FinishedTask(function(task), sum(amounts))
    except Exception as error:
        return error
    finally:
        _listen_with(None)


def _listen_with(listener: Callable[[int], None] | None) -> None:
    _running.listener = listener
