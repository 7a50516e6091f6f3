"""Decoders for batches whose records store their columns under different names."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from .. import native
from ..errors import DataError
from .arrays import Allocator, Array, BufferPool
from .columns.base import Column
from .columns.cells import CELL_WIDTH, CellFinder, Cells, NativeCells, PortableCells, native_field
from .decoder import DecodedBatch, Decoder
from .episodes.decoder import StepDecoder
from .example import NOTHING, StoredName
from .records import BLOCK, Records, woven
from .specs import Features
from .stored_keys import Keys, as_stored, with_keys_of


class _SourceParts(Decoder):
    """It has a part for each set of keys: the decoder that such a source would have alone.

    In its own columns, a name that any source replaces is a stand-in, which each part resolves.
    """

    needs_sources = True

    def _make_parts(
        self, features: Features, keys: Sequence[Keys], make: Callable[[Features], Decoder]
    ) -> Features:
        """`keys` has an item for each `Block.source`. Returns the features with stand-ins."""
        distinct = {frozenset(each.items()): each for each in keys}
        numbers = {items: number for number, items in enumerate(distinct)}
        self._parts_of_sources = np.array([numbers[frozenset(each.items())] for each in keys])
        self._parts = [make(as_stored(features, each)) for each in distinct.values()]
        for part in self._parts:
            part.shown = functools.partial(with_keys_of, others=features)
        stand_ins = {name: _stand_in(name, key) for each in keys for name, key in each.items()}
        return as_stored(features, stand_ins)

    def of_source(self, source: int) -> Decoder:
        return self._parts[int(self._parts_of_sources[source])]

    def lengths(self, records: Records, name: str) -> Array:
        lengths = np.zeros(len(records), np.int64)
        for number, rows in self._groups(records):
            lengths[rows] = self._parts[number].lengths(records[rows], name)
        return lengths

    def _names_in(self, part: Decoder) -> dict[StoredName, StoredName]:
        names: dict[StoredName, StoredName] = {}
        for column, its_column in zip(self.columns, part.columns, strict=True):
            if len(column.stored_names) != len(its_column.stored_names):
                raise ValueError(f"the keys give one name to two things that {column.name!r} reads")
            names.update(zip(column.stored_names, its_column.stored_names, strict=True))
        return names

    def _groups(self, records: Records) -> Iterator[tuple[int, Array]]:
        """Each part's number, and its rows."""
        of_blocks = self._parts_of_sources[[block.source for block in records.blocks]]
        parts = of_blocks[records.refs[:, BLOCK]]
        for number in np.flatnonzero(np.bincount(parts)).tolist():
            yield number, np.flatnonzero(parts == number)

    def _explained(self, record: Records, column: Column, cause: str) -> DataError:
        """By the source's own decoder, so that every name in it is the source's."""
        [(number, _)] = self._groups(record)
        part = self._parts[number]
        faults = part._decode_carefully(record, BufferPool(), 0).faults
        its_column = part.columns[self.columns.index(column)]
        return faults[0] if faults else part._explained(record, its_column, cause)


class MixedStepDecoder(_SourceParts, StepDecoder):
    """Each source has found its steps under its own names, and keeps them by column."""

    def __init__(
        self,
        features: Features,
        keys: Sequence[Keys],
        pad_to: int | None,
        inferred: bool,
        has_records: bool,
    ) -> None:
        stand_ins = self._make_parts(
            features, keys, lambda own: StepDecoder(own, None, inferred, has_records)
        )
        super().__init__(stand_ins, pad_to, inferred, has_records)
        self.features = features
        for part in self._parts:
            self._names_in(part)  # which checks that they match

    def _located(self, records: Records) -> Records:
        def located(source: int, some: Records) -> Records:
            return cast(StepDecoder, self.of_source(source))._located(some)

        return records if self._locator is None else _by_source(records, located)


