"""Cuts the record queue into jobs for the consumers, as room for their batches comes free."""

import asyncio
import bisect
import itertools
import sys
import time
from collections.abc import Awaitable, Callable

from ..codec.records import Backlog
from .budget import Budget
from .consumers import Job
from .epoch import Epoch
from .handoff import Handoff
from .stats import Stats


class Cutter:
    """With `turn` = (i, n), it keeps only every nth step from the ith, for processes that share."""

    def __init__(
        self,
        jobs: asyncio.Queue[Job],
        handoff: Handoff,
        budget: Budget,
        stats: Stats,
        room: Callable[[], Awaitable[None]],
        drops_remainder: bool,
        one_at_a_time: bool,
        turn: tuple[int, int],
    ) -> None:
        self.steps_cut = 0
        self._jobs = jobs
        self._handoff = handoff
        self._budget = budget
        self._stats = stats
        self._room = room
        self._drops_remainder = drops_remainder
        self._one_at_a_time = one_at_a_time or turn[1] > 1
        self._turn = turn

    async def cut(self, epoch: Epoch) -> None:
        backlog = Backlog()
        while sizes := await self._gather(epoch, backlog):
            self._send(epoch, backlog, sizes)
        # Read to the very end, so that a cut file is an error even among dropped records.
        await epoch.fill(backlog, sys.maxsize)
        if backlog.count and self._turn[0] == 0:
            job = Job(
                backlog.pop(backlog.count), [], [], epoch.start.epoch, 0, self._handoff.reserve()
            )
            self._jobs.put_nowait(job)

    async def _gather(self, epoch: Epoch, backlog: Backlog) -> list[int]:
        """Waits for one batch, and takes more only if they are at hand. Returns their sizes."""
        await self._room()
        if not (
            sizes := epoch.next_sizes(1 if self._one_at_a_time else self._budget.batches_a_job)
        ):
            return []
        started = time.perf_counter()
        is_whole = await epoch.fill(backlog, sizes[0], sum(sizes))
        self._stats.starved.add_since(started)
        if is_whole:
            return sizes[: bisect.bisect(list(itertools.accumulate(sizes)), backlog.count)]
        if epoch.is_counted:
            raise RuntimeError("the records ran out before their count; please report this")
        return [backlog.count] if backlog.count and not self._drops_remainder else []

    def _send(self, epoch: Epoch, backlog: Backlog, sizes: list[int]) -> None:
        records, step = backlog.pop(sum(sizes)), epoch.steps_before + epoch.step
        places = [epoch.take_step() for _ in sizes]
        if self.steps_cut % self._turn[1] == self._turn[0]:
            self._budget.see_batch(sizes[0], records.nbytes // len(sizes), 0)
            job = Job(records, sizes, places, epoch.start.epoch, step, self._handoff.reserve())
            self._jobs.put_nowait(job)
        self.steps_cut += len(sizes)
