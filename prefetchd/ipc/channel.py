"""Python objects between two processes that take turns, with their bulk in shared memory.

The receiver copies each buffer out of the sender's ring. What it gets is therefore its own, through
a fork and after the sender's end, and no ring grows with what someone else holds.
"""

import array
import contextlib
import errno
import itertools
import mmap
import os
import pickle
import socket
import struct
from typing import Any, NamedTuple

import numpy as np

from ..codec.arrays import Allocator, Array
from . import pickling
from .ring import Ring, Segment

_LENGTH = struct.Struct("<Q")
_MOST_DESCRIPTORS = 253  # that Linux passes at once
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # the program may not be ignoring it
_UINT8 = np.dtype(np.uint8)


class Parcel(NamedTuple):
    """A value that is ready to be sent. Its buffers stay as they are for as long as this lives."""

    small_pickle: bytes | None  # or it is the first of the buffers
    buffers: list[Any]
    places: list[tuple[Segment, int]]
    ring_segments: dict[int, int]  # the size of each, by number


def packed(value: object, ring: Ring) -> Parcel:
    """Copies whatever is large and not yet in the ring. Raises as `pickle` does, or the refusal."""
    stream, views = pickling.dumps(value)
    small_pickle = bytes(stream) if stream.nbytes < pickling.LARGE_BYTES else None
    buffers = [
        np.frombuffer(view, _UINT8) for view in (views if small_pickle else [stream, *views])
    ]
    # All at once, or a new ring would make a segment for each.
    outside = [at for at, buffer in enumerate(buffers) if not ring.locate(buffer)]
    edges = [0, *itertools.accumulate(buffers[at].size for at in outside)]
    room = ring.empty((edges[-1],), _UINT8)
    for at, (start, end) in zip(outside, itertools.pairwise(edges), strict=True):
        room[start:end] = buffers[at]
        buffers[at] = room[start:end]
    places = list(filter(None, map(ring.locate, buffers)))
    return Parcel(small_pickle, buffers, places, {each.number: each.size for each in ring.segments})


class ReceivedParcel(NamedTuple):
    stream: bytes | memoryview
    buffers: list[Array]

    def unpacked(self, allocator: Allocator) -> Any:
        """It must come before the channel's next `send`, which lets the buffers be used again."""
        copies = [allocator.empty(buffer.shape, _UINT8) for buffer in self.buffers]
        for copy, buffer in zip(copies, self.buffers, strict=True):
            copy[...] = buffer
        return pickle.loads(self.stream, buffers=copies)


class Channel:
    """One end. One thread at a time uses it, and `send` and `receive` alternate."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        connection.set_inheritable(False)
        self.their_ring_bytes = 0
        self._socket = connection
        self._unanswered: Parcel | None = None
        self._sent_segments: set[int] = set()
        self._mappings: dict[int, mmap.mmap] = {}

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, parcel: Parcel) -> None:
        segments = {each.number: each.descriptor for each, _ in parcel.places}
        new = {n: descriptor for n, descriptor in segments.items() if n not in self._sent_segments}
        parts = [
            (segment.number, offset, buffer.size)
            for (segment, offset), buffer in zip(parcel.places, parcel.buffers, strict=True)
        ]
        body = pickle.dumps((list(new), parcel.ring_segments, parts, parcel.small_pickle))
        message = _LENGTH.pack(len(body)) + body
        self._unanswered = parcel
        self._sent_segments.update(new)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", new.values()))]
        sent = self._socket.sendmsg([message[:1]], rights, _NO_SIGPIPE) if new else 0
        self._socket.sendall(message[sent:], _NO_SIGPIPE)

    def receive(self) -> ReceivedParcel:
        """Raises `ConnectionError` if the other end has gone."""
        start, descriptors, _, _ = socket.recv_fds(self._socket, _LENGTH.size, _MOST_DESCRIPTORS)
        try:
            (length,) = _LENGTH.unpack(start + self._read(_LENGTH.size - len(start)))
            new, sizes, parts, small_pickle = pickle.loads(self._read(length))
            self.their_ring_bytes = sum(sizes.values())
            self._mappings = {n: each for n, each in self._mappings.items() if n in sizes}
            if len(descriptors) < len(new):
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            for number, descriptor in zip(new, descriptors, strict=True):
                self._mappings[number] = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        finally:
            self._unanswered = None
            for descriptor in descriptors:
                os.close(descriptor)
        buffers = [np.frombuffer(self._mappings[n], _UINT8, size, at) for n, at, size in parts]
        return ReceivedParcel(small_pickle or buffers.pop(0).data, buffers)

    def hang_up(self) -> None:
        """From any thread. It wakes both ends."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        self._unanswered, self._mappings = None, {}

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError("the other process has hung up")
            data += more
        return data
