"""Batches as they reach the compute loop, from this process or from the sidecar.

A signal handler's exception can come at any call or loop, but not between two plain statements.
So whatever moves a batch on first makes all its calls, and then commits with none.
"""

import collections
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from ...errors import DataError
from ...order.state import ResumePoint
from ..stats import ComputeLoop


class Delivery(NamedTuple):
    """A batch; or, with no `resume_points`, the records that were skipped in the next one."""

    batch: Any = None
    rows: int = 0
    # Few batches are ever resumed from, so the point after one is worked out when it is asked for.
    resume_points: Callable[[int], ResumePoint] | None = None
    number: int = 0
    skipped: Sequence[DataError] = ()

    def resume_point(self) -> ResumePoint:
        assert self.resume_points
        return self.resume_points(self.number)


def deliveries_of(
    batches: list[Any], rows: list[int], resume_points: Callable[[int], ResumePoint], first: int
) -> list[Delivery]:
    """With no Python call for each."""
    repeat = itertools.repeat
    fields = zip(batches, rows, repeat(resume_points), itertools.count(first), repeat(()))
    return list(map(tuple.__new__, repeat(Delivery), fields))


# Its path and its number.
RecordName = tuple[str | None, int | None]


def one_for_each_record(
    faults: Sequence[DataError], known: Container[RecordName] = ()
) -> list[DataError]:
    """The first fault of each record that is not `known`."""
    first: dict[RecordName, DataError] = {}
    for fault in faults:
        first.setdefault((fault.path, fault.record), fault)
    return [fault for name, fault in first.items() if name not in known]


class Run(ABC):
    """One `for`: deliveries in order, and then its end or an error."""

    def __init__(self, meter: ComputeLoop) -> None:
        self.ready: collections.deque[Delivery] = collections.deque()
        # A step of it takes a delivery with no call, and no two threads get the same one.
        self._taking = iter(self.ready.popleft, None)
        self.meter = meter
        self._delivered_at: float | None = None
        self._waited = 0.0  # since the latest batch

    @abstractmethod
    def collect(self) -> bool:
        """Fills an empty `ready` if it can at once. True if waiting would bring nothing more."""

    @abstractmethod
    def wait(self) -> None:
        """Until `collect` may find more."""

    @abstractmethod
    async def wait_async(self) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Once everything is taken: raises, unless the `for` is whole."""

    @abstractmethod
    def stop(self) -> None:
        """It empties `ready` and never blocks. The garbage collector may call it on any thread."""

    def poll(self) -> Delivery | None:
        """The next delivery, if it is in `ready`."""
        now, ready, meter = time.perf_counter(), self.ready, self.meter
        if not ready:
            return None
        try:
            skips = len(first.skipped) if (first := ready[0]).skipped else 0
            if skips and ready[0] is not first:  # another thread took it during that call
                return None
            for delivery in self._taking:  # noqa: B007
                break
        except IndexError:  # with no GIL, another thread may have been quicker
            return None
        if delivery.resume_points is None:
            meter.skipped += skips
        else:
            if self._delivered_at is None:
                meter.first_batch_seconds += self._waited
            else:
                meter.wait_seconds += self._waited
                meter.loop_seconds += now - self._delivered_at
            self._delivered_at, self._waited = now, 0.0
            meter.batches += 1
            meter.records += delivery.rows
        return delivery

    def fill(self) -> bool:
        """Waits until there is a delivery in `ready`, or returns False at the end."""
        asked_at = time.perf_counter()
        while not (is_over := self.collect()) and not self.ready:
            self.wait()
        return self._filled(asked_at, is_over)

    async def fill_async(self) -> bool:
        """It never blocks the caller's loop, and loses nothing if it is cancelled."""
        asked_at = time.perf_counter()
        while not (is_over := self.collect()) and not self.ready:
            await self.wait_async()
        return self._filled(asked_at, is_over)

    def take(self) -> Delivery | None:
        """The next delivery, or None at the end."""
        while (delivery := self.poll()) is None and self.fill():
            pass
        return delivery

    def _filled(self, asked_at: float, is_over: bool) -> bool:
        self._waited += time.perf_counter() - asked_at
        if is_over and not self.ready:
            self.end()
            return False
        return True
