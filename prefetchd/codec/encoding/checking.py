"""The pass over a batch that refuses it, or learns what it holds, before a row is encoded."""

import functools
from collections.abc import Container, Iterator, Sequence

import numpy as np

from ... import native
from ..arrays import Array
from ..example import BYTES, FLOAT, INT, UNSET, StoredName
from ..framing import FRAME_BYTES, MAX_RECORD_BYTES
from ..masked_arrays import MASKED_REFUSAL
from ..tally import Tally
from .familiar import packed_tally, special_objects
from .input_column import OBJECTS, InputColumn
from .values import REFUSALS, assemble_messages, encode_named, encode_value, refusal

_FIRST_ROWS, _ROWS_AT_ONCE = 16, 1 << 12
_BYTES_AT_ONCE = 4 << 20
_NUMBERS_AT_ONCE = 1 << 18
_FIELD_BYTES = 6  # the most that a tag and a length take


class CheckedColumn:
    def __init__(self, column: InputColumn, holds_strings: bool | None) -> None:
        self.column = column
        self._may_hold_strings = holds_strings is False and not column.name.in_lists
        self.name = column.name
        self.holds_strings = bool(holds_strings)  # so a NaN is a missing string
        self.tally = Tally()
        self.first_rows: dict[int, int] = {}  # of each kind of value
        try:
            self.key = column.name.key.encode()
        except UnicodeEncodeError as error:
            raise refusal(f"column {column.name.key!r}", error) from None
        # A row takes at most `row_bytes`, and its own of `varying_bytes`.
        self.row_bytes = len(self.key) + 5 * _FIELD_BYTES
        self.varying_bytes: Array | None = None
        cells = check_edges(column.name, "offsets", column.offsets, len(column.values))
        check_edges(column.name, "steps", column.steps, cells)
        self.tally.records = column.rows
        if not column.rows:
            return
        if column.kind == OBJECTS:
            self._check_objects()
        else:
            self._check_numbers()
            self._tally_arrays(cells)

    def messages(self, start: int, stop: int) -> list[bytes]:
        """Each row's Feature or FeatureList, by the portable path."""
        part = self.column.part(start, stop)
        if part.kind == BYTES:
            cells = part.as_stored()._replace(steps=None, missing=None).row_values()
            strings = [cell.tobytes() for cell in cells]
            part = InputColumn(part.name, OBJECTS, strings, None, part.steps, part.missing)
        return [self.message(value) for value in part.row_values()]

    def message(self, value: object) -> bytes:
        return encode_named(self.name, value, self.holds_strings).message

    def _refusal(self, row: int, error: Exception) -> Exception:
        return refusal(f"column {self.name.key!r}, row {self.column.number_of(row)}", error)

    def _check_objects(self) -> None:
        self.varying_bytes = sizes = np.empty(self.column.rows, np.int64)
        start, step = 0, _FIRST_ROWS
        while start < len(sizes):
            values = self.column.part(start, start + step).row_values()
            some, at = sizes[start : start + len(values)], 0
            while (at := self._pass_familiar(values, at, some)) < len(values):
                some[at] = self._check_object(start + at, values[at])
                at += 1
            # Rows may be made afresh from an array, so large ones are taken a few at a time.
            fitting = step * _BYTES_AT_ONCE // (1 + int(some.sum()))
            start, step = start + step, max(1, min(fitting, _ROWS_AT_ONCE))
        if BYTES in self.first_rows and self._may_hold_strings and not self.holds_strings:
            self.holds_strings = True
            if FLOAT in self.first_rows:  # which may have been NaN
                self.tally, self.first_rows = Tally(records=len(sizes)), {}
                self._check_objects()

    def _pass_familiar(self, values: list[object], at: int, sizes: Array) -> int:
        if not native.enabled():
            return at
        tally, in_lists = packed_tally(self.tally, self.holds_strings), self.name.in_lists
        return native.ext.measure_values(values, at, in_lists, tally, sizes, special_objects())

    def _check_object(self, row: int, value: object) -> int:
        try:
            encoded = encode_named(self.name, value, self.holds_strings)
        except REFUSALS as error:
            raise self._refusal(row, error) from None
        if encoded.was_masked:
            raise self._refusal(row, ValueError(MASKED_REFUSAL))
        for cell in encoded.steps if self.name.in_lists else (encoded,):
            self.tally.add_written(cell.kind, cell.size, cell.shape, cell.dtype)
            if cell.kind != UNSET:
                self.first_rows.setdefault(cell.kind, row)
        return len(encoded.message)

    def _check_numbers(self) -> None:
        column, dtype = self.column, self.column.values.dtype
        if column.kind == BYTES:
            return
        is_plain = column.offsets is None and column.steps is None and len(column.values.shape) == 1
        if column.kind == FLOAT and self.holds_strings and is_plain:
            nans = np.concatenate([np.isnan(values) for _, values in _chunks(column)])
            missing = nans if column.missing is None else nans | column.missing
            self.column = column._replace(missing=missing)
        if dtype.itemsize < 8 or dtype.kind == "i":
            return
        limit = 2**63 - 1 if column.kind == INT else float(np.finfo(np.float32).max)
        for start, values in _chunks(column):
            if not values.size or (
                -limit <= float(values.min()) and values.max() <= dtype.type(limit)
            ):
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                if column.kind == INT:
                    lost = values > np.uint64(limit)
                else:
                    lost = np.isinf(values.astype(np.float32)) & np.isfinite(values)
            if lost.any():
                place = np.unravel_index(lost.argmax(), lost.shape)
                try:
                    encode_value(values[place])
                except ValueError as error:
                    raise self._refusal(_row_of(column, start + int(place[0])), error) from None

    def _tally_arrays(self, cells: int) -> None:
        column = self.column
        shape, dtype = column.values.shape[1:], column.values.dtype
        number_bytes = {INT: 10, FLOAT: 4}.get(column.kind) or np.dtype(
            dtype if column.raw_dtype is None else column.raw_dtype
        ).itemsize
        value_bytes = column.width * number_bytes
        lengths = None if column.offsets is None else np.diff(column.offsets.astype(np.int64))
        if column.steps is not None:
            steps = column.steps.astype(np.int64)
            edges = steps if column.offsets is None else column.offsets[steps].astype(np.int64)
            self.varying_bytes = np.diff(edges) * value_bytes + np.diff(steps) * 3 * _FIELD_BYTES
        elif lengths is not None:
            self.varying_bytes = lengths * value_bytes
        else:
            self.row_bytes += value_bytes
        first_row = _row_of(column._replace(offsets=None), 0)
        if column.missing is not None and column.missing.any():
            self.tally.add_written(UNSET, 0, None, None)
            cells, first_row = int(not column.missing.all()), int(column.missing.argmin())
            lengths = None if lengths is None else lengths[~column.missing]
        if not cells:
            return
        self.first_rows[column.kind] = first_row
        if column.kind == BYTES:
            self.tally.add_written(BYTES, 1, None, None)
            return
        shapes = (
            [shape]
            if lengths is None
            else [(int(n), *shape) for n in (lengths.min(), lengths.max())]
        )
        for each in shapes:
            narrow = _name_of(dtype) if each and dtype.kind in "iu" else None
            count = column.width * (1 if lengths is None else each[0])
            self.tally.add_written(column.kind, count, each or None, narrow)


