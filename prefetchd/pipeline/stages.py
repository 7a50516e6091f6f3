"""The stages of one `for`, as tasks on the engine's loop:

filename queue -> producers -> record queue -> consumers -> hand-off
"""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ..codec.arrays import Allocator
from ..storage.tfrecord.reader import ReadOptions
from .budget import Budget
from .consumers import Consumer, Job
from .cutter import Cutter
from .data import Data
from .engine import Engine
from .epoch import Epoch
from .filename_queue import FilenameQueue
from .handoff import END, Handoff, Outcome
from .options import Options
from .plan import Plan
from .producers import produce
from .schedule import Schedule
from .state import Place
from .stats import Stats
from .streams import Chain
from .supply import Supply


class Setting(NamedTuple):
    """What every `for` of one loader shares."""

    options: Options
    data: Data
    schedule: Schedule
    engine: Engine
    stats: Stats
    read_options: ReadOptions
    batch_allocator: Allocator


class Stages:
    def __init__(
        self, setting: Setting, start: Place, budget: Budget, turn: tuple[int, int]
    ) -> None:
        self.handoff = Handoff(self._on_room)
        self._setting = setting
        self._start = start
        self._budget = budget
        self._turn = turn
        self._filenames = FilenameQueue(budget, setting.schedule.producers)
        self._room: asyncio.Event | None = None
        self._main: asyncio.Task[None] | None = None

    def launch(self) -> None:
        self._main = asyncio.create_task(self._supervise(self._run))

    def cancel(self) -> None:
        if self._main:
            self._main.cancel()

    async def _run(self) -> None:
        options, data, schedule, engine, stats, _, allocator = self._setting
        jobs: asyncio.Queue[Job] = asyncio.Queue()
        consumer = Consumer(options, data.decoder, allocator, self._budget, self.handoff, stats)
        tasks = [
            asyncio.create_task(self._supervise(produce, self._filenames, engine, stats))
            for _ in range(schedule.producers)
        ] + [
            asyncio.create_task(self._supervise(consumer.consume, jobs, engine))
            for _ in range(schedule.consumers)
        ]
        try:
            last = await self._cut_epochs(jobs)
            self.handoff.fill(self.handoff.reserve(), [last])
            del last
            await jobs.join()
        finally:
            for task in tasks:
                task.cancel()
            while not jobs.empty():
                jobs.get_nowait()

    async def _cut_epochs(self, jobs: asyncio.Queue[Job]) -> Outcome:
        options, data, schedule, engine, stats, _, _ = self._setting
        plan = Plan(options, data, self._start, self._supply())
        cutter = Cutter(
            jobs,
            self.handoff,
            self._budget,
            stats,
            self._wait_for_room,
            options.remainder == "drop",
            schedule.one_at_a_time,
            self._turn,
        )
        epochs = Chain(plan.epochs())
        try:
            if plan.needs_counts(self._start) and options.world_size == 1 and data.is_streamed:
                await engine.work(stats.reading, data.epoch_records)
            self._filenames.unread_lanes = epochs.unread_lanes
            while isinstance(epoch := epochs.current(), Epoch):
                steps_before = cutter.steps_cut
                await cutter.cut(epoch)
                epochs.advance()
                if cutter.steps_cut == steps_before and not epoch.start.stints:
                    if options.epochs is None:
                        raise ValueError("the data gives no batch, so there is nothing to repeat")
                    break
        except Exception as error:
            return Outcome(error=error)
        finally:
            self._filenames.unread_lanes = list
            epochs.close()
        return END

    def _supply(self) -> Supply:
        options, data, _, engine, stats, reading, _ = self._setting
        reading = dataclasses.replace(reading, admit=self._budget.see_record)
        slots = [column.slot for column in data.decoder.columns if column.name == options.bucket_by]
        slot = slots[0] if slots else None
        return Supply(
            self._filenames, self._budget, reading, engine, stats, options.batch_size, slot
        )

    async def _wait_for_room(self) -> None:
        stats, budget = self._setting.stats, self._budget
        if not self._has_room():
            started = time.perf_counter()
            self._room = asyncio.Event()
            while not self._has_room():
                await self._room.wait()
                self._room.clear()
            self._room = None
            stats.blocked.add_since(started)
        stats.record_queue.sample(self._filenames.buffered_bytes, budget.ahead_bytes)
        stats.batch_queue.sample(self.handoff.count_ready(), budget.most_jobs - 1)

    def _has_room(self) -> bool:
        if self._setting.schedule.runs_ahead:
            return len(self.handoff) < self._budget.most_jobs
        return self.handoff.is_asked

    def _on_room(self) -> None:
        """On the compute loop's thread."""
        if room := self._room:
            self._setting.engine.call_soon(room.set)

    async def _supervise(self, stage: Callable[..., Awaitable[None]], *args: object) -> None:
        try:
            await stage(*args)
        except asyncio.CancelledError:
            pass  # a task that kept it would keep every frame, and the blocks in them
        except Exception as error:  # unheard, it would leave the compute loop waiting for ever
            self.handoff.finish(Outcome(error=error))
