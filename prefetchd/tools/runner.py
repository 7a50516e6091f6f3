"""Maps a function over tasks, in order, on this machine's cores or on a Ray cluster."""

import collections
import contextlib
import itertools
import operator
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from ..machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")

# Hears how much of the work is done, and how much there is in all.
Progress = Callable[[int, int], None]

_TASKS_AHEAD = 4  # for each worker
_RAY_RETRIES = 3
_GRACE_SECONDS = 1
_RAY_GRACE_SECONDS = 15

_running = threading.local()


class _Abandoned(BaseException):
    """Ends a task whose result nobody waits for."""


def map_tasks(
    function: Callable[[T], R],
    tasks: Iterable[T],
    *,
    ray: bool = False,
    workers: int | None = None,
    on_advance: Callable[[int], None] | None = None,
) -> Generator[R, None, None]:
    """Yields `function(task)` for each task in order, or raises the first failing task's error.

    Only a few tasks for each worker are taken ahead of the results. After an error, or when the
    generator is closed, it stops the other tasks and waits briefly for them. `on_advance` hears
    the sum of what the tasks have passed to `advance`.

    With `ray`, the function, tasks and results are pickled, paths must be absolute, and a task
    whose worker dies runs again. So a task writes only to a new name of its own, as
    `Target.new_shard` does, and returns that name.
    """
    if not isinstance(ray, bool):
        raise TypeError("ray must be True or False; ray.init or RAY_ADDRESS chooses the cluster")
    if workers is not None and operator.index(workers) < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    lock, done = threading.Lock(), 0

    def add(amount: int) -> None:
        nonlocal done
        with lock:
            done += amount
            if on_advance:
                on_advance(done)

    if ray:
        return _on_ray(_connected_ray(), function, tasks, workers, add)
    return _on_threads(function, tasks, workers or usable_cores(), add)


def advance(amount: int = 0) -> None:
    """Called often by a long task: counts work as done, and ends the task if the run is over."""
    if listener := getattr(_running, "listener", None):
        listener(amount)


def _on_threads(
    function: Callable[[T], R], tasks: Iterable[T], workers: int, add: Callable[[int], None]
) -> Generator[R, None, None]:
    waiting: queue.SimpleQueue[tuple[T, Future[R]] | None] = queue.SimpleQueue()
    is_over = threading.Event()

    def listen(amount: int) -> None:
        if is_over.is_set():
            raise _Abandoned
        add(amount)

    def work() -> None:
        _running.listener = listen
        while (job := waiting.get()) and not is_over.is_set():
            try:
                job[1].set_result(function(job[0]))
            except BaseException as error:
                job[1].set_exception(error)
            del job

    threads: list[threading.Thread] = []
    results: collections.deque[Future[R]] = collections.deque()
    try:
        for task in tasks:
            results.append(Future())
            waiting.put((task, results[-1]))
            if len(threads) < workers:
                # A daemon, so that a stuck read cannot keep the process alive.
                thread = threading.Thread(target=work, name="prefetchd-task", daemon=True)
                thread.start()
                threads.append(thread)
            if len(results) >= _TASKS_AHEAD * workers:
                yield results.popleft().result()
        while results:
            yield results.popleft().result()
    finally:
        is_over.set()
        for _ in range(len(threads) + 1):
            waiting.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _connected_ray() -> Any:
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


def _run_remotely(function: Callable[[T], R], task: T) -> tuple[R | None, Exception | None, int]:
    """Returns the error, since Ray would wrap one that is raised in a type of its own."""
    amounts: list[int] = []
    _running.listener = amounts.append
    try:
        return function(task), None, sum(amounts)
    except Exception as error:
        return None, error, 0
    finally:
        _running.listener = None


def _on_ray(
    ray: Any,
    function: Callable[[T], R],
    tasks: Iterable[T],
    workers: int | None,
    add: Callable[[int], None],
) -> Generator[R, None, None]:
    remote = ray.remote(num_cpus=1, max_retries=_RAY_RETRIES)(_run_remotely)
    shared, rest = ray.put(function), iter(tasks)
    pending: collections.deque[Any] = collections.deque()
    try:
        while True:
            # Asked each time, because tasks that wait make a cluster grow.
            most = workers or _TASKS_AHEAD * max(1, int(ray.cluster_resources().get("CPU", 1)))
            for task in itertools.islice(rest, max(0, most - len(pending))):
                pending.append(remote.remote(shared, task))
            if not pending:
                return
            try:
                result, error, amount = ray.get(pending[0])
            except ray.exceptions.RayError as failure:
                raise ChildProcessError(f"a task failed on the Ray cluster: {failure}") from failure
            pending.popleft()
            if error is not None:
                raise error
            add(amount)
            yield result
    finally:
        if pending and ray.is_initialized():
            with contextlib.suppress(ray.exceptions.RayError):
                for reference in pending:
                    ray.cancel(reference)
                ray.wait(list(pending), num_returns=len(pending), timeout=_RAY_GRACE_SECONDS)
