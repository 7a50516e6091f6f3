"""A pipeline in the sidecar, shaped like one in this process."""

import asyncio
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
_LOOK_SECONDS = 0.25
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
        self._looked = 0.0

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

    def next_message(self, now: float) -> Message | None:
        """The next that has arrived for the latest run. A batch's has its arrays as `batch`."""
        link, views = self.link, self.views
        if not link.messages or now - self._looked > _LOOK_SECONDS:
            self._looked = now
            link.receive()
        if link.loss:
            refusals = [message for message in link.messages if message["type"] == "refused"]
            raise protocol.error_from(refusals[0]["error"]) if refusals else link.lost()
        while link.messages:
            message = link.messages.popleft()
            kind, is_current = message["type"], message.get("run") == self.starts
            if kind == "batch":
                self._take(message, is_current)
            elif kind == "layout":
                views.set_layout(message["columns"])
            elif kind == "segment":
                views.add_segment(message["segment"], link.descriptors.popleft())
            elif kind == "forget":
                views.forget_segment(message["segment"])
            if is_current:
                return message
        return None

    def _take(self, message: Message, is_wanted: bool) -> None:
        number = message["number"]
        if is_wanted and number != self._taken:
            self.link.loss = "sent a batch that was lost to an interruption; connect again"
            raise self.link.lost()
        if is_wanted:
            message["batch"] = self.views.batch(number, message["parts"])
        else:
            self.views.pass_over(number)
        self._taken = number + 1
        if self._taken - self._acknowledged >= self._ack_every:
            self.link.send(self.views.ack(self._taken))
            self._acknowledged = self._taken

    def _ask(self, question: str, timeout: float | None) -> Any:
        """On a connection of its own, so that it can be asked while a `for` is waiting."""
        return link.ask(self.link.path, Ask(self._session, question), timeout)["answer"]


class RemoteRun:
    def __init__(self, feed: RemoteFeed, place: Place) -> None:
        self._feed = feed
        self._place = place
        self._number: int | None = None
        self._is_over = False
        self._is_whole = False
        self._error: Message | None = None
        self._returned: float | None = None
        # On a shared stream, asking would set the others going.
        if not feed.is_shared:
            self._request()

    def take(self) -> Delivery | None:
        asked = time.perf_counter()
        if self._number is None and not self._is_over:
            self._request()
        with self._feed.taking:
            while (delivery := self._poll(asked)) is None and not self._is_over:
                self._feed.link.wait()
        return delivery or self._ending()

    async def take_async(self) -> Delivery | None:
        await asyncio.sleep(0)
        asked = time.perf_counter()
        if self._number is None and not self._is_over:
            self._request()
        async with self._feed.taking_async:
            while (delivery := self._poll(asked)) is None and not self._is_over:
                await self._feed.link.wait_async()
        return delivery or self._ending()

    def stop(self) -> None:
        if not self._is_over:
            self._is_over = True
            if self._number is not None and not self._feed.link.loss:
                self._feed.link.send(Stop(self._number))

    def _request(self) -> None:
        self._feed.starts = self._number = self._feed.starts + 1
        self._feed.link.send(Start(list(self._place)))

    def _poll(self, asked: float) -> Delivery | None:
        while not self._is_over and (message := self._feed.next_message(asked)):
            kind = message["type"]
            if kind == "batch":
                return self._delivery(message, asked)
            if kind == "skipped":
                return Delivery(None, self._skipped(message), None)
            if kind == "late":
                self._join_late(message)
            elif kind == "error":
                self._error, self._is_over = message["error"], True
            elif kind == "end":
                self._go_on()
        return None

    def _ending(self) -> Delivery | None:
        if self._error:
            error, self._error = self._error, None
            raise protocol.error_from(error)
        if not self._is_whole:
            raise RuntimeError("the loader was closed, or this `for` has failed")
        return None

    def _delivery(self, message: Message, asked: float) -> Delivery:
        epoch, first_epoch, stints, mark, window = message["place"]
        if self._feed.is_shared:
            first_epoch = self._place.first_epoch
            self._feed.next_epochs = range(epoch + 1, epoch + 2)
        stints = tuple([Stint(*stint) for stint in stints])
        place = Place(epoch, first_epoch, stints, tuple(mark), window)
        counts, now = self._feed.counts, time.perf_counter()
        counts.batches += 1
        counts.records += message["rows"]
        if self._returned is None:
            counts.start_seconds += now - asked
        else:
            counts.step_seconds += asked - self._returned
            counts.wait_seconds += now - asked
        self._returned = now
        skipped = self._skipped(message) if "skipped" in message else ()
        return Delivery(message["batch"], skipped, place, message["rows"])

    def _skipped(self, message: Message) -> list[Any]:
        self._feed.counts.skipped += len(message["skipped"])
        return list(map(protocol.error_from, message["skipped"]))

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
