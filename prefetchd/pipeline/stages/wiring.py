"""The stages of one `for`, as tasks on the engine's loop:

filename queue -> producers -> record queue -> arranging -> jobs -> consumers -> hand-off
"""

import asyncio
import collections
import dataclasses
import itertools
from collections.abc import Awaitable, Coroutine
from typing import Any

from ...codec.arrays import Allocator, Array
from ...codec.records import Records
from ...order.plan import Plan
from ...order.state import ResumePoint
from ...storage.tfrecord.reader import ReadOptions
from ..budget.memory import MemoryBudget
from ..budget.schedule import Schedule
from ..engine import Engine
from ..opened_source import OpenedSource
from ..options import Options
from ..stats import Stats
from ..transform.transformer import Transformer
from .arranging import Arranger
from .consumers import Consumers
from .filename_queue import FilenameQueue
from .handoff import END, Handoff, Outcome
from .jobs import Job, JobCutter, Stride
from .producers import Producers
from .record_queue import RecordQueue
from .shuffle_check import ShuffleCheck


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources:
    """What every `for` of one loader shares."""

    options: Options
    source: OpenedSource
    schedule: Schedule
    engine: Engine
    stats: Stats
    read_options: ReadOptions
    batch_allocator: Allocator
    shuffle_check: ShuffleCheck
    transformer: Transformer | None


class Stages:
    def __init__(
        self, shared: Resources, start: ResumePoint, budget: MemoryBudget, stride: Stride
    ) -> None:
        self.handoff = Handoff(shared.schedule.runs_ahead, budget, shared.engine, shared.stats)
        self._shared = shared
        self._start = start
        self._budget = budget
        self._stride = stride
        self._task: asyncio.Task[None] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def launch(self) -> None:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._forget_task)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def _forget_task(self, _: asyncio.Task[None]) -> None:
        """One that was cancelled before its first step holds `self`, through its traceback."""
        self._task = None

    async def _run(self) -> None:
        jobs: asyncio.Queue[Job] = asyncio.Queue()
        try:
            await self._finish_after(self._connect(jobs))
            await jobs.join()
        except asyncio.CancelledError:
            pass  # a task that kept it would keep every frame, and the blocks in them
        finally:
            while self._tasks:
                self._tasks.pop().cancel()

    async def _connect(self, jobs: asyncio.Queue[Job]) -> None:
        """Starts the producers and the consumers, and cuts the jobs between them."""
        shared, budget, handoff = self._shared, self._budget, self.handoff
        options, source, engine, stats = shared.options, shared.source, shared.engine, shared.stats
        if shared.transformer:
            await shared.transformer.prepare(engine)
        plan = await self._plan()
        epochs = plan.epochs(self._start, options.epochs)
        first = next(epochs)
        # Each filename queue runs ahead of the job cutter.
        epochs, *epochs_of_queues = itertools.tee(
            itertools.chain([first], epochs), 1 + len(plan.fractions)
        )
        queues = [RecordQueue(budget, fraction) for fraction in plan.fractions]

        reading = dataclasses.replace(shared.read_options, admit=budget.see_record)
        if len(first.portions) > 1:  # each goes on where the one before stopped
            reading.paused = {}
        producers = Producers(
            shared.schedule.producers,
            source.sources,
            reading,
            budget,
            engine,
            stats,
            source.decoder.needs_sources,
        )
        for number, queue in enumerate(queues):
            filenames = FilenameQueue(epochs_of_queues[number], number, budget, options.batch_size)
            self._start_task(producers.produce(filenames, queue))

        consumers = Consumers(
            options,
            source,
            shared.batch_allocator,
            handoff,
            budget,
            engine,
            stats,
            shared.shuffle_check,
            shared.transformer,
        )
        for _ in range(shared.schedule.consumers + shared.schedule.spare_consumers):
            self._start_task(consumers.consume(jobs))

        def sample_queues() -> None:
            held = sum(queue.nbytes for queue in queues)
            stats.record_queue.sample(held / budget.ahead_bytes if budget.ahead_bytes else 0)
            stats.batch_queue.sample(handoff.fill())

        detach = self._detached if source.decoder.can_detach else None
        arranger = Arranger(queues, plan.mix, budget, self._lengths_of, detach)
        cutter = JobCutter(arranger, jobs, handoff, budget, stats, self._stride, sample_queues)
        await cutter.cut(epochs, is_endless=options.epochs is None)

    async def _plan(self) -> Plan:
        source = self._shared.source
        plan = source.plan
        if not plan.can_stream(self._start):
            plan = await self._shared.engine.work(self._shared.stats.reading, source.counted_plan)
        return dataclasses.replace(plan, shuffle_buffer=self._start.shuffle_buffer)

    async def _lengths_of(self, records: Records) -> Array:
        shared = self._shared
        assert shared.options.bucket_by is not None
        measure = shared.source.decoder.lengths
        return await shared.engine.work(
            shared.stats.decoding, measure, records, shared.options.bucket_by
        )

    async def _detached(self, records: Records) -> Records:
        shared = self._shared
        return await shared.engine.work(
            shared.stats.reading, shared.source.decoder.detached, records
        )

    async def _finish_after(self, cutting: Awaitable[None]) -> None:
        try:
            await cutting
        except Exception as error:
            self.handoff.put(self.handoff.reserve(), Outcome([], error=error))
        else:
            self.handoff.put(self.handoff.reserve(), END)

    def _start_task(self, stage: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(stage))
        task.add_done_callback(self._report_failure)

    def _report_failure(self, task: asyncio.Task[None]) -> None:
        """Unheard, it would leave the compute loop waiting for ever."""
        if not task.cancelled() and (error := task.exception()):
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.handoff.tickets = collections.deque()
            self.handoff.put(self.handoff.reserve(), Outcome([], error=error))
