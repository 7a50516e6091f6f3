"""The server's end of one connection, on a raw socket since asyncio cannot send descriptors."""

import array
import asyncio
import collections
import logging
import socket
import struct
import sys
from collections.abc import Callable

from ...ipc.ring import Segment
from .. import protocol
from ..protocol import Message, ProtocolError, Request

logger = logging.getLogger(__name__)

# Far more than the replies that a client which keeps to the protocol can leave unread.
_MOST_UNSENT_MESSAGES = 4096
_CREDENTIALS = struct.Struct("iII")


class ClientConnection:
    """Calls `on_request` for each request, and `on_close` once. Neither reads nor writes wait."""

    def __init__(
        self,
        accepted: socket.socket,
        on_request: Callable[["ClientConnection", Request], None],
        on_close: Callable[["ClientConnection"], None],
    ) -> None:
        self.pid = _process_id(accepted)
        self.is_greeted = False
        self.is_closed = False
        self._socket = accepted
        self._on_request, self._on_close = on_request, on_close
        self._received = bytearray()
        # Chunks of bytes, each with the segment whose descriptor goes with its first byte.
        self._unsent: collections.deque[tuple[bytearray, Segment | None]] = collections.deque()
        self._unsent_messages = 0
        self._is_blocked = self._is_finishing = False
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.call_later(
            protocol.HANDSHAKE_SECONDS, self._drop, ProtocolError("no handshake in time")
        )
        accepted.setblocking(False)
        self._loop.add_reader(accepted.fileno(), self._read)

    def __str__(self) -> str:
        return f"client {self.pid}" if self.pid else "a client"

    def queue(self, frame: bytes, segment: Segment | None = None) -> None:
        """Adds to what the next `flush` writes."""
        if self.is_closed:
            return
        if segment or not self._unsent:
            self._unsent.append((bytearray(), segment))
        self._unsent[-1][0].extend(frame)
        self._unsent_messages += 1
        if self._unsent_messages == _MOST_UNSENT_MESSAGES:
            self._loop.call_soon(self._drop, ProtocolError("it does not read its replies"))

    def send(self, message: Message) -> None:
        self.queue(protocol.frame(message))
        self.flush()

    def finish(self, message: Message) -> None:
        """Sends a last message, and closes when it is out."""
        self._is_finishing = True
        self._deadline.cancel()
        self._deadline = self._loop.call_later(protocol.HANDSHAKE_SECONDS, self.close)
        self.send(message)

    def fail(self, error: BaseException) -> None:
        self.finish({"type": "refused", "error": protocol.error_to_dict(error)})

    def flush(self) -> None:
        if self.is_closed:
            return
        try:
            while self._unsent:
                data, segment = self._unsent[0]
                descriptors = array.array("i", [segment.descriptor]) if segment else None
                rights = (
                    [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] if descriptors else []
                )
                del data[: self._socket.sendmsg([data], rights)]
                self._unsent.popleft()
                if data:
                    self._unsent.appendleft((data, None))
        except BlockingIOError:
            if not self._is_blocked:
                self._is_blocked = True
                self._loop.add_writer(self._socket.fileno(), self.flush)
            return
        except OSError:
            self._loop.call_soon(self.close)  # later, as the caller may be going through clients
            return
        self._unsent_messages = 0
        if self._is_blocked:
            self._is_blocked = False
            self._loop.remove_writer(self._socket.fileno())
        if self._is_finishing:
            self._loop.call_soon(self.close)

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._deadline.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._unsent.clear()
        self._on_close(self)

    def _read(self) -> None:
        try:
            data = self._socket.recv(protocol.MAX_REQUEST_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
        elif not self._is_finishing:
            self._received += data
            try:
                for request in protocol.take_requests(self._received):
                    self._handle(request)
            except ProtocolError as error:
                self._drop(error)

    def _handle(self, request: Request) -> None:
        if isinstance(request, protocol.GREETINGS) == self.is_greeted:
            raise ProtocolError(f"{type(request).__name__.lower()!r} came out of turn")
        if not self.is_greeted:
            self.is_greeted = True
            self._deadline.cancel()
        if not self._is_finishing:
            self._on_request(self, request)

    def _drop(self, error: ProtocolError) -> None:
        if not self.is_closed:
            logger.warning("Dropped %s: %s", self, error)
            self.fail(error)
            self.close()


def _process_id(accepted: socket.socket) -> int | None:
    """None where the system does not tell, as for a process in another container."""
    if sys.platform != "linux":
        return None
    found = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(found)[0]) or None
