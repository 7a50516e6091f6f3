"""What a Loader and the sidecar's client have in common: all that the compute loop sees."""

import asyncio
import copy
import logging
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from ..codec.specs import Features
from ..errors import DataError
from ..threads import in_thread
from . import stats as statistics
from .options import whole_number
from .progress import Progress
from .state import MAX_EPOCH, Description, Place, from_state, to_state

logger = logging.getLogger("prefetchd")


class Delivery(NamedTuple):
    """A batch, the records skipped in it, and where a resume after it starts.

    Skipped records that belong to no delivered batch come with None for the other two.
    """

    batch: Any
    skipped: Sequence[DataError]
    place: Place | None
    rows: int = 0


class RunLike(Protocol):
    """One `for`. Both ways to take give None at the end."""

    def take(self) -> Delivery | None: ...

    async def take_async(self) -> Delivery | None:
        """It yields to the caller's loop, never blocks it, and loses nothing if cancelled."""

    def stop(self) -> None:
        """It never blocks, and the garbage collector may call it on any thread."""


class FeedLike(Protocol):
    """An open pipeline, with no position of its own."""

    @property
    def description(self) -> Description: ...
    @property
    def features(self) -> Features: ...
    def steps_per_epoch(self) -> int: ...

    def start(self, place: Place) -> RunLike:
        """It does not block."""

    def stats(self) -> dict[str, Any]: ...

    def close(self) -> None:
        """The garbage collector may call it on any thread. `stats` still works after it."""


class Batches(ABC):
    def __init__(self) -> None:
        self.skipped: list[DataError] = []
        """The damaged records that `max_skipped` let pass."""
        self._progress = Progress()
        self._feed: FeedLike | None = None
        self._closer: weakref.finalize[Any, Any] | None = None
        self._run: RunLike | None = None
        self._opening = threading.Lock()
        self._process: int | None = None
        self._is_closed = False

    @abstractmethod
    def _open(self) -> FeedLike:
        """It may block. The feed must not refer to `self`, or a forgotten one would live on."""

    @property
    def features(self) -> Features:
        """Each column's spec, as given, stored or inferred."""
        return dict(self._opened().features)

    @property
    def steps_per_epoch(self) -> int:
        """The batches in a whole epoch, the same on every rank. Files may have to be counted."""
        return self._opened().steps_per_epoch()

    @property
    def epoch(self) -> int:
        """That of the latest batch, or the one where the next `for` has been placed."""
        return self._progress.place.epoch

    def __len__(self) -> int:
        if (epochs := self._opened().description.epochs) is None:
            raise TypeError("an endless loader has no len(); steps_per_epoch counts one epoch")
        return epochs * self.steps_per_epoch

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Starts the next `for` at `epoch`. A loaded state's own epoch keeps its place."""
        self._progress.set_epoch(whole_number(epoch, "epoch", 0, MAX_EPOCH))

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that describes what was delivered, the same on every rank."""
        return to_state(self._progress.place, self._opened().description)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Places the next `for` just after the last batch that `state` saw."""
        place = from_state(state, self._opened().description)
        self._stop_run()
        self._progress.load(place)

    def stats(self) -> dict[str, Any]:
        """Each stage's work, waits and queue fill so far."""
        return self._opened().stats()

    def explain(self) -> str:
        """Whether the compute loop is waiting, on which stage, and what to change."""
        return statistics.explain(self.stats())

    def close(self) -> None:
        """Ends every task and thread. The state and the stats can still be read."""
        self._is_closed = True
        if self._process == os.getpid():
            self._stop_run()
            if self._feed and self._closer and self._closer.detach():
                self._feed.close()

    def __enter__(self) -> Self:
        if self._is_closed:
            self._feed, self._is_closed = None, False
        self._opened()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await _off_the_loop(self.__enter__)
        return self

    async def __aexit__(self, *_: object) -> None:
        await _off_the_loop(self.close)

    def __iter__(self) -> "Iteration":
        iteration = Iteration(self)
        iteration.begin()
        return iteration

    def __aiter__(self) -> "Iteration":
        return iter(self) if self._feed else Iteration(self)

    def __getstate__(self) -> object:
        raise TypeError("a loader cannot be pickled or copied; save its state_dict() instead")

    def _opened(self) -> FeedLike:
        self._check_process()
        if self._feed is None:
            self._process = os.getpid()
            with self._opening:
                if self._feed is None:
                    self._feed = feed = self._open()
                    self._closer = _when_collected(self, _close_forgotten, feed)
                    if self._is_closed:
                        self._closer()
        return self._feed

    def _check_process(self) -> None:
        if self._process not in (None, os.getpid()):
            raise RuntimeError(
                "this loader was opened before a fork, and its threads did not come along; "
                "make a new one in this process"
            )

    def _start_run(self) -> tuple[RunLike, int | None]:
        """A new `for`, and the epoch that it ends before."""
        if self._is_closed:
            raise RuntimeError("the loader is closed")
        feed = self._opened()
        self._stop_run()
        place = self._progress.begin(feed.description)
        self._run = feed.start(place)
        return self._run, place.end_epoch(feed.description.epochs)

    def _stop_run(self) -> None:
        run, self._run = self._run, None
        if run:
            run.stop()


