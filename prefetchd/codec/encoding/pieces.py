"""A checked batch as framed records, a bounded piece at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import framing
from ..arrays import Allocator, Array
from .checking import CheckedBatch

PIECE_BYTES = 4 << 20


class Piece(NamedTuple):
    """Framed records end to end. Its memory is its own, for as long as it is kept."""

    data: memoryview
    offsets: Array  # where each record starts, and the last one ends


def framed_pieces(
    batch: CheckedBatch, most_bytes: int = PIECE_BYTES, allocator: Allocator = np
) -> Iterator[Piece]:
    """Every row in order. Only a piece of one record may have more than `most_bytes`."""
    start = 0
    while start < batch.rows:
        stop, _ = batch.rows_within(start, most_bytes)
        records = list(map(framing.frame, batch.payloads(start, stop)))
        yield Piece(memoryview(b"".join(records)), np.cumsum([0, *map(len, records)]))
        start = stop
