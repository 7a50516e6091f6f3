"""A loader's transform: where it runs, how many calls at once, and a check of its results."""

import itertools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ...codec.arrays import Allocator, Batch
from ..budget.schedule import Schedule
from ..engine import Engine
from ..options import Options
from ..stages.handoff import Handoff
from ..stats import Stats, Stopwatch
from .calling import call_transform

if TYPE_CHECKING:
    from .pool import ProcessPool

# The last step for each result, on the consumer's thread.
Finish = Callable[[Any], Any]


class Transformer:
    """Every `for` of one loader shares it. Results from processes are put in `allocator`."""

    pool: "ProcessPool | None" = None

    def __init__(
        self,
        options: Options,
        schedule: Schedule,
        allocator: Allocator,
        stats: Stats,
        finish: Finish | None,
    ) -> None:
        assert options.transform is not None
        self._transform = options.transform
        self._stats = stats
        self._finish = finish
        self._pads = options.remainder == "pad"
        self._results_without_valid = itertools.count()
        # So that a call that outlasts its `for` still counts as one of the workers.
        self._turns = threading.Semaphore(schedule.consumers)
        if size := schedule.processes:
            from .pool import ProcessPool  # here, so that other loaders start no slower

            self.pool = ProcessPool(
                self._transform, size, schedule.cores, allocator, stats.processes
            )

    async def prepare(self, engine: Engine) -> None:
        """Before each `for`."""

        def prepare_pool(pool: "ProcessPool") -> None:
            with engine.usual_scheduling():
                pool.prepare()

        if self.pool:
            await engine.work(Stopwatch(), prepare_pool, self.pool)

    def apply(self, batch: Batch, key: int, handoff: Handoff, engine: Engine) -> Any:
        """The result, or None if the `for` has ended."""
        with self._turns:
            if handoff.is_closed:
                return None
            result = self._stats.transforming.timed(self._call, batch, key, handoff, engine)
        lacks_valid = self._pads and isinstance(result, Mapping) and "valid" not in result
        if lacks_valid and next(self._results_without_valid) == 0:
            warnings.warn(
                'transform returned a batch without "valid", so the blank rows that '
                'remainder="pad" adds will pass for data. Keep that column, as in '
                '{**batch, "x": x}, or use remainder="keep" or "drop".',
                stacklevel=1,
            )
        return result

    def _call(self, batch: Batch, key: int, handoff: Handoff, engine: Engine) -> Any:
        if self.pool:
            result = self.pool.call(batch, key, handoff)
        else:
            with engine.usual_scheduling():
                result = call_transform(self._transform, batch, key)
        return self._finish(result) if self._finish and result is not None else result
