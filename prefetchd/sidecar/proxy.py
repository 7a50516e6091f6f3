"""A pipeline in the sidecar, shaped like one in this process."""

import asyncio
import collections
import contextlib
import threading
import time
import warnings
from typing import Any

from ..codec.spec_tables import from_tables
from ..errors import SidecarError
from ..pipeline.batches import Delivery
from ..pipeline.state import Description, Place
from ..pipeline.stats import Stats
from ..pipeline.steps import Stint
from . import link, protocol
from .protocol import Ask, Message, Open, Start, Stop
from .views import Views

# Batches in hand must not hide the sidecar's death for longer than this.
_LOOK_SECONDS = 0.5
_UNPACK_SECONDS = 0.002
_LAST_STATS_SECONDS = 0.5
# These describe the compute loop, which is here and not in the sidecar.
_OWN_STATS = ("batches", "records", "skipped", "seconds", "records_per_second", "compute_loop")


class RemoteFeed:
    def __init__(self, path: str, request: Open, timeout: float | None) -> None:
        self.link, hello = link.greet(path, request, timeout)
        try:
            opened = self.link.reply()
        except BaseException:
            self.link.close()
            raise
        self.description = Description(**opened["description"])
        self.features = from_tables(opened["features"])
        self.is_shared: bool = opened["shared"]
        # The epochs at which a `for` may start on a shared stream. A newcomer's may be stale.
        self.next_epochs = range(opened.get("next_epoch", 0) + 1)
        self.views = Views(self.is_shared, opened["most_held"])
        self.counts = Stats()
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

    def start(self, place: Place) -> "RemoteRun":
        return RemoteRun(self, place)

    def stats(self) -> dict[str, Any]:
        if not self.link.is_closed:
            self._stats = self._ask("stats", None)
        own = self.counts.report(0, 0)
        return self._stats | {key: own[key] for key in _OWN_STATS}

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

    def unpack(self, ready: collections.deque[Delivery]) -> Message | None:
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
                ready += self._deliveries(message, must_copy)
            elif kind == "batches":
                self._taken = message["first"] + len(message["batches"])
                for number in range(message["first"], self._taken):
                    views.pass_over(number)
            elif kind == "skipped" and is_current:
                ready.append(Delivery(None, _faults(message["skipped"]), None))
            elif kind == "layout":
                views.set_layout(message["columns"])
            elif kind == "segment":
                views.add_segment(message["segment"], self.link.descriptors.popleft())
            elif kind == "forget":
                views.forget_segment(message["segment"])
        self._acknowledge()
        return None

    def _deliveries(self, message: Message, must_copy: bool) -> list[Delivery]:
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
        deliveries = []
        for batch, (_, rows, place, skipped) in zip(batches, entries, strict=True):
            epoch, first_epoch, stints, mark, window = place
            place = Place(epoch, first_epoch, tuple(map(Stint._make, stints)), tuple(mark), window)
            deliveries.append(Delivery(batch, skipped and _faults(skipped), place, rows))
        self._taken += len(entries)
        return deliveries

    def _acknowledge(self) -> None:
        if self._taken - self._acknowledged >= self._ack_every:
            waited, worked = self.counts.wait_seconds, self.counts.step_seconds
            self.link.send(self.views.ack(self._taken, waited and waited / (waited + worked)))
            self._acknowledged = self._taken

    def _ask(self, question: str, timeout: float | None) -> Any:
        """On a connection of its own, so that it can be asked while a `for` is waiting."""
        return link.ask(self.link.path, Ask(self._session, question), timeout)["answer"]


def _faults(tables: list[Message]) -> list[Any]:
    return list(map(protocol.error_from, tables))