class CheckedBatch:
    """Columns of which every row can be stored.

    A NaN is a missing string under `string_keys`, and in a column that holds strings. With None,
    it is always a float.
    """

    def __init__(
        self, columns: Sequence[InputColumn], string_keys: Container[str] | None = ()
    ) -> None:
        # An Example has its features first.
        columns = sorted(columns, key=lambda column: column.name.in_lists)
        self.columns: list[CheckedColumn] = []
        self.row_bytes = FRAME_BYTES + 2 * _FIELD_BYTES
        varying: Array | None = None
        for column in columns:
            holds_strings = None if string_keys is None else column.name.key in string_keys
            checked = CheckedColumn(column, holds_strings)
            if column.rows != columns[0].rows:
                raise ValueError(
                    "the columns need the same number of rows, but "
                    f"{columns[0].name.key!r} has {columns[0].rows} "
                    f"and {column.name.key!r} has {column.rows}"
                )
            self.columns.append(checked)
            self.row_bytes += checked.row_bytes
            if (sizes := checked.varying_bytes) is not None:
                varying, checked.varying_bytes = sizes if varying is None else varying + sizes, None
        self.rows = columns[0].rows if columns else 0
        self._ends: Array | None = None
        if varying is not None:
            varying += self.row_bytes
            self._refuse_huge(np.flatnonzero(varying > MAX_RECORD_BYTES).tolist())
            self._ends = np.cumsum(varying, out=varying)
        elif self.row_bytes > MAX_RECORD_BYTES:
            self._refuse_huge(range(self.rows))

    def rows_within(self, start: int, most_bytes: int) -> tuple[int, int]:
        """Where the rows from `start` that surely fit end, and the room that they may need.

        There is always one row.
        """
        if self._ends is None:
            stop = min(self.rows, start + max(1, most_bytes // self.row_bytes))
            return stop, (stop - start) * self.row_bytes
        before = int(self._ends[start - 1]) if start else 0
        reach = min(before + most_bytes, int(self._ends[-1]))
        stop = max(start + 1, int(self._ends.searchsorted(reach, "right")))
        return stop, int(self._ends[stop - 1]) - before

    def payloads(self, start: int, stop: int) -> Iterator[bytes]:
        """By the portable path."""
        names = [column.name for column in self.columns]
        for row in zip(*(column.messages(start, stop) for column in self.columns), strict=True):
            yield assemble_messages(zip(names, row, strict=True))

    def _refuse_huge(self, rows: Sequence[int]) -> None:
        for row in rows:
            if (size := len(next(self.payloads(row, row + 1)))) > MAX_RECORD_BYTES:
                number = self.columns[0].column.number_of(row)
                raise ValueError(
                    f"row {number}: a record holds at most {MAX_RECORD_BYTES} bytes, not {size}"
                )


@functools.cache
def _name_of(dtype: np.dtype[np.generic]) -> str:
    return dtype.name  # which NumPy works out slowly


def check_edges(name: StoredName, what: str, edges: Array | None, total: int) -> int:
    """Returns how many parts they make of `total` things."""
    if edges is None:
        return total
    place = f"the {what} of column {name.key!r}"
    if edges.ndim != 1 or edges.dtype.kind not in "iu" or not len(edges):
        raise ValueError(f"{place} must be a flat array of integers, one more than the rows")
    if edges[0] != 0 or edges[-1] != total:
        raise ValueError(f"{place} must go from 0 to {total}, not from {edges[0]} to {edges[-1]}")
    if (falls := edges[1:] < edges[:-1]).any():
        raise ValueError(f"{place} go down at row {falls.argmax()}")
    return len(edges) - 1


def _chunks(column: InputColumn) -> Iterator[tuple[int, Array]]:
    step = max(1, _NUMBERS_AT_ONCE // max(1, column.width))
    for start in range(0, len(column.values), step):
        yield start, column.values[start : start + step]


def _row_of(column: InputColumn, value: int) -> int:
    for edges in (column.offsets, column.steps):
        if edges is not None:
            value = int(edges.searchsorted(value, "right")) - 1
    return value
