"""Consumers: parse and decode each job's records into batches, and pass them to the hand-off."""

import asyncio
import functools
import traceback
from collections.abc import Iterator

from ...codec.arrays import Allocator, batch_bytes
from ...codec.hashing import derive
from ...order.frozen import IMAGES, TRANSFORM
from ..budget.memory import MemoryBudget
from ..compute_loop.delivery import Delivery, deliveries_of, one_for_each_record
from ..engine import Engine
from ..opened_source import OpenedSource
from ..options import Options
from ..stats import Stats
from ..transform.transformer import Transformer
from .handoff import Handoff, Outcome
from .jobs import Job
from .shuffle_check import ShuffleCheck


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
        transformer: Transformer | None,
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
        self._transformer = transformer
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
            if self._options.processes:  # or the error would keep a batch's shared memory
                traceback.clear_frames(error.__traceback__)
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
        if (self._transformer is None and not reports) and (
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
            if self._transformer and len(faults) <= self._options.max_skipped:
                key = self._key(TRANSFORM, job, at)
                batch = self._transformer.apply(batch, key, self._handoff, self._engine)
                if batch is None:
                    return
            yield [Delivery(batch, rows, job.resume_points, steps)]
            built_bytes += nbytes
            if built_bytes >= budget.batches_a_job * budget.batch_bytes and at + 1 < len(sizes):
                built_bytes = 0
                yield None

    def _key(self, purpose: int, job: Job, at: int) -> int:
        epoch, step = job.epoch, job.epoch.earlier_steps + job.first_step + at
        return derive(self._options.seed, purpose, epoch.start.epoch, self._options.rank, step)