class MixedDecoder(_SourceParts):
    """Each source's records are parsed for its own names, and the columns are then built as one."""

    def __init__(
        self, features: Features, keys: Sequence[Keys], pad_to: int | None, inferred: bool
    ) -> None:
        stand_ins = self._make_parts(features, keys, lambda own: Decoder(own, None, inferred))
        super().__init__(stand_ins, pad_to, inferred)
        self.features = features
        self._names = [self._names_in(part) for part in self._parts]
        self._finder = _MixedFinder(self._names, self._groups)
        self._schemas = [self._schema_of(number) for number in range(len(self._parts))]

    def _may_be_direct(self, column: Column) -> bool:
        return all(column.name in part._direct for part in self._parts)

    def _schema_of(self, number: int) -> tuple[object, list[int]]:
        """It comes with the output that each of ours is copied from, since two may share one."""
        fields = [self._parts[number]._direct[name].field for name in self._direct]
        wanted = [native_field(self._names[number][name]) for name in self._cell_stored_names]
        places = {field: len(fields) + at for at, field in enumerate(dict.fromkeys(wanted))}
        schema = self._schema and native.ext.compile((*fields, *places), False)
        return schema, [*range(len(fields)), *(places[field] for field in wanted)]

    def _parse(
        self, records: Records, buffers: list[object], outputs: list[Array], allocator: Allocator
    ) -> list[int]:
        irregular: list[int] = []
        outputs = [each.reshape(len(records), -1) for each in outputs if len(records)]
        for number, rows in self._groups(records):
            schema, places = self._schemas[number]
            own = {
                place: allocator.empty((len(rows), output.shape[1]), output.dtype)
                for place, output in zip(places, outputs, strict=True)
            }
            refs = records.refs.take(rows, axis=0)
            irregular += rows[native.ext.parse(schema, buffers, refs, [*own.values()])].tolist()
            for place, output in zip(places, outputs, strict=True):
                output[rows] = own[place]
        return irregular

    def _decode_carefully(self, records: Records, allocator: Allocator, key: int) -> DecodedBatch:
        if any(block.unread for block in records.blocks):
            records = _by_source(records, lambda _, some: some.in_memory())
        return super()._decode_carefully(records, allocator, key)


class _MixedFinder(CellFinder):
    def __init__(
        self,
        names: Sequence[dict[StoredName, StoredName]],
        groups: Callable[[Records], Iterator[tuple[int, Array]]],
    ) -> None:
        super().__init__(list(names[0]))
        self._names = names
        self._finders = [CellFinder(list(dict.fromkeys(each.values()))) for each in names]
        self._groups = groups

    def _find_natively(self, records: Records) -> tuple[dict[StoredName, Cells], list[int]] | None:
        if self._schema is None:
            return None
        tables = {name: np.empty((len(records), CELL_WIDTH), np.int64) for name in self._names[0]}
        buffers: list[object] = []
        broken: list[int] = []
        for number, rows in self._groups(records):
            if not (found := self._finders[number]._find_natively(records[rows].compacted())):
                return None
            for name, its_name in self._names[number].items():
                cells = cast(NativeCells, found[0][its_name])
                tables[name][rows] = cells.table
                tables[name][rows, BLOCK] += len(buffers)
            buffers += cells.buffers
            broken += rows[found[1]].tolist()
        return {name: NativeCells(buffers, table) for name, table in tables.items()}, broken

    def _find_portably(self, records: Records) -> tuple[dict[StoredName, Cells], list[int]]:
        stored = {name: [NOTHING] * len(records) for name in self._names[0]}
        broken: list[int] = []
        for number, rows in self._groups(records):
            found, its_broken = self._finders[number]._find_portably(records[rows])
            for name, its_name in self._names[number].items():
                cells = cast(PortableCells, found[its_name])
                for row, cell in zip(rows.tolist(), cells.stored, strict=True):
                    stored[name][row] = cell
            broken += rows[its_broken].tolist()
        return {name: PortableCells(cells) for name, cells in stored.items()}, broken


def _by_source(records: Records, change: Callable[[int, Records], Records]) -> Records:
    """Changes each source's records apart, so that any new blocks still tell their source."""
    sources = np.array([block.source for block in records.blocks])[records.refs[:, BLOCK]]
    groups = {source: np.flatnonzero(sources == source) for source in np.unique(sources).tolist()}
    parts = [change(source, records[rows]).of_source(source) for source, rows in groups.items()]
    return woven(parts, np.concatenate([*groups.values()]))


def _stand_in(name: str, key: str | tuple[str, ...]) -> str | tuple[str, ...]:
    return f"\0{name}" if isinstance(key, str) else tuple(f"\0{name}\0{n}" for n in range(len(key)))
