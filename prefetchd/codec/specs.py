"""Feature specs: what a user says about each column. `columns.py` acts on them."""

import dataclasses
import math
import operator
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .arrays import Array
from .framing import MAX_RECORD_BYTES

MAX_FEATURES = 100_000
MAX_IMAGE_PIXELS = 1 << 27
MAX_IMAGE_SIDE = 65_535

_MOST_EXPANDED_VALUES = 4096


@dataclass(frozen=True, repr=False)
class Spec:
    """`key` is the stored name, where it differs from the column's."""

    _: KW_ONLY
    key: str | None = None

    def __post_init__(self) -> None:
        if self.key is not None and not isinstance(self.key, str):
            raise TypeError(f"key must be a str, not {self.key!r}")
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)

    def _normalised(self) -> dict[str, Any]:
        """The checked arguments, in a form that compares and prints well."""
        return {}

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        values = ((field, getattr(self, field.name)) for field in fields)
        return {field.name: value for field, value in values if value != field.default}

    def __repr__(self) -> str:
        shown = [
            as_source(value) if self._leads(at, name) else f"{name}={as_source(value)}"
            for at, (name, value) in enumerate(self.arguments().items())
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _leads(self, at: int, name: str) -> bool:
        """Whether an argument reads well without its name, and is in its own place."""
        leading: tuple[str, ...] = self.__match_args__[:2]
        return name in ("dtype", "shape", "size", "spec") and leading[at : at + 1] == (name,)


@dataclass(frozen=True, repr=False)
class Fixed(Spec):
    """The same number of values in every record: a column of `(B, *shape)`.

    `dtype` is a NumPy integer or float type, or "bytes". `default` stands in for a missing feature.
    """

    dtype: Any
    shape: Any = ()
    default: Any = None

    def _normalised(self) -> dict[str, Any]:
        dtype, shape = _value_dtype(self.dtype), _shape(self.shape)
        default = self.default
        if default is not None:
            default = _default(default, dtype, shape)
        return {"dtype": dtype, "shape": shape, "default": default}


@dataclass(frozen=True, repr=False)
class Ragged(Spec):
    """Any number of values: all of them end to end, and a column `<name>_offsets` of B + 1."""

    dtype: Any

    def _normalised(self) -> dict[str, Any]:
        return {"dtype": _value_dtype(self.dtype, "biuf")}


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

    def _normalised(self) -> dict[str, Any]:
        dtype, length, value = _value_dtype(self.dtype, "biuf"), self.length, self.value
        if length is not None:
            sizes = tuple(sorted({_shape(size, "length")[0] for size in np.ravel(length)}))
            if not sizes:
                raise ValueError("length must list at least one size")
            length = sizes if np.ndim(length) else sizes[0]
        if not (isinstance(value, int) and value == 0):
            if (values := fitted(value, dtype, "value")).ndim:
                raise ValueError(f"value must be a single value, not {value!r}")
            value = values.item()
        return {"dtype": dtype, "length": length, "value": value, "truncate": bool(self.truncate)}


@dataclass(frozen=True, repr=False)
class Raw(Spec):
    """One string of `array.tobytes()` data: a column of `(B, *shape)`."""

    dtype: Any
    shape: Any

    def _normalised(self) -> dict[str, Any]:
        dtype = _numpy_dtype(self.dtype)
        if dtype.hasobject or dtype.kind in "VT" or not dtype.itemsize:
            raise ValueError(f"Raw needs a dtype of a fixed size, not {self.dtype!r}")
        name = dtype.name if dtype.isnative and dtype.kind not in "SU" else dtype.str
        return {"dtype": name, "shape": _shape(self.shape, item_bytes=dtype.itemsize)}


@dataclass(frozen=True, repr=False)
class SerializedTensor(Spec):
    """One string of `tf.io.serialize_tensor` data: a column of `(B, *shape)`."""

    dtype: Any
    shape: Any

    def _normalised(self) -> dict[str, Any]:
        if _means_bytes(self.dtype):
            return {"dtype": "bytes", "shape": _shape(self.shape)}
        dtype = _numpy_dtype(self.dtype)
        if dtype.kind not in "biufc" or dtype.char in "gG":
            raise ValueError(f"a tensor cannot hold {self.dtype!r}")
        return {"dtype": dtype.name, "shape": _shape(self.shape, item_bytes=dtype.itemsize)}


@dataclass(frozen=True, repr=False)
class EncodedImage(Spec):
    """One JPEG, PNG, GIF, BMP or WebP image, decoded: a column of `(B, height, width, channels)`.

    `size` is `(height, width)` or a square's side. `channels` is 1 (grey), 3 (RGB) or 4 (RGBA).
    float32 runs from 0 to 1, before `mean` is subtracted and `std` divides.

    The whole image is stretched to `size`, unless `crop` is set. "center" takes the largest
    middle part of that shape, its sides times `crop_fraction`. "random" takes a part whose share of
    the area lies in `crop_area`, and whose width over height lies in `crop_ratio`.
    `flip` mirrors half of the images, at random. `upright` obeys the EXIF orientation.
    """

    size: Any = None
    channels: int = 3
    dtype: Any = "uint8"
    _: KW_ONLY
    crop: str | None = None
    crop_fraction: float = 1.0
    crop_area: Any = (0.08, 1.0)
    crop_ratio: Any = (3 / 4, 4 / 3)
    flip: bool = False
    antialias: bool = False
    upright: bool = False
    mean: Any = None
    std: Any = None
    channels_first: bool = False

    def _normalised(self) -> dict[str, Any]:
        dtype = _numpy_dtype(self.dtype).name
        if dtype not in ("uint8", "float32"):
            raise ValueError(f'an image\'s dtype must be "uint8" or "float32", not {self.dtype!r}')
        if isinstance(self.channels, bool) or self.channels not in (1, 3, 4):
            raise ValueError(f"channels must be 1, 3 or 4, not {self.channels!r}")
        checked: dict[str, Any] = {"channels": int(self.channels), "dtype": dtype}
        checked["size"] = _image_size(self.size)
        for name in ("flip", "antialias", "upright", "channels_first"):
            if (value := getattr(self, name)) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {value!r}")
            checked[name] = bool(value)
        for name in ("mean", "std"):
            if (value := getattr(self, name)) is not None:
                if dtype != "float32":
                    raise ValueError(f'{name} needs dtype="float32"')
                values = _floats(value, name, 1, int(self.channels))
                if name == "std" and min(values) <= 0:
                    raise ValueError(f"std must be above 0, not {value!r}")
                checked[name] = values if len(values) > 1 else values[0]
        return checked | self._normalised_crop()

    def _normalised_crop(self) -> dict[str, Any]:
        crop = "center" if self.crop == "centre" else self.crop
        if crop not in (None, "center", "random"):
            raise ValueError(f'crop must be None, "center" or "random", not {crop!r}')
        if crop and self.size is None:
            raise ValueError("crop needs a size")
        checked: dict[str, Any] = {"crop": crop}
        for name, owner, count, most in (
            ("crop_fraction", "center", 1, 1),
            ("crop_area", "random", 2, 1),
            ("crop_ratio", "random", 2, MAX_IMAGE_SIDE),
        ):
            values = _floats(given := getattr(self, name), name, count)
            if not 0 < values[0] <= values[-1] <= most:
                order = ", the smaller first" * (count - 1)
                raise ValueError(f"{name} must be above 0 and at most {most}{order}, not {given!r}")
            checked[name] = values if count > 1 else values[0]
            if crop != owner and checked[name] != getattr(EncodedImage, name):
                raise ValueError(f'{name} needs crop="{owner}"')
        return checked


@dataclass(frozen=True, repr=False)
class FeatureList(Spec):
    """A SequenceExample's feature list: `(B, steps, ...)`, padded, and `<name>_length`.

    `spec` describes one step. With `Padded` or `Ragged` the steps are padded too, and
    `<name>_step_length` has their lengths. A missing list is an error unless `allow_missing`.
    """

    spec: Spec
    allow_missing: bool = False

    def _normalised(self) -> dict[str, Any]:
        if not isinstance(self.spec, Spec) or isinstance(self.spec, FeatureList | Key | Payload):
            raise TypeError(f"FeatureList needs the spec of one step, not {self.spec!r}")
        return {"key": self.spec.key if self.key is None else self.key}


@dataclass(frozen=True, repr=False)
class Key(Spec):
    """Where each record came from, as the str `path:offset`."""


@dataclass(frozen=True, repr=False)
class Payload(Spec):
    """Each record's own bytes, for records that are not Examples."""


@dataclass(frozen=True, repr=False)
class Text(Spec):
    """One string as a str, as the paths of `Files` are."""


Features = dict[str, Spec]


def checked_features(features: object) -> Features:
    if not isinstance(features, Mapping):
        raise TypeError(f"features must map names to specs, not be a {type(features).__name__}")
    if not 0 < len(features) <= MAX_FEATURES:
        raise ValueError(f"features needs 1 to {MAX_FEATURES} entries, not {len(features)}")
    for name, spec in features.items():
        if not isinstance(name, str) or not isinstance(spec, Spec):
            raise TypeError(
                f'features must map names to specs such as Fixed("int64"), not {name!r} to {spec!r}'
            )
    return dict(features)


def as_source(value: object) -> str:
    """Python source for a spec, a dict of specs or an argument of one."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_source(k)}: {as_source(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str) and '"' not in value and "'" not in value:
        return f'"{repr(value)[1:-1]}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def fitted(value: Any, dtype: str, what: str) -> Array:
    """`value` as an array of `dtype`, if that loses no more than a float's precision."""
    if dtype == "bytes":
        given = np.array(value, object)
        items = [os.fsencode(item) if isinstance(item, str) else item for item in given.flat]
        if all(isinstance(item, bytes) for item in items):
            given.flat[:] = items
            return given
    elif (given := np.asarray(value)).dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
        if (
            np.isfinite(cast) == np.isfinite(given) if cast.dtype.kind == "f" else cast == given
        ).all():
            return cast
    raise ValueError(f"{what} {value!r} does not fit {dtype}")


def _default(default: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    """One value, or all of a row's. For a long row, a default that broadcasts keeps its shape."""
    values = fitted(default, dtype, "default")
    if values.ndim and values.size != math.prod(shape):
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


def _means_bytes(dtype: Any) -> bool:
    return dtype is bytes or (isinstance(dtype, str) and dtype in ("bytes", "string"))


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        if dtype is not None:
            parsed: np.dtype[Any] = np.dtype(dtype)
            return parsed
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f'{dtype!r} is not a NumPy dtype such as "int64" or "float32"')


def _value_dtype(dtype: Any, kinds: str = "iuf") -> str:
    if _means_bytes(dtype):
        return "bytes"
    parsed = _numpy_dtype(dtype)
    if parsed.kind not in kinds:
        raise ValueError(f'dtype must be an integer or float type, or "bytes", not {dtype!r}')
    return parsed.name


def _shape(shape: Any, what: str = "shape", item_bytes: int = 1) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be made of whole numbers, not {shape!r}") from None
    if any(size < 0 for size in sizes):
        raise ValueError(
            f"{what} {shape!r} has a negative size; Ragged and Padded allow any length"
        )
    if len(sizes) > 30 or math.prod(size or 1 for size in sizes) * item_bytes > MAX_RECORD_BYTES:
        raise ValueError(f"{what} {shape!r} is more than a record of under 2 GiB can hold")
    return sizes


def _image_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    try:
        height, width = map(operator.index, size if np.ndim(size) else (size, size))
    except (TypeError, ValueError):
        raise TypeError(f"size must be a side or (height, width) in pixels, not {size!r}") from None
    if min(height, width) < 1:
        raise ValueError(f"size must be at least 1 pixel each way, not {size!r}")
    check_pixel_limit(height, width, "size")
    return height, width


def check_pixel_limit(height: int, width: int, what: str) -> None:
    if height * width > MAX_IMAGE_PIXELS or max(height, width) > MAX_IMAGE_SIDE:
        raise ValueError(
            f"{what} is {height} pixels high and {width} wide, past the limit of "
            f"{MAX_IMAGE_PIXELS:,} pixels in all and {MAX_IMAGE_SIDE:,} on a side"
        )


def _floats(value: Any, what: str, *counts: int) -> tuple[float, ...]:
    values = np.ravel(value)
    if values.dtype.kind not in "iuf" or len(values) not in counts or not np.isfinite(values).all():
        amount = " or ".join(map(str, sorted(set(counts))))
        raise ValueError(f"{what} must be {amount} number{'s' * (amount != '1')}, not {value!r}")
    return tuple(values.astype(float).tolist())
