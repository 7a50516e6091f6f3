"""Consumers: parse and decode runs of records into batches, and pass them to the hand-off."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterator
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
            await self._do(await jobs.get(), engine)
            jobs.task_done()

    async def _do(self, job: Job, engine: Engine) -> None:
        outcomes, taken = self._outcomes(job), asyncio.Event()
        resume = functools.partial(engine.call_soon, taken.set)
        while await engine.work(self._stats.decoding, self._build, job.slot, outcomes, resume):
            await taken.wait()
            taken.clear()

    def _build(
        self, slot: Slot, outcomes: Iterator[Outcome | None], resume: Callable[[], None]
    ) -> bool:
        """Runs in a worker, which wakes the compute loop itself. Returns whether more follows."""
        built: list[Outcome] = []
        is_paused = False
        try:
            for outcome in outcomes:
                if outcome is None:
                    is_paused = True
                    break
                built.append(outcome)
        except BaseException as error:
            built.append(Outcome(error=error))
        self._handoff.fill(slot, built, resume if is_paused else None)
        del built  # an error's traceback holds this frame
        return is_paused

    def _outcomes(self, job: Job) -> Iterator[Outcome | None]:
        """None is a pause: padding can make batches far larger than their job was cut for."""
        if not job.sizes:
            yield Outcome(faults=list(job.records.in_memory().faults().values()), epoch=job.epoch)
            return
        decoded = self._decoder.decode(
            job.records, job.sizes, self._allocator, lambda at: self._key(IMAGES, job, at)
        )
        built_bytes = 0
        for at, (batch, faults) in enumerate(decoded):
            if not self._decoder.is_direct or not at:
                self._budget.see_batch(0, 0, nbytes := batch_bytes(batch))
                built_bytes += nbytes
            outcome = Outcome(batch, job.sizes[at] - len(faults), faults, job.epoch, job.places[at])
            if self._options.transform and len(faults) <= self._options.max_skipped:
                outcome = self._transformed(outcome, self._key(TRANSFORM, job, at))
            yield outcome
            is_full = built_bytes >= self._budget.batches_a_job * self._budget.batch_bytes
            if is_full and at + 1 < len(job.sizes):
                built_bytes = 0
                yield None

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
