"""A pipeline in the sidecar, shaped like one in this process."""

import asyncio
import collections
import contextlib
import functools
import threading
import time
import warnings
from typing import Any

from ..codec.spec_dicts import from_dicts
from ..errors import SidecarError
from ..order.batching import StepsTaken
from ..order.state import Description, ResumePoint
from ..pipeline.delivery import Delivery, Run
from ..pipeline.stats import ComputeLoop
from . import link, protocol
from .protocol import Ask, Message, Open, Start, Stop
from .views import Views

# Batches in hand must not hide the sidecar's death for longer than this.
_LOOK_SECONDS = 0.5
_UNPACK_SECONDS = 0.002
_LAST_STATS_SECONDS = 0.5


class RemoteFeed:
    def __init__(self, path: str, request: Open, timeout: float | None) -> None:
        self.link, hello = link.greet(path, request, timeout)
        try:
            opened = self.link.reply()
        except BaseException:
            self.link.close()
            raise
        self.description = Description(**opened["description"])
        self.features = from_dicts(opened["features"])
        self.is_shared: bool = opened["shared"]
        # The epochs at which a `for` may start on a shared stream. A newcomer's may be stale.
        self.next_epochs = range(opened.get("next_epoch", 0) + 1)
        self.views = Views(self.is_shared, opened["most_held"])
        self.meter = ComputeLoop()
        self.starts = 0
        self.taking, self.taking_async = threading.Lock(), asyncio.Lock()
        self._session: str = hello["session"]
        self._stats: Message = opened["stats"]
        self._steps: int | None = None
        self._ack_every = max(1, opened["window"] // 2)
        self._taken = self._acknowledged = 0

    def steps_per_epoch(self) -> int:
        if self._steps is None:
            answer = self._ask("steps_per_epoch", None)
            self._steps, self.description = answer["steps"], Description(**answer["description"])
        return self._steps

    def start(self, place: ResumePoint) -> "RemoteRun":
        return RemoteRun(self, place)

    def stats(self) -> dict[str, Any]:
        if not self.link.is_closed:
            self._stats = self._ask("stats", None)
        # The compute loop is here, and not in the sidecar.
        return self._stats | self.meter.report()

    def close(self) -> None:
        try:
            if not self.link.loss:
                with contextlib.suppress(SidecarError):
                    self._stats = self._ask("stats", _LAST_STATS_SECONDS)
        finally:
            self.link.close()
            self.views.close()

    def look(self) -> None:
        """Reads the socket, and raises if the sidecar is gone."""
        link = self.link
        link.receive()
        if link.loss:
            refusals = [message for message in link.messages if message["type"] == "refused"]
            raise protocol.error_from(refusals[0]["error"]) if refusals else link.lost()

    def unpack(self, ready: collections.deque[Delivery], first_epoch: int) -> Message | None:
        """Adds the latest run's deliveries to `ready`, or else returns its next other message.

        A training step empties the CPU's caches, so several batches cost little more than one.
        """
        messages, views = self.link.messages, self.views
        must_copy, deadline = views.is_full(), time.perf_counter() + _UNPACK_SECONDS
        while messages and not (ready and (must_copy or time.perf_counter() > deadline)):
            kind, is_current = messages[0]["type"], messages[0].get("run") == self.starts
            if is_current and kind not in ("batches", "skipped"):
                if ready:
                    break
                self._acknowledge()
                return messages.popleft()
            message = messages.popleft()
            if kind == "batches" and is_current:
                ready += self._deliveries(message, must_copy, first_epoch)
            elif kind == "batches":
                self._taken = message["first"] + len(message["batches"])
                for number in range(message["first"], self._taken):
                    views.pass_over(number)
            elif kind == "skipped" and is_current:
                ready.append(Delivery(skipped=_faults(message["skipped"])))
            elif kind == "layout":
                views.set_layout(message["columns"])
            elif kind == "segment":
                views.add_segment(message["segment"], self.link.descriptors.popleft())
            elif kind == "forget":
                views.forget_segment(message["segment"])
        self._acknowledge()
        return None

    def _deliveries(self, message: Message, must_copy: bool, first_epoch: int) -> list[Delivery]:
        if message["first"] != self._taken:
            self.link.loss = "sent a batch that was lost to an interruption; connect again"
            raise self.link.lost()
        entries = message["batches"]
        # Copies take time, in which the caller's event loop cannot turn.
        if len(entries) > 1 and (must_copy or self.views.has_objects):
            self.link.messages.appendleft(message)
            message["first"] += 1
            entries = [entries.pop(0)]
        batches = self.views.make(self._taken, [entry[0] for entry in entries], must_copy)
        # On a shared stream, each client's `for` began at an epoch of its own.
        points = functools.partial(_resume_point, entries, first_epoch if self.is_shared else None)
        deliveries = []
        for number, (batch, (_, rows, _, skipped)) in enumerate(zip(batches, entries, strict=True)):
            if skipped:
                deliveries.append(Delivery(skipped=_faults(skipped)))
            deliveries.append(Delivery(batch, rows, points, number))
        self._taken += len(entries)
        return deliveries

    def _acknowledge(self) -> None:
        if self._taken - self._acknowledged >= self._ack_every:
            self.link.send(self.views.ack(self._taken, self.meter.wait_share))
            self._acknowledged = self._taken

    def _ask(self, question: str, timeout: float | None) -> Any:
        """On a connection of its own, so that it can be asked while a `for` is waiting."""
        return link.ask(self.link.path, Ask(self._session, question), timeout)["answer"]


def _faults(tables: list[Message]) -> list[Any]:
    return list(map(protocol.error_from, tables))


def _resume_point(entries: list[Any], first_epoch: int | None, number: int) -> ResumePoint:
    epoch, sent_first_epoch, history, bookmarks, shuffle_buffer = entries[number][2]
    first_epoch = sent_first_epoch if first_epoch is None else first_epoch
    steps = tuple(map(StepsTaken._make, history))
    return ResumePoint(epoch, first_epoch, steps, tuple(bookmarks), shuffle_buffer)


class RemoteRun(Run):
    def __init__(self, feed: RemoteFeed, place: ResumePoint) -> None:
        super().__init__(feed.meter)
        self._feed = feed
        self._place = place
        self._number: int | None = None
        self._is_over = self._is_whole = False
        self._error: Message | None = None
        self._next_look = 0.0
        # On a shared stream, asking would set the others going.
        if not feed.is_shared:
            self._request()

    def poll(self) -> Delivery | None:
        is_due = time.perf_counter() > self._next_look or self._feed.link.loss
        return None if is_due else Run.poll(self)

    def fill(self) -> bool:
        with self._feed.taking:
            return super().fill()

    async def fill_async(self) -> bool:
        async with self._feed.taking_async:
            return await super().fill_async()

    def wait(self) -> None:
        self._feed.link.wait()

    async def wait_async(self) -> None:
        await self._feed.link.wait_async()

    def stop(self) -> None:
        if not self._is_over:
            self._is_over = True
            self.ready.clear()
            if self._number is not None and not self._feed.link.loss:
                self._feed.link.send(Stop(self._number))

    def _request(self) -> None:
        self._feed.starts = self._number = self._feed.starts + 1
        self._feed.link.send(Start(list(self._place)))

    def collect(self) -> bool:
        if self._is_over:
            return True
        if self._number is None:
            self._request()
        if not self.ready or self._feed.link.may_be_lost():
            self._feed.look()
        self._next_look = time.perf_counter() + _LOOK_SECONDS
        while not (self._is_over or self.ready):
            if (message := self._feed.unpack(self.ready, self._place.first_epoch)) is None:
                break
            if message["type"] == "late":
                self._join_late(message)
            elif message["type"] == "error":
                self._error, self._is_over = message["error"], True
            elif message["type"] == "end":
                self._go_on()
        if self._feed.is_shared and self.ready:
            self._feed.next_epochs = range(self._place.epoch + 1, self._place.epoch + 2)
        return self._is_over

    def end(self) -> None:
        if self._error:
            error, self._error = self._error, None
            raise protocol.error_from(error)
        if not self._is_whole:
            raise RuntimeError("the loader was closed, or this `for` has failed")

    def _join_late(self, message: Message) -> None:
        self._place = ResumePoint(message["epoch"], message["first_epoch"])
        warnings.warn(
            f"this client joined a shared stream late, at step {message['step']} of epoch "
            f"{message['epoch']}, and has missed the batches before that",
            stacklevel=6,
        )

    def _go_on(self) -> None:
        """A shared stream sends one epoch for each request."""
        feed, place = self._feed, self._place
        if feed.is_shared:
            feed.next_epochs = range(place.epoch + 1, place.epoch + 2)
            if place.epoch + 1 != place.end_epoch(feed.description.epochs):
                self._place = ResumePoint(place.epoch + 1, place.first_epoch)
                self._request()
                return
        self._is_whole = self._is_over = True