class Iteration:
    """One `for` or `async for`. Dropping it stops the prefetching."""

    def __init__(self, owner: Batches) -> None:
        self._owner = owner
        self._run: RunLike | None = None
        self._end_epoch: int | None = None
        self._is_over = False
        self._failure: DataError | None = None  # a copy, as a traceback would hold this object

    def begin(self) -> RunLike:
        if self._run is None:
            self._run, self._end_epoch = self._owner._start_run()
            _when_collected(self, self._run.stop)
        return self._run

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while not self._is_over:
            try:
                delivery = self._take(self._current())
            except DataError as error:
                self._failure = copy.copy(error)
                raise
            if (batch := self._accept(delivery)) is not None:
                return batch
        raise StopIteration

    async def __anext__(self) -> Any:
        if self._run is None:
            await _off_the_loop(self._owner._opened)
        while not self._is_over:
            try:
                delivery = await self._current().take_async()
            except DataError as error:
                self._failure = copy.copy(error)
                raise
            if (batch := self._accept(delivery)) is not None:
                return batch
        raise StopAsyncIteration

    def _take(self, run: RunLike) -> Delivery | None:
        """A subclass may take ahead here. Only what it returns counts as delivered."""
        return run.take()

    def _current(self) -> RunLike:
        if self._failure:
            raise copy.copy(self._failure)
        run, owner = self.begin(), self._owner
        owner._check_process()
        if run is not owner._run:
            raise RuntimeError(
                "the loader is closed"
                if owner._is_closed
                else "this iterator was replaced by a newer `for`, or by load_state_dict"
            )
        return run

    def _accept(self, delivery: Delivery | None) -> Any:
        owner = self._owner
        if delivery is None:
            if not self._is_over:  # several tasks may have been waiting
                self._is_over = True
                owner._progress.finish(self._end_epoch or 0)
            return None
        for fault in delivery.skipped:
            logger.warning("skipped %s", fault)
            owner.skipped.append(fault)
        if delivery.place:
            owner._progress.advance(delivery.place)
        return delivery.batch


async def _off_the_loop(function: Callable[[], object]) -> None:
    def call() -> threading.Thread:
        function()
        return threading.current_thread()

    # The thread has only to end, and none may outlive `async with`.
    (await asyncio.wrap_future(in_thread(call))).join()


def _close_forgotten(feed: FeedLike) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        feed.close()
    else:
        in_thread(feed.close)  # it waits for the workers, which the loop must not


def _when_collected(
    owner: object, function: Callable[..., None], *args: object
) -> "weakref.finalize[Any, Any]":
    """Not in a forked child, which has none of the threads, and not at exit."""
    process = os.getpid()

    def call() -> None:
        if os.getpid() == process:
            function(*args)

    finalizer = weakref.finalize(owner, call)
    finalizer.atexit = False
    return finalizer
