"""Writes one shard: compresses its framed records, and notes what its metadata will say."""

import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..filesystems.base import FINGERPRINT_BYTES, Sink, fingerprint
from ..index.index_file import ShardFacts
from .compression import WINDOW_BITS, Compression

_FLUSH_BYTES = 1 << 20


class ShardWriter:
    def __init__(self, sink: Sink, name: str, compression: Compression) -> None:
        self._name = name
        self._compression = compression
        self._compressor: Any = None
        if compression:
            from isal import isal_zlib

            self._compressor = isal_zlib.compressobj(2, wbits=WINDOW_BITS[compression])
        self._sink = sink
        self._offsets = array.array("q", [0])
        self._pending: list[bytes | memoryview] = []
        self._flushed = 0
        self._size = 0
        self._head = self._tail = b""

    @property
    def framed_bytes(self) -> int:
        return self._offsets[-1]

    def write(self, framed: bytes | memoryview, sizes: Iterable[int] | None = None) -> None:
        """Adds one framed record, or a run of them with each one's size."""
        for size in (len(framed),) if sizes is None else sizes:
            self._offsets.append(self._offsets[-1] + size)
        self._pending.append(framed)
        if self.framed_bytes - self._flushed >= _FLUSH_BYTES:
            self._flush()

    def finish(self) -> ShardFacts:
        self._flush()
        if self._compressor:
            self._store(self._compressor.flush())
        self._sink.finish()
        digest = fingerprint(self._size, self._head, self._tail)
        offsets = np.frombuffer(self._offsets, np.int64)
        return ShardFacts(self._name, self._size, digest, self._compression, offsets)

    def abort(self) -> None:
        self._sink.abort()

    def _flush(self) -> None:
        data = b"".join(self._pending)
        self._pending, self._flushed = [], self.framed_bytes
        self._store(self._compressor.compress(data) if self._compressor else data)

    def _store(self, data: bytes) -> None:
        self._sink.write(data)
        self._size += len(data)
        self._head += data[: FINGERPRINT_BYTES - len(self._head)]
        self._tail = (self._tail + data[-FINGERPRINT_BYTES:])[-FINGERPRINT_BYTES:]
