"""Reads a little of a file: for the Loader's sample, for inference, and for the tools."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...codec.arrays import Array
from ...codec.framing import FRAME_BYTES
from ...codec.records import SIZE, Records
from .reader import ReadOptions, ShardSpan, SpanReader

SEARCH_BYTES = 16 << 20
_BLOCK_BYTES = 256 << 10


class FirstRecords:
    """The records that start in the first `most_bytes`, however the blocks fall.

    Saved orders and inferred features depend on this rule.
    """

    def __init__(self, blocks: Iterable[Records], most_bytes: int) -> None:
        self.is_all = False  # whether the blocks ended first
        self._blocks = blocks
        self._most_bytes = most_bytes

    def __iter__(self) -> Iterator[Records]:
        taken = 0
        for records in self._blocks:
            ends = taken + np.cumsum(records.refs[:, SIZE] + FRAME_BYTES)
            yield records[: int(np.searchsorted(ends, self._most_bytes)) + 1]
            if (taken := int(ends[-1])) >= self._most_bytes:
                return
        self.is_all = True


class _SearchLimit:
    """Cuts short the search for the next record after damage, which could go on for a terabyte."""

    def __init__(self, span: ShardSpan) -> None:
        self.left = SEARCH_BYTES
        self.is_spent = False
        options = ReadOptions(block_bytes=_BLOCK_BYTES, allocator=self, admit=self._admit)
        self.reader = SpanReader(span, options)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        self.left -= shape[0]
        if self.left < 0:
            self.is_spent = True
            self.reader.interrupt()
        return np.empty(shape, dtype)

    def _admit(self, record_bytes: int) -> None:
        self.left += 4 * record_bytes


def browse(span: ShardSpan) -> Iterator[Records]:
    """A file's blocks, each in bounded time. It may give up after a damaged record."""
    limit = _SearchLimit(span)
    for records in limit.reader:
        yield records
        if limit.is_spent:
            limit.reader.close()
        limit.left = SEARCH_BYTES
