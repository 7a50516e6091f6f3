"""Specs for encoded images, and for the masks and boxes that go with them."""

import operator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ...arguments import whole_number
from .base import Spec, as_source
from .checks import fitted, numpy_dtype

MAX_IMAGE_PIXELS = 1 << 27
MAX_IMAGE_SIDE = 65_535
STORED = "stored"


@dataclass(frozen=True, repr=False)
class EncodedImage(Spec):
    """One JPEG, PNG, GIF, BMP or WebP image, decoded: a column of `(B, height, width, channels)`.

    `size` is `(height, width)` or a square's side. "stored" gives an object column, with each image
    at its own size. `channels` is 1 (grey), 3 (RGB) or 4 (RGBA). uint16 keeps a PNG's 16 bits.
    float32 runs from 0 to 1, before `mean` is subtracted and `std` divides. With `bitcast`, the
    four bytes of each RGBA pixel are one float instead.

    The whole image is stretched to `size`, unless `crop` is set. "center" takes the largest
    middle part of that shape, its sides times `crop_fraction`. "random" takes a part whose share of
    the area lies in `crop_area`, and whose width over height lies in `crop_ratio`. "pad" centres
    the whole image on zeros. `flip` mirrors half of the images, at random. Specs with different
    `view`s draw their crops and flips independently. `upright` obeys the EXIF orientation.
    With `resize=False`, an image that is not stored at `size` is an error.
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
    bitcast: bool = False
    resize: bool = True
    view: int = 0

    def _normalised(self) -> dict[str, Any]:
        dtype = numpy_dtype(self.dtype).name
        if dtype not in ("uint8", "uint16", "float32"):
            raise ValueError(
                f'an image\'s dtype must be "uint8", "uint16" or "float32", not {self.dtype!r}'
            )
        if isinstance(self.channels, bool) or self.channels not in (1, 3, 4):
            raise ValueError(f"channels must be 1, 3 or 4, not {self.channels!r}")
        checked: dict[str, Any] = {"channels": int(self.channels), "dtype": dtype}
        checked["size"] = _image_size(self.size)
        checked["view"] = whole_number(self.view, "view", 0)
        for name in ("flip", "antialias", "upright", "channels_first", "bitcast", "resize"):
            if (value := getattr(self, name)) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {value!r}")
            checked[name] = bool(value)
        if self.bitcast and (self.channels, dtype) != (1, "float32"):
            raise ValueError('bitcast needs channels=1 and dtype="float32"')
        for name in ("mean", "std"):
            if (value := getattr(self, name)) is not None:
                if dtype != "float32":
                    raise ValueError(f'{name} needs dtype="float32"')
                if self.bitcast:
                    raise ValueError(f"bitcast gives the stored floats, so leave out {name}")
                values = _floats(value, name, 1, int(self.channels))
                if name == "std" and min(values) <= 0:
                    raise ValueError(f"std must be above 0, not {value!r}")
                checked[name] = values if len(values) > 1 else values[0]
        return checked | self._normalised_crop()

    def _normalised_crop(self) -> dict[str, Any]:
        crop = "center" if self.crop == "centre" else self.crop
        if crop not in (None, "center", "random", "pad"):
            raise ValueError(f'crop must be None, "center", "random" or "pad", not {crop!r}')
        if crop and not isinstance(_image_size(self.size), tuple):
            raise ValueError("crop needs a size in pixels")
        if not self.resize and (crop or not isinstance(_image_size(self.size), tuple)):
            raise ValueError("resize=False needs a size in pixels, and no crop")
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
class EncodedMask(Spec):
    """One image's stored values: a column of `(B, height, width)`.

    They are grey levels, palette indices or 16 bits, and are resized by nearest neighbour. `like`
    names an `EncodedImage` column, whose size, crop and flip the mask takes. `fill` is its value
    where that image is padded.
    """

    size: Any = None
    dtype: Any = "uint8"
    _: KW_ONLY
    like: str | None = None
    fill: Any = 0

    def _normalised(self) -> dict[str, Any]:
        dtype = numpy_dtype(self.dtype)
        if dtype.kind not in "biu" and dtype.name not in ("float32", "float64"):
            raise ValueError(
                f'a mask\'s dtype must be an integer type, "bool", "float32" or "float64", '
                f"not {self.dtype!r}"
            )
        if _checked_like(self.like) is not None and self.size is not None:
            raise ValueError(f"a mask takes its size from {self.like!r}, so leave out size")
        if (fill := fitted(self.fill, dtype.name, "fill")).ndim:
            raise ValueError(f"fill must be one number, not {self.fill!r}")
        return {"size": _image_size(self.size), "dtype": dtype.name, "fill": fill.item()}


@dataclass(frozen=True, repr=False)
class Boxes(Spec):
    """Bounding boxes: a column of `(B, n, 4)` float32, padded, and `<name>_length`.

    A box is ymin, xmin, ymax and xmax, from 0 to 1. `key` is one feature with four values a box,
    or four features in that order. `like` names an `EncodedImage` column, whose crop and flip the
    boxes follow. They are clipped to it, and one outside has no area and keeps its place.
    """

    key: Any = field()
    _: KW_ONLY
    like: str | None = None

    def __post_init__(self) -> None:
        _checked_like(self.like)
        if isinstance(self.key, str):
            return
        keys = tuple(self.key) if isinstance(self.key, list | tuple) else ()
        if len(keys) != 4 or not all(isinstance(key, str) for key in keys):
            raise TypeError(
                "key must be one feature's name, or four for ymin, xmin, ymax and xmax, "
                f"not {self.key!r}"
            )
        object.__setattr__(self, "key", keys)

    @property
    def stored_keys(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else tuple(self.key)

    def __repr__(self) -> str:
        is_one = isinstance(self.key, str)
        key = as_source(self.key) if is_one else f"({', '.join(map(as_source, self.key))})"
        like = "" if self.like is None else f", like={as_source(self.like)}"
        return f"Boxes({key}{like})"


def _checked_like(like: Any) -> str | None:
    if like is not None and not isinstance(like, str):
        raise TypeError(f"like must be the name of an EncodedImage column, not {like!r}")
    return like


def _image_size(size: Any) -> tuple[int, int] | str | None:
    if size is None or (isinstance(size, str) and size == STORED):
        return size
    try:
        height, width = map(operator.index, size if np.ndim(size) else (size, size))
    except (TypeError, ValueError):
        raise TypeError(
            f'size must be a side or (height, width) in pixels, or "stored", not {size!r}'
        ) from None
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
