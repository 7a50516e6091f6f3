"""One `for` of a pipeline in this process, as the compute loop sees it."""

import threading
from typing import NamedTuple

from ...order.state import ResumePoint
from ..budget.memory import MemoryBudget
from ..stages.handoff import END, Outcome
from ..stages.jobs import Stride
from ..stages.wiring import Resources, Stages
from .delivery import Delivery, RecordName, Run, one_for_each_record


class _Skips(NamedTuple):
    epoch: int
    counted: int = 0
    named: frozenset[RecordName] = frozenset()  # only where rows are not records


class PipelineRun(Run):
    """The compute loop's end of the stages. It counts the skips, which only here are in order."""

    def __init__(
        self, shared: Resources, start: ResumePoint, budget: MemoryBudget, stride: Stride
    ) -> None:
        super().__init__(shared.stats.compute_loop)
        self._stages = Stages(shared, start, budget, stride)
        self._handoff = self._stages.handoff
        self._engine = shared.engine
        self._max_skipped = shared.options.max_skipped
        self._makes_rows = shared.source.makes_rows
        self._skips = _Skips(start.epoch)
        self._is_over = self._is_whole = False
        self._error: BaseException | None = None
        # For a Python with no GIL. It is held over no call, so no signal handler runs under it.
        self._committing = threading.RLock()
        shared.engine.call_soon(self._stages.launch)

    def collect(self) -> bool:
        handoff = self._handoff
        if self._is_over or self.ready:
            return self._is_over
        if (ticket := handoff.first()) and (outcome := ticket.outcome):
            deliveries, skips, error = self._within_limit(outcome)
            with self._committing:
                if ticket.outcome is outcome and not self._is_over:
                    self.ready += deliveries
                    self._skips, self._error, self._is_whole = skips, error, outcome is END
                    self._is_over = self._is_whole or error is not None
                    ticket.outcome, handoff.has_untold_room = None, True
                    # A stage that fails replaces the whole line with its error, which must stay.
                    if outcome.is_last and (line := handoff.tickets) and line[0] is ticket:
                        del line[0]
            handoff.tell_of_room()
        return self._is_over

    def wait(self) -> None:
        self._handoff.wait()

    async def wait_async(self) -> None:
        await self._handoff.wait_async()

    def end(self) -> None:
        self._handoff.close()
        self._engine.call_soon(self._stages.cancel)
        if not self._is_whole:
            # It is let go as it is raised: its traceback would keep the loader alive.
            error, self._error = self._error, None
            try:
                raise error or RuntimeError("the loader was closed, or this `for` has failed")
            finally:
                del error

    def stop(self) -> None:
        with self._committing:
            self._is_over, self._error = True, None
        self.ready.clear()
        self._handoff.close()
        self._engine.call_soon(self._stages.cancel)

    def _within_limit(
        self, outcome: Outcome
    ) -> tuple[list[Delivery], _Skips, BaseException | None]:
        """The deliveries up to the first skip too many, the count after them, and any error."""
        skips = self._skips if outcome.epoch == self._skips.epoch else _Skips(outcome.epoch)
        deliveries, count = outcome.deliveries, skips.counted
        if self._makes_rows:
            deliveries, named = _without_repeats(deliveries, skips.named)
            skips = skips._replace(named=named)
        for at, delivery in enumerate(deliveries):
            if not delivery.skipped:
                continue
            allowed = delivery.skipped[: self._max_skipped - count]
            count += len(allowed)
            if len(allowed) < len(delivery.skipped):
                error = delivery.skipped[len(allowed)]
                if most := self._max_skipped:
                    error.add_note(f"max_skipped={most} records were already skipped in this epoch")
                last = [Delivery(skipped=allowed)] if allowed else []
                return deliveries[:at] + last, skips._replace(counted=count), error
        skips = skips if count == skips.counted else skips._replace(counted=count)
        return deliveries, skips, outcome.error


def _without_repeats(
    deliveries: list[Delivery], named: frozenset[RecordName]
) -> tuple[list[Delivery], frozenset[RecordName]]:
    """A record is one skip in an epoch, however many rows and batches it touches."""
    kept = []
    for delivery in deliveries:
        if not delivery.skipped:
            kept.append(delivery)
        elif faults := one_for_each_record(delivery.skipped, named):
            kept.append(Delivery(skipped=faults))
            named |= {(fault.path, fault.record) for fault in faults}
    return kept, named
