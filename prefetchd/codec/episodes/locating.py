"""Finds the steps of episodes, with one parse for each, and keeps what the wanted rows need."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...errors import DataError
from .. import example
from ..arrays import Array
from ..columns.base import MISSING, Column, UnfitRows, refuse
from ..columns.by_spec import PayloadColumn
from ..columns.cells import CellFinder, Cells, PortableCells
from ..columns.kept_cells import kept, scattered
from ..columns.steps import StepTables
from ..columns.windows import WindowColumn
from ..decoder import list_keys
from ..example import ABSENT, BYTES, StoredFeature, StoredName
from ..records import ROW, SIZE, Records
from .blocks import ENTRY, Slot, StepBlock

CellsByName = Mapping[StoredName, Cells]


class StepLocator:
    """`key` is the feature that the steps were counted by. Any thread may use it."""

    def __init__(self, columns: Sequence[Column], key: str) -> None:
        self._columns = columns
        self._key = key
        self._windows = [column for column in columns if isinstance(column, WindowColumn)]
        names = dict.fromkeys(name for column in columns for name in column.stored_names)
        self._finder = CellFinder(list(names))
        offsets = np.concatenate([[0], *(column.offsets for column in self._windows)])
        self._reach = int(offsets.min()), int(offsets.max())

    def locate(
        self,
        records: Records,
        lengths: Array,
        episodes: Array,
        steps: Array,
        faults: dict[int, DataError],
    ) -> Records:
        """A row for step `steps[i]` of `records[episodes[i]]`, for each i.

        `faults` has those of the records that are known, and gets those that are found here.
        """
        sound, found, tables = self._fitting(records, lengths, faults)
        places = np.full(len(records), -1)
        places[sound] = np.arange(len(sound))
        is_sound = places[episodes] >= 0
        near = _NearSteps(lengths[sound], places[episodes[is_sound]], steps[is_sound], self._reach)
        cells: dict[Slot, Cells] = {}
        for column in self._columns:
            if isinstance(column, WindowColumn):
                own = _of_window(column, *tables[column.name], near)
            elif isinstance(column, PayloadColumn):
                own = [
                    PortableCells([StoredFeature(BYTES, [p]) for p in records[sound].payloads()])
                ]
            else:
                own = [found[name] for name in column.stored_names]
            cells |= {(column.name, at): each for at, each in enumerate(own)}
        copies, nbytes = kept(list(cells.values()))

        index = np.stack([places[episodes], np.zeros_like(steps), steps, lengths[episodes]], axis=1)
        index[is_sound, ENTRY] = near.entries_of_rows
        refs = np.zeros((len(steps), 4), np.int64)
        refs[:, SIZE] = np.where(is_sound, (nbytes + index.nbytes) // max(1, is_sound.sum()), -1)
        refs[:, ROW] = np.arange(len(steps))
        lost = np.flatnonzero(~is_sound)
        causes = dict(zip(lost.tolist(), map(faults.__getitem__, episodes[lost]), strict=True))
        kept_cells = dict(zip(cells, copies, strict=True))
        locate = records.locator()
        block = StepBlock(kept_cells, index, lambda row, at: locate(episodes[row], at), causes)
        return Records([block], refs)

    def _fitting(
        self, records: Records, lengths: Array, faults: dict[int, DataError]
    ) -> tuple[Array, CellsByName, dict[str, tuple[Array, StepTables]]]:
        """The records whose steps fit, their cells, and each window's `_tables`."""
        while True:
            sound = np.delete(np.arange(len(records)), list(faults))
            found, broken = self._finder.find(records[sound])
            if broken:
                faults |= {
                    r: records.error(r, example.NOT_AN_EXAMPLE) for r in sound[broken].tolist()
                }
                continue
            tables = {}
            try:
                for column in self._columns:
                    if not column.is_optional and column.stored_name:
                        absent = [cells.kinds == ABSENT for cells in _own(column, found)]
                        refuse(np.all(absent, axis=0), lambda row: MISSING)
                    if isinstance(column, WindowColumn):
                        tables[column.name] = self._tables(column, found, lengths[sound])
                return sound, found, tables
            except UnfitRows as unfit:
                for row, cause in unfit.causes.items():
                    faults[sound.item(row)] = _explained(records[sound[[row]]], column, cause)

    def _tables(
        self, column: WindowColumn, found: CellsByName, lengths: Array
    ) -> tuple[Array, StepTables]:
        """The mask of the episodes that have the window's feature, and where their steps lie."""
        has_it = np.ones(len(lengths), bool)
        if column.is_optional:
            has_it &= sum(cells.counts for cells in _own(column, found)) > 0
        rows = np.flatnonzero(has_it)
        try:
            tables = column.reader.locate({n: found[n].take(rows) for n in column.stored_names})
            counts = tables[column.reader.stored_name].counts
            refuse(
                counts != lengths[rows],
                lambda row: (
                    f"it holds {counts[row]} steps of its spec's size, "
                    f"but the episode has {lengths[rows[row]]} by {self._key!r}; "
                    "the spec's shape must be that of one step"
                ),
            )
        except UnfitRows as unfit:
            raise UnfitRows(
                {rows.item(row): cause for row, cause in unfit.causes.items()}
            ) from None
        return has_it, tables


class _NearSteps:
    """The steps that lie within `reach` of a row, numbered as entries. Those of a row adjoin."""

    def __init__(self, lengths: Array, episodes: Array, steps: Array, reach: tuple[int, int]):
        ends = lengths.cumsum()
        firsts, total = ends - lengths, int(lengths.sum())
        # Positions count through all the episodes.
        self._own = firsts[episodes] + steps
        self._bounds = firsts[episodes], ends[episodes] - 1
        opened = np.bincount(self._at(reach[0]), minlength=total + 1)
        closed = np.bincount(self._at(reach[1]) + 1, minlength=total + 1)
        is_near = (opened - closed).cumsum() > 0
        self._entries = is_near.cumsum() - 1
        positions = np.flatnonzero(is_near)
        self.entries_of_rows = self._entries[self._own]
        # Of each entry.
        self.episodes = ends.searchsorted(positions, "right")
        self.steps = positions - firsts[self.episodes]

    def used_at(self, offsets: Array) -> Array:
        """The mask of the entries that lie at one of these distances from a row."""
        used = np.zeros(len(self.steps), bool)
        for offset in sorted(set(offsets.tolist()), key=abs):
            used[self._entries[self._at(offset)]] = True
            if used.all():
                break
        return used

    def _at(self, offset: int) -> Array:
        first, last = self._bounds
        positions: Array = np.minimum(np.maximum(self._own + offset, first), last)
        return positions


def _of_window(
    column: WindowColumn, has_it: Array, tables: StepTables, near: _NearSteps
) -> list[Cells]:
    used = near.used_at(column.offsets) & has_it[near.episodes]
    rows, steps = (has_it.cumsum() - 1)[near.episodes[used]], near.steps[used]
    return [scattered(tables[name].pick(rows, steps), used) for name in column.step_names]


def _own(column: Column, found: CellsByName) -> list[Cells]:
    """Of the column's own feature, in each of the forms that it reads: a list, or plain."""
    assert column.stored_name
    return [found[name] for name in column.stored_names if name.key == column.stored_name.key]


def _explained(record: Records, column: Column, cause: str) -> DataError:
    assert column.stored_name
    if cause == MISSING:
        present = example.parse_all(next(record.payloads())) or {}
        cause += f"; {list_keys(column.stored_name, present, 'Window or FeatureList')}"
    return record.error(0, cause, column.stored_name.key)
