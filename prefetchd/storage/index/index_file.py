"""The index format: a Writer's metadata and the cache's entries.

`docs/contributing/formats.md` defines it.
"""

import json
import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from ...codec import framing
from ...codec.arrays import Array
from ..filesystems.base import File
from ..filesystems.local import Descriptor, LocalFile
from ..tfrecord.compression import Compression

VERSION = 1
SUFFIX = ".prefetchd"
MAX_HEADER_BYTES = 256 << 20

_MAGIC = b"PFDINDEX"
_PREAMBLE = struct.Struct("<8sIII4x")  # magic, version, the header's size and its CRC
_FIRST_READ_BYTES = 4096
_MAPPED_BYTES = 16 << 10
_FETCHED_WHOLE_BYTES = 64 << 10


class BadIndex(Exception):
    """An index cannot be used. That costs a scan, never a wrong record."""


class ShardFacts(NamedTuple):
    """A file, and where its records start, followed by where the last one ends."""

    name: str
    size: int
    fingerprint: str
    compression: Compression
    offsets: Array


class StoredOffsets:
    """One shard's offsets, left in their file until they are wanted."""

    def __init__(self, file: File, position: int, count: int, crc: int, end: int | None) -> None:
        self._file = file
        self._end = end  # a plain file's size
        self._position = position
        self._size = 8 * (count + 1)
        self._crc = crc
        self._checked = False
        self._kept: Array | None = None

    def load(self, check: bool = True) -> Array:
        """Mapped, if large and local: let go of it soon, since it holds a descriptor."""
        offsets = self._kept
        if offsets is None:
            offsets = np.frombuffer(self._bytes(), "<i8")
        if (check or self._file.is_remote) and not self._checked:
            if framing.crc32c(offsets.data.cast("B")) != self._crc:
                raise BadIndex("its offsets fail their CRC")
            if offsets[0] != 0 or self._end not in (None, offsets[-1]) or not _ascending(offsets):
                raise BadIndex("its offsets do not run from the file's start to its end")
            self._checked = True
        if self._file.is_remote:
            self._kept = offsets
        return offsets

    @property
    def place(self) -> tuple[File, int]:
        """The index file, and where in it the table starts."""
        return self._file, self._position

    def peek(self, record: int) -> tuple[int, int] | None:
        """A record's start and end, unchecked, if that saves fetching a long table."""
        is_long = self._file.is_remote and self._size > _FETCHED_WHOLE_BYTES
        if not is_long or self._kept is not None or 8 * (record + 1) >= self._size:
            return None
        start, stop = struct.unpack("<2q", self._file.read(self._position + 8 * record, 16))
        return (start, stop) if 0 <= start < stop else None

    def _bytes(self) -> bytes | memoryview:
        if not isinstance(self._file, LocalFile) or self._size < _MAPPED_BYTES:
            return self._file.read(self._position, self._size)
        skip = self._position % mmap.ALLOCATIONGRANULARITY
        with closing(Descriptor(self._file)) as opened:
            start, size = self._position - skip, skip + self._size
            return memoryview(mmap.mmap(opened.fd, size, prot=mmap.PROT_READ, offset=start))[skip:]


class IndexEntry(NamedTuple):
    size: int
    fingerprint: str
    compression: Compression
    records: int
    offsets: StoredOffsets
    is_presumed: bool = False  # only samples say that the file is still the one that was scanned


class IndexFile(NamedTuple):
    entries: dict[str, IndexEntry]
    header: dict[str, Any]


def serialise(shards: Sequence[ShardFacts], **more: Any) -> Iterator[bytes | memoryview]:
    tables = [np.ascontiguousarray(shard.offsets, "<i8").data.cast("B") for shard in shards]
    described = [
        {
            "name": shard.name,
            "size": shard.size,
            "fingerprint": shard.fingerprint,
            "compression": shard.compression,
            "records": len(shard.offsets) - 1,
            "offsets_crc": framing.crc32c(table),
        }
        for shard, table in zip(shards, tables, strict=True)
    ]
    yield pack_header(_MAGIC, VERSION, {**more, "shards": described})
    yield from tables


def pack_header(magic: bytes, version: int, header: dict[str, Any]) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return _PREAMBLE.pack(magic, version, len(text), framing.crc32c(text)) + text


def read_header(file: File, magic: bytes, known_version: int) -> tuple[bytes, int]:
    """Its checked text, and where the tables start."""
    if file.is_pipe:
        raise BadIndex("it is not a regular file")
    start = file.read(0, _FIRST_READ_BYTES)
    if len(start) < _PREAMBLE.size or not start.startswith(magic):
        raise BadIndex("it is not an index")
    _, version, header_bytes, crc = _PREAMBLE.unpack_from(start)
    if version != known_version:
        raise BadIndex(f"its format is version {version}, and this release reads {known_version}")
    position = _PREAMBLE.size + header_bytes
    if position > file.size:
        raise BadIndex("it is cut short")
    if header_bytes > MAX_HEADER_BYTES:
        raise BadIndex(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
    if position > len(start):
        start += file.read(len(start), position - len(start))
    text = start[_PREAMBLE.size : position]
    if framing.crc32c(text) != crc:
        raise BadIndex("its header fails its CRC")
    return text, position


def read_index(file: File) -> IndexFile:
    text, position = read_header(file, _MAGIC, VERSION)
    entries = {}
    try:
        header = json.loads(text)
        for shard in header.pop("shards"):
            name, records, compression = shard["name"], shard["records"], shard["compression"]
            if type(name) is not str or type(records) is not int or records < 0:
                raise ValueError(shard)
            if compression not in (None, "gzip", "zlib"):
                raise ValueError(shard)
            if type(shard["size"]) is not int or (
                not records and not compression and shard["size"]
            ):
                raise ValueError(shard)
            end = None if compression else shard["size"]
            offsets = StoredOffsets(file, position, records, shard["offsets_crc"], end)
            entries[name] = IndexEntry(
                shard["size"], shard["fingerprint"], compression, records, offsets
            )
            position += 8 * (records + 1)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise BadIndex("its header is malformed") from None
    if position != file.size:
        raise BadIndex("it is cut short, or has bytes to spare")
    return IndexFile(entries, header)


def _ascending(offsets: Array) -> bool:
    step = 1 << 20
    chunks = (offsets[at : at + step + 1] for at in range(0, len(offsets), step))
    return all((chunk[1:] > chunk[:-1]).all() for chunk in chunks)
