"""The steps of lists: where they lie in their records, and the arrays of chosen ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Batch
from ..example import ABSENT, BYTES, STEPS, StoredName
from .base import MISSING, ONE_A_STEP, Column, Rows, UnfitRows, refuse
from .cells import Cells
from .typed_arrays import as_numbers, as_raw_bytes


class StepTable(NamedTuple):
    """A cell for each step of one feature in some rows. It points at values, and copies none."""

    cells: Cells  # row after row
    firsts: Array  # of each row, in `cells`
    counts: Array  # of each row's steps
    is_shared: Array  # whether a row has one cell, which serves all its steps

    def pick(self, rows: Array, steps: Array) -> Cells:
        """The cell of step `steps[i]` of row `rows[i]`, for each i."""
        return self.cells.take(self.firsts[rows] + np.where(self.is_shared[rows], 0, steps))


StepTables = dict[StoredName, StepTable]


class StepReader:
    """Gives the steps of a feature list, or else of a plain feature, to the column of one step."""

    def __init__(self, step: Column, is_optional: bool = False) -> None:
        assert step.stored_name
        self.step = step
        self.stored_name = step.stored_name
        # A list that may be missing is empty then, and no plain feature stands in for it.
        self._is_optional = is_optional

    @property
    def stored_names(self) -> tuple[StoredName, ...]:
        """Those that `locate` needs, starting with the feature list."""
        own = [_listed(self.stored_name)] + [self.stored_name] * (not self._is_optional)
        others = (each for name in self.step.companions for each in (_listed(name), name))
        return tuple(dict.fromkeys((*own, *others)))

    def counts(self, cells: Mapping[StoredName, Cells]) -> Array:
        """Of each row's steps, with no check."""
        own, width = self._own(cells), self.step.values_a_step
        return np.where(own.kinds == STEPS, own.counts, own.counts // width if width else 0)

    def locate(self, cells: Mapping[StoredName, Cells]) -> StepTables:
        """A table for each feature that a step reads, or `UnfitRows`."""
        own, width = self._own(cells), self.step.values_a_step
        if not self._is_optional:
            refuse(own.kinds == ABSENT, lambda row: MISSING)
        is_list = own.kinds == STEPS
        leftover = own.counts % width if width else own.counts
        refuse(~is_list & (leftover > 0), lambda row: _uncut(int(own.counts[row]), width))
        counts = np.where(is_list, own.counts, own.counts // max(1, width))
        widths, is_shared = np.full(len(counts), max(1, width)), np.zeros(len(counts), bool)
        tables = {self.stored_name: _table(own, widths, counts, is_shared)}
        for name in self.step.companions:
            if name not in tables:
                tables[name] = _companion_table(name.key, _either(cells, name), counts)
        return tables

    def build(self, tables: StepTables, owners: Array, steps: Array, rows: Rows) -> Batch:
        """Step `steps[i]` of the tables' row `owners[i]`, for each i, which has `rows.places[i]`.

        `UnfitRows` is by row of the tables, and names the first step at fault.
        """
        cells = {name: table.pick(owners, steps) for name, table in tables.items()}
        try:
            return self.step.build(cells[self.stored_name], rows._replace(cells=cells))
        except UnfitRows as unfit:
            raise unfit_rows(unfit.causes, owners, steps) from None

    def _own(self, cells: Mapping[StoredName, Cells]) -> Cells:
        if self._is_optional:
            return cells[_listed(self.stored_name)]
        either = _either(cells, self.stored_name)
        return as_raw_bytes(either) if self.step.kind == BYTES else as_numbers(either)


def unfit_rows(causes: Mapping[int, str], owners: Array, steps: Array) -> UnfitRows:
    """`causes` are by place in `owners` and `steps`. Each row names its first step at fault."""
    return UnfitRows(
        {
            int(owners[at]): f"step {steps[at]}: {cause.removesuffix(ONE_A_STEP)}"
            for at, cause in sorted(causes.items(), reverse=True)
        }
    )


def _listed(stored_name: StoredName) -> StoredName:
    return StoredName(stored_name.key, True)


def _either(cells: Mapping[StoredName, Cells], stored_name: StoredName) -> Cells:
    lists = cells[_listed(stored_name)]
    is_absent = lists.kinds == ABSENT
    return lists.replaced(is_absent, cells[stored_name]) if is_absent.any() else lists


def _table(cells: Cells, widths: Array, counts: Array, is_shared: Array) -> StepTable:
    held = np.where(is_shared, 1, counts)
    return StepTable(cells.steps(widths), held.cumsum() - held, counts, is_shared)


def _companion_table(key: str, cells: Cells, counts: Array) -> StepTable:
    """A plain feature is divided evenly among the steps, unless it has just one value or none."""
    is_list = cells.kinds == STEPS
    is_shared = ~is_list & ((cells.counts <= 1) | (counts == 0))
    widths, leftover = np.divmod(cells.counts, np.maximum(counts, 1))
    refuse(
        np.where(is_list, cells.counts != counts, ~is_shared & (leftover > 0)),
        lambda row: (
            f"it has {counts[row]} steps, but {key!r} has {cells.counts[row]} "
            + ("steps" if is_list[row] else "values, which do not divide among them")
        ),
    )
    return _table(cells, np.where(is_shared, 0, widths), counts, is_shared)


def _uncut(count: int, width: int) -> str:
    if width:
        return f"it holds {count} values, which is not a whole number of steps of {width}"
    return (
        "it is a plain feature, which does not store where its steps end; "
        "its spec needs a step of a fixed size to cut it"
    )
