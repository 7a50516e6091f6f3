"""One version of a remote file: read from the cache or the network, and resumed after a fault."""

import hashlib
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .... import native
from ....codec.arrays import copy_bytes
from ..base import ByteStream, File, Store
from .disk_cache import BLOCK_BYTES, DiskCache
from .failures import Failure, Kind, guarded, interruptibly, retried, stop_if_cancelled
from .ranges import RangedStream
from .settings import Settings

T = TypeVar("T")

ByteChunks = Iterator[memoryview]


class FileServer(Store):
    """What a remote file needs from its store."""

    settings: Settings
    cache: DiskCache | None

    @abstractmethod
    def address(self, path: str) -> str:
        """What tells a file from all others, and stays the same when its secrets change."""

    @abstractmethod
    def in_turn(self, read: Callable[[threading.Event], T]) -> T: ...

    @abstractmethod
    def get(self, path: str, extent: tuple[int, int] | None) -> tuple[Any, bool]: ...


class RemoteFile(File):
    is_remote = True
    store: FileServer

    def __init__(
        self, store: FileServer, path: str, meta: Mapping[str, Any], takes_ranges: bool = True
    ) -> None:
        self._tag, self._modified = _validators(meta)
        version = self._tag or str(self._modified or "")
        super().__init__(store, path, store.shown(path), meta["size"], version)
        self.takes_ranges = takes_ranges
        self._opened_at = time.time()

    @property
    def address(self) -> str:
        return self.store.address(self.path)

    def open(self, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> ByteStream:
        if not self.takes_ranges:
            return _OnePass(self, start, self.size if stop is None else min(stop, self.size))
        return RangedStream(self, start, stop, ahead_bytes)

    def read(self, offset: int, size: int) -> bytes:
        stop = min(offset + size, self.size)
        return self.store.in_turn(lambda cancelled: b"".join(self.chunks(offset, stop, cancelled)))

    def read_extents(self, extents: Sequence[tuple[int, int]]) -> list[bytes]:
        def read_all(cancelled: threading.Event) -> list[bytes]:
            position = extents[0][0]
            stop = min(max(offset + size for offset, size in extents), self.size)
            parts: list[list[bytes]] = [[] for _ in extents]
            first_open = 0
            for chunk in self.chunks(position, stop, cancelled):
                end = position + len(chunk)
                for number in range(first_open, len(extents)):
                    offset, size = extents[number]
                    if offset >= end:
                        break
                    low, high = max(offset - position, 0), max(offset + size - position, 0)
                    parts[number].append(bytes(chunk[low:high]))
                    first_open += number == first_open and offset + size <= end
                position = end
            return [b"".join(part) for part in parts]

        return self.store.in_turn(read_all)

    def request_unit(self) -> int:
        cache = self.store.cache
        return BLOCK_BYTES if cache and not cache.is_full(self._opened_at) else 1

    def fetch(self, offset: int, out: memoryview, cancelled: threading.Event) -> memoryview:
        filled = 0
        for chunk in self.chunks(offset, offset + len(out), cancelled):
            filled += copy_bytes(out, chunk, filled)
        return out

    def chunks(self, start: int, stop: int, cancelled: threading.Event) -> ByteChunks:
        """Every byte from `start` to `stop`, once and in order, or else an error."""
        if cache := self.store.cache:
            return self._through_cache(cache, start, stop, cancelled)
        return self.download(start, stop, cancelled)

    def download(self, start: int, stop: int, cancelled: threading.Event) -> ByteChunks:
        """After a failure it goes on from the byte reached, with all its retries anew."""
        reply = self._reply(start, stop, cancelled)

        def next_chunk() -> memoryview:
            nonlocal reply
            try:
                return next(reply)
            except Failure as failure:
                if failure.kind is Kind.PAST_THE_END:
                    raise self.changed() from None
                reply = self._reply(start, stop, cancelled)
                raise

        while start < stop:
            chunk = retried(next_chunk, self.name, self.store.settings, cancelled)
            start += len(chunk)
            yield chunk

    def _reply(self, start: int, stop: int, cancelled: threading.Event) -> ByteChunks:
        """One request's bytes from `start` on. It is sent when the first are asked for."""
        position, body = self._request(start, stop)
        while (received := guarded(next, body, None)) is not None:
            if chunk := native.shareable(memoryview(received))[
                max(0, start - position) : stop - position
            ]:
                yield chunk
            position += len(received)
            stop_if_cancelled(cancelled, self.name)
        raise Failure(Kind.DROPPED, "The reply ended early")

    def _request(self, start: int, stop: int) -> tuple[int, Iterator[bytes]]:
        """Where the reply starts, and its bytes."""
        is_part = self.takes_ranges and (start, stop) != (0, self.size)
        reply, is_ranged = self.store.get(self.path, (start, stop) if is_part else None)
        if is_part and not is_ranged:
            self.takes_ranges = False
        # Each reply is checked here, since some servers ignore If-Match and some misread it.
        meta = reply.meta
        tag, modified = _validators(meta)
        is_same = tag == self._tag if tag and self._tag else modified == self._modified
        if not is_same or meta["size"] != self.size:
            raise self.changed()
        # What obstore holds back to make up a chunk is lost with the connection.
        return reply.range[0], reply.stream(min_chunk_size=1)

    def _through_cache(
        self, cache: DiskCache, start: int, stop: int, cancelled: threading.Event
    ) -> ByteChunks:
        # With nothing to tell versions by, only this opening of the file may use its blocks.
        described = (self.address, self.size, self.version or self._opened_at)
        digest = hashlib.blake2b(repr(described).encode(), digest_size=16).hexdigest()

        def name(offset: int) -> str:
            return f"{digest}-{offset // BLOCK_BYTES}"

        while start < stop:
            base = start - start % BLOCK_BYTES
            end = min(base + BLOCK_BYTES, stop)
            if (kept := cache.read(name(base), start - base, end - base)) is not None:
                yield kept
                start = end
                continue
            while end < stop and not (self.takes_ranges and cache.has(name(end))):
                end = min(end + BLOCK_BYTES, stop)
            if cache.is_full(self._opened_at) and not cache.has(name(base)):
                yield from self.download(start, end, cancelled)
            else:
                first = base if self.takes_ranges else 0  # those bytes come anyway
                last = min(end + -end % BLOCK_BYTES, self.size)
                for at, block in _blocks(self.download(first, last, cancelled), first, last):
                    cache.write(name(at), block, self._opened_at)
                    if at + len(block) > start:
                        yield block[max(start - at, 0) : end - at]
            start = end


class _OnePass:
    """One request for the whole stream, from a server that ignores `Range`."""

    def __init__(self, file: RemoteFile, start: int, stop: int) -> None:
        self._cancelled = threading.Event()
        self._chunks = file.chunks(start, stop, self._cancelled)
        self._chunk = memoryview(b"")

    def readinto(self, out: memoryview, /) -> int:
        if not self._chunk:
            chunks = self._chunks
            self._chunk = interruptibly(lambda _: next(chunks, memoryview(b"")))
        size = copy_bytes(out, self._chunk)
        self._chunk = self._chunk[size:]
        return size

    def interrupt(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.interrupt()
        self._chunks = iter(())


def _validators(meta: Mapping[str, Any]) -> tuple[str, int]:
    """Listings and replies quote a tag differently, and only listings have parts of a second."""
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    return tag, int(meta["last_modified"].timestamp())


def _blocks(chunks: ByteChunks, start: int, stop: int) -> Iterator[tuple[int, memoryview]]:
    chunk = memoryview(b"")
    for at in range(start, stop, BLOCK_BYTES):
        block, filled = native.shareable(np.empty(min(BLOCK_BYTES, stop - at), np.uint8).data), 0
        while filled < len(block):
            chunk = chunk or next(chunks)
            size = copy_bytes(block, chunk, filled)
            chunk, filled = chunk[size:], filled + size
        yield at, block
