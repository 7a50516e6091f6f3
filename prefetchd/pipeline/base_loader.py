"""What a Loader and the sidecar's client have in common: opening, closing, and the state."""

import asyncio
import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NoReturn, Protocol, Self

from ..arguments import whole_number
from ..codec.routes import Routes
from ..codec.specs import Features
from ..errors import DataError
from ..order.state import MAX_EPOCH, LoaderDescription, ResumePoint, from_state, to_state
from ..threads import abandon_when, awaited, in_thread, is_abandoned, result_of
from . import trainer_misuse
from .compute_loop.delivery import Run
from .compute_loop.iteration import DeferredIteration, Iteration
from .compute_loop.progress import Progress
from .explain import explain
from .ranks import RankChoice

_runs: "weakref.WeakSet[Run]" = weakref.WeakSet()


class OpenPipeline(Protocol):
    """A pipeline here or in the sidecar. It has no position of its own."""

    @property
    def description(self) -> LoaderDescription: ...
    @property
    def features(self) -> Features: ...
    def steps_per_epoch(self) -> int: ...

    def start(self, point: ResumePoint) -> Run:
        """It does not block."""

    def stats(self) -> dict[str, Any]: ...

    def routes(self) -> Routes: ...

    def close(self) -> None:
        """The garbage collector may call it on any thread. `stats` still works after it."""


