"""`Slices`: arrays in memory as a source."""

from collections.abc import Mapping
from typing import Any

from ...codec.arrays import Array, object_array
from ...codec.masked_arrays import has_masked, warn_of_masked
from .ragged_rows import stacked_rows
from .reprs import as_call


class Slices:
    """One record for each row of some arrays, which come back with their dtypes and shapes."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = checked_columns(columns)
        if not self.columns:
            raise ValueError("Slices needs at least one array")

    def __repr__(self) -> str:
        return as_call(self, self.columns)


def checked_columns(columns: object) -> dict[str, Array]:
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise TypeError("columns must map names to arrays")
    arrays = {name: _as_column(name, values) for name, values in columns.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        if ragged := [name for name in arrays if f"{name}_offsets" in arrays]:
            raise ValueError(
                f"the columns need one row for each record, but {ragged[0]!r} has its values end "
                "to end, as Ragged gives them; read it with Padded, or pass a list of its rows"
            )
        lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in arrays.items())
        raise ValueError(f"the columns need the same number of rows, but {lengths}")
    return arrays


def _as_column(name: str, values: Any) -> Array:
    if has_masked(values):
        warn_of_masked(f"column {name!r}")
    # NumPy's own string types would drop trailing NULs.
    if isinstance(values, list | tuple) and values and isinstance(values[0], bytes | str):
        return object_array(list(values))
    array = stacked_rows(name, values)
    if not array.ndim or array.dtype.kind == "V":
        raise TypeError(f"column {name!r} must be an array with a row for each record")
    return array.astype(object) if array.dtype.kind == "T" else array
