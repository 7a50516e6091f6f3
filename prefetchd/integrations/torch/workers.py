"""Keeps DataLoader's worker processes in step: the same start, and every nth batch each."""

import dataclasses
import functools
import json
import os
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ...order.state import ResumePoint, checked_resume_point
from ...pipeline.loader import Loader
from ...pipeline.options import Options
from ...pipeline.trainer_misuse import check_lightning
from .worker_run import WorkerRun

_JSON_BYTES = 64 << 10
_PATIENCE_SECONDS = 300

_all_starts: "weakref.WeakSet[WorkerStarts]" = weakref.WeakSet()


class _SharedJson:
    """A JSON value in shared memory, which one process at a time writes."""

    def __init__(self, value: object) -> None:
        # `share_memory_` would copy with OpenMP, which hangs in a forked process.
        storage = torch.UntypedStorage._new_shared(_JSON_BYTES)
        self._bytes = torch.empty(0, dtype=torch.uint8).set_(storage)
        self.write(value)

    def write(self, value: object) -> None:
        text = json.dumps(value).encode()
        self._bytes.numpy().data[:] = (b"%d %s" % (zlib.crc32(text), text)).ljust(_JSON_BYTES)

    def read(self) -> Any:
        for _ in _patiently():
            crc, _space, text = self._bytes.numpy().tobytes().rstrip().partition(b" ")
            if crc == b"%d" % zlib.crc32(text):  # or a write is under way
                return json.loads(text)


class WorkerStarts:
    """The main process publishes numbered starts, and worker 0 notes how far each has been used.

    Every worker must take the same start. New ones are given it as they are made, before any is
    asked for a batch. Persistent ones wake at different moments, so worker 0 chooses for them.
    """

    def __init__(self, loader: Loader) -> None:
        self._options = loader._options
        self._ranks = loader._ranks
        # The main process's answer, as a spawned worker has no process group to ask.
        self._inherited_ranks: tuple[int, int] | ValueError = 0, 1
        self._progress = loader._progress
        self._inherited = 0, ResumePoint()
        self._fors = 0
        self._main_process: int | None = None
        self._become_main()
        _all_starts.add(self)

    def publish(self, after_this_for: bool = False) -> None:
        self._become_main()
        self._number += 1
        start = self._progress.upcoming()
        self._published.write([self._number, self._after(start) if after_this_for else start])

    def epoch_in_use(self) -> int | None:
        """The first of the workers' latest `for`, if they have begun one from the latest start."""
        self._become_main()
        number, epoch, _ = self._used.read()
        return int(epoch) if number == self._number else None

    def catch_up(self) -> None:
        """Moves the loader past what its workers have begun."""
        if self.epoch_in_use() is not None:
            self._progress.load(self._next_start()[1])

    def prepare_child(self) -> None:
        if torch.utils.data.get_worker_info():
            return
        try:
            self._inherited_ranks = self._ranks.current()
        except ValueError as error:  # the child may be no worker, and a fork's hook cannot raise
            self._inherited_ranks = error
        self.catch_up()
        self._inherited = self._number, self._progress.upcoming()

    def __getstate__(self) -> dict[str, Any]:
        self.prepare_child()
        return vars(self) | {"_main_process": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _all_starts.add(self)

    def begin(
        self, worker: Any, state: Mapping[str, Any] | None
    ) -> tuple[WorkerRun, Iterator[Any]]:
        """In a worker, at the start of each `for`. `state` is one that this worker saved."""
        self._fors += 1
        number, start = self._inherited if self._fors == 1 else self._next_start()
        seed, chooses = worker.seed - worker.id, worker.id == 0
        if chooses:
            self._chosen.write([seed, self._fors, start])
            if self._fors == 1:  # a forked worker has the stack that made it
                check_lightning(start, self._options.epochs, bool(self._options.shuffle))
        agreed = (lambda: start) if self._fors == 1 else functools.partial(self._await_choice, seed)
        run = WorkerRun(self._worker_options, worker, functools.cache(agreed))
        if state is not None:
            resumed = run.load_state_dict(state)
            if chooses:  # at once: a `for` that was saved after its end is never asked for a batch
                self._note_use(number, resumed)

        def batches() -> Iterator[Any]:
            if chooses and state is None:
                self._note_use(number, start)
            yield from run.batches()

        return run, batches()

    def _become_main(self) -> None:
        """A copy that is no worker, such as a forked or spawned rank, has workers of its own."""
        if self._main_process == os.getpid() or torch.utils.data.get_worker_info():
            return
        self._number = 0
        self._published = _SharedJson([0, self._progress.upcoming()])
        # A start's number, a `for`'s first epoch, and the next's.
        self._used = _SharedJson([-1, 0, 0])
        # DataLoader's seed, its count of `for`s, and their start.
        self._chosen = _SharedJson([-1, 0, None])
        self._main_process = os.getpid()

    def _note_use(self, number: int, start: ResumePoint) -> None:
        self._used.write([number, start.epoch, self._after(start).epoch])

    def _next_start(self) -> tuple[int, ResumePoint]:
        number, values = self._published.read()
        point = checked_resume_point(values)
        used, _, epoch = self._used.read()
        return number, point.start_of(epoch) if used == number else point

    def _await_choice(self, seed: int) -> ResumePoint:
        for _ in _patiently():
            their_seed, fors, values = self._chosen.read()
            if their_seed == seed and fors >= self._fors:  # later, if this `for` was abandoned
                break
        return checked_resume_point(values)

    def _after(self, start: ResumePoint) -> ResumePoint:
        epoch = start.end_epoch(self._options.epochs) or start.epoch + 1
        return start.start_of(epoch)

    def _worker_options(self) -> Options:
        if isinstance(self._inherited_ranks, ValueError):
            raise self._inherited_ranks
        (rank, ranks), workers = self._inherited_ranks, self._options.workers or 1
        return dataclasses.replace(self._options, rank=rank, world_size=ranks, workers=workers)


def _patiently() -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.001)
    raise RuntimeError("DataLoader's workers could not agree; give each DataLoader its own dataset")


def _prepare_children() -> None:
    for starts in list(_all_starts):
        starts.prepare_child()


os.register_at_fork(before=_prepare_children)