class BaseLoader(ABC):
    """The caller's thread takes no lock here, so a signal handler may call any of the methods."""

    _is_in_sidecar = False  # whether its batches are made there

    def __init__(self, ranks: RankChoice) -> None:
        self.skipped: list[DataError] = []
        """The damaged records that `max_skipped` let pass."""
        self._ranks = ranks
        self._progress = Progress()
        self._pipeline: OpenPipeline | None = None
        self._closer: weakref.finalize[Any, Any] | None = None
        self._run: Run | None = None
        self._opening = threading.Lock()
        self._process: int | None = None
        self._is_closed = False
        self._fix_for_reading_ahead: str | None = None

    @abstractmethod
    def _open(self) -> OpenPipeline:
        """It may block. The result must not refer to `self`, or a forgotten one would live on."""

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
        """The latest batch's. After a whole `for`, `set_epoch` or a load, the next `for`'s."""
        return self._progress.point.epoch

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
        if self._fix_for_reading_ahead and self._progress.point.history:
            trainer_misuse.check_state_read_ahead(self._fix_for_reading_ahead)
        return to_state(self._progress.point, self._opened().description)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next `for` starts just after the last batch that `state` saw."""
        point = from_state(state, self._opened().description)
        self._stop_run()
        self._progress.load(point)

    def stats(self) -> dict[str, Any]:
        """Each stage's work, waits and queue fill so far."""
        return self._opened().stats()

    def explain(self) -> str:
        """Whether the compute loop is waiting, on which stage, what to change, and the routes."""
        routes = self._opened().routes()
        return explain(self.stats(), self.features, routes, in_sidecar=self._is_in_sidecar)

    def close(self) -> None:
        """Ends every task and thread. The state and the stats can still be read."""
        self._is_closed = True
        if self._process == os.getpid():
            self._stop_run()
            if self._pipeline and self._closer and self._closer.detach():
                self._pipeline.close()

    def __enter__(self) -> Self:
        self._allow_reopening()
        self._opened()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self._allow_reopening()
        await self._open_off_the_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        (await asyncio.wrap_future(in_thread(_giving_thread(self.close)))).join()

    def __iter__(self) -> Iteration:
        return self._begin()

    def __aiter__(self) -> AsyncIterator[Any]:
        if self._pipeline:
            return self._begin()
        return DeferredIteration(self._open_off_the_loop, self._begin)

    def __getitems__(self, indices: object) -> NoReturn:
        """A DataLoader, such as Trainer's, calls this on whatever is no IterableDataset.

        With `__getitem__`, NumPy would take a loader for a sequence, and `rng.choice(loaders)`
        would read every batch of each.
        """
        raise TypeError(
            "a loader cannot be indexed; iterate over it with `for`. For Hugging Face's Trainer, "
            "use prefetchd.integrations.transformers.Trainer. For a DataLoader, wrap the loader in "
            "prefetchd.integrations.torch.TorchDataset, and pass batch_size=None"
        )

    def __getstate__(self) -> object:
        raise TypeError("a loader cannot be pickled or copied; save its state_dict() instead")

    def _portable_parts(self) -> dict[str, Any]:
        """The arguments and the position, which can be pickled."""
        local = ("skipped", "_pipeline", "_closer", "_run", "_opening", "_process", "_is_closed")
        return {name: value for name, value in vars(self).items() if name not in local}

    @classmethod
    def _from_portable_parts(cls, parts: Mapping[str, Any]) -> Self:
        loader = cls.__new__(cls)
        BaseLoader.__init__(loader, parts["_ranks"])
        vars(loader).update(parts)
        return loader

    def _allow_reopening(self) -> None:
        if self._is_closed:
            self._pipeline, self._is_closed = None, False

    def _opened(self) -> OpenPipeline:
        """It is opened on another thread, so that a signal handler can wait for that too."""
        self._check_process()
        while (pipeline := self._pipeline) is None:
            with awaited(_giving_thread(self._open_once)) as opening:
                result_of(opening).join()
        return pipeline

    async def _open_off_the_loop(self) -> None:
        self._check_process()
        if self._pipeline is None:
            with awaited(_giving_thread(self._open_once)) as opening:
                (await asyncio.wrap_future(opening)).join()

    def _open_once(self) -> None:
        self._process = os.getpid()
        if not self._is_closed:  # one that is closed may still be opened, for its state
            abandon_when(lambda: self._is_closed)
        with self._opening:
            if self._pipeline is None:
                pipeline = self._open()
                if is_abandoned() and not self._is_closed:  # it may have done without some reads
                    pipeline.close()
                    return
                self._closer = _when_collected(self, _close_forgotten, pipeline)
                self._pipeline = pipeline
                if self._is_closed:
                    self._closer()

    def _check_process(self) -> None:
        if self._process not in (None, os.getpid()):
            raise RuntimeError(
                "this loader was opened before a fork, and its threads did not come along; "
                "make a new one in this process"
            )

    def _begin(self, adapt: Callable[[Run], Run] | None = None) -> Iteration:
        """A new `for`. `adapt` may wrap its run, to convert the batches."""
        self._check_open()
        pipeline = self._opened()
        self._ranks.confirm()
        self._check_trainer(pipeline.description)
        self._stop_run()
        point = self._progress.begin(self._ends_its_epoch)
        run = pipeline.start(point)
        self._run = run = adapt(run) if adapt else run
        _runs.add(run)
        if self._is_closed:  # just now, by another thread or a signal handler
            self._stop_run()
        check = functools.partial(self._check_current, run)
        iteration = Iteration(run, self._progress, self.skipped, self._end_epoch(point), check)
        _when_collected(iteration, run.stop)
        return iteration

    def _check_trainer(self, description: LoaderDescription) -> None:
        start, epochs = self._progress.upcoming(), description.epochs
        trainer_misuse.check_lightning(
            start, epochs, bool(description.shuffle), description.batching
        )
        self._fix_for_reading_ahead = trainer_misuse.fix_for_reading_ahead(epochs)

    def _end_epoch(self, start: ResumePoint) -> int | None:
        """The epoch that a `for` from `start` ends before, if that is known."""
        return start.end_epoch(self._opened().description.epochs)

    def _ends_its_epoch(self, point: ResumePoint) -> bool:
        """False too if that is unknown."""
        return self._opened().description.steps_left(point) == 0

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the loader is closed")

    def _check_current(self, run: Run) -> None:
        self._check_process()
        if run is not self._run:
            self._check_open()
            raise RuntimeError("this iterator was replaced by a newer `for`, or by load_state_dict")

    def _stop_run(self) -> None:
        run, self._run = self._run, None
        if run:
            run.stop()


def _giving_thread(function: Callable[[], object]) -> Callable[[], threading.Thread]:
    """The call gives its thread, which then has only to end: none may outlive `with`."""

    def call() -> threading.Thread:
        function()
        return threading.current_thread()

    return call


def is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _close_forgotten(pipeline: OpenPipeline) -> None:
    if is_on_event_loop():
        in_thread(pipeline.close)  # it waits for the workers, which the loop must not
    else:
        pipeline.close()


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


def _withhold_ready_batches() -> None:
    """In a forked child, whose next step then finds out about the fork."""
    for run in _runs:
        run.ready.clear()


os.register_at_fork(after_in_child=_withhold_ready_batches)
