"""Image files as pictures and as masks, on both paths.

An input's first byte picks the spec. The rest is a file or, after one more byte for the kind of
PNG and one for its width, filtered rows, which are given a sound header and checksums.
"""

import struct
import zlib

import numpy as np

from prefetchd import DataError, EncodedImage, EncodedMask, decode_images
from prefetchd.codec.images import png
from prefetchd.codec.images.decoding import stated_size
from prefetchd.codec.images.filling import ImageFiller
from prefetchd.codec.images.formats import PNG_SIGNATURE, image_format
from tests import pictures
from tests.support import environment

MENU = [
    EncodedMask("stored", "uint16"),
    EncodedMask((5, 9), "int32"),
    EncodedImage("stored", 4, "uint16"),
    EncodedImage((7, 30), 3, "uint16", crop="pad", flip=True, upright=True),
    EncodedImage(3, 1, "uint16", crop="random", antialias=True),
    EncodedImage((9, 4), 1, "float32", bitcast=True, antialias=True),
    EncodedImage("stored"),
    EncodedImage((21, 8), 1, crop="pad", antialias=True),
    EncodedImage((6, 40), 3, "float32", crop="pad", flip=True, mean=0.5, channels_first=True),
    EncodedImage(17, 4, crop="random", flip=True, upright=True),
]
# Colour type, samples in a pixel, and bits in a sample.
_PNG_KINDS = [(png.GREY, 1, bits) for bits in (1, 2, 4, 8, 16)] + [
    (colours, samples, bits)
    for colours, samples in ((png.GREY_ALPHA, 2), (png.RGB, 3), (png.RGBA, 4))
    for bits in (8, 16)
]
_MOST_PIXELS = 1 << 16


def seeds(rng):
    pixels = pictures.noise(11, 19)
    files = [pictures.encoded(pixels, format, 6) for format in ("JPEG", "PNG", "WebP")]
    files += [pictures.encoded(pixels[..., 0], format) for format in ("JPEG", "GIF", "BMP")]
    files += [pictures.png(pixels[..., :1] % 16, 4, palette=True, interlace=True)]
    for number in range(len(MENU)):
        yield from (bytes([number]) + file for file in files)
        for kind in range(len(_PNG_KINDS)):
            rows = bytes(rng.choices([0, 0, 0, 1, 2, 3, 4], k=600))
            yield bytes([number, kind, rng.randrange(40)]) + rows


def check(data):
    if len(data) < 4:
        return
    spec, file = MENU[data[0] % len(MENU)], data[1:]
    if not image_format(file):
        file = _png_around(file[2:], _PNG_KINDS[file[0] % len(_PNG_KINDS)], 1 + file[1])
    if np.prod(stated_size(file) or 0) > _MOST_PIXELS:
        return
    with environment(PREFETCHD_NATIVE="0"):
        expected = _decoded(file, spec)
    found = _decoded(file, spec)
    assert (found is None) == (expected is None)
    assert found is None or np.array_equal(found, expected, equal_nan=True)


def _png_around(rows, kind, width):
    colours, samples, bits = kind
    height = max(1, len(rows) // (1 + -(-width * samples * bits // 8)))
    header = struct.pack(">IIBBxxx", width, height, bits, colours)
    chunks = {b"IHDR": header, b"IDAT": zlib.compress(rows, 0), b"IEND": b""}
    return PNG_SIGNATURE + b"".join(map(pictures.chunk, chunks, chunks.values()))


def _decoded(file, spec):
    """None for a file that is refused."""
    if isinstance(spec, EncodedImage):
        # A filler picks its path when it is made.
        images, causes = ImageFiller(spec).fill([file], [zlib.crc32(file)], np)
        return None if causes else images[0]
    try:
        return decode_images([file], spec)[0]
    except DataError:
        return None
