"""Reads a little of a file: for the Loader's sample, for inference, and for the tools."""

import contextlib
import sys
from collections.abc import Iterator

import numpy as np

from ...codec.framing import FRAME_BYTES
from ...codec.records import SIZE, Records
from .reader import ReadOptions, ShardSpan, SpanReader

# For a quick look. The search for the next record after damage could go on for a terabyte.
BROWSING = ReadOptions(block_bytes=256 << 10, most_searched_bytes=16 << 20)


class FirstRecords:
    """The records that start in a span's first `most_bytes`, however the blocks fall.

    Saved orders and inferred features depend on this rule.
    """

    def __init__(
        self, span: ShardSpan, options: ReadOptions, most_bytes: int = sys.maxsize
    ) -> None:
        self.is_all = False  # whether the reading ended first
        self._reader = SpanReader(span, options)
        self._most_bytes = most_bytes

    def __iter__(self) -> Iterator[Records]:
        taken = 0
        with contextlib.closing(self._reader):
            for records in self._reader:
                ends = taken + np.cumsum(records.refs[:, SIZE] + FRAME_BYTES)
                yield records[: int(np.searchsorted(ends, self._most_bytes)) + 1]
                if (taken := int(ends[-1])) >= self._most_bytes:
                    return
        self.is_all = True
