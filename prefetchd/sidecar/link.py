"""The client's end of one connection. It has no thread: whoever waits does the reading."""

import array
import asyncio
import collections
import contextlib
import os
import select
import socket
import time
import weakref
from collections.abc import Iterator

from ..errors import SidecarError, printable
from . import endpoint, protocol
from .protocol import Message, Request

_READ_BYTES = 64 << 10
_RETRY_SECONDS = 0.05
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(64 * array.array("i").itemsize)
_CLOSE_ON_EXEC = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_HUNG_UP = getattr(select, "POLLRDHUP", 0)
_TRUNCATED = int(socket.MSG_CTRUNC)

_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


class LinkLost(SidecarError):
    """The connection failed, as against the sidecar refusing something."""


class Link:
    def __init__(self, path: str) -> None:
        self.path = path
        self.messages: collections.deque[Message] = collections.deque()
        self.descriptors: collections.deque[int] = collections.deque()
        # Why nothing more will come, once that is so.
        self.loss: str | None = None
        self.is_closed = False
        self._connection = endpoint.dial(path)
        self._hang_ups = select.poll()
        self._hang_ups.register(self._connection, _HUNG_UP)
        self._received = bytearray()
        self._waiters = 0
        self._release = weakref.finalize(self, _close_all, self._connection, self.descriptors)
        self._release.atexit = False
        _links.add(self)

    def lost(self) -> LinkLost:
        return LinkLost(f"the sidecar on {printable(self.path)} {self.loss}")

    def send(self, request: Request) -> None:
        """A failure shows in `loss`, after the messages that came before it."""
        data = protocol.frame_request(request)
        while data:
            try:
                data = data[self._connection.send(data, _NO_SIGNAL) :]
            except BlockingIOError:
                self._poll(select.POLLOUT, None)
            except OSError:
                self.receive()
                return

    def receive(self) -> None:
        """Adds what has arrived to `messages`, without waiting."""
        while not self.loss:
            try:
                data, extras, flags, _ = self._connection.recvmsg(
                    _READ_BYTES, _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC
                )
            except BlockingIOError:
                break
            except OSError:
                data, extras, flags = b"", [], 0
            self._received += data
            for _, kind, numbers in extras:
                if kind == socket.SCM_RIGHTS:
                    self.descriptors.extend(array.array("i", numbers))
            if flags & _TRUNCATED:
                self.loss = "sent shared memory, but this process has too many open files"
            elif not data:
                self.loss = "has stopped or died"
            elif len(data) < _READ_BYTES and not extras and not self.may_be_lost():
                break
        if self._received:
            try:
                self.messages += protocol.take_messages(self._received, protocol.MAX_REPLY_BYTES)
            except protocol.ProtocolError as error:
                self.loss = f"does not keep to the protocol: {error}"

    def may_be_lost(self) -> bool:
        """Cheaper than `receive`, and never wrong when it says no."""
        return bool(self.loss or not _HUNG_UP or self._hang_ups.poll(0))

    def wait(self, timeout: float | None = None) -> None:
        """Returns when there may be something to receive, or when another thread closes this."""
        self._poll(select.POLLIN, timeout)

    async def wait_async(self) -> None:
        """Like `wait`. Cancelling it loses nothing."""
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        with self._waiting() as descriptor:
            if descriptor is not None:
                loop.add_reader(descriptor, readable.set)
                try:
                    await readable.wait()
                finally:
                    loop.remove_reader(descriptor)

    def reply(self, deadline: float | None = None) -> Message:
        """The next message. Raises the sidecar's refusal, or `SidecarError`."""
        while True:
            self.receive()
            if self.messages:
                message = self.messages.popleft()
                if message["type"] == "refused":
                    raise protocol.error_from(message["error"])
                return message
            if deadline is not None and not self.loss and time.monotonic() >= deadline:
                self.loss = "did not answer in time"
            if self.loss:
                raise self.lost()
            self.wait(None if deadline is None else max(0.0, deadline - time.monotonic()))

    def close(self) -> None:
        self.is_closed = True
        self.loss = self.loss or "is no longer connected"
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        # A wait on a descriptor that has been closed might never end.
        if not self._waiters:
            self._release()

    def _poll(self, event: int, timeout: float | None) -> None:
        with self._waiting() as descriptor:
            if descriptor is not None:
                poller = select.poll()
                poller.register(descriptor, event)
                poller.poll(None if timeout is None else min(timeout, 3600) * 1000)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[int | None]:
        self._waiters += 1
        try:
            yield None if self.is_closed else self._connection.fileno()
        finally:
            self._waiters -= 1
            if self.is_closed and not self._waiters:
                self._release()


def greet(path: str, greeting: Request, timeout: float | None) -> tuple[Link, Message]:
    """A new link and its first reply. Waits up to `timeout` for a sidecar to be there."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        try:
            link = Link(path)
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
                link.send(greeting)
                # A sidecar that is there gets a moment to answer, even with no time left.
                return link, link.reply(deadline and max(deadline, time.monotonic() + 1))
            except LinkLost:
                cause = f"it {link.loss}"
                link.close()
            except BaseException:
                link.close()
                raise
        if deadline is not None and time.monotonic() >= deadline:
            raise SidecarError(
                f"no sidecar answered on {printable(path)} in {timeout:g} s: {cause}"
            )
        time.sleep(_RETRY_SECONDS)


def ask(path: str, greeting: Request, timeout: float | None) -> Message:
    """One question on a connection of its own. It does not wait for a sidecar to appear."""
    try:
        link = Link(path)
    except OSError as error:
        raise SidecarError(f"no sidecar answers on {printable(path)}: {error.strerror}") from None
    with contextlib.closing(link):
        link.send(greeting)
        return link.reply(None if timeout is None else time.monotonic() + timeout)


def _close_all(connection: socket.socket, descriptors: collections.deque[int]) -> None:
    connection.close()
    while descriptors:
        os.close(descriptors.pop())


def _leave_to_parent() -> None:
    """A child that kept the socket open would hide its parent's death from the sidecar."""
    for link in list(_links):
        link.is_closed, link.loss = True, "is connected to this process's parent"
        link._release()


os.register_at_fork(after_in_child=_leave_to_parent)
