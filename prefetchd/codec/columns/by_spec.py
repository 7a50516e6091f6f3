"""The column for each spec, and those that wrap others or need no feature."""

import dataclasses

from .. import specs
from ..arrays import Batch, object_array
from ..example import StoredName
from .annotations import BoxesColumn, MaskColumn
from .base import Column, ColumnWeight, FeatureSizes, Rows
from .cells import Cells
from .defaults import DefaultedColumn
from .images import ImageColumn
from .lists import ListColumn
from .shaped import ShapedRawColumn, ShapedTensorColumn, ShapedValueColumn
from .strings import RawColumn, TensorColumn, TextColumn
from .values import FixedColumn, PaddedColumn, RaggedColumn
from .windows import WindowColumn

_LONG_KEY_BYTES = 256


def column_for(name: str, spec: specs.Spec, in_lists: bool = False) -> Column:
    stored_name = StoredName(name if spec.key is None else spec.key)
    if in_lists and isinstance(spec, specs.Ragged):
        spec = specs.Padded(spec.dtype, wrap=spec.wrap)
    match spec:
        case specs.Fixed() if not specs.is_fixed(spec.shape):
            return ShapedValueColumn(name, stored_name, spec)
        case specs.Fixed():
            return FixedColumn(name, stored_name, spec)
        case specs.Ragged():
            return RaggedColumn(name, stored_name, spec)
        case specs.Padded():
            lengths = f"{name}_step_length" if in_lists else f"{name}_length"
            return PaddedColumn(name, stored_name, spec, lengths)
        case specs.Raw() if spec.default is not None:
            required = dataclasses.replace(spec, default=None)
            return DefaultedColumn(column_for(name, required), spec.default)
        case specs.Raw() if not specs.is_fixed(spec.shape):
            return ShapedRawColumn(name, stored_name, spec)
        case specs.Raw():
            return RawColumn(name, stored_name, spec)
        case specs.SerializedTensor() if not specs.is_fixed(spec.shape):
            return ShapedTensorColumn(name, stored_name, spec)
        case specs.SerializedTensor():
            return TensorColumn(name, stored_name, spec)
        case specs.EncodedImage():
            return ImageColumn(name, stored_name, spec)
        case specs.EncodedMask():
            return MaskColumn(name, stored_name, spec)
        case specs.Boxes():
            return BoxesColumn(name, spec, in_lists)
        case specs.Text():
            return TextColumn(name, stored_name)
        case specs.FeatureList():
            return ListColumn(name, spec, column_for(name, _keyed_step(spec), in_lists=True))
        case specs.Window():
            if isinstance(step := _keyed_step(spec), specs.Ragged):
                step = specs.Padded(step.dtype, wrap=step.wrap, key=step.key)
            return WindowColumn(name, spec, column_for(name, step))
        case specs.Key():
            return KeyColumn(name)
        case specs.Payload():
            return PayloadColumn(name)
    raise TypeError(f"{spec!r} is not a spec that prefetchd knows")


def _keyed_step(spec: specs.FeatureList | specs.Window) -> specs.Spec:
    return spec.spec if spec.key is None else dataclasses.replace(spec.spec, key=spec.key)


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

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        return ColumnWeight(0, (_LONG_KEY_BYTES,))


class PayloadColumn(Column):
    def __init__(self, name: str) -> None:
        super().__init__(name, None)
        self.blanks[name] = b""

    def build(self, cells: Cells, rows: Rows) -> Batch:
        return {self.name: object_array(list(rows.records.payloads()))}
