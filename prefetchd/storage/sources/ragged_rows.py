"""The one dtype that holds a column's rows exactly, where they come as separate objects."""

from typing import Any

import numpy as np

from ...codec.arrays import Array, array_of

_EXACT_INTEGERS = 2**53  # float64 holds all below this


def ragged_dtype(name: str, column: Array) -> np.dtype[Any] | None:
    """The dtype that holds every number in the rows exactly. None if they are text or bytes."""
    items = [item for item in column.flat if item is not None]
    if any(isinstance(item, bytes | str) for item in items):
        return None
    rows = [_as_array(item) for item in items]
    # An empty list has no dtype of its own, and `np.array([])` only a default one.
    voters = [row for row in rows if row.size]
    voters = voters or [item for item in items if isinstance(item, np.ndarray)]
    dtypes = {row.dtype for row in voters if row.size or row.dtype.kind != "O"}
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        return None
    dtype = np.result_type(*dtypes or [np.int64])
    if dtype.kind == "f" and not any(other.kind == "f" for other in dtypes):  # signed and uint64
        dtype = np.dtype(np.int64 if any((row < 0).any() for row in voters) else np.uint64)
    for item, row in zip(items, rows, strict=True):
        is_converted = row.dtype != dtype or (dtype.kind == "f" and row is not item)
        if is_converted and row.size and (np.abs(row.astype(float)) >= _EXACT_INTEGERS).any():
            _refuse_if_changed(name, row.astype(dtype), item)
    return dtype


def stacked_rows(name: str, rows: Any) -> Array:
    """Like `np.asarray`, but no value changes. Rows of differing lengths stay objects."""
    try:
        array = array_of(rows)
    except ValueError:
        return np.fromiter(rows, object, len(rows))
    if not isinstance(rows, list | tuple):
        return array
    if array.dtype.kind != "f" or all(_is_float_array(row) for row in rows):
        return array
    if (np.abs(array) >= np.float64(_EXACT_INTEGERS)).any():
        array = _as_array(rows).reshape(array.shape)
        _refuse_if_changed(name, array, rows)
    return array


def ragged_row(item: Any, dtype: np.dtype[Any]) -> Array:
    return _as_array(() if item is None else item).astype(dtype, copy=False).ravel()


def _as_array(item: Any) -> Array:
    row = np.asarray(item)
    if row.dtype.hasobject:
        return np.asarray(row.tolist())
    # NumPy makes floats of a list of integers that are on both sides of 2**63.
    if row.dtype == np.float64 and row is not item and row.size and row.max() >= 2**63:
        values = _python_values(item)
        if all(isinstance(value, int) and 0 <= value < 2**64 for value in values):
            return np.array(values, np.uint64)
    return row


def _is_float_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "f"


def _python_values(item: Any) -> list[Any]:
    values = np.array(item, object).ravel().tolist()
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _refuse_if_changed(name: str, cast: Array, item: Any) -> None:
    for kept, given in zip(cast.ravel().tolist(), _python_values(item), strict=True):
        if kept != given and given == given:  # not NaN
            raise ValueError(
                f"no one dtype holds the rows of {name!r}: as {cast.dtype}, {given} would be {kept}"
            )
