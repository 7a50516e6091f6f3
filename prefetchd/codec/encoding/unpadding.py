"""Takes out of a column what a Loader puts in: padding, and rows that are not valid."""

from typing import Any

import numpy as np

from ..arrays import Array
from .checking import check_edges
from .input_column import OBJECTS, InputColumn
from .slices import edges_of, places_in_runs, runs
from .values import checked_steps


def only_rows(column: InputColumn, valid: Array | None) -> InputColumn:
    """Of a column without `steps`."""
    check_edges(column.name, "offsets", column.offsets, len(column.values))
    if valid is None:
        return column
    _check_rows(column, "valid", valid)
    if valid.all():
        return column
    rows = np.flatnonzero(valid)
    missing = None if column.missing is None else column.missing[rows]
    column = column._replace(numbers=rows)
    if column.offsets is None:
        return column._replace(
            values=runs(column.values, rows, np.ones_like(rows)), missing=missing
        )
    offsets = column.offsets.astype(np.int64)
    counts = np.diff(offsets)[rows]
    return column._replace(
        values=runs(column.values, offsets[rows], counts), offsets=edges_of(counts)
    )


def unpadded(
    column: InputColumn, lengths: list[tuple[str, Any]], valid: Array | None
) -> InputColumn:
    """Cuts the axes after the first, each by one of `lengths`: a name, and its column or None.

    The first of them become `steps` in a feature list, and any other `offsets`.
    """
    if valid is not None:
        _check_rows(column, "valid", valid)
    values = column.values
    places = np.arange(len(values)) if valid is None else np.flatnonzero(valid)
    if not isinstance(values, np.ndarray) or values.ndim <= len(lengths):
        return _cut_row_by_row(column, lengths, places)
    edges, numbers = [], places
    for axis, (name, given) in enumerate(lengths, 1):
        most = values.shape[axis]
        counts = np.full(len(places), most)
        if given is not None:
            counts = _checked(name, given, values.shape[:axis]).reshape(-1)[places]
            _check_range(name, counts, most)
        starts = places * most
        edges.append(edges_of(counts))
        if axis < len(lengths):
            places = places_in_runs(starts, counts)
    steps = edges.pop(0) if column.name.in_lists else None
    cells = runs(values, starts, counts, len(lengths) + 1)
    return InputColumn(
        column.name, column.kind, cells, edges[0] if edges else None, steps, numbers=numbers
    )


def _cut_row_by_row(
    column: InputColumn, lengths: list[tuple[str, Any]], rows: Array
) -> InputColumn:
    def cut(value: Any, lengths: list[tuple[str, Any]], at: int) -> Any:
        if not lengths or value is None:
            return value
        (name, given), *inner = lengths
        if given is not None:
            if isinstance(value, str | bytes) or not hasattr(value, "__len__"):
                raise TypeError(f"{name!r} cuts column {column.name.key!r}, so that needs lists")
            _check_range(name, _checked(name, given[at], ()), len(value))
            value = value[: given[at]]
        inner = [(name, given[at]) for name, given in inner if given is not None]
        if not inner:
            return value
        return [cut(step, inner, n) for n, step in enumerate(checked_steps(value))]

    lengths = [(name, None if given is None else list(given)) for name, given in lengths]
    for name, given in lengths:
        if given is not None:
            _check_rows(column, name, given)
    values = column.part(0, column.rows).row_values()
    kept = [cut(values[row], lengths, row) for row in rows.tolist()]
    return InputColumn(column.name, OBJECTS, kept, numbers=rows)


def _checked(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    counts = np.asarray(given)
    if counts.shape != shape or (counts.size and counts.dtype.kind not in "iu"):
        raise ValueError(
            f"{name!r} must be integers of shape {shape}, not {counts.dtype} of {counts.shape}"
        )
    return counts.astype(np.int64)


def _check_range(name: str, counts: Array, most: int) -> None:
    if (wrong := (counts < 0) | (counts > most)).any():
        raise ValueError(f"{name!r} must be from 0 to {most}, not {counts[wrong][0]}")


def _check_rows(column: InputColumn, name: str, other: Any) -> None:
    if len(other) != column.rows:
        raise ValueError(
            "the columns need the same number of rows, but "
            f"{column.name.key!r} has {column.rows} and {name!r} has {len(other)}"
        )
