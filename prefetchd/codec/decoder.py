"""Records to batches."""

import collections
import difflib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .. import native
from ..errors import DataError
from . import example
from .arrays import Allocator, Array, Batch
from .columns.base import MISSING, Column, Mapper, Rows, UnfitRows, filled
from .columns.by_spec import column_for
from .columns.cells import CELL_WIDTH, NO_CELLS, CellFinder, Cells, NativeCells, native_field
from .columns.names import check_names
from .example import StoredName
from .records import SIZE, Records
from .specs import Features, as_source
from .summary import widened

_BOOL = np.dtype(bool)
_PLAIN_AS_STEPS = (
    "without FeatureList, as it is a plain feature, or cut it into steps with a FeatureList "
    "that has no allow_missing, default, Ragged or Padded"
)
_MOST_KEYS_SHOWN = 50


class DecodedBatch(NamedTuple):
    batch: Batch
    # The records left out of `batch`, or masked in it, in order.
    faults: Sequence[DataError] = ()


class Decoder:
    """Builds batches, on any number of threads at once.

    One native call parses several batches. A batch with anything amiss is built again by
    `_decode_carefully`, which writes the error messages, with or without the C extension.
    """

    # Whether each block must say which source of a Mix it came from.
    needs_sources = False
    can_detach = False

    def __init__(
        self,
        features: Features,
        pad_to: int | None = None,
        inferred: bool = False,
        columns: list[Column] | None = None,
    ) -> None:
        """`columns` stand in for those of the `features`, where rows are not records."""
        self.features = features
        self.columns = columns or [column_for(name, spec) for name, spec in features.items()]
        by_name = {column.name: column for column in self.columns}
        for column in self.columns:
            column.link(by_name)
        self._pad_to = pad_to
        self._inferred = inferred
        # Puts features as the user would give them, for advice.
        self.shown: Callable[[Features], Features] = dict
        check_names(features, self.columns, ["valid"] * bool(pad_to))
        readers = collections.Counter(
            stored_name for column in self.columns for stored_name in column.stored_names
        )
        self._finder = CellFinder(list(readers))
        self._direct = {
            column.name: column.direct
            for column in self.columns
            if column.direct and column.stored_name and readers[column.stored_name] == 1
            if self._may_be_direct(column)
        }
        others = [column for column in self.columns if column.name not in self._direct]
        self._cell_stored_names = list(
            dict.fromkeys(name for column in others for name in column.stored_names)
        )
        self._schema = None
        if native.enabled() and readers:
            fields = [direct.field for direct in self._direct.values()]
            self._schema = native.ext.compile(
                (*fields, *map(native_field, self._cell_stored_names)), False
            )
        # Whether records can go from the file to the batch without a stop in memory.
        self.is_direct = self._schema is not None and not others
        self.is_slow = any(column.is_slow for column in self.columns)
        self.row_bytes = sum(column.row_bytes for column in self.columns)

    def decode_at_once(
        self, records: Records, sizes: list[int], allocator: Allocator
    ) -> list[Batch] | None:
        """Like `decode`, with almost no Python for each batch. None unless all is regular."""
        count, size = len(records), sizes[0]
        if not self.is_direct or size * len(sizes) != count or self._pad_to not in (None, size):
            return None
        columns = {
            name: allocator.empty((len(sizes), size, *shape), dtype)
            for name, (_, shape, dtype) in self._direct.items()
        }
        if self._parse(records, records.buffers(), [*columns.values()], allocator):
            return None
        if self._pad_to:
            columns["valid"] = filled(allocator, (len(sizes), size), _BOOL, True)
        return native.ext.split(columns, len(sizes))

    def lengths(self, records: Records, name: str) -> Array:
        """Of a column's lists. 0 for a damaged record, whose error comes with its batch."""
        [column] = [column for column in self.columns if column.name == name]
        lengths = np.zeros(len(records), np.int64)
        sound = np.flatnonzero(records.refs[:, SIZE] >= 0)
        lengths[sound] = column.lengths(CellFinder(column.stored_names).find(records[sound])[0])
        return lengths

    def decode(
        self,
        records: Records,
        sizes: Sequence[int],
        allocator: Allocator,
        key_of: Callable[[int], int] = int,
        mapper: Mapper = map,
    ) -> Iterator[DecodedBatch]:
        """One batch for each of `sizes`. `key_of(i)` seeds the random choices in batch i.

        `mapper` may share the rows of a slow column among threads.
        """
        ends = list(itertools.accumulate(sizes))
        direct: Batch = {}
        tables: list[Array] = []
        irregular: Iterable[int] = range(len(sizes))
        if self._schema is not None:
            count, buffers = len(records), records.buffers()
            for name, (_, shape, dtype) in self._direct.items():
                direct[name] = allocator.empty((count, *shape), dtype)
            tables = [np.empty((count, CELL_WIDTH), np.int64) for _ in self._cell_stored_names]
            rows = self._parse(records, buffers, [*direct.values(), *tables], allocator)
            irregular = set(np.searchsorted(ends, rows, "right").tolist()) if rows else ()
        for number, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            if number in irregular:
                yield self._decode_carefully(records[start:end], allocator, key_of(number))
                continue
            batch = {name: column[start:end] for name, column in direct.items()}
            if not self.is_direct:
                cells: dict[StoredName, Cells] = {
                    stored_name: NativeCells(buffers, table[start:end])
                    for stored_name, table in zip(self._cell_stored_names, tables, strict=True)
                }
                key = key_of(number)
                context = Rows(records[start:end], allocator, key, range(end - start), mapper)
                batch, causes = self._build(cells, context, batch)
                if causes:
                    yield self._decode_carefully(context.records, allocator, key)
                    continue
            if self._pad_to:
                self._pad(batch, np.arange(end - start), allocator)
            yield DecodedBatch(batch)

    def detached(self, records: Records) -> Records:
        """The same rows. If it `can_detach`, they hold a copy of just what they need."""
        return records

    def of_source(self, source: int) -> "Decoder":
        """The decoder whose columns have the stored names of one source of a `Mix`."""
        return self

    def _may_be_direct(self, column: Column) -> bool:
        return True

    def _parse(
        self, records: Records, buffers: list[object], outputs: list[Array], allocator: Allocator
    ) -> list[int]:
        """Fills the direct columns and the tables of cells, and lists the irregular rows."""
        return native.ext.parse(self._schema, buffers, records.refs, outputs)

    def _decode_carefully(self, records: Records, allocator: Allocator, key: int) -> DecodedBatch:
        records = records.in_memory()
        faults = records.faults()
        while True:
            places = np.delete(np.arange(len(records)), list(faults))
            sound = records[places]
            cells, broken = self._finder.find(sound)
            for row in broken:
                faults[int(places[row])] = sound.error(row, example.NOT_AN_EXAMPLE)
            if broken:
                continue
            batch, causes = self._build(cells, Rows(sound, allocator, key, places), {})
            if not causes:
                break
            for row, (column, cause) in causes.items():
                faults[int(places[row])] = self._explained(sound[row : row + 1], column, cause)
        if self._pad_to:
            self._pad(batch, places, allocator)
        return DecodedBatch(batch, [faults[row] for row in sorted(faults)])

    def _build(
        self, cells: dict[StoredName, Cells], rows: Rows, ready: Batch
    ) -> tuple[Batch, dict[int, tuple[Column, str]]]:
        """The batch, or else the rows that the first unhappy column refused."""
        batch: Batch = {}
        rows = rows._replace(cells=cells)
        for column in self.columns:
            if column.name in ready:
                batch[column.name] = ready[column.name]
                continue
            try:
                batch.update(
                    column.build(
                        cells[column.stored_name] if column.stored_name else NO_CELLS, rows
                    )
                )
            except UnfitRows as unfit:
                return {}, {row: (column, cause) for row, cause in unfit.causes.items()}
        return batch, {}

    def _pad(self, batch: Batch, places: Array, allocator: Allocator) -> None:
        assert self._pad_to
        if len(places) < self._pad_to:
            for column in self.columns:
                column.spread(batch, places, self._pad_to, allocator)
        batch["valid"] = filled(allocator, (self._pad_to,), _BOOL, False)
        batch["valid"][places] = True

    def _explained(self, record: Records, column: Column, cause: str) -> DataError:
        assert column.stored_name
        if cause == MISSING or self._inferred:
            stored = example.parse_all(next(record.payloads())) or {}
            if cause == MISSING:
                cause += f"; {list_keys(column.stored_name, stored)}"
            if self._inferred:
                better = as_source(self.shown(widened(self.features, stored)))
                cause += f". The features were inferred from other records; pass features={better}"
        return record.error(0, cause, column.stored_name.key)


def list_keys(
    wanted: StoredName, present: Iterable[StoredName], list_specs: str = "FeatureList"
) -> str:
    """Says which keys exist, to someone who asked for one that does not."""
    stored_names = list(present)
    keys = sorted({stored_name.key for stored_name in stored_names})
    if not keys:
        return "it has no features at all"
    listing = f"its keys are {', '.join(map(repr, keys[:_MOST_KEYS_SHOWN]))}"
    if len(keys) > _MOST_KEYS_SHOWN:
        listing += f" and {len(keys) - _MOST_KEYS_SHOWN} more"
    if StoredName(wanted.key, not wanted.in_lists) in stored_names:
        advice = _PLAIN_AS_STEPS if wanted.in_lists else f"with {list_specs}"
        return f"{listing} (read {wanted.key!r} {advice})"
    close = difflib.get_close_matches(wanted.key, keys, 1)
    return f"{listing} (did you mean {close[0]!r}?)" if close else listing
