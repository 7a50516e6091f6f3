"""The hand-off: finished batches wait here, in order, for `for` and `async for` alike."""

import asyncio
import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..errors import DataError
from .state import Place


class Outcome(NamedTuple):
    """What became of one step. With neither a place nor an error, it only reports faults."""

    batch: Any = None
    rows: int = 0
    faults: Sequence[DataError] = ()
    epoch: int = 0
    place: Place | None = None
    error: BaseException | None = None


END = Outcome()


class Slot:
    """A job's turn. The worker that does the job fills it."""

    outcomes: collections.deque[Outcome] | None = None
    # Set if the job has more to give once these are taken.
    resume: Callable[[], None] | None = None


class Handoff:
    """Workers and finalisers take no lock here, so neither can block a taker or each other."""

    def __init__(self, on_room: Callable[[], None]) -> None:
        self._on_room = on_room
        self._slots: collections.deque[Slot] = collections.deque()
        self._wakers: collections.deque[Callable[[], None]] = collections.deque()
        self._final: Outcome | None = None
        self._takers = threading.Lock()
        self.is_asked = False  # whether a taker found nothing even under way

    def __len__(self) -> int:
        return len(self._slots)

    def count_ready(self) -> int:
        return sum(bool(slot.outcomes) for slot in tuple(self._slots))

    def reserve(self) -> Slot:
        self._slots.append(slot := Slot())
        self.is_asked = False
        return slot

    def fill(
        self, slot: Slot, outcomes: Sequence[Outcome], resume: Callable[[], None] | None = None
    ) -> None:
        slot.resume = resume
        slot.outcomes = collections.deque(outcomes)
        with contextlib.suppress(IndexError):
            if self._slots[0] is slot:
                self._wake()

    def finish(self, final: Outcome) -> None:
        """From now on, every taker gets `final`."""
        self._final = final
        self._slots = collections.deque()
        self._wake()

    def get(self) -> Outcome:
        while (outcome := self.poll()) is None:
            bell: queue.SimpleQueue[None] = queue.SimpleQueue()
            if self._listen(lambda bell=bell: bell.put(None)):  # type: ignore[misc]
                bell.get()
        return outcome

    async def get_async(self) -> Outcome:
        """It takes an outcome only after its last await, so a cancellation loses none."""
        while (outcome := self.poll()) is None:
            bell = asyncio.get_running_loop().create_future()
            if self._listen(lambda bell=bell: _ring(bell)):  # type: ignore[misc]
                await bell
        return outcome

    def poll(self) -> Outcome | None:
        with self._takers:
            slots = self._slots
            if self._final or not slots or not (outcomes := slots[0].outcomes):
                return self._final
            outcome = outcomes.popleft()
            if outcomes:
                return outcome
            if not (resume := slots[0].resume):
                slots.popleft()
        (resume or self._on_room)()
        if self._wakers:
            self._wake()
        return outcome

    def _listen(self, waker: Callable[[], None]) -> bool:
        """Whether there is still nothing to take, now that `waker` would hear of it."""
        self._wakers.append(waker)
        with self._takers:
            slots = self._slots
            if self._final or (slots and slots[0].outcomes):
                return False
            if slots:
                return True
            self.is_asked = True
        self._on_room()
        return True

    def _wake(self) -> None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._wakers)):
                self._wakers.popleft()()


def _ring(bell: asyncio.Future[None]) -> None:
    with contextlib.suppress(RuntimeError):  # the waiter's loop has closed
        bell.get_loop().call_soon_threadsafe(_settle, bell)


def _settle(bell: asyncio.Future[None]) -> None:
    if not bell.done():
        bell.set_result(None)
