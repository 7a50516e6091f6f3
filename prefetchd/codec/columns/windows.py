"""The column for `Window`."""

from collections.abc import Mapping

import numpy as np

from ..arrays import Array, Batch
from ..episodes.blocks import StepRows
from ..example import ABSENT, BYTES, StoredName
from ..specs import Boxes, Window
from .base import ONE_A_STEP, Column, Rows, Unfit, filled
from .cells import Cells
from .lists import ListColumn
from .steps import StepReader

_BOOL = np.dtype(bool)
_EMPTY = "it is an empty string; Window(..., allow_missing=True) gives zeros that are not valid"


class WindowColumn(Column):
    def __init__(self, name: str, spec: Window, step: Column) -> None:
        if isinstance(spec.spec, Boxes):  # a plain feature can only hold one box for each step
            step.values_a_step = 4 // len(spec.spec.stored_keys)
        self.reader = StepReader(step)
        super().__init__(name, self.reader.stored_names[0])
        self.companions = self.reader.stored_names[1:]
        self.step = step
        self.offsets = np.array(spec.offsets, np.int64).reshape(-1)
        self._axes = np.shape(spec.offsets)
        self._allows_missing = spec.allow_missing
        self._valid = f"{name}_valid" if self._axes or spec.allow_missing else None
        self.is_optional = spec.allow_missing or step.is_optional
        self.is_slow = step.is_slow
        self.row_bytes = len(self.offsets) * step.row_bytes
        self.blanks = step.blanks | ({self._valid: False} if self._valid else {})

    @property
    def step_names(self) -> tuple[StoredName, ...]:
        """The features that have a cell for each step."""
        return (self.reader.stored_name, *self.step.companions)

    def link(self, columns: Mapping[str, Column]) -> None:
        """A step sees the steps of other windows and lists."""
        of_steps = WindowColumn | ListColumn
        self.step.link({n: c.step if isinstance(c, of_steps) else c for n, c in columns.items()})
        self.companions = self.reader.stored_names[1:]

    def build(self, cells: Cells, rows: Rows) -> Batch:
        return self.build_around(StepRows(rows.records), rows)

    def build_around(self, found: StepRows, rows: Rows) -> Batch:
        wanted = found.steps + self.offsets
        steps = np.minimum(np.maximum(wanted, 0), found.lengths - 1)
        cells = {
            name: found.of_steps((self.name, at), steps) for at, name in enumerate(self.step_names)
        }
        there = np.arange(steps.size)
        if self._allows_missing:
            is_missing = cells[self.reader.stored_name].kinds == ABSENT
            for each in cells.values():
                is_missing |= _is_empty_string(each)
            there = there[~is_missing]
            cells = {name: each.take(there) for name, each in cells.items()}
        built, batch = self._build_steps(cells, there, steps, rows), {}
        shape = (len(steps), *self._axes)
        for name, values in built.items():
            if len(there) < steps.size:
                whole = (steps.size, *values.shape[1:])
                values = filled(rows.allocator, whole, values.dtype, self.blanks[name])
                values[there] = built[name]
            batch[name] = values.reshape(*shape, *values.shape[1:])
        if self._valid:
            batch[self._valid] = valid = filled(rows.allocator, shape, _BOOL, False)
            valid.reshape(-1)[there] = (wanted == steps).ravel()[there]
        return batch

    def _build_steps(
        self, cells: dict[StoredName, Cells], there: Array, steps: Array, rows: Rows
    ) -> Batch:
        own, owners = cells[self.reader.stored_name], there // len(self.offsets)
        # Steps share their row's place, so that the frames of a window are cropped alike.
        places = np.asarray(rows.places, np.int64)[owners]
        try:
            return self.step.build(own, rows._replace(places=places, cells=cells))
        except Unfit as unfit:
            is_empty, numbers = _is_empty_string(own), steps.ravel()[there]
            causes = {
                int(owners[at]): f"step {numbers[at]}: "
                + (_EMPTY if is_empty[at] else cause.removesuffix(ONE_A_STEP))
                for at, cause in sorted(unfit.causes.items(), reverse=True)
            }
            raise Unfit(causes) from None


def _is_empty_string(cells: Cells) -> Array:
    is_empty: Array = (cells.kinds == BYTES) & (cells.counts == 1) & (cells.nbytes() == 0)
    return is_empty
