"""A moving view of a file's inflated bytes, filled a block at a time."""

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator

import numpy as np

from ... import native
from ...codec import framing
from ...codec.arrays import Allocator, Array, copy_bytes
from ...errors import DataError
from ..filesystems.base import FINGERPRINT_BYTES, ByteStream
from ..filesystems.local import LocalStream
from . import compression
from .compression import CompressionError, InflatingStream
from .shard import Shard

_BYTE = np.dtype(np.uint8)
_NOTHING = native.shareable(memoryview(b""))
_USUAL_CHUNK_BYTES = 256 << 10
_LARGEST_TRIAL_BYTES = 8 << 20


class _PrefixedStream:
    """A stream whose first bytes were read to judge it."""

    def __init__(self, head: memoryview, rest: ByteStream) -> None:
        self._head = head
        self._rest = rest

    def readinto(self, out: memoryview, /) -> int:
        if not self._head:
            return self._rest.readinto(out)
        size = copy_bytes(out, self._head)
        self._head = self._head[size:] or _NOTHING
        return size

    def close(self) -> None:
        self._rest.close()


class _FingerprintedStream:
    """A whole remote file, whose ends give its fingerprint as they go by."""

    def __init__(self, shard: Shard, stream: ByteStream) -> None:
        self._shard = shard
        self._stream = stream
        self._left = shard.file.size
        self._head = self._tail = b""

    def readinto(self, out: memoryview, /) -> int:
        got = self._stream.readinto(out)
        self._head += out[: min(got, FINGERPRINT_BYTES - len(self._head))]
        self._tail = (self._tail + out[:got][-FINGERPRINT_BYTES:])[-FINGERPRINT_BYTES:]
        self._left -= got
        if got and not self._left:
            self._shard.file.note_ends(self._head, self._tail)
            self._shard.compare_content()
        return got

    def close(self) -> None:
        self._stream.close()


