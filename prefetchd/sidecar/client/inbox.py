"""Turns the sidecar's messages into deliveries, and gives back the batches that were let go.

`delivery.py` says why each step makes all its calls, and then commits with none. A message stays
first in line until that commit, so a step that an exception cut short is simply taken again.
"""

import collections
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ...order.batching import StepsTaken
from ...order.state import ResumePoint
from ...pipeline.compute_loop.delivery import Delivery, deliveries_of
from ...pipeline.stats import ComputeLoop
from .. import protocol
from ..protocol import Ack, Message
from .connection import SidecarConnection
from .views import Views

T = TypeVar("T")

_UNPACK_SECONDS = 0.002


class Inbox:
    """It serves every run of one connection, as a run's last messages may come during the next."""

    def __init__(self, connection: SidecarConnection, opened: Message) -> None:
        self.connection = connection
        self.is_shared: bool = opened["shared"]
        self.seeks: bool = opened.get("seeks", False)
        # The epochs at which a `for` on a shared stream is no seek. A newcomer's may be stale.
        self.next_epochs = range(opened.get("next_epoch", 0) + 1)
        self.compute_loop = ComputeLoop()
        self.runs_started = 0
        self.current_run: int | None = None
        self._views = Views(self.is_shared)
        self._most_held: int = opened["most_held"]
        self._ack_every = max(1, opened["window"] // 2)
        self._taken = self._acknowledged = 0
        self._lock = threading.RLock()
        self._is_reading = False
        self._users: list[None] = []  # a count that needs neither a call nor the GIL

    def read(self, reader: Callable[[], T]) -> T:
        """Calls `reader`, which alone may `receive` and `unpack` meanwhile."""
        with self._lock:
            if self._is_reading:
                raise RuntimeError("a signal handler cannot take a batch in the middle of next()")
            self._is_reading = True
            self._users += (None,)
            try:
                return reader()
            finally:
                self._is_reading = False
                del self._users[-1]
                self._release_if_closed()

    def wait(self) -> None:
        self._users += (None,)
        try:
            self.connection.wait()
        finally:
            del self._users[-1]
            self._release_if_closed()

    async def wait_async(self) -> None:
        self._users += (None,)
        try:
            await self.connection.wait_async()
        finally:
            del self._users[-1]
            self._release_if_closed()

    def close(self) -> None:
        """The descriptors are closed by whoever is last to use them."""
        self.connection.hang_up()
        self._release_if_closed()

    def receive(self) -> None:
        """Reads the socket, and raises if the sidecar is gone."""
        connection = self.connection
        connection.receive()
        if connection.loss and not connection.is_closed:
            for message in connection.messages.copy():
                if message["type"] == "refused":
                    raise protocol.error_from_dict(message["error"])
            raise connection.lost()

    def unpack(
        self, run: int, ready: collections.deque[Delivery], first_epoch: int
    ) -> Message | None:
        """Adds the run's deliveries to `ready`, or else gives its next message for it to remove.

        A training step empties the CPU's caches, so several batches cost little more than one.
        """
        messages, views = self.connection.messages, self._views
        must_copy, found = views.holds_at_least(self._most_held), None
        deadline = time.perf_counter() + _UNPACK_SECONDS
        while not (ready and (must_copy or time.perf_counter() > deadline)):
            if not messages or run != self.current_run:
                break
            message = messages[0]
            kind, is_current = message["type"], message.get("run") == run
            if is_current and kind == "batches":
                self._unpack_batches(message, ready, must_copy, first_epoch)
            elif is_current and kind == "skipped":
                delivery = _skips(message["skipped"])
                if run == self.current_run:
                    ready += (delivery,)
                del messages[0]
            elif is_current:
                found = None if ready else message
                break
            else:
                self._note(message)
                del messages[0]
        self._acknowledge()
        return found

    def _note(self, message: Message) -> None:
        """One that gives the current run nothing."""
        kind, views = message["type"], self._views
        if kind == "batches":
            end = message["first"] + len(message["batches"])
            views.unreleased |= {number: [] for number in range(self._taken, end)}
            self._taken = end
        elif kind == "layout":
            views.set_schema(message["columns"])
        elif kind == "segment":
            views.add_segment(message["segment"], self.connection.descriptors)
        elif kind == "forget":
            views.forget_segment(message["segment"])

    def _unpack_batches(
        self,
        message: Message,
        ready: collections.deque[Delivery],
        must_copy: bool,
        first_epoch: int,
    ) -> None:
        start, sent = self._taken - message["first"], message["batches"]
        # Copies take time, in which the caller's event loop cannot turn.
        entries = sent[start : start + 1] if must_copy or self._views.has_objects else sent[start:]
        parts, rows, points, skips = map(list, zip(*entries, strict=True))
        batches, owners = self._views.make(self._taken, parts, must_copy)
        # On a shared stream, each client's `for` began at an epoch of its own.
        point_of = functools.partial(_resume_point, points, first_epoch if self.is_shared else None)
        deliveries = deliveries_of(batches, rows, point_of, 0)
        if any(skips):
            for at in reversed(range(len(skips))):
                deliveries[at:at] = [_skips(skips[at])] if skips[at] else []
        count, is_last = len(entries), start + len(entries) == len(sent)
        if message["run"] == self.current_run:  # or it was stopped just now
            ready += deliveries
        self._views.unreleased |= owners
        self._taken += count
        if is_last:
            del self.connection.messages[0]

    def _acknowledge(self) -> None:
        if self._taken - self._acknowledged >= self._ack_every:
            views = self._views
            held = views.held()
            gone = views.unreleased.keys() - held.keys()
            kept = gone & views.forked
            ack = Ack(self._taken, sorted(gone - kept), sorted(kept), self.compute_loop.wait_share)
            frame = protocol.frame_request(ack)
            self.connection.unsent += (frame,)
            self._acknowledged, views.unreleased = self._taken, held
            views.forked -= kept
        if self.connection.unsent:
            self.connection.flush()

    def _release_if_closed(self) -> None:
        if self.connection.is_closed and not self._users:
            self.connection.close()
            self._views.close()


def _skips(errors: list[Message]) -> Delivery:
    faults: list[Any] = list(map(protocol.error_from_dict, errors))
    return Delivery(skipped=faults)


def _resume_point(points: list[Any], first_epoch: int | None, number: int) -> ResumePoint:
    epoch, sent_first_epoch, history, bookmarks, shuffle_buffer = points[number]
    first_epoch = sent_first_epoch if first_epoch is None else first_epoch
    steps = tuple(map(StepsTaken._make, history))
    return ResumePoint(epoch, first_epoch, steps, tuple(bookmarks), shuffle_buffer)
