"""Keeps DataLoader's worker processes on one plan: the same start, and every nth step each."""

import contextlib
import dataclasses
import json
import logging
import os
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ..pipeline.feed import Feed
from ..pipeline.loader import Loader
from ..pipeline.state import Place, checked_place
from .torch_tensors import as_tensors

logger = logging.getLogger("prefetchd")

_PLACE_BYTES = 64 << 10

_plans: "weakref.WeakSet[WorkerPlan]" = weakref.WeakSet()


class WorkerPlan:
    """The main process publishes numbered starts, and workers note the epoch that follows one.

    All workers must read the same start. New ones get it as they are made, and persistent ones
    read it while DataLoader waits for them all; either is before any is asked for a batch.
    """

    def __init__(self, loader: Loader) -> None:
        self._options = loader._options
        self._progress = loader._progress
        self._published = torch.zeros(_PLACE_BYTES, dtype=torch.uint8).share_memory_()
        self._following = torch.full((2,), -1).share_memory_()  # a start's number, and that epoch
        self._number = 0
        self._inherited: tuple[int, Place] | None = None
        self.publish()
        _plans.add(self)

    def publish(self) -> None:
        self._number += 1
        text = json.dumps([self._number, self._progress.upcoming()]).encode()
        self._published.numpy().data[:] = text.ljust(_PLACE_BYTES)

    def is_in_use(self) -> bool:
        """Whether workers have begun a `for` from the latest start."""
        return bool(self._following[0] == self._number)

    def start(self) -> Place:
        return self._read()[1]

    def batches(self, worker: int, workers: int) -> Iterator[Any]:
        number, start = self._inherited or self._read()
        self._inherited = None
        return self._run(number, start, (worker, workers))

    def prepare_child(self) -> None:
        is_used = self.is_in_use()
        self._inherited = self._number, self.start() if is_used else self._progress.upcoming()

    def __getstate__(self) -> dict[str, Any]:
        self.prepare_child()
        return {name: value for name, value in vars(self).items() if name != "_progress"}

    def _read(self) -> tuple[int, Place]:
        number, values = json.loads(self._published.numpy().tobytes())
        place = checked_place(values)
        begun, epoch = self._following.tolist()
        return number, Place(epoch, epoch, window=place.window) if begun == number else place

    def _run(self, number: int, start: Place, turn: tuple[int, int]) -> Iterator[Any]:
        options = dataclasses.replace(self._options, workers=self._options.workers or 1)
        self._following[1] = start.end_epoch(options.epochs) or start.epoch + 1
        self._following[0] = number
        with contextlib.closing(Feed(options)) as feed:
            run = feed.start(start, turn)
            while delivery := run.take():
                for fault in delivery.skipped:
                    logger.warning("skipped %s", fault)
                if delivery.batch is not None:
                    yield as_tensors(delivery.batch)


def _prepare_children() -> None:
    for plan in list(_plans):
        plan.prepare_child()


os.register_at_fork(before=_prepare_children)