class Cursor:
    """`data` holds the bytes read and not yet used, from `offset` on."""

    def __init__(
        self,
        shard: Shard,
        start: int,
        stop: int | None,
        allocator: Allocator,
        block_bytes: int,
        ahead_bytes: int,
    ) -> None:
        self.block_bytes = block_bytes
        self.is_closed = False
        self.shard = shard
        # Reading more than this closes it.
        self.readable_bytes = sys.maxsize
        self._stop = stop
        self._allocator = allocator
        self._ahead_bytes = ahead_bytes
        self._open(start)

    def _open(self, start: int) -> None:
        shard, stop = self.shard, self._stop
        block_bytes, ahead_bytes = self.block_bytes, self._ahead_bytes
        self.data = _NOTHING
        self.offset = start
        self._ended = False
        # A failure waits until the bytes before it are used.
        self._failure: Exception | None = None
        file = shard.file
        if start or not (file.is_remote or file.is_pipe):
            shard.judge_compression()
        is_plain = shard.compression is None
        self._stream = file.open(start if is_plain else 0, stop if is_plain else None, ahead_bytes)
        self.source = self._stream
        try:
            if file.is_remote and not start and stop is None and shard.compare_size():
                self._stream = _FingerprintedStream(shard, self._stream)
            if shard.compression == "auto":
                self._judge(shard)
        except BaseException:
            self.close()
            raise
        # Where the bytes end, if that is known without reading them.
        self.end: int | None = stop if is_plain and stop is not None else file.size
        if shard.compression or file.is_pipe:
            self.end = None
        self._to_drop = 0
        if shard.compression:
            reopen = None if file.is_pipe else lambda: file.open(0, None, ahead_bytes)
            chunk = block_bytes if file.is_remote else min(block_bytes, _USUAL_CHUNK_BYTES)
            chunk = min(file.size, chunk) + 1
            self._stream = InflatingStream(self._stream, shard.compression, chunk, reopen)
            self._to_drop = start

    def _judge(self, shard: Shard) -> None:
        """From the stream's first block, which saves a request."""
        head = native.shareable(memoryview(bytearray(min(shard.file.size, self.block_bytes))))
        size = 0
        while size < min(len(head), 64) and (got := self._stream.readinto(head[size:])):
            size += got
        shard.compression = compression.detect(bytes(head[: min(size, compression.HEAD_BYTES)]))
        self._stream = _PrefixedStream(head[:size], self._stream)

    @property
    def at_end(self) -> bool:
        return not self.data and not self._failure and (self._ended or self.offset == self.end)

    def ends_within(self, size: int) -> bool:
        """Whether fewer than `size` bytes are known to be left."""
        return self.end is not None and self.offset + size > self.end

    def fill(self, least: int, stride: int = 1) -> bool:
        """Whether `data` now has `least` bytes. It reads on to a multiple of `stride`."""
        while len(self.data) < least:
            if self._failure:
                raise self._failure
            if self._ended or self.is_closed or self.offset + len(self.data) == self.end:
                return False
            size = max(least, self.block_bytes // stride * stride)
            if self.end is not None:
                size = min(size, self.end - self.offset)
            elif (trial := min(size // 16, _LARGEST_TRIAL_BYTES)) > self.block_bytes:
                # The bytes that a header promises may not exist, so a part of them earns the room.
                size = trial if len(self.data) < trial else size
            self._read_block(size)
        return True

    def check_in_chunks(
        self,
        length: int,
        chunk_bytes: int,
        listener: Callable[[int, Iterator[memoryview]], None] = lambda size, chunks: None,
    ) -> bool:
        """Moves past the record of this length. Returns whether it is whole and sound."""
        crc = 0

        def payload() -> Iterator[memoryview]:
            nonlocal crc
            for chunk in self._chunks(length, chunk_bytes):
                crc = framing.crc32c(chunk, crc)
                yield chunk

        self.skip(framing.HEADER_BYTES)
        listener(length, chunks := payload())
        collections.deque(chunks, maxlen=0)
        footer = framing.footer(crc)
        return b"".join(self._chunks(len(footer), len(footer))) == footer

    def _chunks(self, size: int, chunk_bytes: int) -> Iterator[memoryview]:
        """Moves through the next `size` bytes, or as many as there are."""
        while size and (self.data or self.fill(min(size, chunk_bytes)) or self.data):
            chunk = self.data[:size]
            self.skip(len(chunk))
            size -= len(chunk)
            yield chunk

    def move_to(self, offset: int) -> None:
        """To go back, it opens the file again, and inflates a compressed one from its start."""
        if offset >= self.offset:
            self.skip(offset - self.offset)
        elif not self.is_closed:
            with contextlib.suppress(OSError):
                self._stream.close()
            self._open(offset)

    def read_and_scan(self, most: int, stride: int) -> tuple[memoryview, Array] | None:
        """A block of up to `most` sound records and their refs, in one native call.

        None if that cannot be done, or finds no record: `fill` then shows why. It does not move on.
        """
        stream = self._stream
        if self.data or self.end is None or not isinstance(stream, LocalStream):
            return None
        size = min(self.block_bytes // stride * stride, self.end - self.offset)
        if size <= 0 or self._failure or self.is_closed or not native.enabled():
            return None
        block = native.shareable(self._allocator.empty((size,), _BYTE).data)
        table, end = native.ext.read_block(*stream.descriptor.handle, self.offset, block, most)
        if not end:
            return None
        # A few records must not pin a whole block.
        data = block[:end] if 2 * end >= size else memoryview(bytes(block[:end]))
        return data, np.frombuffer(table, np.int64).reshape(-1, 4)

    def skip(self, size: int) -> None:
        """Moves on by `size` bytes, which need not have been read."""
        if self.end is not None:
            size = min(size, self.end - self.offset)
        unread = max(0, size - len(self.data))
        if isinstance(self._stream, LocalStream) and self.end is not None:
            self._stream.position += unread
        else:
            self._to_drop += unread
        self.data = self.data[size:] or _NOTHING
        self.offset += size

    def close(self) -> None:
        self.is_closed = True
        with contextlib.suppress(OSError):
            self._stream.close()

    def _read_block(self, size: int) -> None:
        self.readable_bytes -= size
        if self.readable_bytes < 0:
            return self.close()
        block = native.shareable(self._allocator.empty((size,), _BYTE).data)
        filled = 0
        try:
            while self._to_drop and not self._ended and not self.is_closed:
                got = self._stream.readinto(block[: self._to_drop])
                self._to_drop, self._ended = self._to_drop - got, not got
            filled = len(self.data)
            block[:filled] = self.data
            while filled < size and not self._ended and not self.is_closed:
                got = self._stream.readinto(block[filled:])
                filled, self._ended = filled + got, not got
        except (OSError, DataError, CompressionError) as failure:
            self._failure = failure
        # A short file must not pin a whole block. A copy of more would cost more than it saves.
        is_short = 8 * filled < 7 * size and filled <= self.block_bytes
        kept = block[:filled]
        self.data = native.shareable(memoryview(bytes(kept))) if is_short else kept
