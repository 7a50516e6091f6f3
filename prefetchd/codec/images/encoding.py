"""Pixels to image files."""

import io

import numpy as np

from ..arrays import Array
from ..specs import EncodedImage, check_pixel_limit
from . import jpeg, png

# In levels of 255. Normalising in float32 moves a value by far less.
_MOST_ROUNDING = 0.01


def in_file_order(image: Array, spec: EncodedImage) -> Array:
    """A row of the spec's column, as `(height, width, channels)`."""
    pixels = image
    if image.ndim == 2 and spec.channels == 1:
        pixels = image[..., None]
    elif image.ndim == 3 and spec.channels_first:
        pixels = image.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] != spec.channels or not pixels.size:
        axes = "{}, height, width" if spec.channels_first else "height, width, {}"
        axes = axes.format(spec.channels)
        raise ValueError(f"its shape is {image.shape}, not ({axes}); give an image file as bytes")
    check_pixel_limit(pixels.shape[0], pixels.shape[1], "the image")
    return pixels


def as_bytes(pixels: Array, spec: EncodedImage) -> Array:
    """The bytes that a spec of 8 bits reads as `pixels`."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "iuf":
        raise TypeError(f"it holds {pixels.dtype}, not pixels")
    levels = pixels.astype(np.float64)
    if pixels.dtype.kind == "f" and spec.dtype == "float32":
        levels = (levels * (spec.std or 1) + (spec.mean or 0)) * 255
    nearest = np.rint(levels).clip(0, 255)
    if not (fits := abs(nearest - levels) <= _MOST_ROUNDING).all():
        raise ValueError(
            f"{pixels[~fits][0]} is none of a pixel's 256 levels; round to uint8, or use Raw"
        )
    stored: Array = nearest.astype(np.uint8)
    return stored


def png_of(pixels: Array) -> bytes:
    if pixels.dtype == np.uint16:
        return png.of_16_bits(pixels)
    # Higher levels take several times as long, for photos that are a few percent smaller.
    return _saved(pixels, "PNG", compress_level=1)


def jpeg_of(pixels: Array, quality: int) -> bytes:
    if not (simplejpeg := jpeg.simplejpeg()):
        return _saved(pixels, "JPEG", quality=quality)
    colours = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "420")
    encoded: bytes = simplejpeg.encode_jpeg(pixels, quality, *colours, fastdct=False)
    return encoded


def _saved(pixels: Array, kind: str, **options: int) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, kind, **options)
    return file.getvalue()
