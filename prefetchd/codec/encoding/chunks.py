"""A checked batch as framed records, a bounded chunk at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import native
from .. import framing
from ..arrays import Allocator, Array
from .checking import CheckedBatch, CheckedColumn
from .familiar import special_objects
from .input_column import OBJECTS

CHUNK_BYTES = 4 << 20


class FramedChunk(NamedTuple):
    """Framed records end to end. Its memory is its own, for as long as it is kept."""

    data: memoryview
    offsets: Array  # where each record starts, and the last one ends


def framed_chunks(
    batch: CheckedBatch, most_bytes: int = CHUNK_BYTES, allocator: Allocator = np
) -> Iterator[FramedChunk]:
    """Every row in order. Only a chunk of one record may have more than `most_bytes`."""
    start = 0
    while start < batch.rows:
        stop, room = batch.rows_within(start, most_bytes)
        if native.enabled():
            yield _native_chunk(batch, start, stop, allocator.empty((room,), np.dtype(np.uint8)))
        else:
            records = list(map(framing.frame, batch.payloads(start, stop)))
            yield FramedChunk(memoryview(b"".join(records)), np.cumsum([0, *map(len, records)]))
        start = stop


def _native_chunk(batch: CheckedBatch, start: int, stop: int, room: Array) -> FramedChunk:
    columns = tuple(
        (column.key, column.name.in_lists, _described(column, start, stop))
        for column in batch.columns
    )
    offsets = np.zeros(stop - start + 1, np.int64)
    if not native.ext.encode_rows(columns, room, offsets[1:], special_objects()):
        raise ValueError("the batch's values changed while it was being written")
    return FramedChunk(room[: offsets[-1]].data, offsets)


def _described(column: CheckedColumn, start: int, stop: int) -> Any:
    part = column.column.part(start, stop)
    if part.kind == OBJECTS:
        return part.row_values(), column.holds_strings, column.message
    part = part.as_stored()
    missing = None if part.missing is None else np.ascontiguousarray(part.missing, bool)
    return part.kind, part.values, part.width, part.offsets, part.steps, missing
