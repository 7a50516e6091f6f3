"""The column for each spec, and those that wrap others or need no feature."""

import math

import numpy as np

from .. import specs
from ..arrays import Batch, object_array
from ..example import ABSENT, StoredName
from .base import MISSING, Column, Rows, Sizes, Unfit, Weight, filled, refuse
from .cells import Cells
from .images import ImageColumn
from .strings import RawColumn, TensorColumn, TextColumn
from .values import INT64, FixedColumn, PaddedColumn, RaggedColumn

_LONG_KEY_BYTES = 256
_BYTES_TO_FIND_A_STEP = 64


def column_for(name: str, spec: specs.Spec, in_lists: bool = False) -> Column:
    stored_name = StoredName(name if spec.key is None else spec.key)
    if in_lists and isinstance(spec, specs.Ragged):
        spec = specs.Padded(spec.dtype, wrap=spec.wrap)
    match spec:
        case specs.Fixed():
            return FixedColumn(name, stored_name, spec)
        case specs.Ragged():
            return RaggedColumn(name, stored_name, spec)
        case specs.Padded():
            lengths = f"{name}_step_length" if in_lists else f"{name}_length"
            return PaddedColumn(name, stored_name, spec, lengths)
        case specs.Raw():
            return RawColumn(name, stored_name, spec)
        case specs.SerializedTensor():
            return TensorColumn(name, stored_name, spec)
        case specs.EncodedImage():
            return ImageColumn(name, stored_name, spec)
        case specs.Text():
            return TextColumn(name, stored_name)
        case specs.FeatureList():
            return ListColumn(name, StoredName(stored_name.key, True), spec)
        case specs.Key():
            return KeyColumn(name)
        case specs.Payload():
            return PayloadColumn(name)
    raise TypeError(f"{spec!r} is not a spec that prefetchd knows")


class ListColumn(Column):
    def __init__(self, name: str, stored_name: StoredName, spec: specs.FeatureList) -> None:
        super().__init__(name, stored_name)
        self._step = column_for(name, spec.spec, in_lists=True)
        self._lengths = f"{name}_length"
        self.is_optional = spec.allow_missing or self._step.is_optional
        self.is_slow = self._step.is_slow
        self.blanks = {**self._step.blanks, self._lengths: 0}

    def build(self, cells: Cells, rows: Rows) -> Batch:
        counts = cells.counts
        if not self.is_optional:
            refuse(cells.kinds == ABSENT, lambda row: MISSING)
        owners = np.repeat(np.arange(len(counts)), counts)
        try:
            # Steps share their record's place, so that frames are cropped and flipped alike.
            places = np.asarray(rows.places)[owners]
            steps = self._step.build(cells.steps(), rows._replace(places=places))
        except Unfit as unfit:
            firsts = counts.cumsum() - counts
            raise Unfit(
                {
                    int(owners[step]): f"step {step - firsts[owners[step]]}: {cause}"
                    for step, cause in sorted(unfit.causes.items(), reverse=True)
                }
            ) from None
        present = np.arange(counts.max(initial=0)) < counts[:, None]
        batch = {}
        for name, values in steps.items():
            shape = (*present.shape, *values.shape[1:])
            batch[name] = filled(rows.allocator, shape, values.dtype, self.blanks[name])
            batch[name][present] = values
        batch[self._lengths] = rows.allocator.empty(counts.shape, INT64)
        batch[self._lengths][:] = counts
        return batch

    def weigh(self, sizes: Sizes) -> Weight:
        own, factors = self._step.weigh(sizes)
        # The steps are built end to end before they are padded.
        own = own + sizes.counts * (math.prod(factors) + _BYTES_TO_FIND_A_STEP)
        return Weight(own, (sizes.most_steps, *factors))


class KeyColumn(Column):
    def __init__(self, name: str) -> None:
        super().__init__(name, None)
        self.blanks[name] = ""

    def build(self, cells: Cells, rows: Rows) -> Batch:
        origins = map(rows.records.origin, range(len(rows.records)))
        keys = [
            f"{path}:{record if offset is None else offset}" for path, record, offset in origins
        ]
        return {self.name: object_array(keys)}

    def weigh(self, sizes: Sizes) -> Weight:
        return Weight(0, (_LONG_KEY_BYTES,))


class PayloadColumn(Column):
    def __init__(self, name: str) -> None:
        super().__init__(name, None)
        self.blanks[name] = b""

    def build(self, cells: Cells, rows: Rows) -> Batch:
        return {self.name: object_array(list(rows.records.payloads()))}
