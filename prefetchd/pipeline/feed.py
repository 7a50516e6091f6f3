"""The opened pipeline. It has no position of its own: each run starts where it is told to."""

import weakref
from typing import Any

from ..codec.arrays import Allocator, BufferPool
from ..codec.specs import Features
from ..machine import usable_cores
from ..storage.tfrecord.reader import ReadOptions
from .budget import Budget
from .data import Data
from .engine import Engine
from .options import Options
from .run import Run
from .schedule import schedule_for
from .stages import Setting
from .state import Description, Place
from .stats import Stats


class Feed:
    """Making one blocks while the files are opened. `allocator` provides the batches' memory."""

    def __init__(self, options: Options, allocator: Allocator | None = None) -> None:
        self.meters = Stats()
        self._options = options
        self._data = data = Data(options)
        self._schedule = schedule_for(options, data)
        window = data.default_window()
        self._budget = self._budget_for(window)
        self.description = Description(
            data.identity(),
            options.seed,
            options.shuffle,
            options.shuffle_buffer if window else None,
            options.bucket_by,
            window,
            options.epochs,
            *options.layout,
            data.records_if_known(),
        )
        self.description.steps_left(Place())
        self._pools = BufferPool(self._budget.limit // 2), BufferPool(self._budget.limit // 2)
        self._reading = ReadOptions(allocator=self._pools[0], direct=data.decoder.is_direct)
        self._allocator = allocator or self._pools[1]
        self._engine: Engine | None = None
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._is_closed = False

    @property
    def features(self) -> Features:
        return self._data.decoder.features

    @property
    def batch_bytes(self) -> int:
        """The largest so far, or an estimate."""
        return self._budget.batch_bytes

    def steps_per_epoch(self) -> int:
        return self._options.layout.steps(self._data.epoch_records())

    def start(self, place: Place, turn: tuple[int, int] = (0, 1)) -> Run:
        """With `turn` = (i, n), the run gives only every nth step, from the ith."""
        if self._is_closed:
            raise RuntimeError("the loader is closed")
        if self._data.has_pipe and (self._engine or place.stints):
            raise ValueError("a pipe can be read only once, and only from its start")
        default = self.description.window
        place = place._replace(window=default and (place.window or default))
        self._budget = self._budget_for(place.window)
        self._engine = self._engine or Engine(self._schedule.threads)
        setting = Setting(
            self._options,
            self._data,
            self._schedule,
            self._engine,
            self.meters,
            self._reading,
            self._allocator,
        )
        self._runs.add(run := Run(setting, place, self._budget, turn))
        return run

    def stats(self) -> dict[str, Any]:
        budget, cores = self._budget, usable_cores()
        return {
            "strategy": self._options.strategy,
            "workers": self._options.workers or cores,
            "cores": cores,
            **self.meters.report(self._schedule.producers, self._schedule.consumers),
            "memory": {
                "limit_bytes": budget.limit,
                "block_bytes": budget.block_bytes,
                "read_ahead_bytes": budget.ahead_bytes,
                "is_tight": budget.is_tight,
            },
        }

    def close(self) -> None:
        """Waits a second at most for a read or a `transform` that is under way."""
        self._is_closed = True
        for run in list(self._runs):
            run.stop()
        if self._engine:
            self._engine.stop()
            if self._engine.join():
                for descriptor in list(self._reading.held_files):
                    descriptor.close()
        for pool in self._pools:
            pool.close()

    def _budget_for(self, window: int | None) -> Budget:
        schedule = self._schedule
        demand = self._data.demand(window)
        return Budget(self._options.memory, demand, schedule.consumers, schedule.runs_ahead)
