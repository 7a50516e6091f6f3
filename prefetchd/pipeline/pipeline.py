"""The opened pipeline. It has no position of its own: each run starts where it is told to."""

import functools
import weakref
from typing import Any

from ..codec.arrays import Allocator, BufferPool
from ..codec.decoder import Decoder
from ..codec.routes import Routes, has_images, routes_in_use
from ..codec.specs import Features
from ..ipc import shared_memory
from ..order.state import LoaderDescription, ResumePoint
from ..storage.tfrecord.reader import ReadOptions
from .budget.demand import estimate_demand
from .budget.memory import MemoryBudget
from .budget.schedule import schedule_for
from .compute_loop.run import PipelineRun
from .engine import Engine
from .opened_source import OpenedSource
from .options import Options
from .stages.jobs import Stride
from .stages.shuffle_check import ShuffleCheck
from .stages.wiring import Resources
from .stats import Stats
from .transform.transformer import Finish, Transformer

_EVERY_BATCH = Stride()
# With more lanes than this, as in a wide Mix, each opens its file anew for every read.
_MOST_LANES_WITH_OPEN_FILES = 32


class Pipeline:
    """Making one blocks while the files are opened. `allocator` provides the batches' memory.

    `finish` is given each result of the transform, in this process.
    """

    def __init__(
        self, options: Options, allocator: Allocator | None = None, finish: Finish | None = None
    ) -> None:
        self.counters = Stats()
        self._options = options
        self._source = source = OpenedSource(options)
        self._schedule = schedule_for(options, source)
        self._engine: Engine | None = None
        window = source.plan.window
        self._budget = self._budget_for(window)
        self.description = LoaderDescription(
            data=source.fingerprint(),
            seed=options.seed,
            shuffle=options.shuffle,
            shuffle_buffer=options.shuffle_buffer if window else None,
            bucket_by=options.bucket_by,
            window=window,
            epochs=options.epochs,
            **options.batching._asdict(),
            records=source.records_if_known(),
        )
        self.description.steps_left(ResumePoint())
        self._pools = BufferPool(self._budget.limit), BufferPool(self._budget.limit)
        self._read_options = ReadOptions(
            allocator=self._pools[0],
            direct=source.decoder.is_direct,
            keeps_files_open=source.lanes <= _MOST_LANES_WITH_OPEN_FILES,
        )
        self._allocator = allocator or self._pools[1]
        self._shuffle_check = ShuffleCheck(options, self.features, window is not None)
        self._transformer: Transformer | None = None
        if options.transform is not None:
            self._transformer = Transformer(
                options, self._schedule, self._allocator, self.counters, finish
            )
        self._processes = self._transformer.pool if self._transformer else None
        self._runs: list[weakref.ref[PipelineRun]] = []
        self._is_closed = False

    @property
    def decoder(self) -> Decoder:
        return self._source.decoder

    @property
    def features(self) -> Features:
        return self._source.decoder.features

    @property
    def batch_bytes(self) -> int:
        """The largest so far, or an estimate."""
        return self._budget.batch_bytes

    def steps_per_epoch(self) -> int:
        records = self._source.epoch_records()
        self.description = self.description._replace(records=records)
        return self._options.batching.steps(records)

    def start(self, point: ResumePoint, stride: Stride = _EVERY_BATCH) -> PipelineRun:
        if self._is_closed:
            raise RuntimeError("the loader is closed")
        if self._source.costs.reads_once and (self._engine or point.history):
            raise ValueError("a pipe can be read only once, and only from its start")
        self._source.warn_of_new_weights()
        default = self.description.window
        point = point._replace(shuffle_buffer=default and (point.shuffle_buffer or default))
        self._engine = self._engine or Engine(self._schedule.threads)
        self._budget = self._budget_for(point.shuffle_buffer)
        shared = Resources(
            options=self._options,
            source=self._source,
            schedule=self._schedule,
            engine=self._engine,
            stats=self.counters,
            read_options=self._read_options,
            batch_allocator=self._processes or self._allocator,
            shuffle_check=self._shuffle_check,
            transformer=self._transformer,
        )
        run = PipelineRun(shared, point, self._budget, stride)
        self._runs = [*(earlier for earlier in self._runs if earlier()), weakref.ref(run)]
        if self._is_closed:  # just now, perhaps before there was an engine to stop
            self.close()
        return run

    def stats(self) -> dict[str, Any]:
        budget, schedule = self._budget, self._schedule
        return {
            "strategy": self._options.strategy,
            "workers": self._options.workers or schedule.cores,
            "cores": schedule.cores,
            **self.counters.report(schedule.producers, schedule.consumers),
            "processes": {"count": schedule.processes, **vars(self.counters.processes)},
            "memory": {
                "limit_bytes": budget.limit,
                "block_bytes": budget.block_bytes,
                "read_ahead_bytes": budget.ahead_bytes,
                "is_tight": budget.is_tight,
                "busy_workers": budget.busy_workers,
                "bytes_for_all_workers": budget.bytes_for_all_workers,
            },
        }

    def routes(self) -> Routes:
        routes = routes_in_use(has_images(self.features))
        return routes | shared_memory.routes() if self._options.processes else routes

    def close(self) -> None:
        """Waits a second at most for a read or a `transform` that is under way."""
        self._is_closed = True
        for reference in self._runs:
            if run := reference():
                run.stop()
        if self._processes:
            self._processes.close()
        if self._engine:
            self._engine.stop()
            if self._engine.join():
                self._read_options.close()
        for pool in self._pools:
            pool.close()

    def _budget_for(self, window: int | None) -> MemoryBudget:
        demand = estimate_demand(self._options, self._source, window)
        engine = self._engine
        in_worker = functools.partial(engine.work, self.counters.reading) if engine else None
        return MemoryBudget(self._options.memory, demand, self._schedule, in_worker)