class RemoteRun:
    def __init__(self, feed: RemoteFeed, place: Place) -> None:
        self._feed = feed
        self._place = place
        self._number: int | None = None
        self._ready: collections.deque[Delivery] = collections.deque()
        self._is_over = self._is_whole = False
        self._error: Message | None = None
        self._next_look = 0.0
        self._delivered_at: float | None = None
        # On a shared stream, asking would set the others going.
        if not feed.is_shared:
            self._request()

    def poll(self, asked: float | None = None) -> Delivery | None:
        """A delivery that is already unpacked. `asked` is when the wait for it began."""
        feed, now = self._feed, time.perf_counter()
        if now > self._next_look or feed.link.loss:
            return None
        try:
            delivery = self._ready.popleft()
        except IndexError:
            return None
        counts, place = feed.counts, delivery.place
        if delivery.skipped:
            counts.skipped += len(delivery.skipped)
        if place is None:
            return delivery
        counts.batches += 1
        counts.records += delivery.rows
        if self._delivered_at is None:
            counts.start_seconds += now - (asked or now)
        elif asked is None:
            counts.step_seconds += now - self._delivered_at
        else:
            counts.step_seconds += max(0.0, asked - self._delivered_at)
            counts.wait_seconds += now - asked
        self._delivered_at = now
        if feed.is_shared:
            feed.next_epochs = range(place.epoch + 1, place.epoch + 2)
            if place.first_epoch != self._place.first_epoch:
                return delivery._replace(place=place._replace(first_epoch=self._place.first_epoch))
        return delivery

    def take(self) -> Delivery | None:
        asked = time.perf_counter()
        if self._number is None and not self._is_over:
            self._request()
        with self._feed.taking:
            while not (delivery := self.poll(asked)) and not self._is_over:
                if not self._fill():
                    self._feed.link.wait()
        return delivery or self._ending()

    async def take_async(self) -> Delivery | None:
        await asyncio.sleep(0)
        if delivery := self.poll():
            return delivery
        asked = time.perf_counter()
        if self._number is None and not self._is_over:
            self._request()
        async with self._feed.taking_async:
            while not (delivery := self.poll(asked)) and not self._is_over:
                if not self._fill():
                    await self._feed.link.wait_async()
        return delivery or self._ending()

    def stop(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._ready = collections.deque()
            if self._number is not None and not self._feed.link.loss:
                self._feed.link.send(Stop(self._number))

    def _request(self) -> None:
        self._feed.starts = self._number = self._feed.starts + 1
        self._feed.link.send(Start(list(self._place)))

    def _fill(self) -> bool:
        """Whether there is something to deliver, or nothing more to wait for."""
        if not self._ready or self._feed.link.may_be_lost():
            self._feed.look()
        self._next_look = time.perf_counter() + _LOOK_SECONDS
        while not (self._is_over or self._ready):
            if (message := self._feed.unpack(self._ready)) is None:
                return bool(self._ready)
            if message["type"] == "late":
                self._join_late(message)
            elif message["type"] == "error":
                self._error, self._is_over = message["error"], True
            elif message["type"] == "end":
                self._go_on()
        return True

    def _ending(self) -> Delivery | None:
        if self._error:
            error, self._error = self._error, None
            raise protocol.error_from(error)
        if not self._is_whole:
            raise RuntimeError("the loader was closed, or this `for` has failed")
        return None

    def _join_late(self, message: Message) -> None:
        self._place = Place(message["epoch"], message["first_epoch"])
        warnings.warn(
            f"this client joined a shared stream late, at step {message['step']} of epoch "
            f"{message['epoch']}, and has missed the batches before that",
            stacklevel=5,
        )

    def _go_on(self) -> None:
        """A shared stream sends one epoch for each request."""
        feed, place = self._feed, self._place
        if feed.is_shared:
            feed.next_epochs = range(place.epoch + 1, place.epoch + 2)
            if place.epoch + 1 != place.end_epoch(feed.description.epochs):
                self._place = Place(place.epoch + 1, place.first_epoch)
                self._request()
                return
        self._is_whole = self._is_over = True
