"""The column for `FeatureList`: whole lists, and clips of them."""

import math
from collections.abc import Mapping

import numpy as np

from ..arrays import Array, Batch
from ..example import StoredName
from ..hashing import below, derive
from ..specs import FeatureList
from .base import Column, ColumnWeight, FeatureSizes, Rows, filled
from .cells import Cells
from .steps import StepReader
from .values import INT64

_BYTES_TO_FIND_A_STEP = 64
# Crops derive their keys from a row's place, and no place is this large.
_CLIP_STARTS = 1 << 40


class ListColumn(Column):
    def __init__(self, name: str, spec: FeatureList, step: Column) -> None:
        self.is_optional = spec.allow_missing or step.is_optional
        self._reader = StepReader(step, self.is_optional)
        super().__init__(name, self._reader.stored_names[0])
        self.step = step
        self._spec = spec
        self._lengths = f"{name}_length"
        self.is_slow = step.is_slow
        self.expands = step.expands
        self._follow_step()

    def link(self, columns: Mapping[str, Column]) -> None:
        """A step sees the steps of other lists."""
        self.step.link({n: c.step if isinstance(c, ListColumn) else c for n, c in columns.items()})
        self._follow_step()

    def _follow_step(self) -> None:
        """Linking may change these."""
        self.companions = self._reader.stored_names[1:]
        self.row_bytes = (self._spec.steps or 0) * self.step.row_bytes
        self.blanks = {**self.step.blanks, self._lengths: 0}

    def lengths(self, cells: Mapping[StoredName, Cells]) -> Array:
        return self._reader.counts(cells)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        tables = self._reader.locate(rows.cells)
        counts, places = tables[self._reader.stored_name].counts, np.asarray(rows.places)
        lengths = self._taken(counts)
        present = np.arange(self._spec.steps or lengths.max(initial=0)) < lengths[:, None]
        owners, steps = np.nonzero(present)
        if self._spec.steps:
            steps = steps * self._spec.stride + self._starts(counts, rows.key, places)[owners]
        # Steps share their record's place, so that frames are cropped and flipped alike.
        built = self._reader.build(tables, owners, steps, rows._replace(places=places[owners]))
        batch = {}
        for name, values in built.items():
            shape = (*present.shape, *values.shape[1:])
            if len(owners) == present.size:
                batch[name] = values.reshape(shape)
            else:
                batch[name] = filled(rows.allocator, shape, values.dtype, self.blanks[name])
                batch[name][present] = values
        batch[self._lengths] = rows.allocator.empty(counts.shape, INT64)
        batch[self._lengths][:] = lengths
        return batch

    def _taken(self, counts: Array) -> Array:
        """How many steps go into the batch from lists of these lengths."""
        if not self._spec.steps:
            return counts
        taken: Array = np.minimum(-(-counts // self._spec.stride), self._spec.steps)
        return taken

    def _starts(self, counts: Array, key: int, places: Array) -> Array:
        """The column has no say in the draw, so lists of one length start alike."""
        assert self._spec.steps
        slack: Array = np.maximum(counts - (self._spec.steps - 1) * self._spec.stride - 1, 0)
        if self._spec.start == "random":
            bounds = slack.astype(np.uint64) + 1
            return below(derive(key, _CLIP_STARTS), places.astype(np.uint64), bounds).astype(INT64)
        return slack // 2 if self._spec.start == "center" else np.zeros_like(slack)

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        plain = None if self.is_optional else sizes.companions[self._reader.stored_name]
        own, factors = self._weigh_steps(sizes)
        if plain and (width := self.step.values_a_step) and plain.counts.any():
            counts = plain.counts // width
            cut = plain._replace(counts=counts, most_values=width, most_steps=int(counts.max()))
            more, others = self._weigh_steps(cut)
            own, factors = own + more, tuple(map(max, factors, others))
        return ColumnWeight(own, factors)

    def _weigh_steps(self, sizes: FeatureSizes) -> ColumnWeight:
        own, factors = self.step.weigh(sizes)
        taken = self._taken(sizes.counts)
        own = own * taken // np.maximum(sizes.counts, 1)
        # The steps are built end to end before they are padded.
        own = own + taken * math.prod(factors) + sizes.counts * _BYTES_TO_FIND_A_STEP
        return ColumnWeight(own, (self._spec.steps or sizes.most_steps, *factors))
