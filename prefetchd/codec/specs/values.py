"""Specs for numbers, strings and arrays."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..arrays import is_bfloat16
from .base import Spec
from .checks import (
    check_inferable,
    checked_axes,
    checked_shape,
    checked_wrap,
    fitted,
    is_fixed,
    means_bytes,
    numpy_dtype,
    value_dtype,
)

_MOST_EXPANDED_VALUES = 4096


@dataclass(frozen=True, repr=False)
class Fixed(Spec):
    """The same number of values in every record: a column of `(B, *shape)`.

    `dtype` is a NumPy integer or float type, "bool" or "bytes". `default` stands in for a missing
    feature. One axis may be None: it follows from the size, and the column holds an array for each
    row. `wrap` reads a "uint64" from the int64 that has the same bits.
    """

    dtype: Any
    shape: Any = ()
    default: Any = None
    _: KW_ONLY
    wrap: bool = False

    def _normalised(self) -> dict[str, Any]:
        dtype, shape = value_dtype(self.dtype), checked_axes(self.shape)
        check_inferable(shape)
        default = self.default
        if default is not None:
            default = _default(default, dtype, shape)
        wrap = checked_wrap(self.wrap, dtype)
        return {"dtype": dtype, "shape": shape, "default": default, "wrap": wrap}


@dataclass(frozen=True, repr=False)
class Ragged(Spec):
    """Any number of values: all of them end to end, and a column `<name>_offsets` of B + 1."""

    dtype: Any
    _: KW_ONLY
    wrap: bool = False

    def _normalised(self) -> dict[str, Any]:
        dtype = value_dtype(self.dtype)
        return {"dtype": dtype, "wrap": checked_wrap(self.wrap, dtype)}


@dataclass(frozen=True, repr=False)
class Padded(Spec):
    """Any number of values, padded with `value`: `(B, length)` and a column `<name>_length`.

    `length` is None for the batch's longest, an int, or a list of sizes to round up to. A longer
    row is an error unless `truncate`.
    """

    dtype: Any
    length: Any = None
    value: Any = 0
    truncate: bool = False
    _: KW_ONLY
    wrap: bool = False

    def _normalised(self) -> dict[str, Any]:
        dtype, length, value = value_dtype(self.dtype), self.length, self.value
        if length is not None:
            sizes = tuple(sorted({checked_shape(size, "length")[0] for size in np.ravel(length)}))
            if not sizes:
                raise ValueError("length must list at least one size")
            length = sizes if np.ndim(length) else sizes[0]
        if not (isinstance(value, int) and value == 0):
            if (values := fitted(value, dtype, "value")).ndim:
                raise ValueError(f"value must be a single value, not {value!r}")
            value = values.item()
        return {
            "dtype": dtype,
            "length": length,
            "value": value,
            "truncate": bool(self.truncate),
            "wrap": checked_wrap(self.wrap, dtype),
        }


@dataclass(frozen=True, repr=False)
class Raw(Spec):
    """One string of `array.tobytes()` data: a column of `(B, *shape)`.

    One axis may be None, and follows from the size. A str names the int64 feature that holds an
    axis, or the whole shape. The column then holds an array for each row. With
    `compression="zlib"`, the string is inflated first. `default` stands in for a missing feature:
    one number that fills the row, or `()` for an empty array where the shape varies.
    """

    dtype: Any
    shape: Any
    _: KW_ONLY
    compression: str | None = None
    default: Any = None

    def _normalised(self) -> dict[str, Any]:
        dtype, shape = numpy_dtype(self.dtype), self.shape
        is_opaque = dtype.kind in "VT" and not is_bfloat16(dtype)
        if dtype.hasobject or is_opaque or not dtype.itemsize:
            raise ValueError(f"Raw needs a dtype of a fixed size, not {self.dtype!r}")
        name = dtype.name if dtype.isnative and dtype.kind not in "SU" else dtype.str
        if self.compression not in (None, "zlib"):
            raise ValueError(f'compression must be None or "zlib", not {self.compression!r}')
        if not isinstance(shape, str):
            check_inferable(shape := checked_axes(shape, dtype.itemsize, named=True))
        return {"dtype": name, "shape": shape, "default": self._checked_default(dtype.name, shape)}

    def _checked_default(self, dtype: str, shape: Any) -> Any:
        if self.default is None:
            return None
        if numpy_dtype(self.dtype).kind not in "biuf":
            raise ValueError(f'a default needs an integer or float dtype, or "bool", not {dtype}')
        values = fitted(self.default, dtype, "default")
        varies = not is_fixed(shape)
        if values.shape != ((0,) if varies else ()):
            wanted = "(), since the shape varies" if varies else "one number"
            raise ValueError(f"default must be {wanted}, not {self.default!r:.80}")
        return () if varies else values.item()

    @property
    def shape_keys(self) -> tuple[str, ...]:
        """The features that its shape is read from."""
        axes = [self.shape] if isinstance(self.shape, str) else self.shape
        return tuple(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))


@dataclass(frozen=True, repr=False)
class SerializedTensor(Spec):
    """One string of `tf.io.serialize_tensor` data: a column of `(B, *shape)`.

    Where `shape` or any of its axes is None, the stored shape counts, and the column holds an
    array for each row.
    """

    dtype: Any
    shape: Any = None

    def _normalised(self) -> dict[str, Any]:
        name, item_bytes = "bytes", 1
        if not means_bytes(self.dtype):
            dtype = numpy_dtype(self.dtype)
            if dtype.kind not in "biufc" or dtype.char in "gG":
                raise ValueError(f"a tensor cannot hold {self.dtype!r}")
            name, item_bytes = dtype.name, dtype.itemsize
        shape = None if self.shape is None else checked_axes(self.shape, item_bytes)
        return {"dtype": name, "shape": shape}


@dataclass(frozen=True, repr=False)
class Text(Spec):
    """One string as a str, as the paths of `Files` are."""


def _default(default: Any, dtype: str, shape: tuple[Any, ...]) -> Any:
    """One value, or all of a row's. For a long row, a default that broadcasts keeps its shape."""
    values = fitted(default, dtype, "default")
    if None in shape:
        if values.ndim and values.size % math.prod(filter(None, shape)):
            raise ValueError(f"default {default!r} does not fit shape {shape}")
    elif values.ndim and values.size != math.prod(shape):
        try:
            whole = np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(f"default {default!r} does not fit shape {shape}") from None
        if whole.size > _MOST_EXPANDED_VALUES:
            return _as_tuples(values.tolist())
        values = whole
    return tuple(values.reshape(-1).tolist()) if values.ndim else values.item()


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
