"""Specs for encoded images."""

import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .base import Spec
from .checks import numpy_dtype

MAX_IMAGE_PIXELS = 1 << 27
MAX_IMAGE_SIDE = 65_535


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
        dtype = numpy_dtype(self.dtype).name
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
