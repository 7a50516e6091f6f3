"""One `for` over a stream of the sidecar. `delivery.py` says why it commits with no calls."""

import asyncio
import time
import warnings

from ...order.state import ResumePoint
from ...pipeline.compute_loop.delivery import Delivery, Run
from .. import protocol
from ..protocol import Message, Seek, Start, Stop
from .inbox import Inbox
from .waiting import WaitNotice

# Batches in hand must not hide the sidecar's death for longer than this.
_LOOK_SECONDS = 0.5


class SidecarRun(Run):
    def __init__(
        self, inbox: Inbox, start: ResumePoint, epochs: int | None, async_turn: asyncio.Lock
    ) -> None:
        """`async_turn` is the connection's, as a loop lets only one task wait on a socket."""
        super().__init__(inbox.compute_loop)
        self._inbox = inbox
        self._connection = inbox.connection
        self._start = start
        self._epochs = epochs
        self._async_turn = async_turn
        self._number: int | None = None  # None until the sidecar is asked to go from `_start`
        self._is_over = self._is_whole = False
        self._error: Message | None = None
        self._next_look = 0.0
        self._is_behind = False  # it joined late, and has had no batch since
        self._wait_notice = WaitNotice()
        # On a shared stream, asking would set the others going.
        if not inbox.is_shared:
            self._request()

    def poll(self) -> Delivery | None:
        is_due = time.perf_counter() > self._next_look or self._connection.loss
        return None if is_due else Run.poll(self)

    def collect(self) -> bool:
        if not self._is_over:
            self._inbox.read(self._collect)
        return self._is_over

    def wait(self) -> None:
        self._inbox.wait()

    async def fill_async(self) -> bool:
        async with self._async_turn:
            return await super().fill_async()

    async def wait_async(self) -> None:
        await self._inbox.wait_async()

    def end(self) -> None:
        if self._error:
            raise protocol.error_from_dict(self._error)
        if not self._is_whole:
            raise RuntimeError("the loader was closed, or this `for` has failed")

    def stop(self) -> None:
        was_over, self._is_over, number = self._is_over, True, self._number
        if number == self._inbox.current_run:
            self._inbox.current_run = None
        self.ready.clear()
        if number is not None and not was_over:
            self._connection.send(Stop(number))

    def _request(self) -> None:
        inbox, start = self._inbox, self._start
        is_expected = not start.history and start.epoch in inbox.next_epochs
        # A newcomer is at epoch 0 unless it was placed.
        is_placed_newcomer = start.epoch > 0 and not inbox.runs_started
        kind = Seek if inbox.seeks and (is_placed_newcomer or not is_expected) else Start
        frame = protocol.frame_request(kind(list(start)))
        # After a seek, only a batch shows where the stream is.
        next_epochs = range(0) if inbox.seeks and not is_expected else inbox.next_epochs
        if not self._is_over:
            inbox.next_epochs = next_epochs
            self._number = inbox.current_run = inbox.runs_started = inbox.runs_started + 1
            self._connection.unsent += (frame,)
        self._connection.flush()

    def _collect(self) -> None:
        inbox = self._inbox
        if not self.ready or self._connection.may_be_lost():
            inbox.receive()
        if self._connection.is_closed:
            self.stop()
        self._next_look = time.perf_counter() + _LOOK_SECONDS
        while not (self._is_over or self.ready):
            if self._number is None:
                self._request()
            elif message := inbox.unpack(self._number, self.ready, self._start.first_epoch):
                self._act_on(message)
            else:
                break
        if inbox.is_shared and self.ready:
            inbox.next_epochs = range(self._start.epoch + 1, self._start.epoch + 2)
            self._is_behind = False
            self._wait_notice.clear()
        elif inbox.is_shared and not self._is_over:
            self._wait_notice.log_if_due()

    def _act_on(self, message: Message) -> None:
        """It removes the message in the same commit."""
        kind, messages, start = message["type"], self._connection.messages, self._start
        if kind == "late":
            self._join_late(message)
            return
        if kind == "waiting":
            self._wait_notice.note(message)
        elif kind == "error":
            if self._inbox.seeks:  # so that all may try the same epoch again
                self._inbox.next_epochs = range(0)
            self._error, self._is_over = message["error"], True
        elif kind == "end" and self._inbox.is_shared:  # it sends one epoch for each request
            self._wait_notice.clear()
            following = start._replace(epoch=start.epoch + 1, history=(), bookmarks=())
            earliest = 0 if self._is_behind else following.epoch
            self._inbox.next_epochs = range(earliest, following.epoch + 1)
            if start.epoch + 1 == start.end_epoch(self._epochs):
                self._is_whole, self._is_over = not self._is_over, True
            else:
                self._start, self._number = following, None
        elif kind == "end":
            self._is_whole, self._is_over = not self._is_over, True
        del messages[0]

    def _join_late(self, message: Message) -> None:
        self._start = ResumePoint(message["epoch"], message["first_epoch"])
        self._is_behind = True
        try:
            warnings.warn(
                f"this client joined a shared stream late, at step {message['step']} of epoch "
                f"{message['epoch']}, and has missed the batches before that",
                stacklevel=9,
            )
        finally:
            del self._connection.messages[0]
