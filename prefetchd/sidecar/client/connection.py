"""The client's end of one connection. It has no thread: whoever waits does the reading.

A signal handler's exception can come between a call's return and the storing of its result. So the
socket is read and written through `map`, which makes the call and the storing one call.
"""

import array
import asyncio
import collections
import contextlib
import os
import select
import socket
import time
import weakref
from collections.abc import Callable
from typing import Any

from ...errors import SidecarError, printable
from .. import protocol, socket_file
from ..protocol import Message, Request

_READ_BYTES = 64 << 10
_RETRY_SECONDS = 0.05
# Nothing wakes a waiter whose `for` was stopped, or whose batches another thread received.
_LONGEST_WAIT_SECONDS = 0.25
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(64 * array.array("i").itemsize)
_CLOSE_ON_EXEC = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_HUNG_UP = getattr(select, "POLLRDHUP", 0)
_TRUNCATED = int(socket.MSG_CTRUNC)

_connections: "weakref.WeakSet[SidecarConnection]" = weakref.WeakSet()


class ConnectionLost(SidecarError):
    """The connection failed, as against the sidecar refusing something."""


def _go_on() -> None:
    pass


class SidecarConnection:
    def __init__(self, path: str) -> None:
        self.path = path
        self.messages: collections.deque[Message] = collections.deque()
        self.descriptors: collections.deque[int] = collections.deque()
        # Framed requests. `+=` adds one with no call, in the same commit as the change it reports.
        self.unsent: collections.deque[bytes] = collections.deque()
        # Why nothing more will come, once that is so.
        self.loss: str | None = None
        self.is_closed = False
        self._socket = socket_file.connect_to(path)
        self._hang_ups = select.poll()
        self._hang_ups.register(self._socket, _HUNG_UP)
        self._reads: list[tuple[bytes, list[tuple[int, int, bytes]], int, Any]] = []
        self._received = bytearray()
        self._sent_sizes: list[int] = []  # of the first in `unsent`
        self._turn_to_send = [None]  # taken with `del`, which needs neither a call nor the GIL
        self._release = weakref.finalize(self, _close_all, self._socket, self.descriptors)
        self._release.atexit = False
        _connections.add(self)

    def lost(self) -> ConnectionLost:
        return ConnectionLost(f"the sidecar on {printable(self.path)} {self.loss}")

    def send(self, request: Request) -> None:
        self.unsent.append(protocol.frame_request(request))
        self.flush()

    def flush(self) -> None:
        """Sends what it can at once, from any thread. A failure shows at the next `receive`."""
        try:
            del self._turn_to_send[0]
        except IndexError:  # the call that has it, on another thread or interrupted, sends this too
            return
        try:
            while self.unsent and not self.loss:
                if rest := self.unsent[0][sum(self._sent_sizes) :]:
                    self._sent_sizes.extend(map(self._socket.send, [rest], [_NO_SIGNAL]))
                else:
                    del self.unsent[0], self._sent_sizes[:]
        except OSError as error:
            if error.errno is None:  # a signal handler's TimeoutError
                raise
        finally:
            self._turn_to_send += (None,)

    def receive(self) -> None:
        """Adds what has arrived to `messages`, without waiting. One thread at a time."""
        while not self.loss and (self._reads or self._read()):
            data, extras, flags, _ = self._reads[0]
            descriptors = array.array("i")
            for _, kind, numbers in extras:
                if kind == socket.SCM_RIGHTS:
                    descriptors.frombytes(numbers)
            self._received += data
            self.descriptors += descriptors
            del self._reads[0]
            if flags & _TRUNCATED:
                self.loss = "sent shared memory, but this process has too many open files"
            elif not data:
                self.loss = "has stopped or died"
            elif len(data) < _READ_BYTES and not extras and not self.may_be_lost():
                break
        if self._received:
            try:
                messages, size = protocol.whole_messages(self._received, protocol.MAX_REPLY_BYTES)
            except protocol.ProtocolError as error:
                self.loss = f"does not keep to the protocol: {error}"
            else:
                self.messages += messages
                del self._received[:size]

    def may_be_lost(self) -> bool:
        """Cheaper than `receive`, and never wrong when it says no."""
        return bool(self.loss or not _HUNG_UP or self._hang_ups.poll(0))

    def wait(self, timeout: float = _LONGEST_WAIT_SECONDS) -> None:
        """Returns when there may be something to receive."""
        self.flush()
        if not self.loss:
            poller = select.poll()
            poller.register(self._socket, select.POLLIN | select.POLLOUT * bool(self.unsent))
            poller.poll(min(timeout, _LONGEST_WAIT_SECONDS) * 1000)

    async def wait_async(self) -> None:
        """Like `wait`. Cancelling it loses nothing."""
        self.flush()
        if self.loss:
            return
        loop, descriptor = asyncio.get_running_loop(), self._socket.fileno()
        woken = asyncio.Event()
        timer = loop.call_later(_RETRY_SECONDS if self.unsent else _LONGEST_WAIT_SECONDS, woken.set)
        try:
            loop.add_reader(descriptor, woken.set)
            await woken.wait()
        finally:
            loop.remove_reader(descriptor)
            timer.cancel()

    def reply(self, deadline: float | None = None, check: Callable[[], None] = _go_on) -> Message:
        """The next message. Raises the sidecar's refusal, or `SidecarError`.

        `check` is called after each wait that brought no message, and may raise to give up.
        """
        self.receive()
        while not self.messages:
            left = _LONGEST_WAIT_SECONDS if deadline is None else deadline - time.monotonic()
            if left <= 0:
                self.loss = self.loss or "did not answer in time"
            if self.loss:
                raise self.lost()
            self.wait(left)
            self.receive()
            if not self.messages:
                check()
        message = self.messages.popleft()
        if message["type"] == "refused":
            raise protocol.error_from_dict(message["error"])
        return message

    def hang_up(self) -> None:
        """Ends any wait. Unlike `close`, it is safe while the connection is in use."""
        self.is_closed = True
        self.loss = self.loss or "is no longer connected"
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._release()

    def _read(self) -> bool:
        """Adds to `_reads`, if anything has arrived."""
        try:
            self._reads.extend(
                map(self._socket.recvmsg, [_READ_BYTES], [_DESCRIPTOR_SPACE], [_CLOSE_ON_EXEC])
            )
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno is None:  # a signal handler's TimeoutError
                raise
            self._reads.append((b"", [], 0, None))
        return True


