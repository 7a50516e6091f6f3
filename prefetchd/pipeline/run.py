"""One `for`, as the compute loop sees it: batches in order, skips counted, errors in their turn."""

import asyncio
import time

from .batches import Delivery
from .budget import Budget
from .handoff import END, Outcome
from .stages import Setting, Stages
from .state import Place

_STOPPED = Outcome()


class Run:
    def __init__(
        self, setting: Setting, start: Place, budget: Budget, turn: tuple[int, int]
    ) -> None:
        self._setting = setting
        self._stats = setting.stats
        self._stages = Stages(setting, start, budget, turn)
        self._handoff = self._stages.handoff
        self._is_over = False
        self._epoch, self._skips = start.epoch, 0
        self._last: Outcome | None = None  # an end or an error, waiting for its turn
        self._delivered_at: float | None = None
        setting.engine.call_soon(self._stages.launch)

    def take(self) -> Delivery | None:
        asked_at = time.perf_counter()
        if self._last or not (delivery := self._deliver(self._handoff.get(), asked_at)):
            self._end()
            return None
        return delivery

    async def take_async(self) -> Delivery | None:
        await asyncio.sleep(0)
        asked_at = time.perf_counter()
        if self._last or not (delivery := self._deliver(await self._handoff.get_async(), asked_at)):
            self._end()
            return None
        return delivery

    def poll(self) -> Delivery | None:
        """The next delivery if it is ready. Only `take` tells of the end, or of an error."""
        if self._last or (outcome := self._handoff.poll()) is None:
            return None
        return self._deliver(outcome, time.perf_counter())

    def stop(self) -> None:
        self._handoff.finish(END if self._is_over else _STOPPED)
        self._setting.engine.call_soon(self._stages.cancel)

    def _deliver(self, outcome: Outcome, asked_at: float) -> Delivery | None:
        if outcome.faults:
            outcome = self._count_skips(outcome)
        if outcome.place is None:
            if outcome.error or outcome is END or outcome is _STOPPED:
                self._last = outcome
                if not outcome.faults:
                    return None
            return Delivery(None, outcome.faults, None)
        stats, now = self._stats, time.perf_counter()
        if self._delivered_at is None:
            stats.start_seconds += now - asked_at
        else:
            stats.step_seconds += max(0.0, asked_at - self._delivered_at)
            stats.wait_seconds += now - asked_at
        self._delivered_at = now
        stats.batches += 1
        stats.records += outcome.rows
        return Delivery(outcome.batch, outcome.faults, outcome.place, outcome.rows)

    def _count_skips(self, outcome: Outcome) -> Outcome:
        if outcome.epoch != self._epoch:
            self._epoch, self._skips = outcome.epoch, 0
        most = self._setting.options.max_skipped
        allowed = outcome.faults[: most - self._skips]
        self._skips += len(allowed)
        self._stats.skipped += len(allowed)
        if len(allowed) == len(outcome.faults):
            return outcome
        error = outcome.faults[len(allowed)]
        if most:
            error.add_note(f"max_skipped={most} records were already skipped in this epoch")
        return Outcome(faults=allowed, error=error)

    def _end(self) -> None:
        """An error is let go as it is raised: its traceback would keep the loader alive."""
        last, self._last = self._last, None
        self._is_over = last is END
        self.stop()
        try:
            if last and last.error:
                raise last.error
        finally:
            del last
        if not self._is_over:
            raise RuntimeError("the loader was closed, or this `for` has failed")
