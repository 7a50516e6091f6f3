"""The column for `Window`."""

from collections.abc import Mapping

import numpy as np

from ..arrays import Array, Batch
from ..episodes.blocks import StepRows
from ..example import ABSENT, BYTES, StoredName
from ..specs import Boxes, Window
from .base import Column, Rows, UnfitRows, filled
from .cells import Cells
from .lists import ListColumn
from .steps import StepReader, unfit_rows

_BOOL = np.dtype(bool)
_EMPTY, _NO_IMAGE = "it is an empty string", "the image that it is like is missing"
_ADVICE = "; Window(..., allow_missing=True) gives zeros that are not valid"


class WindowColumn(Column):
    def __init__(self, name: str, spec: Window, step: Column) -> None:
        if isinstance(spec.spec, Boxes):  # a plain feature can only hold one box for each step
            step.values_a_step = 4 // len(spec.spec.stored_keys)
        self.reader = StepReader(step)
        super().__init__(name, self.reader.stored_names[0])
        self.step = step
        self.offsets = np.array(spec.offsets, np.int64).reshape(-1)
        self._axes = np.shape(spec.offsets)
        self._allows_missing = spec.allow_missing
        self._valid = f"{name}_valid" if self._axes or spec.allow_missing else None
        self.is_optional = spec.allow_missing or step.is_optional
        self.is_slow = step.is_slow
        self.expands = step.expands
        self._follow_step()

    @property
    def step_names(self) -> tuple[StoredName, ...]:
        """The features that have a cell for each step."""
        return (self.reader.stored_name, *self.step.companions)

    def link(self, columns: Mapping[str, Column]) -> None:
        """A step sees the steps of other windows and lists."""
        of_steps = WindowColumn | ListColumn
        self.step.link({n: c.step if isinstance(c, of_steps) else c for n, c in columns.items()})
        self._follow_step()

    def _follow_step(self) -> None:
        """Linking may change these."""
        self.companions = self.reader.stored_names[1:]
        self.row_bytes = len(self.offsets) * self.step.row_bytes
        self.blanks = self.step.blanks | ({self._valid: False} if self._valid else {})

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
            there = there[~self._is_missing(cells)]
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
        except UnfitRows as unfit:
            causes = dict(unfit.causes)
            for is_so, cause in (
                (self._lacks_image(cells), _NO_IMAGE),
                (_is_empty_string(own), _EMPTY),
            ):
                causes |= {at: cause + _ADVICE for at in causes if is_so[at]}
            raise unfit_rows(causes, owners, steps.ravel()[there]) from None

    def _is_missing(self, cells: Mapping[StoredName, Cells]) -> Array:
        own = cells[self.reader.stored_name]
        # A step with no boxes or no tokens is there all the same.
        may_be_empty = self.step.is_optional or not self.step.values_a_step
        lacks = own.kinds == ABSENT if may_be_empty else own.counts == 0
        is_missing: Array = lacks | _is_empty_string(own) | self._lacks_image(cells)
        return is_missing

    def _lacks_image(self, cells: Mapping[StoredName, Cells]) -> Array:
        """The mask of the steps that are like an image which is missing."""
        lacks = np.full(len(cells[self.reader.stored_name].kinds), bool(self.step.followed))
        for name in self.step.followed:
            lacks &= (cells[name].counts == 0) | _is_empty_string(cells[name])
        return lacks


def _is_empty_string(cells: Cells) -> Array:
    is_empty: Array = (cells.kinds == BYTES) & (cells.counts == 1) & (cells.nbytes() == 0)
    return is_empty
