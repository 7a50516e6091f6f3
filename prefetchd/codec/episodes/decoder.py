"""Steps to batches."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...errors import DataError
from ..arrays import Allocator, Array, Batch, object_array
from ..columns.base import Column, Mapper, Rows, UnfitRows
from ..columns.by_spec import PayloadColumn
from ..columns.cells import NO_CELLS, CellFinder, Cells
from ..columns.windows import WindowColumn
from ..decoder import DecodedBatch, Decoder
from ..example import StoredName
from ..records import BLOCK, ROW, SIZE, Records, woven
from ..specs import Features
from .blocks import StepBlock, StepRows
from .locating import StepLocator

_NEEDS_WINDOW = "it holds all {} steps of the episode; Window(spec) reads the row's own"


class StepDecoder(Decoder):
    """Its rows have been located already, so it parses nothing, and has only the careful route.

    With `has_records`, some rows are plain records. Each is taken for an episode of one step.
    """

    can_detach = True

    def __init__(
        self, features: Features, pad_to: int | None, inferred: bool, has_records: bool
    ) -> None:
        super().__init__(features, pad_to, inferred)
        self._schema, self.is_direct, self._finder = None, False, CellFinder([])
        self._locator = StepLocator(self.columns, "") if has_records else None
        for column in self.columns:
            column.varies = False

    def lengths(self, records: Records, name: str) -> Array:
        [column] = [column for column in self.columns if column.name == name]
        records, lengths = self._located(records), np.zeros(len(records), np.int64)
        sound = np.flatnonzero(records.refs[:, SIZE] >= 0)
        lengths[sound] = column.lengths(_cells_of(column, StepRows(records[sound])))
        return lengths

    def decode(
        self,
        records: Records,
        sizes: Sequence[int],
        allocator: Allocator,
        key_of: Callable[[int], int] = int,
        mapper: Mapper = map,
    ) -> Iterator[DecodedBatch]:
        return super().decode(self._located(records), sizes, allocator, key_of, mapper)

    def detached(self, records: Records) -> Records:
        refs = records.refs.copy()
        used, refs[:, BLOCK] = np.unique(refs[:, BLOCK], return_inverse=True)
        blocks = [records.blocks[number] for number in used.tolist()]
        offsets = {c.name: c.offsets for c in self.columns if isinstance(c, WindowColumn)}
        for number, block in enumerate(blocks):
            if isinstance(block, StepBlock):
                rows = refs[(refs[:, BLOCK] == number) & (refs[:, SIZE] >= 0), ROW]
                blocks[number] = block.only_for(rows, offsets)
        return Records(blocks, refs)

    def _located(self, records: Records) -> Records:
        if self._locator is None:
            return records
        is_step = np.array([isinstance(block, StepBlock) for block in records.blocks], bool)
        order = np.argsort(is_step := is_step[records.refs[:, BLOCK]], kind="stable")
        plain, count = records[~is_step].in_memory(), int((~is_step).sum())
        ones = np.ones(count, np.int64)
        steps = self._locator.locate(plain, ones, np.arange(count), ones - 1, plain.faults())
        return woven([steps, records[is_step]], order)

    def _build(
        self, cells: dict[StoredName, Cells], rows: Rows, ready: Batch
    ) -> tuple[Batch, dict[int, tuple[Column, str]]]:
        batch: Batch = {}
        found = StepRows(rows.records)
        for column in self.columns:
            try:
                batch |= _built(column, found, rows)
            except UnfitRows as unfit:
                return {}, {row: (column, cause) for row, cause in unfit.causes.items()}
        return batch, {}

    def _explained(self, record: Records, column: Column, cause: str) -> DataError:
        assert column.stored_name
        if self._inferred:
            cause += ". The features were inferred from other records; pass features="
        return record.error(0, cause, column.stored_name.key)


def _built(column: Column, found: StepRows, rows: Rows) -> Batch:
    if isinstance(column, WindowColumn):
        return column.build_around(found, rows)
    if isinstance(column, PayloadColumn):
        return {column.name: object_array(found.of_episodes((column.name, 0)).strings())}
    cells = _cells_of(column, found)
    own = cells[column.stored_name] if column.stored_name else NO_CELLS
    try:
        return column.build(own, rows._replace(cells=cells))
    except UnfitRows as unfit:
        if column.stored_name and not column.stored_name.in_lists:
            for row in unfit.causes:
                steps, count = found.lengths.item(row), own.counts.item(row)
                if steps > 1 and count == steps * column.values_a_step > 0:
                    unfit.causes[row] = _NEEDS_WINDOW.format(steps)
        raise


def _cells_of(column: Column, found: StepRows) -> dict[StoredName, Cells]:
    names = enumerate(column.stored_names)
    return {name: found.of_episodes((column.name, at)) for at, name in names}
