"""The keys and sizes in an Example that is too large to parse, from one pass over its chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from .example import BYTES, FLOAT, INT, UNSET, StoredName
from .specs import MAX_FEATURES

# Enough of an image file for its header.
HEAD_BYTES = 64 << 10

# Of a list's strings or steps. The others are taken to be like these.
_MOST_ITEMS_WALKED = 2000
_COUNTED_BYTES = 256 << 10
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Outline(NamedTuple):
    """Of one feature, or of all the steps of a feature list."""

    kind: int = UNSET
    values: int = 0
    nbytes: int = 0
    steps: int = 1
    most_values: int = 0  # in one step
    head: bytes = b""  # of the first string
    is_exact: bool = True  # whether a parser would find the same kind and counts


class _NotAnExample(Exception):
    pass


def outline(size: int, chunks: Iterable[memoryview]) -> dict[StoredName, Outline] | None:
    """None if it is plainly no Example. It is less strict than a parser, and less exact."""
    return _walk(_WireReader(chunks), size, {1: _feature, 2: _steps})


def stored_names_in(payload: memoryview) -> list[StoredName]:
    readers = dict.fromkeys((1, 2), lambda wire, end: Outline())
    return list(_walk(_WireReader([payload]), len(payload), readers) or ())


def _walk(
    wire: "_WireReader", size: int, readers: Mapping[int, Callable[["_WireReader", int], Outline]]
) -> dict[StoredName, Outline] | None:
    """`readers` are for the values of field 1, the features, and field 2, the feature lists."""
    found: dict[StoredName, Outline] = {}
    entries = 0
    try:
        for number, _, end in wire.fields(size, most=_MOST_ITEMS_WALKED):
            if number not in readers:
                continue
            for _, _, entry_end in wire.fields(end, most=MAX_FEATURES + 1 - entries):
                key, value = _entry(wire, entry_end, readers[number])
                # Only the first few heads are kept, so that they take little room.
                found[StoredName(key, number == 2)] = (
                    value if entries < 16 else value._replace(head=b"")
                )
                entries += 1
    except (_NotAnExample, UnicodeDecodeError):
        return None
    if wire.has_skipped:
        return {name: value._replace(is_exact=False) for name, value in found.items()}
    return found


class _WireReader:
    def __init__(self, chunks: Iterable[memoryview]) -> None:
        self.at = 0
        self.has_skipped = False  # fields, for being too many
        self._chunks = iter(chunks)
        self._chunk = memoryview(b"")

    def until(self, end: int) -> Iterator[memoryview]:
        while self.at < end:
            if not self._chunk:
                if (chunk := next(self._chunks, None)) is None:
                    raise _NotAnExample
                self._chunk = chunk
            size = min(end - self.at, len(self._chunk), _COUNTED_BYTES)
            part, self._chunk = self._chunk[:size], self._chunk[size:]
            self.at += size
            yield part

    def read(self, end: int) -> bytes:
        """Up to `end`, but no more than a head."""
        return b"".join(self.until(min(end, self.at + HEAD_BYTES)))

    def fields(self, end: int, most: int) -> Iterator[tuple[int, int, int]]:
        """Each one's number, wire type and end. A varint is already read, and the others not."""
        for _ in range(most):
            if self.at >= end:
                return
            number, form = divmod(self._varint(), 8)
            if not number or form not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
                raise _NotAnExample
            size = _FIXED_BYTES.get(form) or self._varint() * (form == _DELIMITED)
            if (stop := self.at + size) > end:
                raise _NotAnExample
            yield number, form, stop
            for _ in self.until(stop):
                pass
        self.has_skipped |= self.at < end

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            [byte] = self.read(self.at + 1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise _NotAnExample


def _entry(
    wire: _WireReader, end: int, read: Callable[[_WireReader, int], Outline]
) -> tuple[str, Outline]:
    key, value = "", Outline()
    for number, _, stop in wire.fields(end, most=8):
        if number == 1:
            key = wire.read(stop).decode()
        elif number == 2:
            is_first = value == Outline()  # a parser would merge them
            value = read(wire, stop)
            value = value._replace(is_exact=value.is_exact and is_first)
    return key, value


def _feature(wire: _WireReader, end: int) -> Outline:
    found = Outline()
    for kind, _, list_end in wire.fields(end, most=8):
        if kind not in (BYTES, FLOAT, INT):
            continue
        start, count, head = wire.at, 0, b""
        for _, form, stop in wire.fields(list_end, _MOST_ITEMS_WALKED):
            if kind == BYTES or form != _DELIMITED:
                head = head if count else wire.read(stop)
                count += 1
            elif kind == FLOAT:
                count += (stop - wire.at) // 4
            else:
                parts = (np.frombuffer(part, np.uint8) for part in wire.until(stop))
                count += sum(int(np.count_nonzero(part < 128)) for part in parts)
        count = count * (list_end - start) // max(1, wire.at - start)
        found = Outline(kind, count, list_end - start, 1, count, head, found.kind == UNSET)
    return found


def _steps(wire: _WireReader, end: int) -> Outline:
    start, first, steps, values, most = wire.at, Outline(), 0, 0, 0
    is_exact = True
    for _, _, stop in wire.fields(end, _MOST_ITEMS_WALKED):
        step = _feature(wire, stop)
        first = step if first.kind == UNSET else first
        is_exact &= step.is_exact and step.kind == first.kind != UNSET
        steps, values, most = steps + 1, values + step.values, max(most, step.values)
    scale = (end - start) / max(1, wire.at - start)
    return Outline(
        first.kind,
        round(values * scale),
        end - start,
        round(steps * scale),
        most,
        first.head,
        is_exact,
    )
