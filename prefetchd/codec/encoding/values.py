"""Python and NumPy values to Example bytes, in the usual layout and in the order given."""

import struct
import sys
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, array_of
from ..example import BYTES, FLOAT, INT, STEPS, UNSET, StoredName
from ..masked_arrays import has_masked

_SMALL_VARINTS = [bytes([value]) for value in range(128)]
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_STRINGS = (bytes, bytearray, memoryview, str)

REFUSALS = (TypeError, ValueError, OverflowError)


class EncodedFeature(NamedTuple):
    """A Feature or FeatureList message, and what a reader needs to give the value back."""

    message: bytes
    kind: int
    size: int
    shape: tuple[int, ...] | None = None  # of a NumPy array that has axes
    dtype: str | None = None  # of a NumPy array of integers
    steps: tuple["EncodedFeature", ...] = ()
    was_masked: bool = False  # so it holds what lay under the mask


NO_VALUES = EncodedFeature(b"", UNSET, 0)


def varint(value: int) -> bytes:
    if 0 <= value < 128:
        return _SMALL_VARINTS[value]
    value &= 2**64 - 1
    digits = bytearray()
    while value >= 128:
        digits.append(value & 127 | 128)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def field(number: int, content: bytes) -> bytes:
    return b"".join((_SMALL_VARINTS[number << 3 | 2], varint(len(content)), content))


def entry(key: str, message: bytes) -> bytes:
    return field(1, field(1, key.encode()) + field(2, message))


def encode_features(
    features: Mapping[str, Any],
    feature_lists: Mapping[str, Iterable[Any]] | None = None,
    string_keys: Container[str] = (),
) -> dict[StoredName, EncodedFeature]:
    """Under `string_keys`, a NaN is a missing string."""
    encoded = {}
    for in_lists, values in enumerate((features, feature_lists or {})):
        for key, value in values.items():
            name = StoredName(checked_key(key), bool(in_lists))
            try:
                encoded[name] = encode_named(name, value, key in string_keys)
            except REFUSALS as error:
                raise refusal(f"feature {key!r}", error) from None
    return encoded


def checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a feature's name must be a str, not {key!r}")
    return key


def refusal(place: str, error: Exception) -> Exception:
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{place}: {error}")


def encode_named(name: StoredName, value: Any, holds_strings: bool) -> EncodedFeature:
    if name.in_lists:
        return _steps(value)
    return NO_VALUES if holds_strings and is_nan(value) else encode_value(value)


def is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(value != value)


