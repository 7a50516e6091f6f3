"""The sidecar's process: accepts clients, and gives each a session on a stream."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from ... import __version__
from ...arguments import nearest
from ...errors import DataError, SidecarError, printable
from ...order.state import checked_resume_point
from ...pipeline.engine import new_loop
from ...pipeline.options import Options
from ...pipeline.ranks import checked_ranks
from ...threads import in_thread
from .. import protocol, socket_file
from ..config import Config, StreamConfig
from ..protocol import Ack, Ask, Message, Open, ProtocolError, Request, Seek, Start, Status, Stop
from . import checking, metrics
from .connection import ClientConnection
from .counters import StreamCounters
from .sender import Sender
from .session import Session
from .shared_sender import SharedSender

logger = logging.getLogger(__name__)

_SAMPLE_SECONDS = 1.0
_ACCEPT_PAUSE_SECONDS = 0.2
_CLOSING_SECONDS = 1.0


def serve(config: Config, on_ready: Callable[[], None] = lambda: None) -> None:
    """Serves until SIGTERM or SIGINT. It must be called on the main thread."""
    gc.freeze()  # so that a collection takes no time over the modules
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(Server(config, on_ready).run())


class _Subscription(NamedTuple):
    stream: str
    sender: Sender
    session: Session


class Server:
    def __init__(self, config: Config, on_ready: Callable[[], None]) -> None:
        self._config = config
        self._on_ready = on_ready
        self._counters = {name: StreamCounters(name) for name in config.streams}
        self._senders: dict[str, list[Sender]] = {name: [] for name in config.streams}
        self._connections: set[ClientConnection] = set()
        self._subscriptions: dict[ClientConnection, _Subscription] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing: list[concurrent.futures.Future[None]] = []
        self._is_ready = False
        self._started = time.monotonic()

    async def run(self) -> None:
        loop, config = asyncio.get_running_loop(), self._config
        with contextlib.ExitStack() as stack:
            working = asyncio.create_task(self._work())
            stack.callback(working.cancel)
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, working.cancel)
            stack.callback(self._disconnect_all)
            listener = stack.enter_context(socket_file.listening(config.socket, config.group))
            if config.metrics:
                stack.enter_context(metrics.serving(*config.metrics, self.status))
            loop.add_reader(listener.fileno(), self._accept, listener)
            stack.callback(loop.remove_reader, listener.fileno())
            with contextlib.suppress(asyncio.CancelledError):
                await working
        concurrent.futures.wait(self._closing, _CLOSING_SECONDS)
        logger.info("Stopped")

    def status(self) -> Message:
        streams = {
            name: {
                "shared_by": stream.clients,
                **self._counters[name].report(),
                "pipelines": [sender.report() for sender in self._senders[name]],
            }
            for name, stream in self._config.streams.items()
        }
        return {
            "release": __version__,
            "pid": os.getpid(),
            "ready": self._is_ready,
            "uptime_seconds": time.monotonic() - self._started,
            "streams": streams,
        }

    async def _work(self) -> None:
        self._spawn(self._sample())
        await self._try_streams()
        self._is_ready = True
        names = ", ".join(map(repr, self._config.streams))
        logger.info("Serving %s on %s", names, printable(self._config.socket))
        self._on_ready()
        await asyncio.Event().wait()

    async def _try_streams(self) -> None:
        """Raises if a ring cannot be had, or if no stream can be opened at all."""
        failures = {}
        for name in self._config.streams:
            try:
                await asyncio.wrap_future(in_thread(checking.try_opening, self._config, name))
            except SidecarError:
                raise
            except Exception as error:
                failures[name] = error
        # Bad data is for the trainer to hear of, as it would in its own process.
        if len(failures) == len(self._config.streams) and not any(
            isinstance(error, DataError) for error in failures.values()
        ):
            raise next(iter(failures.values()))
        for name, failure in failures.items():
            self._counters[name].fail(failure)

    async def _sample(self) -> None:
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            for counters in self._counters.values():
                counters.sample()
            for senders in self._senders.values():
                for sender in senders:
                    if isinstance(sender, SharedSender):
                        sender.tell_who_is_awaited()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _accept(self, listener: socket.socket) -> None:
        try:
            accepted, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:  # out of descriptors, most likely; trying at once would spin
            logger.warning("Cannot accept a client: %s", error.strerror)
            asyncio.get_running_loop().remove_reader(listener.fileno())
            self._spawn(self._accept_later(listener))
            return
        self._connections.add(ClientConnection(accepted, self._on_request, self._on_close))

    async def _accept_later(self, listener: socket.socket) -> None:
        await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)

    def _on_request(self, connection: ClientConnection, request: Request) -> None:
        if isinstance(request, Open):
            self._open(connection, request)
        elif isinstance(request, Status):
            connection.finish({"type": "answer", "answer": self.status()})
        elif isinstance(request, Ask):
            self._spawn(self._answer(connection, request))
        else:
            self._on_stream_request(connection, request)

    def _open(self, connection: ClientConnection, request: Open) -> None:
        try:
            if (stream := self._config.streams.get(request.stream)) is None:
                advice = nearest(request.stream[:200], self._config.streams)
                raise SidecarError(f"there is no stream {request.stream!r:.200}; {advice}")
            sender = self._sender_for(stream, _options_for(stream, request))
        except (SidecarError, ValueError, RuntimeError) as error:
            connection.fail(error)
            return
        session = Session(connection, sender.ring)
        self._subscriptions[connection] = _Subscription(stream.name, sender, session)
        sender.add(session)
        hello = {"type": "hello", "version": protocol.VERSION, "session": session.token}
        connection.send(hello | {"fixes_rank": bool(stream.fixed_ranks)})
        logger.info(
            "Stream %r: %s joined, as rank %d", stream.name, connection, sender.options.rank
        )
        self._spawn(sender.welcome(session))

    def _sender_for(self, stream: StreamConfig, options: Options) -> Sender:
        senders, counters = self._senders[stream.name], self._counters[stream.name]
        if stream.clients == 1:
            senders.append(Sender(options, counters))
            return senders[-1]
        ranks = options.rank, options.world_size
        for sender in senders:
            if (sender.options.rank, sender.options.world_size) == ranks:
                return sender
        senders.append(SharedSender(options, counters, stream.clients))
        return senders[-1]

    def _on_stream_request(
        self, connection: ClientConnection, request: Start | Seek | Stop | Ack
    ) -> None:
        subscription = self._subscriptions.get(connection)
        if not subscription or not subscription.session.limits.most_ahead:
            raise ProtocolError("it has no open stream")
        _, sender, session = subscription
        if isinstance(request, Ack):
            session.acknowledge(request)
            sender.look_for_room()
        elif isinstance(request, Start | Seek):
            try:
                point = checked_resume_point(request.place)
            except ValueError as error:
                raise ProtocolError(str(error)) from None
            session.begin_run()
            sender.start(session, point, insists=isinstance(request, Seek))
        elif request.run == session.run_number:
            sender.stop(session)

    async def _answer(self, connection: ClientConnection, request: Ask) -> None:
        senders = {each.session.token: each.sender for each in self._subscriptions.values()}
        try:
            sender = senders.get(request.session)
            if not sender or not sender.pipeline:
                raise SidecarError("the sidecar has been restarted, or has dropped this client")
            if request.question == "stats":
                answer: object = sender.pipeline.stats()
            else:
                steps = await asyncio.wrap_future(in_thread(sender.pipeline.steps_per_epoch))
                answer = {"steps": steps, "description": sender.description()}
            connection.finish({"type": "answer", "answer": answer})
        except Exception as error:
            connection.fail(error)

    def _on_close(self, connection: ClientConnection) -> None:
        self._connections.discard(connection)
        if connection not in self._subscriptions:
            return
        name, sender, session = self._subscriptions.pop(connection)
        logger.info("Stream %r: %s left after %d batches", name, connection, session.sent)
        sender.remove(session)
        if not sender.sessions:
            self._senders[name].remove(sender)
            self._closing = [*(each for each in self._closing if not each.done()), sender.close()]

    def _disconnect_all(self) -> None:
        for connection in list(self._connections):
            connection.close()


def _options_for(stream: StreamConfig, request: Open) -> Options:
    """The rank and the world size are all that a client chooses."""
    ranks: dict[str, int | None] = {"rank": request.rank, "world_size": request.world_size}
    for name, fixed in stream.fixed_ranks.items():
        if ranks[name] not in (None, fixed):
            raise ValueError(f"stream {stream.name!r} has {name} = {fixed}, not {ranks[name]}")
        ranks[name] = fixed
    rank, world_size = checked_ranks(**ranks)
    return dataclasses.replace(stream.options, rank=rank, world_size=world_size)
