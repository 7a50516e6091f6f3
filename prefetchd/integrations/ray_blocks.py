"""Between a Loader's batches and the Arrow tables that Ray Data keeps its rows in."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.block import BlockAccessor
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

from ..codec.arrays import Array, Batch, holds_arrays
from ..codec.columns.by_spec import column_for
from ..codec.encoding import InputColumn, column_of
from ..codec.specs import (
    Boxes,
    FeatureList,
    Features,
    Fixed,
    Key,
    Padded,
    Ragged,
    Spec,
    Text,
)


def check_row_wise(features: Features) -> None:
    for name, spec in features.items():
        if isinstance(spec, Padded) and not isinstance(spec.length, int):
            raise ValueError(
                f"feature {name!r}: the width of {spec!r} depends on the batch, and Ray Data has "
                "only rows; give it one length, or use Ragged"
            )
        if getattr(spec.spec if isinstance(spec, FeatureList) else spec, "dtype", "") == "bfloat16":
            raise ValueError(
                f'feature {name!r}: Arrow has no bfloat16; read its bits as "uint16" instead'
            )


def to_table(batch: Batch, features: Features) -> Any:
    """Ragged features and feature lists become lists, with no columns of offsets or lengths."""
    columns = {}
    for name, spec in features.items():
        values = batch[name]
        if isinstance(spec, Ragged):
            columns[name] = _lists(_nested(values, spec), np.diff(batch[f"{name}_offsets"]))
        elif isinstance(spec, FeatureList):
            columns[name] = _steps(name, spec.spec, batch)
        elif isinstance(spec, Boxes):
            columns[name] = _steps(name, Fixed("float32", 4), batch)
        elif values.ndim > 1 and values.dtype.kind in "biuf" and all(values.shape[1:]):
            columns[name] = ArrowTensorArray.from_numpy(values)
        else:
            columns[name] = _nested(values, spec)
        if isinstance(spec, Padded):
            columns[f"{name}_length"] = pa.array(batch[f"{name}_length"])
    return pa.table(columns)


def table_of(block: Any) -> Any:
    return BlockAccessor.for_block(block).to_arrow()


def columns_of(table: Any) -> list[InputColumn] | None:
    """Unless a null leaves a feature out of its record, which only `rows_of` can say."""
    if not table.num_rows or any(column.null_count for column in table.columns):
        return None
    columns = []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        is_numbers = pa.types.is_integer(chunks.type) or pa.types.is_floating(chunks.type)
        values = chunks.to_numpy() if is_numbers else [v for c in chunks.chunks for v in _values(c)]
        columns.append(column_of(name, values))
    return columns


def rows_of(table: Any) -> Iterator[dict[str, Any]]:
    """Each row as a Writer takes it. A null is a feature that the record lacks."""
    for part in table.to_batches(max_chunksize=1024):
        names = part.schema.names
        for values in zip(*map(_values, part.columns), strict=True):
            pairs = zip(names, values, strict=True)
            yield {name: value for name, value in pairs if value is not None}


def _steps(name: str, step: Spec, batch: Batch) -> Any:
    counts = batch[f"{name}_length"]
    present = _within(counts, batch[name])
    values = batch[name][present]
    if not values.size and isinstance(column_for(name, step).blanks[name], np.ndarray):
        return _lists(pa.nulls(0), counts)  # which joins with lists of any type
    if not isinstance(step, Ragged | Padded):
        return _lists(_nested(values, step), counts)
    lengths = batch[f"{name}_step_length"][present]
    return _lists(_lists(_nested(values[_within(lengths, values)], step), lengths), counts)


def _within(counts: Array, padded: Array) -> Array:
    return np.arange(padded.shape[1]) < counts[:, None]


def _lists(values: Any, counts: Array) -> Any:
    return pa.LargeListArray.from_arrays(np.append(0, counts.cumsum()), values)


def _nested(values: Array, spec: Spec) -> Any:
    """A list for each axis after the first."""
    kind = None
    if holds_arrays(values):
        return _of_arrays(values.tolist(), spec)
    if values.dtype.hasobject:
        kind = pa.large_string() if isinstance(spec, Key | Text) else pa.large_binary()
    column = pa.array(values.reshape(-1), kind)
    for axis in range(values.ndim - 1, 0, -1):
        column = _lists(column, np.full(np.prod(values.shape[:axis]), values.shape[axis]))
    return column


def _of_arrays(arrays: list[Array], spec: Spec) -> Any:
    """Arrays of differing shapes: a tensor for each, or lists where Ray's tensors cannot serve."""
    if len(ranks := sorted({array.ndim for array in arrays})) > 1:
        raise ValueError(
            f"{spec!r} gives arrays of {ranks[0]} and of {ranks[-1]} axes, but an Arrow column "
            'needs one number of them; read it with Fixed("bytes") and decode it in a map'
        )
    if ranks[0] and arrays[0].dtype.kind in "biuf":
        return ArrowVariableShapedTensorArray.from_numpy(arrays)
    return pa.concat_arrays([_nested(array[None], spec) for array in arrays])


def _values(column: Any) -> list[Any]:
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        is_tensor = "tensor" in kind.extension_name and not column.null_count
        if is_tensor and hasattr(column, "to_numpy_ndarray"):
            return list(column.to_numpy_ndarray())
        return list(column.to_numpy(zero_copy_only=False) if is_tensor else column.to_pylist())
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if not is_list or column.values.null_count or pa.types.is_null(kind.value_type):
        return list(column.to_pylist())
    offsets = column.offsets.to_numpy()
    inner, offsets = column.values[offsets[0] : offsets[-1]], (offsets - offsets[0]).tolist()
    # Numbers stay a typed array, so that an empty list keeps its kind.
    is_numeric = pa.types.is_primitive(kind.value_type)
    items = inner.to_numpy(zero_copy_only=False) if is_numeric else _values(inner)
    spans = zip(offsets, offsets[1:], column.is_valid().to_pylist(), strict=False)
    return [items[start:stop] if is_valid else None for start, stop, is_valid in spans]