def is_pandas_null(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def extension_array(values: Any) -> Any:
    """The array behind a column of pandas, if NumPy has no dtype for it."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    if isinstance(values, pandas.Series | pandas.Index):
        return None if isinstance(values.dtype, np.dtype) else values.array
    return values if isinstance(values, pandas.api.extensions.ExtensionArray) else None


def assemble(encoded: Mapping[StoredName, EncodedFeature]) -> bytes:
    return assemble_messages((name, value.message) for name, value in encoded.items())


def assemble_messages(messages: Iterable[tuple[StoredName, bytes]]) -> bytes:
    """An Example, or a SequenceExample if there are feature lists."""
    parts: tuple[list[bytes], list[bytes]] = ([], [])
    for stored_name, message in messages:
        parts[stored_name.in_lists].append(entry(stored_name.key, message))
    return field(1, b"".join(parts[0])) + (field(2, b"".join(parts[1])) if parts[1] else b"")


def encode_value(value: Any) -> EncodedFeature:
    if isinstance(value, _STRINGS):
        return _strings([value])
    if isinstance(value, int):
        return _ints([value])
    if isinstance(value, float) and abs(value) <= _FLOAT32_MAX:
        return _packed(FLOAT, struct.pack("<f", value), 1)
    if value is None or is_pandas_null(value):
        return NO_VALUES
    if isinstance(value, list | tuple | range):
        return _sequence(value)
    if not isinstance(value, float) and not hasattr(value, "__array__"):
        raise TypeError(f"cannot store a {type(value).__name__}: give numbers, text or bytes")
    array = array_of(value)
    narrow = array.dtype.name if array.dtype.kind in "iu" and array.ndim else None
    return _array(array)._replace(
        shape=array.shape or None, dtype=narrow, was_masked=has_masked(value)
    )


def checked_steps(steps: Any) -> Iterable[Any]:
    if isinstance(steps, _STRINGS) or not isinstance(steps, Iterable):
        raise TypeError("a feature list needs a list with one value for each step")
    # A DataFrame would give its columns' labels, and not its rows.
    return np.asarray(steps) if hasattr(steps, "columns") and hasattr(steps, "__array__") else steps


def _steps(steps: Iterable[Any]) -> EncodedFeature:
    encoded = tuple(encode_value(step) for step in checked_steps(steps))
    was_masked = any(step.was_masked for step in encoded)
    # An empty Python list has no type of its own, so it takes that of the other steps.
    if kind := next((step.kind for step in encoded if step.kind != UNSET), None):
        encoded = tuple(_packed(kind, b"", 0) if s.kind == UNSET else s for s in encoded)
    message = b"".join(field(1, step.message) for step in encoded)
    return EncodedFeature(message, STEPS, len(encoded), steps=encoded, was_masked=was_masked)


def _sequence(items: Any) -> EncodedFeature:
    if not len(items):
        return NO_VALUES
    if all(isinstance(item, int) for item in items):
        return _ints(items)
    if all(isinstance(item, _STRINGS) for item in items):
        return _strings(items)
    try:
        array = np.asarray(items)
    except ValueError:
        raise ValueError("rows of differing lengths need feature_lists=") from None
    # NumPy would turn numbers into text, drop trailing NULs, and make floats of huge integers.
    if array.dtype.kind in "SU" or (array.dtype == np.float64 and (array >= 2.0**63).any()):
        array = np.array(items, object)
    shape = array.shape if array.ndim > 1 else None
    return _array(array)._replace(shape=shape, was_masked=has_masked(items))


def _array(array: Array) -> EncodedFeature:
    flat, kind = array.reshape(-1), array.dtype.kind
    if kind in "biu":
        if len(flat) < 32 or (kind == "u" and array.itemsize == 8 and flat.max() >= 2**63):
            return _ints(flat.tolist())
        return _packed(INT, _varints(flat.astype(np.int64)), len(flat))
    if kind == "f":
        with np.errstate(over="ignore"):
            narrow = flat.astype("<f4")
        if array.itemsize > 4 and (lost := np.isinf(narrow) & np.isfinite(flat)).any():
            raise ValueError(f"{flat[lost][0]} does not fit float32; store tobytes() instead")
        return _packed(FLOAT, narrow.tobytes(), len(flat))
    if kind in "SUTO":
        items = flat.tolist()
        if all(isinstance(item, _STRINGS) for item in items):
            return _strings(items)
        if all(isinstance(item, int | float | np.number) for item in items):
            if all(isinstance(item, int | np.integer) for item in items):
                return _ints(list(map(int, items)))
            return _array(np.array(items, np.float64))
        raise TypeError("the values must be all numbers, or all text or bytes")
    raise TypeError(f"an Example cannot hold {array.dtype}; store tobytes() and read it with Raw")


def _ints(values: Any) -> EncodedFeature:
    for value in (min(values, default=0), max(values, default=0)):
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"{value} does not fit int64")
    if len(values) >= 64:
        return _packed(INT, _varints(np.array(values, np.int64)), len(values))
    return _packed(INT, b"".join(map(varint, values)), len(values))


def _varints(values: Array) -> bytes:
    unsigned = values.view(np.uint64)
    width = max(1, -(-int(unsigned.max()).bit_length() // 7))
    shifted = unsigned[:, None] >> _SHIFTS[:width]
    digits = shifted.astype(np.uint8) & 127
    digits[shifted > 127] |= 128
    present = shifted != 0
    present[:, 0] = True
    return bytes(digits[present])


def _packed(kind: int, content: bytes, count: int) -> EncodedFeature:
    return EncodedFeature(field(kind, field(1, content) if content else b""), kind, count)


def _strings(items: Any) -> EncodedFeature:
    content = b"".join(
        field(1, item.encode("utf-8", "surrogateescape") if isinstance(item, str) else bytes(item))
        for item in items
    )
    return EncodedFeature(field(BYTES, content), BYTES, len(items))
