"""Reads a little of a file, in bounded time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...codec.arrays import Array
from ...codec.records import Records
from .reader import ReadOptions, Span, SpanReader

SEARCH_BYTES = 16 << 20
_BLOCK_BYTES = 256 << 10


class _Ration:
    """Cuts short the search for the next record after damage, which could go on for a terabyte."""

    def __init__(self, span: Span) -> None:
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


def browse(span: Span) -> Iterator[Records]:
    """A file's blocks, each in bounded time. It may give up after a damaged record."""
    ration = _Ration(span)
    for records in ration.reader:
        yield records
        if ration.is_spent:
            ration.reader.close()
        ration.left = SEARCH_BYTES
