"""The sidecar's process: accepts clients, and gives each a place on a stream."""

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
from collections.abc import Coroutine
from typing import Any

import uvloop

from .. import __version__
from ..codec.spec_dicts import nearest
from ..errors import DataError, SidecarError, printable
from ..order.state import checked_resume_point
from ..pipeline.options import Options, checked_ranks
from ..threads import in_thread
from . import checking, endpoint, metrics, protocol
from .config import Config, Stream
from .member import Member
from .meter import Meter
from .peer import Peer
from .protocol import Ack, Ask, Message, Open, ProtocolError, Request, Start, Status, Stop
from .relay import Relay
from .sharing import SharedRelay

logger = logging.getLogger(__name__)

_SAMPLE_SECONDS = 1.0
_ACCEPT_PAUSE_SECONDS = 0.2
_CLOSING_SECONDS = 1.0


def serve(config: Config) -> None:
    """Serves until SIGTERM or SIGINT. It must be called on the main thread."""
    gc.freeze()  # so that a collection takes no time over the modules
    uvloop.run(Server(config).run())


class Server:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._meters = {name: Meter(name) for name in config.streams}
        self._relays: dict[str, list[Relay]] = {name: [] for name in config.streams}
        self._peers: set[Peer] = set()
        self._seats: dict[Peer, tuple[str, Relay, Member]] = {}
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
            stack.callback(self._part_from_all)
            listener = stack.enter_context(endpoint.listening(config.socket, config.group))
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
                **self._meters[name].report(),
                "pipelines": [relay.report() for relay in self._relays[name]],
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
            self._meters[name].fail(failure)

    async def _sample(self) -> None:
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            for meter in self._meters.values():
                meter.sample()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:  # out of descriptors, most likely; trying at once would spin
            logger.warning("Cannot accept a client: %s", error.strerror)
            asyncio.get_running_loop().remove_reader(listener.fileno())
            self._spawn(self._accept_later(listener))
            return
        self._peers.add(Peer(connection, self._on_request, self._on_close))

    async def _accept_later(self, listener: socket.socket) -> None:
        await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)

    def _on_request(self, peer: Peer, request: Request) -> None:
        if isinstance(request, Open):
            self._open(peer, request)
        elif isinstance(request, Status):
            peer.finish({"type": "answer", "answer": self.status()})
        elif isinstance(request, Ask):
            self._spawn(self._answer(peer, request))
        else:
            self._steer(peer, request)

    def _open(self, peer: Peer, request: Open) -> None:
        try:
            if (stream := self._config.streams.get(request.stream)) is None:
                advice = nearest(request.stream[:200], self._config.streams)
                raise SidecarError(f"there is no stream {request.stream!r:.200}; {advice}")
            relay = self._relay_for(stream, _options_for(stream, request))
        except (SidecarError, ValueError, RuntimeError) as error:
            peer.fail(error)
            return
        member = Member(peer, relay.ring)
        self._seats[peer] = stream.name, relay, member
        relay.add(member)
        peer.send({"type": "hello", "version": protocol.VERSION, "session": member.session})
        logger.info("Stream %r: %s joined, as rank %d", stream.name, peer, relay.options.rank)
        self._spawn(relay.welcome(member))

    def _relay_for(self, stream: Stream, options: Options) -> Relay:
        relays, meter = self._relays[stream.name], self._meters[stream.name]
        if stream.clients == 1:
            relays.append(Relay(options, meter))
            return relays[-1]
        for relay in relays:
            if (relay.options.rank, relay.options.world_size) == (options.rank, options.world_size):
                return relay
        relays.append(SharedRelay(options, meter, stream.clients))
        return relays[-1]

    def _steer(self, peer: Peer, request: Start | Stop | Ack) -> None:
        if peer not in self._seats or not self._seats[peer][2].limits.window:
            raise ProtocolError("it has no open stream")
        _, relay, member = self._seats[peer]
        if isinstance(request, Ack):
            member.acknowledge(request)
            relay.look_for_room()
        elif isinstance(request, Start):
            try:
                place = checked_resume_point(request.place)
            except ValueError as error:
                raise ProtocolError(str(error)) from None
            member.begin_run()
            relay.start(member, place)
        elif request.run == member.run:
            relay.stop(member)

    async def _answer(self, peer: Peer, request: Ask) -> None:
        seats = (seat for seat in self._seats.values() if seat[2].session == request.session)
        try:
            relay = next((relay for _, relay, _ in seats), None)
            if not relay or not relay.feed:
                raise SidecarError("the sidecar has been restarted, or has dropped this client")
            if request.question == "stats":
                answer: object = relay.feed.stats()
            else:
                steps = await asyncio.wrap_future(in_thread(relay.feed.steps_per_epoch))
                answer = {"steps": steps, "description": relay.description()}
            peer.finish({"type": "answer", "answer": answer})
        except Exception as error:
            peer.fail(error)

    def _on_close(self, peer: Peer) -> None:
        self._peers.discard(peer)
        if peer not in self._seats:
            return
        name, relay, member = self._seats.pop(peer)
        logger.info("Stream %r: %s left after %d batches", name, peer, member.sent)
        relay.remove(member)
        if not relay.members:
            self._relays[name].remove(relay)
            self._closing = [*(each for each in self._closing if not each.done()), relay.close()]

    def _part_from_all(self) -> None:
        for peer in list(self._peers):
            peer.close()


def _options_for(stream: Stream, request: Open) -> Options:
    """The rank and the world size are all that a client chooses."""
    ranks: dict[str, int | None] = {"rank": request.rank, "world_size": request.world_size}
    for name, fixed in stream.fixed_ranks.items():
        if ranks[name] not in (None, fixed):
            raise ValueError(f"stream {stream.name!r} has {name} = {fixed}, not {ranks[name]}")
        ranks[name] = fixed
    # Not both None, or the sidecar's own WORLD_SIZE would have a say.
    world_size = 1 if ranks["world_size"] is None else ranks["world_size"]
    rank, world_size = checked_ranks(ranks["rank"], world_size)
    return dataclasses.replace(stream.options, rank=rank, world_size=world_size)
