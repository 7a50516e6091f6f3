"""What `write_batch` is given, as columns. pandas is never imported."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array, array_of
from ..example import FLOAT, INT, StoredName
from .input_column import OBJECTS, InputColumn
from .snapshots import column_snapshot, is_plain
from .values import checked_key, extension_array

_SUFFIX = "_offsets"


def columns_of(given: Any) -> list[InputColumn]:
    """In a mapping, `<name>_offsets` beside `<name>` makes it ragged."""
    named = named_values(given)
    # A DataFrame's columns are all of one length, so none holds another's offsets.
    ragged = {name for name in named if name + _SUFFIX in named and isinstance(given, Mapping)}
    ragged -= {name + _SUFFIX for name in ragged}
    return [
        column_of(name, values, np.asarray(named[name + _SUFFIX]) if name in ragged else None)
        for name, values in named.items()
        if not (name.endswith(_SUFFIX) and name.removesuffix(_SUFFIX) in ragged)
    ]


def named_values(given: Any) -> dict[str, Any]:
    """The columns of a mapping or a DataFrame."""
    pandas = sys.modules.get("pandas")
    if not isinstance(given, Mapping) and not (pandas and isinstance(given, pandas.DataFrame)):
        raise TypeError(
            f"a batch must be a dict of columns or a DataFrame, not {type(given).__name__}"
        )
    may_refill = isinstance(given, Mapping) and not is_plain(given)
    named = {}
    for name, values in given.items():
        if checked_key(name) in named:
            raise ValueError(f"two columns are named {name!r}")
        _refuse_masked(name, values)
        named[name] = column_snapshot(values) if may_refill else values
    return named


def column_of(key: str, values: Any, offsets: Any = None) -> InputColumn:
    name = StoredName(key)
    edges = None if offsets is None else np.asarray(offsets)
    if isinstance(values, list | tuple | range):
        return InputColumn(name, OBJECTS, values, edges)
    if (array := extension_array(values)) is not None:
        return _from_pandas(name, array, edges)
    if not hasattr(values, "__array__") or not (array := array_of(values)).ndim:
        raise TypeError(
            f"column {key!r} must be an array or a list with a value for each row, "
            f"not {type(values).__name__}"
        )
    if hasattr(values, "to_pylist") and (values.null_count or array.dtype.hasobject):
        # Arrow's nulls would become NaN.
        return InputColumn(name, OBJECTS, values.to_pylist(), edges)
    if array.dtype.kind not in "biufSUTO":
        raise TypeError(
            f"column {key!r}: an Example cannot hold {array.dtype}; "
            "store tobytes() and read it with Raw"
        )
    return InputColumn(name, _kind_of(array.dtype), array, edges)


def _refuse_masked(key: str, values: Any) -> None:
    """NumPy's conversions would give what lies under the mask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"column {key!r} has masked values; fill them, or give a list with None")


def _kind_of(dtype: np.dtype[Any]) -> int:
    return FLOAT if dtype.kind == "f" else INT if dtype.kind in "biu" else OBJECTS


def _from_pandas(name: StoredName, array: Any, offsets: Array | None) -> InputColumn:
    nulls = np.asarray(array.isna())
    missing = nulls if nulls.any() else None
    categories = getattr(array, "categories", None)
    dtype: Any = (
        getattr(array.dtype, "numpy_dtype", None) if categories is None else categories.dtype
    )
    is_numbers = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    if array.dtype.kind == "f" and not is_numbers or categories is not None and dtype.kind == "f":
        missing = None  # a NaN among plain floats is a value
    if offsets is not None and missing is not None:
        raise ValueError(f"column {name.key!r} has offsets, so none of its values may be missing")
    values = _PandasValues(array, dtype if is_numbers else np.dtype(object))
    return InputColumn(name, _kind_of(values.dtype), values, offsets, missing=missing)


class _PandasValues:
    """Converts a slice at a time. For a missing number it gives 0 or NaN."""

    def __init__(self, array: Any, dtype: np.dtype[Any]) -> None:
        self._array = array
        self.dtype = dtype
        self.shape = (len(array),)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: slice) -> Any:
        part = self._array[rows]
        if self.dtype.hasobject:
            # On their way through NumPy, Arrow's lists of integers could become floats.
            return part.tolist() if part.dtype.type is list else np.asarray(part, object)
        if not hasattr(part, "categories"):
            return part.to_numpy(self.dtype, na_value=self.dtype.type(0))
        filler = np.nan if self.dtype.kind == "f" else 0
        values, present = np.full(len(part), filler, self.dtype), part.codes >= 0
        values[present] = np.asarray(part.categories)[part.codes[present]]
        return values
