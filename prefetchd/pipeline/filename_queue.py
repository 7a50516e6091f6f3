"""The filename queue: every epoch's spans in order, each given out as its turn to be read comes."""

import asyncio
from collections.abc import Callable

from .budget import Budget
from .lanes import Lane, Reading


class FilenameQueue:
    """It holds spans back while the record queue is full, unless a consumer is waiting on one."""

    def __init__(self, budget: Budget, producers: int) -> None:
        self.buffered_bytes = 0
        self.unread_lanes: Callable[[], list[Lane]] = list
        self._budget = budget
        self._producers = producers
        self._carried = 0
        self._due: asyncio.Queue[tuple[Lane, Reading]] = asyncio.Queue()

    async def get(self) -> tuple[Lane, Reading]:
        return await self._due.get()

    def task_done(self) -> None:
        self._carried -= 1
        self.refill()

    def refill(self) -> None:
        if self._carried == self._producers or not (lanes := self.unread_lanes()):
            return
        lanes.sort(key=lambda lane: -1 if lane.is_awaited else lane.ready_bytes)
        allowance = self._budget.ahead_bytes // len(lanes)
        for lane in lanes:
            if lane.is_awaited or (lane.ready_bytes < allowance and self._has_room()):
                self._put(lane, lane.first_idle())
                if self._carried == self._producers:
                    return
        width = 2 * self._producers // len(lanes)
        for lane in lanes if width > 1 else ():
            while self._has_room() and (reading := lane.later_idle(allowance, width)):
                self._put(lane, reading)

    def _has_room(self) -> bool:
        coming = self._carried * self._budget.read_bytes
        return (
            self._carried < self._producers
            and self.buffered_bytes + coming < self._budget.ahead_bytes
        )

    def _put(self, lane: Lane, reading: Reading | None) -> None:
        if reading:
            reading.is_carried = True
            self._carried += 1
            self._due.put_nowait((lane, reading))
