"""Telling plain, GZIP and ZLIB files apart, and inflating them strictly."""

import zlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ... import native
from ...codec import framing
from ...codec.arrays import copy_bytes
from ...threads import IS_FREE_THREADED
from ..filesystems.base import ByteStream

Compression = Literal["gzip", "zlib"] | None

WINDOW_BITS = {"gzip": 31, "zlib": 15}
HEAD_BYTES = 4096
# Of one call's output, so that its buffer is reused, and is still in the cache when it is copied.
# With no GIL, CPython can leave tens of MB of larger freed objects waiting for reuse.
_MOST_INFLATED_BYTES = (15 if IS_FREE_THREADED else 256) << 10


class CompressionError(Exception):
    """The compressed stream is damaged or cut."""


def checked_compression(name: object, auto: bool) -> Any:
    """The compression that a user means. TensorFlow's spellings work too."""
    choices: dict[object, str | None] = {"gzip": "gzip", "zlib": "zlib", "none": None, "": None}
    if auto:
        choices["auto"] = "auto"
    if name is not None and (not isinstance(name, str) or name.lower() not in choices):
        allowed = '"auto", None' if auto else "None"
        raise ValueError(f'compression must be {allowed}, "gzip" or "zlib", not {name!r}')
    return None if name is None else choices[name.lower()]


def detect(head: bytes) -> Compression:
    """Judges a file by its first bytes. What is nothing known counts as a damaged plain file."""
    # A first length can look like either magic number, so the header's CRC goes first.
    if framing.checked_length(head) is not None:
        return None
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if len(head) < 2 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return None
    could_be_length = len(head) >= framing.FRAME_BYTES and head[4:8].count(0) >= 3
    if not could_be_length or _inflated_header(head, "zlib") == b"":
        return "zlib"
    return "zlib" if starts_like_tfrecord(head, "zlib") else None


def starts_like_tfrecord(head: bytes, compression: Compression) -> bool:
    start = _inflated_header(head, compression) if compression else head
    return start is not None and framing.checked_length(start) is not None


def _inflated_header(head: bytes, compression: str) -> bytes | None:
    """The first 12 bytes or fewer, which may be spread over members. None if it is damaged."""
    start = b""
    while head and len(start) < framing.HEADER_BYTES:
        member = zlib.decompressobj(WINDOW_BITS[compression])
        try:
            start += member.decompress(head, framing.HEADER_BYTES - len(start))
        except zlib.error:
            return None
        head = member.unused_data
    return start


class InflatingStream:
    """Reads every member, and requires each one's end marker and checksum.

    isal does the work. It drops what it inflated in a call that fails, so then zlib goes over the
    file again and gives every byte up to the fault.
    """

    def __init__(
        self,
        source: ByteStream,
        compression: str,
        chunk_bytes: int,
        reopen: Callable[[], ByteStream] | None,
    ) -> None:
        from isal import igzip_lib

        self._isal: Any = igzip_lib
        self._is_replay = False
        self._source = source
        self._compression = compression
        self._reopen = reopen
        # Not a bytearray, which a Python with no GIL keeps in the heap of the thread that made it.
        self._chunk = native.shareable(np.empty(chunk_bytes, "B").data)
        self._input: bytes | memoryview = b""
        self._member: Any = None
        self._ready = memoryview(b"")
        self._given = 0
        self._inflated = 0
        self._failure: str | None = None

    def readinto(self, out: memoryview, /) -> int:
        while self._failure is None and not self._ready:
            if self._member is None:
                if not self._input and not self._refill():
                    return 0
                self._member = self._new_member()
            fresh = self._inflate(min(len(out), _MOST_INFLATED_BYTES))
            self._inflated += len(fresh)
            # After a replay's start, pass over what was given before.
            if self._inflated > self._given:
                self._ready = native.shareable(memoryview(fresh))[self._given - self._inflated :]
                self._given = self._inflated
        if not self._ready:
            raise CompressionError(f"the {self._compression.upper()} stream {self._failure}")
        size = copy_bytes(out, self._ready)
        self._ready = self._ready[size:] or memoryview(b"")
        return size

    def close(self) -> None:
        self._source.close()

    def _refill(self) -> bool:
        self._input = self._chunk[: self._source.readinto(self._chunk)]
        return bool(self._input)

    def _new_member(self) -> Any:
        if self._is_replay:
            return zlib.decompressobj(WINDOW_BITS[self._compression])
        # isal's own interface allocates each output once, where its zlib-like one grows it.
        is_gzip = self._compression == "gzip"
        return self._isal.IgzipDecompressor(
            self._isal.DECOMP_GZIP if is_gzip else self._isal.DECOMP_ZLIB
        )

    def _inflate(self, most: int) -> bytes:
        before = self._member.copy() if self._is_replay else None
        try:
            fresh: bytes = self._member.decompress(self._input, most)
        except (zlib.error, self._isal.IsalError) as error:
            if before is not None:
                self._failure = f"is damaged, or other data follows it ({error})"
                return _salvage(before, self._input)
            self._replay("is damaged, or other data follows it")
            return b""
        if self._member.eof:
            self._input, self._member = self._member.unused_data, None
            return fresh
        # isal keeps the input that it has not used.
        self._input = self._member.unconsumed_tail if self._is_replay else b""
        if not fresh and not self._input and not self._refill():
            self._replay("is cut short: it has no end marker")
        return fresh

    def _replay(self, failure: str) -> None:
        if self._is_replay or self._reopen is None:
            self._failure = failure
            return
        self._source.close()
        self._is_replay, self._source = True, self._reopen()
        self._input, self._member, self._inflated = b"", None, 0


def _salvage(member: Any, data: bytes | memoryview) -> bytes:
    """What `data` inflates to before its fault."""
    parts = []
    try:
        for at in range(len(data)):
            parts.append(member.decompress(data[at : at + 1]))
    except zlib.error:
        pass
    return b"".join(parts)
