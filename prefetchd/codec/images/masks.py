"""Mask files to the rows of a batch."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Allocator, Array
from ..columns.base import Mapper
from ..specs import STORED, EncodedImage, EncodedMask
from . import png
from .crops import Placement
from .decoding import BadImage, ImageDecoder, decoded_by, pillow_image, png_samples
from .filling import Canvas
from .following import Geometry, nearest_values
from .resize import Box

# A mask's file is tiny. This many of its pixels take as long as a byte of a JPEG photo.
_PIXELS_A_BYTE = 16


def fill_masks(
    spec: EncodedMask,
    files: Sequence[bytes],
    geometries: Sequence[Geometry] | None,
    allocator: Allocator,
    mapper: Mapper = map,
) -> tuple[Array, dict[int, str]]:
    """The masks, and the cause for each row that is not filled.

    With `geometries`, they follow images, whose size is `spec.size`.
    """
    canvas = Canvas(spec, len(files), lambda *size: size, spec.dtype, allocator)
    dtype = np.dtype(spec.dtype)
    most = 1 if dtype.kind == "b" else 65_535 if dtype.kind == "f" else np.iinfo(dtype).max

    def fill_row(row: int) -> None:
        values = decoded_by(_stored_values, files[row], None, 1)
        if most < 256**values.itemsize - 1 and (top := int(values.max())) > most:
            wider = "uint8" if top < 256 else "uint16"
            raise BadImage(f'the mask\'s value {top} does not fit {dtype}; pass dtype="{wider}"')
        height, width = values.shape
        out = canvas.row(row, geometries[row].size if geometries else (height, width))
        if geometries:
            geometry = geometries[row]
        else:
            whole = Placement(Box(0, 0, height, width), False, Box(0, 0, *out.shape))
            geometry = Geometry(1, (height, width), whole)
        place = geometry.placement.place
        if place[2:] != out.shape:
            out.fill(spec.fill)
        is_as_stored = not geometries and (height, width) == out.shape
        out[place.slices] = values if is_as_stored else nearest_values(values, geometry)

    header = png.header_of(files[0]) if files else None
    pixels = header.height * header.width if header else 0
    row_bytes = pixels // _PIXELS_A_BYTE + sum(map(len, files)) // max(1, len(files))
    canvas.fill(tuple(range(len(files))), lambda: fill_row, row_bytes, mapper)
    return canvas.array, canvas.causes


def _stored_values(data: bytes, kind: str) -> Array:
    """`(height, width)` of bytes or of 16 bits."""
    if kind == "PNG":
        samples = png_samples(data)
    elif (image := pillow_image(data, kind)).mode not in ("1", "L", "P") or kind == "JPEG":
        samples = ImageDecoder(EncodedImage(STORED, 1 if image.mode == "L" else 3)).decode(data)
    else:
        levels = np.asarray(image.convert("L")) >> 7 if image.mode == "1" else np.asarray(image)
        samples = levels[..., None]
    if samples.shape[2] > 2 and (samples[..., 1:3] != samples[..., :1]).any():
        raise BadImage(
            "the mask is in colour, so a pixel has no one value; store grey levels or a palette, "
            'or read the colours with EncodedImage("stored")'
        )
    return samples[..., 0]
