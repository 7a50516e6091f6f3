"""The cache's entries for lengths, and for values derived from them.

See `docs/contributing/formats.md`.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...codec import framing
from ...codec.arrays import Array
from ..filesystems.base import File
from .index_file import BadIndex, pack_header, read_header

VERSION = 1
LENGTH = np.dtype("<i4")
# In place of a length. Each mark from DAMAGED downwards has one of the header's `causes`.
LACKS_KEY, DAMAGED = -1, -2

_MAGIC, _DERIVED_MAGIC = b"PFDLENGS", b"PFDDERIV"


class LengthTotals(NamedTuple):
    """Of some records' lengths."""

    records: int
    values: int
    longest: int
    faults: int  # records with a mark
    lacking: int  # those of them that are sound, but lack the key
    crc: int  # of the lengths with their marks

    @classmethod
    def of(cls, lengths: Array) -> "LengthTotals":
        return cls(
            len(lengths),
            int(lengths.sum(dtype=np.int64, where=lengths > 0)),
            int(lengths.max(initial=0)),
            int(np.count_nonzero(lengths < 0)),
            int(np.count_nonzero(lengths == LACKS_KEY)),
            crc_of(lengths),
        )


class LengthFileHeader(NamedTuple):
    key: str
    name: str
    size: int
    fingerprint: str
    file_version: str
    in_lists: bool  # some of the lengths are those of a feature list
    causes: list[str]  # of the marks -1, -2 and so on
    totals: LengthTotals


def crc_of(lengths: Array) -> int:
    return framing.crc32c(_bytes_of(lengths))


def serialise(header: LengthFileHeader, lengths: Array) -> Iterator[bytes | memoryview]:
    yield pack_header(_MAGIC, VERSION, header._asdict() | {"totals": header.totals._asdict()})
    yield _bytes_of(lengths)


def read_lengths_header(file: File) -> tuple[LengthFileHeader, int]:
    """Also gives where the lengths start."""
    text, position = read_header(file, _MAGIC, VERSION)
    try:
        fields = json.loads(text)
        header = LengthFileHeader(**fields | {"totals": LengthTotals(**fields["totals"])})
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BadIndex("its header is malformed") from None
    totals = header.totals
    if (
        list(map(type, header)) != [str, str, int, str, str, bool, list, LengthTotals]
        or any(type(cause) is not str for cause in header.causes)
        or any(type(number) is not int or not 0 <= number < 2**63 for number in totals)
        or not totals.lacking <= totals.faults <= totals.records
        or not totals.longest <= totals.values <= totals.longest * (totals.records - totals.faults)
    ):
        raise BadIndex("its header is malformed")
    if position + LENGTH.itemsize * totals.records != file.size:
        raise BadIndex("it is cut short, or has bytes to spare")
    return header, position


def read_lengths(file: File) -> tuple[LengthFileHeader, Array]:
    header, position = read_lengths_header(file)
    lengths = read_unchecked(file, position, 0, header.totals.records)
    if LengthTotals.of(lengths) != header.totals or lengths.min(initial=0) < -len(header.causes):
        raise BadIndex("its lengths are not those that its header describes")
    return header, lengths


def read_unchecked(file: File, position: int, start: int, stop: int) -> Array:
    size = LENGTH.itemsize
    return np.frombuffer(file.read(position + size * start, size * (stop - start)), LENGTH)


def serialise_derived(name: str, origin: LengthTotals, value: Any) -> list[bytes]:
    fields = {"name": name, "origin": origin._asdict(), "value": value}
    return [pack_header(_DERIVED_MAGIC, VERSION, fields)]


def read_derived(file: File, name: str, origin: LengthTotals) -> Any:
    """The value, if it was derived under this name from these lengths."""
    text, position = read_header(file, _DERIVED_MAGIC, VERSION)
    try:
        fields = json.loads(text)
        if (fields["name"], fields["origin"], position) == (name, origin._asdict(), file.size):
            return fields["value"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BadIndex("its header is malformed") from None
    raise BadIndex("it was derived from other lengths")


def _bytes_of(lengths: Array) -> memoryview:
    return np.ascontiguousarray(lengths, LENGTH).view(np.uint8).data
