"""The hand-off: finished jobs wait here, in order, for `for` and `async for` alike."""

import asyncio
import collections
import contextlib
import queue
import time
from collections.abc import Callable
from typing import NamedTuple

from ...threads import next_in
from ..budget.memory import MemoryBudget
from ..compute_loop.delivery import Delivery
from ..engine import Engine
from ..stats import Stats


class Outcome(NamedTuple):
    """What a job gave, or a part of it. An `error` follows the deliveries, and ends the `for`."""

    deliveries: list[Delivery]
    epoch: int = 0
    error: BaseException | None = None
    is_last: bool = True


END = Outcome([])


class Ticket:
    """A job's place in line. The worker that does the job puts its outcome here."""

    outcome: Outcome | None = None


class Handoff:
    """It has no lock, so a signal handler or a finaliser can use it in the middle of any call."""

    def __init__(
        self, runs_ahead: bool, budget: MemoryBudget, engine: Engine, stats: Stats
    ) -> None:
        self.tickets: collections.deque[Ticket] = collections.deque()
        self.is_closed = False
        # So that the stages hear of it even if an exception cuts a taker short.
        self.has_untold_room = False
        self._runs_ahead = runs_ahead
        self._budget = budget
        self._engine = engine
        self._stats = stats
        self._is_asked = False  # whether a taker found nothing even under way
        self._takers: collections.deque[Callable[[], None]] = collections.deque()
        self._taken = asyncio.Event()
        self._stages_waiting = 0

    # The stages' end.

    async def wait_for_room(self) -> None:
        if not self._has_room():
            started = time.perf_counter()
            await self._wait_until(self._has_room)
            self._stats.waiting_for_room.add_since(started)

    async def wait_until_taken(self, ticket: Ticket) -> None:
        await self._wait_until(lambda: ticket.outcome is None)

    def reserve(self) -> Ticket:
        self.tickets.append(ticket := Ticket())
        self._is_asked = False
        return ticket

    def put(self, ticket: Ticket, outcome: Outcome) -> None:
        """From any thread."""
        if self.is_closed and outcome.error:
            return  # nobody would take it, and its traceback holds the ticket: a cycle
        ticket.outcome = outcome
        if self._takers and self.first():
            self._wake_takers()

    def fill(self) -> float:
        """How much of the room for jobs holds finished ones."""
        # With no GIL, only `copy` keeps the compute loop from taking a ticket meanwhile.
        finished = sum(ticket.outcome is not None for ticket in self.tickets.copy())
        return finished / max(1, self._budget.most_jobs - 1)

    # The compute loop's end.

    def first(self) -> Ticket | None:
        """The first in line, if its outcome is there."""
        try:
            ticket = self.tickets[0]
        except IndexError:
            return None
        return ticket if ticket.outcome else None

    def tell_of_room(self) -> None:
        if self._stages_waiting:
            self._engine.call_soon(self._taken.set)
        self.has_untold_room = False
        if self._takers:
            self._wake_takers()

    def wait(self) -> None:
        """Until there may be something to take."""
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        if self._listen(lambda: bell.put(None)):
            next_in(bell)

    async def wait_async(self) -> None:
        bell = asyncio.get_running_loop().create_future()
        if self._listen(lambda: _ring(bell)):
            await bell

    def close(self) -> None:
        self.is_closed = True
        self.tickets = collections.deque()
        self._wake_takers()

    def _listen(self, waker: Callable[[], None]) -> bool:
        """Whether there is still nothing to take, now that `waker` would hear of it."""
        self._takers.append(waker)
        if not self.tickets:
            self._is_asked = self.has_untold_room = True
        if self.has_untold_room:
            self._engine.call_soon(self._taken.set)
            self.has_untold_room = False
        return not (self.is_closed or self.first())

    def _has_room(self) -> bool:
        return len(self.tickets) < self._budget.most_jobs if self._runs_ahead else self._is_asked

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._stages_waiting += 1
        try:
            while not condition():
                self._taken.clear()
                await self._taken.wait()
        finally:
            self._stages_waiting -= 1

    def _wake_takers(self) -> None:
        try:
            for _ in range(len(self._takers)):
                self._takers.popleft()()
        except IndexError:  # another thread woke the rest
            pass


def _ring(bell: asyncio.Future[None]) -> None:
    with contextlib.suppress(RuntimeError):  # the waiter's loop has closed
        bell.get_loop().call_soon_threadsafe(_settle, bell)


def _settle(bell: asyncio.Future[None]) -> None:
    if not bell.done():
        bell.set_result(None)
