"""A shared stream: one pipeline for several clients, who go through its epochs together.

Clients ask for one epoch at a time, and an epoch begins once all of them have asked. So one that
breaks out of its `for`, or pauses to validate, misses nothing of the next. If all ask for
another place than the next epoch's start, the stream goes there.
"""

import dataclasses
from concurrent.futures import Future
from typing import NamedTuple

from ...order.state import ResumePoint
from ...pipeline.compute_loop.delivery import Run
from ...pipeline.options import Options
from ..protocol import Message, error_to_dict
from .counters import StreamCounters
from .places import StreamPlace, disagreement, refusal_of_latecomer
from .sender import Sender
from .session import Session

_NOBODY: Message = {"absent": 0, "pids": []}


class _RequestedStart(NamedTuple):
    point: ResumePoint
    is_seek: bool  # or it takes whatever comes next


class SharedSender(Sender):
    is_shared = True

    def __init__(self, options: Options, counters: StreamCounters, clients: int) -> None:
        super().__init__(options, counters)
        self._clients = clients
        self._has_gathered = self._has_begun = False
        # Those whom the next epoch waits for: all but latecomers that have yet to iterate.
        self._awaited: set[Session] = set()
        # Those who connected after the first run began, and have yet to get the epoch they ask for.
        self._latecomers: set[Session] = set()
        self._asking: dict[Session, _RequestedStart] = {}
        self._told_awaited: dict[Session, tuple[tuple[int, int], Message]] = {}
        self._current = self._next = ResumePoint()
        self._run_ahead: Run | None = None  # from `_next`

    def add(self, session: Session) -> None:
        if len(self._latecomers) == len(self.sessions):  # the first clients have all left
            self._latecomers = {each for each in self._latecomers if not each.sent}
        super().add(session)
        if self._has_begun:
            self._latecomers.add(session)
        if not self._has_gathered:
            self._awaited.add(session)
            self._has_gathered = len(self.sessions) >= self._clients

    def remove(self, session: Session) -> None:
        self._awaited.discard(session)
        self._latecomers.discard(session)
        self._told_awaited.pop(session, None)
        super().remove(session)

    def start(self, session: Session, point: ResumePoint, insists: bool) -> None:
        """Unless it `insists`, one that asks for an epoch that has begun goes with the others."""
        self._withdraw(session)
        wish = _RequestedStart(point, insists or not self._is_on_course(point))
        self._awaited.add(session)
        takes_what_comes = not wish.is_seek or self._follows(session, wish)
        if self._receivers and takes_what_comes and point.epoch < self._next.epoch:
            self._receivers.append(session)
            self._admit(session, point)
        elif self._receivers and not takes_what_comes and self._asks_alone(session, wish):
            # The others may not ask again for hours.
            self._refuse(session, wish, self._place(self._next))
        else:
            self._asking[session] = wish
            self._begin_if_all_ask()

    def stop(self, session: Session) -> None:
        self._withdraw(session)
        self._begin_if_all_ask()

    def tell_who_is_awaited(self) -> None:
        """Called now and then. Only a client knows how long it has waited, so it decides to say."""
        absent = 0 if self._has_gathered else self._clients - len(self.sessions)
        holding_up = self._yet_to_ask()
        full = [session for session in self._receivers if session.room <= 0]
        for session in (*self._asking, *self._receivers):
            awaited = holding_up if session in self._asking else full
            pids = [each.connection.pid for each in awaited if each is not session]
            notice = {"absent": absent, "pids": pids}
            # A client forgets a notice at its next batch or run.
            moment = session.run_number, session.sent
            told_at, told = self._told_awaited.get(session, (None, _NOBODY))
            if notice != (told if told_at == moment else _NOBODY):
                self._told_awaited[session] = moment, notice
                session.tell("waiting", **notice)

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
        return {"shared": True, "next_epoch": self._next.epoch, "seeks": True}

    def _place(self, point: ResumePoint) -> StreamPlace:
        assert self.pipeline
        return StreamPlace.of(point, self.pipeline.description)

    def _is_on_course(self, point: ResumePoint) -> bool:
        """Whether it is the top of the next epoch or an earlier one, in the stream's own order."""
        is_same_order = point.shuffle_buffer in (None, self._place(self._next).shuffle_buffer)
        return is_same_order and not point.history and point.epoch <= self._next.epoch

    def _wanted(self, wish: _RequestedStart) -> ResumePoint:
        return wish.point if wish.is_seek else self._next

    def _has_say(self, session: Session) -> bool:
        """A latecomer must not end the training of those who were here first."""
        return session not in self._latecomers or len(self._latecomers) == len(self.sessions)

    def _is_jump(self, session: Session, wish: _RequestedStart) -> bool:
        return self._has_say(session) and self._place(self._wanted(wish)) != self._place(self._next)

    def _follows(self, session: Session, wish: _RequestedStart) -> bool:
        """Whether it is a latecomer that goes where the others go, as any may at first."""
        is_content = self._is_on_course(wish.point) and not (wish.is_seek and session.sent)
        return is_content and not self._has_say(session)

    def _asks_alone(self, session: Session, wish: _RequestedStart) -> bool:
        """Whether it is a latecomer with no batch yet, and no other is asking for its place."""
        theirs = (self._place(self._wanted(each)) for each in self._asking.values())
        return not (self._has_say(session) or session.sent or self._place(wish.point) in theirs)

    def _refuse(self, latecomer: Session, wish: _RequestedStart, theirs: StreamPlace) -> None:
        self._awaited.discard(latecomer)
        error = refusal_of_latecomer(self._place(wish.point), theirs)
        latecomer.tell("error", error=error_to_dict(error))

    def _yet_to_ask(self) -> list[Session]:
        is_jump = any(self._is_jump(*each) for each in self._asking.items())
        awaited = (each for each in self.sessions if is_jump or each in self._awaited)
        return [session for session in awaited if session not in self._asking]

    def _begin_if_all_ask(self) -> None:
        if not (self._has_gathered and self._asking) or self._yet_to_ask():
            return
        asking, self._asking = self._asking, {}
        deciding = {each: wish for each, wish in asking.items() if self._has_say(each)}
        wanted = [self._wanted(wish) for wish in deciding.values()] or [self._next]
        places = list(map(self._place, wanted))
        if len(set(places)) > 1:
            error = disagreement(zip(places, (each.connection for each in deciding), strict=True))
            self._counters.fail(error)
            for session in asking:
                session.tell("error", error=error_to_dict(error))
            return
        for session, wish in list(asking.items()):
            if self._place(self._wanted(wish)) != places[0] and not self._follows(session, wish):
                self._refuse(session, asking.pop(session), places[0])
        if not asking:
            return
        epoch = wanted[0].epoch
        on_time = [wish.point.first_epoch for wish in asking.values() if wish.point.epoch == epoch]
        self._current = wanted[0]._replace(first_epoch=min(on_time, default=epoch))
        if self._run_ahead and places[0] != self._place(self._next):
            self._run_ahead.stop()
            self._run_ahead = None
        self._next, self._has_begun = self._current.start_of(epoch + 1), True
        self._run, self._run_ahead = self._run_ahead, None
        self._begin(self._current, list(asking))
        for session, wish in asking.items():
            self._admit(session, wish.point)

    def _admit(self, session: Session, asked: ResumePoint) -> None:
        epoch, first_epoch, history, *_ = self._current
        if asked.epoch == epoch:  # or its loop counts other epochs, and `set_epoch` will differ
            self._latecomers.discard(session)
        if self._steps or (asked.epoch, asked.history) != (epoch, history):
            step = self._place(self._current).step + self._steps
            session.tell("late", epoch=epoch, first_epoch=first_epoch, step=step)

    async def _send_next(self, run: Run) -> bool:
        goes_on = await super()._send_next(run)
        is_empty = not (goes_on or self._steps or self._current.history)
        if is_empty and self.options.epochs is None:
            raise ValueError("an epoch has no batch, so an endless stream would never yield")
        return goes_on

    def _after_run(self, is_whole: bool) -> None:
        self._end_run()
        # Reading goes on across the epoch's end, while the clients use what they were sent.
        if is_whole and self._next.epoch != self._current.end_epoch(self.options.epochs):
            self._run_ahead = self._run_from(self._next)
        self._begin_if_all_ask()
