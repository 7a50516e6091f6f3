"""What a source's records weigh, stored and decoded. It is asked only when `memory` seems short."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...codec.arrays import Array, BufferPool
from ...codec.columns.base import Column, FeatureSizes
from ...codec.columns.cells import CellFinder
from ...codec.columns.sizes import sizes_of_cells, sizes_of_outline
from ...codec.example import StoredName
from ...codec.framing import FRAME_BYTES
from ...codec.outline import Outline, outline
from ...codec.records import RECORD_OVERHEAD, SIZE, Records
from ...errors import DataError
from ...order.spans import Span
from ...storage.sources.base import RecordSource
from ...storage.tfrecord.reader import ReadOptions, is_skimmed

_SMALLEST_BLOCK, _LARGEST_BLOCK = 256 << 10, 2 << 20
_MOST_KEPT_RECORDS, _STRETCH_RECORDS = 1 << 17, 512
_MOST_NUMBERS_A_READ = 4096
_MOST_CELLS = 1 << 15


class _TimeUp(Exception):
    pass


class RecordWeights:
    """Each record's stored and decoded bytes, in order. Of very many, the heaviest stretches."""

    def __init__(self) -> None:
        self.count = 0
        self.totals = np.zeros(2)
        self._kept = [np.empty((0, 2), np.float32)]
        self._kept_count = 0

    @property
    def kept(self) -> Array:
        self._kept = [np.concatenate(self._kept)]
        return self._kept[0]

    def add(self, stored: Array, decoded: Array) -> None:
        pairs = np.empty((len(stored), 2), np.float32)
        pairs[:, 0], pairs[:, 1] = stored + RECORD_OVERHEAD, decoded
        self.count += len(pairs)
        self.totals += pairs.sum(axis=0, dtype=float)
        self._kept.append(pairs)
        self._kept_count += len(pairs)
        if self._kept_count > _MOST_KEPT_RECORDS:
            kept = self.kept
            whole = len(kept) // _STRETCH_RECORDS * _STRETCH_RECORDS
            stretches = kept[:whole].reshape(-1, _STRETCH_RECORDS, 2)
            heaviest = np.argsort(stretches.sum(axis=(1, 2)))[len(stretches) // 2 :]
            self._kept = [stretches[np.sort(heaviest)].reshape(-1, 2), kept[whole:].copy()]
            self._kept_count = sum(map(len, self._kept))


class Survey:
    """It reads records for `seconds` at most. The sizes of the others come from stored offsets."""

    def __init__(
        self, source: RecordSource, columns: list[Column], memory: int, seconds: float
    ) -> None:
        self.weights = RecordWeights()
        self.is_whole = True  # whether every record's weight is known
        self._source = source
        self._columns = columns
        self._varying = [column for column in columns if column.varies]
        self._stored_names = list(
            dict.fromkeys(name for column in self._varying for name in column.stored_names)
        )
        self._finder = CellFinder(self._stored_names)
        self._factors: dict[str, tuple[int, ...]] = {}
        self._block_bytes = max(_SMALLEST_BLOCK, min(memory // 16, _LARGEST_BLOCK))
        self._pool = BufferPool()
        self._outline: dict[StoredName, Outline] = {}
        self._deadline = time.monotonic() + seconds
        if source.file_count:
            self._survey_files(seconds / 2)
        else:
            self._survey_numbers()

    @property
    def row_bytes(self) -> int:
        """What every row of a batch takes, if one of them is the longest there is."""
        return sum(math.prod(self._factors.get(c.name, [c.row_bytes])) for c in self._columns)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        """As the readers' allocator, it ends even a long search past damage in time."""
        self._check_time()
        return self._pool.empty(shape, dtype)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _TimeUp

    def _survey_files(self, seconds_for_offsets: float) -> None:
        file, first = 0, 0
        try:
            for file in range(self._source.file_count):
                first = self.weights.count
                self._check_time()
                if self._varying or self._add_stored_sizes(file, 0, 0) is None:
                    for stored, decoded in self._weigh_span(Span(file)):
                        self.weights.add(stored, decoded)
        except (_TimeUp, OSError):
            self.is_whole = False
            self._deadline += seconds_for_offsets
            with contextlib.suppress(_TimeUp, OSError):
                self._guess_from_offsets(file, self.weights.count - first)

    def _guess_from_offsets(self, first_file: int, first_record: int) -> None:
        stored, decoded = self.weights.totals
        largest = 0
        for file in range(first_file, self._source.file_count):
            start = first_record if file == first_file else 0
            size, record = self._add_stored_sizes(file, start, decoded / (stored or 1)) or (0, 0)
            if self._varying and size > 1.1 * largest:  # which is likely to set the padding
                largest = size
                list(self._weigh_span(Span(file, record, record + 1)))

    def _add_stored_sizes(self, file: int, start: int, ratio: float) -> tuple[int, int] | None:
        """Returns the largest size and its record's number, or None if none are stored."""
        self._check_time()
        if (offsets := self._source.stored_offsets(file)) is None:
            return None
        largest = 0, 0
        for at in range(start, len(offsets) - 1, _MOST_KEPT_RECORDS // 4):
            self._check_time()
            sizes = np.diff(offsets[at : at + _MOST_KEPT_RECORDS // 4 + 1]) - FRAME_BYTES
            self.weights.add(sizes, sizes * ratio)
            largest = max(largest, (int(sizes.max()), at + int(sizes.argmax())))
        return largest

    def _weigh_span(self, span: Span) -> Iterator[tuple[Array, Array]]:
        def on_skim(size: int, chunks: Iterator[memoryview]) -> None:
            self._outline = (outline(size, chunks) if self._stored_names else None) or {}

        options = ReadOptions(self._block_bytes, self, most_held_bytes=0, on_skim=on_skim)
        reader = self._source.read_span(span, options, 2 * self._block_bytes)
        # No run gets past such an error either.
        with contextlib.closing(reader), contextlib.suppress(DataError):
            while not reader.is_done:
                if is_skimmed(records := reader.read()):
                    stored = records.refs[:, SIZE]
                    found = {
                        stored_name: sizes_of_outline(
                            self._outline.get(stored_name), stored_name.in_lists
                        )
                        for stored_name in self._stored_names
                    }
                    yield stored, self._decoded_bytes(stored, found)
                else:
                    yield from self._weigh(records, {})

    def _survey_numbers(self) -> None:
        total, start, count = self._source.total(), 0, 1
        try:
            while start < total:
                numbers = np.arange(start, min(start + count, total))
                self._check_time()
                records, left_out = self._source.read_outlines(numbers, self._pool)
                for stored, decoded in self._weigh(records, left_out):
                    self.weights.add(stored, decoded)
                start += count
                fitting = self._block_bytes * len(records) // records.nbytes
                most = min(_MOST_NUMBERS_A_READ, self._source.costs().most_numbers_a_read)
                count = max(1, min(2 * count, fitting, most))
        except (_TimeUp, DataError, OSError):
            self.is_whole = False

    def _weigh(
        self, records: Records, left_out: dict[StoredName, Array]
    ) -> Iterator[tuple[Array, Array]]:
        """A damaged record weighs nothing."""
        step = 1 + _MOST_CELLS // (1 + len(self._stored_names))
        for start in range(0, len(records), step):
            rows = np.arange(start, min(start + step, len(records)))
            stored, decoded = np.zeros((2, len(rows)), np.int64)
            is_sound = records.refs[rows, SIZE] >= 0
            if len(sound := rows[is_sound]):
                sizes = records.refs[sound, SIZE] + sum(more[sound] for more in left_out.values())
                found = {}
                for stored_name, cells in self._finder.find(records[sound])[0].items():
                    found[stored_name] = each = sizes_of_cells(cells, stored_name.in_lists)
                    if stored_name in left_out:
                        found[stored_name] = each._replace(
                            nbytes=each.nbytes + left_out[stored_name][sound]
                        )
                stored[is_sound], decoded[is_sound] = sizes, self._decoded_bytes(sizes, found)
            yield stored, decoded

    def _decoded_bytes(self, stored: Array, found: dict[StoredName, FeatureSizes]) -> Array:
        decoded = np.zeros(len(stored), np.int64)
        for column in self._varying:
            name = column.stored_name
            sizes = found[name] if name else FeatureSizes(stored, stored, stored)
            own, factors = column.weigh(sizes._replace(companions=found))
            decoded += own
            earlier = self._factors.get(column.name, factors)
            self._factors[column.name] = tuple(map(max, earlier, factors))
        return decoded
