"""A shared stream: one pipeline for several clients, who go through its epochs together.

Clients ask for one epoch at a time, and an epoch begins once all of them have asked. So one that
breaks out of its `for`, or pauses to validate, misses nothing of the next.
"""

import dataclasses
from concurrent.futures import Future

from ...order.state import ResumePoint
from ...pipeline.delivery import Run
from ...pipeline.options import Options
from ..protocol import Message, error_to_dict, seek_refusal
from .counters import StreamCounters
from .sender import Sender
from .session import Session


class SharedSender(Sender):
    is_shared = True

    def __init__(self, options: Options, counters: StreamCounters, clients: int) -> None:
        super().__init__(options, counters)
        self._clients = clients
        self._has_gathered = False
        # Those whom the next epoch waits for: all but latecomers that have yet to iterate.
        self._awaited: set[Session] = set()
        self._asking: dict[Session, ResumePoint] = {}
        self._current = ResumePoint()
        self._next_epoch = 0
        self._run_ahead: Run | None = None  # of `_next_epoch`

    def add(self, session: Session) -> None:
        super().add(session)
        if not self._has_gathered:
            self._awaited.add(session)
            self._has_gathered = len(self.sessions) >= self._clients

    def remove(self, session: Session) -> None:
        self._awaited.discard(session)
        super().remove(session)

    def start(self, session: Session, point: ResumePoint) -> None:
        self._withdraw(session)
        if point.history or point.epoch > self._next_epoch:
            session.tell("error", error=error_to_dict(seek_refusal(self._next_epoch)))
            return
        self._awaited.add(session)
        if self._receivers and point.epoch < self._next_epoch:
            self._receivers.append(session)
            self._warn_if_late(session, point)
        else:
            self._asking[session] = point
            self._begin_if_all_ask()

    def stop(self, session: Session) -> None:
        self._withdraw(session)
        self._begin_if_all_ask()

    def close(self) -> Future[None]:
        if self._run_ahead:
            self._run_ahead.stop()
        return super().close()

    def _withdraw(self, session: Session) -> None:
        self._asking.pop(session, None)
        super().stop(session)

    def _pipeline_options(self) -> Options:
        return dataclasses.replace(self.options, epochs=1)

    def _sharing(self) -> Message:
        return {"shared": True, "next_epoch": self._next_epoch}

    def _begin_if_all_ask(self) -> None:
        asking = self._asking
        if not (self._has_gathered and asking and self._awaited <= asking.keys()):
            return
        epoch = self._next_epoch
        on_time = [point.first_epoch for point in asking.values() if point.epoch == epoch]
        self._current = ResumePoint(epoch, min(on_time, default=epoch))
        self._asking, self._next_epoch = {}, epoch + 1
        self._run, self._run_ahead = self._run_ahead, None
        self._begin(self._current, list(asking))
        for session, point in asking.items():
            self._warn_if_late(session, point)

    def _warn_if_late(self, session: Session, asked: ResumePoint) -> None:
        epoch, first_epoch = self._current[:2]
        if self._steps or asked.epoch != epoch:
            session.tell("late", epoch=epoch, first_epoch=first_epoch, step=self._steps)

    async def _send_next(self, run: Run) -> bool:
        goes_on = await super()._send_next(run)
        if not goes_on and not self._steps and self.options.epochs is None:
            raise ValueError("an epoch has no batch, so an endless stream would never yield")
        return goes_on

    def _after_run(self, is_whole: bool) -> None:
        self._end_run()
        # Reading goes on across the epoch's end, while the clients use what they were sent.
        if is_whole and self._next_epoch != self._current.end_epoch(self.options.epochs):
            self._run_ahead = self._run_from(ResumePoint(self._next_epoch, self._next_epoch))
        self._begin_if_all_ask()