def greet(
    path: str, greeting: Request, timeout: float | None, check: Callable[[], None] = _go_on
) -> tuple[SidecarConnection, Message]:
    """A new connection and its first reply. Waits up to `timeout` for a sidecar to be there.

    `check` is called now and then, and may raise to give up.
    """
    if os.path.isfile(path):  # no sidecar would replace it, so waiting is no use
        raise SidecarError(
            f"{printable(path)} is a file, not a socket; give the path that the config names "
            "as `socket`"
        )
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        try:
            connection = SidecarConnection(path)
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError) as error:
            cause = error.strerror
        except OSError as error:
            advice = "; only its owner may, unless its config names a group"
            raise SidecarError(
                f"cannot connect to {printable(path)}: {error.strerror}"
                + advice * isinstance(error, PermissionError)
            ) from None
        else:
            try:
                connection.send(greeting)
                # A sidecar that is there gets a moment to answer, even with no time left.
                answer_by = deadline and max(deadline, time.monotonic() + 1)
                return connection, connection.reply(answer_by, check)
            except ConnectionLost:
                cause = f"it {connection.loss}"
                connection.close()
            except BaseException:
                connection.close()
                raise
        if deadline is not None and time.monotonic() >= deadline:
            raise SidecarError(
                f"no sidecar answered on {printable(path)} in {timeout:g} s: {cause}"
            )
        check()
        time.sleep(_RETRY_SECONDS)


def ask(path: str, greeting: Request, timeout: float | None) -> Message:
    """One question on a connection of its own. It does not wait for a sidecar to appear."""
    try:
        connection = SidecarConnection(path)
    except OSError as error:
        raise SidecarError(f"no sidecar answers on {printable(path)}: {error.strerror}") from None
    with contextlib.closing(connection):
        connection.send(greeting)
        return connection.reply(None if timeout is None else time.monotonic() + timeout)


def _close_all(own_socket: socket.socket, descriptors: collections.deque[int]) -> None:
    own_socket.close()
    while descriptors:
        os.close(descriptors.pop())


def _leave_to_parent() -> None:
    """A child that kept the socket open would hide its parent's death from the sidecar."""
    for connection in list(_connections):
        connection.is_closed, connection.loss = True, "is connected to this process's parent"
        connection._release()


os.register_at_fork(after_in_child=_leave_to_parent)
