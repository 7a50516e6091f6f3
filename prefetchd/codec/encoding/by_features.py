"""Records and batches as a Writer with `features=` stores them."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import specs
from ..arrays import Array, is_bfloat16
from ..example import StoredName
from ..framing import Bytes
from ..masked_arrays import MASKED_REFUSAL, has_masked, warn_of_masked
from .boxes import by_side, side_features
from .by_spec import STRING_KINDS, cell_encoder, check_length, is_rounded
from .checking import CheckedBatch
from .given import column_of, columns_of, named_values
from .input_column import OBJECTS, InputColumn
from .shape_features import shape_features
from .slices import LazyValues
from .snapshots import is_lazy, is_plain, snapshot, steps_snapshot
from .unpadding import only_rows, unpadded
from .values import REFUSALS, checked_steps, refusal

logger = logging.getLogger("prefetchd")

_CHECKED_VALUES = 1 << 18
_CHECKED_ROWS = 1 << 12
_CHECKED_STRING_TENSORS = 16  # whose size does not show in their shape


class _DeclaredFeature:
    """One entry of `features=`."""

    def __init__(self, name: str, spec: specs.Spec) -> None:
        if spec.needs_steps:
            raise TypeError(f"{name!r} is a Window, which only reads; write steps with FeatureList")
        self.name, self.spec = name, spec
        in_lists = isinstance(spec, specs.FeatureList)
        self.stored_name = StoredName(name if spec.key is None else spec.key, in_lists)
        self.cell = cell_encoder(spec.spec if isinstance(spec, specs.FeatureList) else spec)
        self.ready_types = frozenset({bytes}) if in_lists else self.cell.ready_types
        is_padded = isinstance(self.cell.spec, specs.Padded | specs.Boxes)
        self.length_suffixes = ["_length"] * (in_lists or is_padded)
        if in_lists and (is_padded or isinstance(self.cell.spec, specs.Ragged)):
            self.length_suffixes.append("_step_length")
        step = self.cell.spec
        self._raw = step if isinstance(step, specs.Raw) else None
        self.shape_keys = self._raw.shape_keys if self._raw else ()
        self._has_warned_of_masked = False
        if is_rounded(self.cell.spec):
            logger.warning(
                "feature %r will be rounded to float32, the only float that an Example holds; "
                'to keep every digit, use Raw("float64", shape)',
                name,
            )

    def encode(self, value: Any, row: int | None = None) -> Any:
        """`row` is given for a value of a batch."""
        try:
            if self.stored_name.in_lists:
                return self._steps(value, row)
            self._check_mask(value, row)
            return self.cell.encode(value)
        except REFUSALS as error:
            raise self._refusal(error, row) from None

    def shape_features(
        self, value: Any, given: Mapping[str, Any], row: int | None = None
    ) -> dict[str, Any]:
        """What has to be stored beside `value`, and is not in `given`."""
        assert self._raw
        is_steps = self.stored_name.in_lists and isinstance(value, Iterable)
        try:
            arrays = (
                [*checked_steps(value)] if is_steps and not isinstance(value, Bytes) else [value]
            )
            return shape_features(self._raw, arrays, given)
        except REFUSALS as error:
            raise self._refusal(error, row) from None

    def encode_column(self, column: InputColumn) -> InputColumn:
        """Raises now whatever encoding any of the rows would."""
        values = column.values
        is_flat = column.offsets is None or isinstance(self.cell.spec, specs.Ragged | specs.Padded)
        has_cells = column.steps is not None or not column.name.in_lists
        is_array = has_cells and is_flat and column.missing is None and hasattr(values, "dtype")
        is_array = is_array and not isinstance(values[:0], list)  # some rows of a given list
        if is_array and self.cell.takes_whole(values.dtype, values.shape[1:]):
            return self._encode_whole(column)
        if column.offsets is None and has_cells and _all_of(values, self.cell.ready_types):
            return column

        def encode(start: int, stop: int) -> list[Any]:
            rows = column.part(start, stop).row_values() if stop > start else ()
            return [
                self.encode(each, column.number_of(row)) for row, each in enumerate(rows, start)
            ]

        # An image is too slow to encode twice, once for the check and once for the file.
        if isinstance(self.cell.spec, specs.EncodedImage | specs.EncodedMask):
            return InputColumn(column.name, OBJECTS, encode(0, column.rows), numbers=column.numbers)
        return InputColumn(
            column.name, OBJECTS, LazyValues(column.rows, encode), numbers=column.numbers
        )

    def _encode_whole(self, column: InputColumn) -> InputColumn:
        values, encode = column.values, self.cell.encode_many
        width, strings = math.prod(values.shape[1:]), []
        step = max(1, _CHECKED_VALUES // max(1, width))
        if self.cell.is_string_tensor:
            step = min(step, _CHECKED_STRING_TENSORS)
        try:
            if column.offsets is not None:
                check_length(self.cell.spec, width * int(np.diff(column.offsets).max(initial=0)))
            kind, is_unchanged, is_kept = column.kind, True, False
            for start in range(0, len(values), step):
                kind, encoded = encode(cells := values[start : start + step])
                is_unchanged = is_unchanged and encoded is cells
                if is_kept := kind == OBJECTS and not self.cell.is_string_tensor:
                    strings += encoded.tolist()
        except REFUSALS as error:
            for row in range(column.rows):  # to name the one at fault
                self.encode(column.part(row, row + 1).row_values()[0], column.number_of(row))
            raise self._refusal(error, None) from None
        if not len(values) and column.offsets is not None:  # empty lists, of the spec's kind
            kind, encoded = encode(values[:0])
            return column._replace(kind=kind, values=encoded)
        if is_kept or not len(values):
            return column._replace(kind=OBJECTS, values=strings)
        if is_unchanged:
            return column._replace(kind=kind)
        made = LazyValues(len(values), lambda start, stop: encode(values[start:stop])[1])
        return column._replace(kind=kind, values=made)

    def _steps(self, steps: Any, row: int | None) -> list[Any]:
        if steps is None:
            return []
        steps = checked_steps(steps)
        if isinstance(steps, np.ndarray) and self.cell.takes_whole(steps.dtype, steps.shape[1:]):
            steps = [steps[step, ...] for step in range(len(steps))]
        if isinstance(steps, list | tuple | np.ndarray):
            self._check_mask(steps, row)
            return list(map(self.cell.encode, steps))
        encoded = []
        for step in map(snapshot, steps):
            self._check_mask(step, row)
            encoded.append(self.cell.encode(step))
        return encoded

    def _check_mask(self, value: Any, row: int | None) -> None:
        if not has_masked(value):
            return
        if row is not None:
            raise ValueError(MASKED_REFUSAL)
        if not self._has_warned_of_masked:
            self._has_warned_of_masked = True
            warn_of_masked(f"feature {self.stored_name.key!r}")

    def _refusal(self, error: Exception, row: int | None) -> Exception:
        key = self.stored_name.key
        place = f"feature {key!r}" if row is None else f"column {key!r}, row {row}"
        return refusal(f"{place}, under {self.spec!r}", error)


class FeatureEncoder:
    def __init__(self, features: specs.Features) -> None:
        self.features = features
        self._split = {name: side for name in features if (side := side_features(features[name]))}
        sides = {key: spec for each in self._split.values() for key, spec in each.items()}
        whole = {name: spec for name, spec in features.items() if name not in self._split}
        self._by_name = {
            name: _DeclaredFeature(name, spec)
            for name, spec in (sides | whole).items()
            if not isinstance(spec, specs.Key | specs.Payload)
        }
        # Of several that read one key, a plain feature decides, and then one of the same name.
        ranked = sorted(
            self._by_name.values(),
            key=lambda each: (each.stored_name.in_lists, each.name != each.stored_name.key),
        )[::-1]
        self._by_key = {each.stored_name.key: each for each in ranked}
        self._lists = {each.stored_name.key: each for each in ranked if each.stored_name.in_lists}
        self._shaped = {key: each for key, each in self._by_key.items() if each.shape_keys}
        self._renamed = [
            each for each in self._by_name.values() if each.name != each.stored_name.key
        ]

    def record(
        self, values: Mapping[str, Any], lists: Mapping[str, Iterable[Any]] | None
    ) -> tuple[Mapping[str, Any], Mapping[str, Iterable[Any]] | None]:
        """What to store in place of a record's features and feature lists."""
        if self._may_change(values, lists):
            values, lists = self._as_they_are_now(values, lists or {})
        if self._split:
            values, lists = by_side(values, self._split), lists and by_side(lists, self._split)
        values, steps, find = dict(values), {}, self._by_key.get
        if self._shaped:
            lists = dict(lists or {})
            for key, value in (values | lists).items():
                if shaped := self._shaped.get(key):
                    values |= shaped.shape_features(value, values | lists)
        for key, value in values.items():
            if (feature := find(key)) and type(value) not in feature.ready_types:
                if not feature.stored_name.in_lists:
                    values[key] = feature.encode(value)
                elif not (lists and key in lists):
                    steps[key] = feature.encode(value)
        for key in steps:
            del values[key]
        for key, value in lists.items() if lists else ():
            steps[key] = self._lists[key].encode(value) if key in self._lists else value
        return values, steps or None

    def columns(self, given: Any) -> list[InputColumn]:
        """What to store in place of a batch."""
        named = by_side(named_values(given), self._split)
        valid = self._take_valid(named)
        listed = self._listed(named)
        # Each listed column takes its own offsets and lengths out of `named`.
        cut = {
            name: self._column(feature, name, named, valid, isinstance(given, Mapping))
            for name, feature in listed.items()
        }
        # A list's column of one string a row is a plain feature, and is encoded already.
        arrays = {name: each for name, each in cut.items() if each.name == listed[name].stored_name}
        encoded = cut | {name: listed[name].encode_column(each) for name, each in arrays.items()}
        rest = {name: values for name, values in named.items() if name not in listed}
        others = (
            columns_of(rest)
            if isinstance(given, Mapping)
            else [column_of(name, values) for name, values in rest.items()]
        )
        encoded |= {column.name.key: only_rows(column, valid) for column in others}
        columns = _one_for_each_key({name: encoded[name] for name in named if name in encoded})
        for name, column in arrays.items():
            if listed[name].shape_keys:
                columns += _shape_columns(listed[name], column, columns)
        return columns

    def _may_change(self, values: Mapping[str, Any], lists: Mapping[str, Any] | None) -> bool:
        """Whether reading a record runs the caller's code, which could change what came before."""
        if lists and (not is_plain(lists) or any(map(is_lazy, lists.values()))):
            return True
        if not is_plain(values):
            return True
        return bool(self._lists) and any(is_lazy(values[k]) for k in self._lists if k in values)

    def _as_they_are_now(
        self, values: Mapping[str, Any], lists: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        def steps_of(key: str, steps: Any) -> Any:
            feature = self._lists.get(key)
            if feature and isinstance(feature.cell.spec, specs.EncodedImage | specs.EncodedMask):
                steps = feature.encode(steps)  # as they come, since a video's pixels may not fit
            return steps_snapshot(steps)

        def value_of(key: str, value: Any) -> Any:
            is_steps = key in self._lists and self._by_key[key] is self._lists[key]
            return steps_of(key, value) if is_steps and key not in lists else snapshot(value)

        copied = {key: value_of(key, value) for key, value in values.items()}
        return copied, {key: steps_of(key, steps) for key, steps in lists.items()}

    def _take_valid(self, named: dict[str, Any]) -> Array | None:
        if "valid" not in named or "valid" in self.features or "valid" in self._by_key:
            return None
        valid = np.asarray(named["valid"])
        if valid.ndim != 1 or (valid.size and valid.dtype != bool):
            raise ValueError(
                "the column 'valid' says which rows to write, so it needs a bool for each; "
                "to store it, list it in features="
            )
        del named["valid"]
        return valid.astype(bool)

    def _listed(self, named: Mapping[str, Any]) -> dict[str, _DeclaredFeature]:
        """Keys are stored names, but a Loader's batch has the names of its columns."""
        present = [each for each in self._renamed if each.name in named]
        is_from_loader = any(each.name not in self._by_key for each in present) and any(
            each.stored_name.key not in named
            or self._by_key[each.stored_name.key].stored_name != each.stored_name
            or each.stored_name.key in self._by_name
            for each in present
        )
        features = self._by_key | self._by_name if is_from_loader else self._by_key
        return {name: features[name] for name in named if name in features}

    def _column(
        self,
        feature: _DeclaredFeature,
        name: str,
        named: dict[str, Any],
        valid: Array | None,
        may_be_ragged: bool,
    ) -> InputColumn:
        def take(suffix: str) -> Any:
            is_listed = name + suffix in self._by_key and name + suffix in self._by_name
            return None if is_listed else named.pop(name + suffix, None)

        offsets = take("_offsets") if may_be_ragged else None
        values = _with_steps_made(named[name]) if feature.stored_name.in_lists else named[name]
        column = _any_column(name, values, offsets)._replace(name=feature.stored_name)
        if offsets is not None:
            column = only_rows(column, valid)
            if column.name.in_lists:
                column = column._replace(offsets=None, steps=column.offsets)
            return column
        lengths = [(name + suffix, take(suffix)) for suffix in feature.length_suffixes]
        while lengths and lengths[-1][1] is None:
            lengths.pop()
        if lengths and isinstance(feature.spec, specs.FeatureList) and feature.spec.stride > 1:
            raise ValueError(
                f"column {name!r} holds clips, from which {feature.spec!r} would skip steps "
                "again; write them with a spec that has no stride"
            )
        if column.name.in_lists and not lengths:
            if len(column.values) and _all_of(column.values, feature.ready_types):
                return only_rows(column._replace(name=StoredName(column.name.key)), valid)
            lengths = [(name + "_length", None)]
        return unpadded(column, lengths, valid) if lengths else only_rows(column, valid)


def _with_steps_made(values: Any) -> Any:
    """A batch's rows are read twice, and an iterator would be empty the second time."""
    is_objects = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.object_
    if not is_objects or getattr(values, "ndim", 1) != 1 or not any(map(is_lazy, values)):
        return values
    return [steps_snapshot(row) if is_lazy(row) or type(row) is list else row for row in values]


def _shape_columns(
    feature: _DeclaredFeature, column: InputColumn, stored: list[InputColumn]
) -> list[InputColumn]:
    """For the features that state the shapes in `column`, and are not among `stored`."""
    given = {
        each.name.key: each.part(0, each.rows).row_values()
        for each in stored
        if each.name.key in feature.shape_keys
    }
    rows = zip(column.part(0, column.rows).row_values(), *given.values(), strict=False)
    added = [
        feature.shape_features(value, dict(zip(given, others, strict=True)), column.number_of(row))
        for row, (value, *others) in enumerate(rows)
    ]
    return [
        InputColumn(
            StoredName(key), OBJECTS, [each.get(key) for each in added], numbers=column.numbers
        )
        for key in feature.shape_keys
        if key not in given and any(added)
    ]


def _any_column(name: str, values: Any, offsets: Any) -> InputColumn:
    """As `column_of`, but an array may have a dtype that only a spec can store."""
    dtype = getattr(values, "dtype", None)
    is_unusual = isinstance(dtype, np.dtype) and (dtype.kind in "cmM" or is_bfloat16(dtype))
    if is_unusual and np.ndim(values):
        edges = None if offsets is None else np.asarray(offsets)
        return InputColumn(StoredName(name), OBJECTS, np.asarray(values), edges)
    return column_of(name, values, offsets)


def _all_of(values: Any, types: frozenset[type]) -> bool:
    """Whether each of a column's values is one object of these types."""
    if hasattr(values, "dtype") and (values.dtype.kind not in STRING_KINDS or values.shape[1:]):
        return False
    return all(types.issuperset(map(type, some)) for some in _in_chunks(values))


def _in_chunks(values: Any) -> Iterator[Any]:
    for start in range(0, len(values), _CHECKED_ROWS):
        some = values[start : start + _CHECKED_ROWS]
        yield some.tolist() if isinstance(some, np.ndarray) else some


def _one_for_each_key(columns: Mapping[str, InputColumn]) -> list[InputColumn]:
    """Several specs may read one feature, and their columns then have to agree."""
    firsts: dict[StoredName, str] = {}
    for name, column in columns.items():
        first = firsts.setdefault(column.name, name)
        if first != name and not store_the_same(columns[first], column):
            raise ValueError(
                f"the columns {first!r} and {name!r} are both stored as {column.name.key!r}, "
                "but they differ; leave one out"
            )
    return [columns[name] for name in firsts.values()]


def store_the_same(first: InputColumn, second: InputColumn) -> bool:
    ours, theirs = CheckedBatch([first]), CheckedBatch([second])
    return first.rows == second.rows and all(
        next(ours.payloads(row, row + 1)) == next(theirs.payloads(row, row + 1))
        for row in range(first.rows)
    )
