"""Consumers: parse and decode each job's records into batches, and pass them to the hand-off."""

import asyncio
import functools
import threading
from collections.abc import Coroutine, Iterator
from typing import Any

import numpy as np

from ..codec.arrays import Allocator, Batch, batch_bytes
from ..codec.hashing import derive
from ..order.frozen import IMAGES, TRANSFORM
from .delivery import Delivery, deliveries_of, one_for_each_record
from .engine import Engine
from .handoff import Handoff, Outcome
from .jobs import Job
from .memory import MemoryBudget
from .opened_source import OpenedSource
from .options import Options
from .shuffle_check import ShuffleCheck
from .stats import Stats


class Consumers:
    def __init__(
        self,
        options: Options,
        source: OpenedSource,
        allocator: Allocator,
        handoff: Handoff,
        budget: MemoryBudget,
        engine: Engine,
        stats: Stats,
        shuffle_check: ShuffleCheck,
        transform_turns: threading.Semaphore,
    ) -> None:
        self._options = options
        self._decoder = source.decoder
        self._makes_rows = source.makes_rows
        self._allocator = allocator
        self._handoff = handoff
        self._budget = budget
        self._engine = engine
        self._stats = stats
        self._shuffle_check = shuffle_check
        self._transform_turns = transform_turns
        self._map = engine.workers.map if options.strategy == "file_queue" else map

    async def consume(self, jobs: asyncio.Queue[Job]) -> None:
        while True:
            # In a call of its own, so that an idle consumer holds no records.
            await self._do(await jobs.get())
            jobs.task_done()

    async def _do(self, job: Job) -> None:
        parts = self._parts(job)
        while not await self._engine.work(self._stats.decoding, self._build, job, parts):
            await self._handoff.wait_until_taken(job.ticket)

    def _build(self, job: Job, parts: Iterator[list[Delivery] | None]) -> bool:
        """Runs in a worker, which wakes the compute loop itself. False if the job has more."""
        built: list[Delivery] = []
        failure, is_last = None, True
        try:
            for part in parts:
                if part is None:
                    is_last = False
                    break
                built += part
        except BaseException as error:
            failure = error
        self._handoff.put(job.ticket, Outcome(built, job.epoch.start.epoch, failure, is_last))
        del failure  # its traceback holds this frame
        return is_last

    def _parts(self, job: Job) -> Iterator[list[Delivery] | None]:
        """None is a pause: padding can make batches far larger than their job was cut for."""
        records, sizes, budget = job.records.compacted(), job.sizes, self._budget
        reports = records.reports() if self._makes_rows else []
        if not sizes:
            if dropped := [*reports, *records.in_memory().faults().values()]:
                yield [Delivery(skipped=dropped)]
            return
        if (self._options.transform is None and not reports) and (
            batches := self._decoder.decode_at_once(records, sizes, self._allocator)
        ):
            budget.see_batch(sizes[0] * self._decoder.row_bytes)
            self._shuffle_check.see(batches, sizes)
            yield deliveries_of(batches, sizes, job.resume_points, job.first_step + 1)
            return
        image_key, built_bytes = functools.partial(self._key, IMAGES, job), 0
        decoded = self._decoder.decode(records, sizes, self._allocator, image_key, self._map)
        for at, (batch, faults) in enumerate(self._shuffle_check.watched(decoded, sizes)):
            budget.see_batch(nbytes := batch_bytes(batch))
            rows, steps = sizes[at] - len(faults), job.first_step + at + 1
            if reports:
                start = sum(sizes[:at])
                faults = [*records[start : start + sizes[at]].reports(), *faults]
            if faults:
                faults = one_for_each_record(faults) if self._makes_rows else faults
                yield [Delivery(skipped=faults)]
            if self._options.transform is not None and len(faults) <= self._options.max_skipped:
                key = self._key(TRANSFORM, job, at)
                with self._transform_turns:
                    if self._handoff.is_closed:
                        return
                    batch = self._stats.transforming.timed(self._transformed, batch, key)
            yield [Delivery(batch, rows, job.resume_points, steps)]
            built_bytes += nbytes
            if built_bytes >= budget.batches_a_job * budget.batch_bytes and at + 1 < len(sizes):
                built_bytes = 0
                yield None

    def _transformed(self, batch: Batch, key: int) -> Any:
        assert self._options.transform is not None
        try:
            with self._engine.usual_scheduling():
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
        epoch, step = job.epoch, job.epoch.earlier_steps + job.first_step + at
        return derive(self._options.seed, purpose, epoch.start.epoch, self._options.rank, step)
