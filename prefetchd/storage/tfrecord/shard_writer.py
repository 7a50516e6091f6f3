"""Writes one shard: gathers its framed records, and notes what its metadata will say."""

import array
import weakref

import numpy as np

from ... import native
from ...codec.arrays import Array, BufferPool
from ...codec.framing import Bytes
from ..filesystems.base import Sink
from ..index.index_file import ShardFacts
from .compression import Compression
from .spool import Spool

_PART_BYTES = 1 << 20
_LEAST_UNCOPIED_BYTES = 256 << 10
_POOL_BYTES = 16 << 20


class ShardWriter:
    """The bytes given to it must not change afterwards, since a thread stores them later.

    A signal handler can raise after any call, so records and their offsets are added with no call
    between them. An interrupted write has then added all of its records or none.
    """

    def __init__(self, sink: Sink, name: str, compression: Compression) -> None:
        self._name = name
        self._compression = compression
        self.spool = Spool(sink, compression)
        self.framed_bytes = 0
        self._offsets = array.array("q", [0])
        # Small records are gathered in `_room`, and handed over together.
        self._pool = BufferPool(_POOL_BYTES)
        self._room = memoryview(bytearray())
        self._room_bytes = self._filled = 0
        weakref.finalize(self, self.spool.parts.put, None).atexit = False

    @property
    def records(self) -> int:
        return len(self._offsets) - 1

    def write(self, framed: Bytes) -> None:
        """Adds one framed record."""
        if self.spool.error:
            raise self.spool.error
        if (size := len(framed)) >= _LEAST_UNCOPIED_BYTES:
            self.write_run(framed, np.array([size]))
            return
        if self._filled + size > self._room_bytes:
            self._renew_room()
        self._room[self._filled : self._filled + size] = framed
        self._filled += size
        self.framed_bytes += size
        self._offsets.append(self.framed_bytes)

    def write_run(self, framed: Bytes, ends: Array) -> None:
        """Adds framed records, which end at these places in `framed`."""
        if self.spool.error:
            raise self.spool.error
        size = len(framed)
        offsets = array.array("q", np.add(ends, self.framed_bytes, dtype=np.int64).tobytes())
        if size >= _LEAST_UNCOPIED_BYTES:
            self._hand_over()
            self._offsets += offsets
            self.framed_bytes += size
            self.spool.parts.put(framed)
            self.spool.catch_up(self.framed_bytes)
            return
        if self._filled + size > self._room_bytes:
            self._renew_room()
        self._room[self._filled : self._filled + size] = framed
        self._offsets += offsets
        self._filled += size
        self.framed_bytes += size

    def finish(self) -> ShardFacts:
        self._hand_over()
        digest = self.spool.finish()
        offsets = np.frombuffer(self._offsets, np.int64)
        return ShardFacts(self._name, self.spool.size, digest, self._compression, offsets)

    def abort(self) -> None:
        self.spool.abort()

    def _renew_room(self) -> None:
        self._hand_over()
        if self.framed_bytes:
            self.spool.catch_up(self.framed_bytes)
        room = native.shareable(self._pool.empty((_PART_BYTES,), np.dtype(np.uint8)).data)
        self._room, self._room_bytes = room, _PART_BYTES

    def _hand_over(self) -> None:
        if filled := self._filled:
            part, self._room = self._room[:filled], self._room[filled:]
            self._room_bytes -= filled
            self._filled = 0
            self.spool.parts.put(part)
