"""Consumers: parse and decode runs of records into batches, and pass them to the hand-off."""

import asyncio
from collections.abc import Coroutine, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..codec.arrays import Allocator, Batch, batch_bytes
from ..codec.decoder import Decoder
from ..codec.hashing import derive
from ..codec.records import Records
from .budget import Budget
from .engine import Engine
from .handoff import Handoff, Outcome, Slot
from .options import Options
from .permutations import IMAGES, TRANSFORM
from .state import Place
from .stats import Stats


class Job(NamedTuple):
    """Consecutive batches. With no sizes, it is dropped records, which are only checked."""

    records: Records
    sizes: list[int]
    places: list[Place]
    epoch: int
    first_step: int
    slot: Slot


class Consumer:
    def __init__(
        self,
        options: Options,
        decoder: Decoder,
        allocator: Allocator,
        budget: Budget,
        handoff: Handoff,
        stats: Stats,
    ) -> None:
        self._options = options
        self._decoder = decoder
        self._allocator = allocator
        self._budget = budget
        self._handoff = handoff
        self._stats = stats

    async def consume(self, jobs: asyncio.Queue[Job], engine: Engine) -> None:
        while True:
            await engine.work(self._stats.decoding, self._build, await jobs.get())
            jobs.task_done()

    def _build(self, job: Job) -> None:
        """Runs in a worker thread, which wakes the compute loop itself to save a hop."""
        outcomes: list[Outcome] = []
        try:
            for outcome in self._outcomes(job):
                outcomes.append(outcome)
        except BaseException as error:
            outcomes.append(Outcome(error=error))
        self._handoff.fill(job.slot, outcomes)
        del outcomes  # an error's traceback holds this frame

    def _outcomes(self, job: Job) -> Iterator[Outcome]:
        if not job.sizes:
            yield Outcome(faults=list(job.records.in_memory().faults().values()), epoch=job.epoch)
            return
        decoded = self._decoder.decode(
            job.records, job.sizes, self._allocator, lambda at: self._key(IMAGES, job, at)
        )
        for at, (batch, faults) in enumerate(decoded):
            if not self._decoder.is_direct or not at:
                self._budget.see_batch(0, 0, batch_bytes(batch))
            outcome = Outcome(batch, job.sizes[at] - len(faults), faults, job.epoch, job.places[at])
            if self._options.transform and len(faults) <= self._options.max_skipped:
                outcome = self._transformed(outcome, self._key(TRANSFORM, job, at))
            yield outcome

    def _transformed(self, outcome: Outcome, key: int) -> Outcome:
        try:
            return outcome._replace(
                batch=self._stats.transforming.timed(self._transform, outcome.batch, key)
            )
        except BaseException as error:
            return outcome._replace(batch=None, place=None, error=error)

    def _transform(self, batch: Batch, key: int) -> Any:
        assert self._options.transform
        try:
            result = self._options.transform(batch, np.random.Generator(np.random.PCG64(key)))
        except (StopIteration, StopAsyncIteration) as error:  # which would end the `for` quietly
            raise RuntimeError(f"transform raised {type(error).__name__}") from error
        if isinstance(result, Coroutine):
            result.close()
            raise TypeError("transform runs in worker threads, so it must be a plain function")
        if result is None:
            raise TypeError("transform returned None; it must return the batch")
        return result

    def _key(self, purpose: int, job: Job, at: int) -> int:
        options = self._options
        return derive(options.seed, purpose, job.epoch, options.rank, job.first_step + at)
