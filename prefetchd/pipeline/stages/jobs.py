"""Cuts the arranged records into jobs for the consumers, as room for their batches comes free."""

import asyncio
import bisect
import functools
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...codec.records import Records
from ...order.epoch import Epoch
from ...order.state import ResumePoint
from ..budget.memory import MemoryBudget
from ..stats import Stats
from .arranging import Arranger, Intake
from .handoff import Handoff, Ticket


class Job(NamedTuple):
    """Consecutive batches. With no sizes, it is dropped records, which are only checked."""

    records: Records
    sizes: list[int]
    epoch: Epoch
    first_step: int
    resume_points: Callable[[int], ResumePoint]  # after so many steps
    ticket: Ticket


class Stride(NamedTuple):
    """Every `every`th batch from the `first`, for processes that take turns at one plan."""

    first: int = 0
    every: int = 1


class JobCutter:
    def __init__(
        self,
        arranger: Arranger,
        jobs: asyncio.Queue[Job],
        handoff: Handoff,
        budget: MemoryBudget,
        stats: Stats,
        stride: Stride,
        sample_queues: Callable[[], None],
    ) -> None:
        self._arranger = arranger
        self._jobs = jobs
        self._handoff = handoff
        self._budget = budget
        self._stats = stats
        self._stride = stride
        self._sample_queues = sample_queues
        self._batches_cut = 0

    async def cut(self, epochs: Iterator[Epoch], is_endless: bool) -> None:
        for epoch in epochs:
            before = self._batches_cut
            await self._cut_epoch(epoch)
            if self._batches_cut == before and not epoch.start.history:
                if is_endless:
                    raise ValueError("the data gives no batch, so there is nothing to repeat")
                return

    async def _cut_epoch(self, epoch: Epoch) -> None:
        intake, step = Intake(self._arranger.records_of(epoch)), epoch.first_step
        while sizes := await self._gather(epoch, step, intake):
            await self._send(intake.pop(sum(sizes)), sizes, epoch, step)
            step += len(sizes)
        # Read to the very end, so that a cut file is an error even among dropped records.
        await intake.fill(sys.maxsize)
        if intake.count:
            await self._send(intake.pop(intake.count), [], epoch, step)

    async def _gather(self, epoch: Epoch, step: int, intake: Intake) -> list[int]:
        """Waits for one batch, and takes more only if they are at hand. Returns their sizes."""
        await self._handoff.wait_for_room()
        self._sample_queues()
        most = self._budget.batches_a_job if self._stride.every == 1 else 1
        if not (sizes := epoch.batch_sizes(step, most)):
            return []
        if intake.count < sizes[0]:
            started = time.perf_counter()
            await intake.fill(sizes[0])
            self._stats.waiting_for_records.add_since(started)
        if intake.count >= sizes[0]:
            fitting = bisect.bisect(list(itertools.accumulate(sizes)), intake.count)
            even = _even_part(intake.count // epoch.batching.batch_size, most)
            return sizes[: min(fitting, even)]
        if epoch.records is not None:
            raise RuntimeError("the records ran out before their count; please report this")
        return [intake.count] if intake.count and epoch.batching.remainder != "drop" else []

    async def _send(self, records: Records, sizes: list[int], epoch: Epoch, step: int) -> None:
        noted = self._arranger.bookmarks
        while len(noted) > 1 and noted[1].position <= epoch.read_again_from(step):
            noted.popleft()
        turn = self._batches_cut % self._stride.every if sizes else 0
        self._batches_cut += len(sizes)
        if turn == self._stride.first:
            if sizes:
                await self._budget.see_batch_records(sizes[0], records.nbytes // len(sizes))
            resume_points = functools.partial(epoch.resume_point, tuple(noted))
            ticket = self._handoff.reserve()
            self._jobs.put_nowait(Job(records, sizes, epoch, step, resume_points, ticket))


def _even_part(batches: int, most: int) -> int:
    """A job's size, if `batches` are shared evenly among the fewest jobs of up to `most`.

    Jobs are taken in order, so a short one would only wait for the long one before it.
    """
    return math.ceil(batches / math.ceil(batches / most)) if batches > most else most
