"""A PNG file's samples as they are stored, which Pillow would scale or cut to 8 bits."""

import struct
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from ... import native
from ..arrays import Array
from .formats import PNG_SIGNATURE, png_parts

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
_CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
_BITS = {GREY: (1, 2, 4, 8, 16), PALETTE: (1, 2, 4, 8)}
_HEADER = struct.Struct(">IIBBxxB")
_HEADER_START = PNG_SIGNATURE + b"\0\0\0\x0dIHDR"
_ANCILLARY, _UP_FILTER = 0x20, 2
# By a pixel's bytes: a mode, and the layouts that together bring all of them through Pillow.
_PILLOW_LAYOUTS = {
    1: ("L", "L"),
    2: ("LA", "LA"),
    3: ("RGB", "RGB"),
    4: ("RGBA", "RGBA"),
    6: ("RGB", "RGB;16B", "RGB;16L"),
    8: ("RGBA", "RGBA;16B", "RGBA;16L"),
}


class PngHeader(NamedTuple):
    width: int
    height: int
    bits: int  # of a sample
    colours: int
    interlace: int


def header_of(data: bytes) -> PngHeader | None:
    """None for anything but the start of a PNG file."""
    if data.startswith(_HEADER_START) and len(data) >= len(_HEADER_START) + _HEADER.size:
        return PngHeader._make(_HEADER.unpack_from(data, len(_HEADER_START)))
    return None


def checked_header(data: bytes) -> PngHeader:
    header, start = header_of(data), len(_HEADER_START)
    if not header or not _is_sound(data, start, start + _HEADER.size):
        raise ValueError("its header is damaged")
    width, height, bits, colours, interlace = header
    is_known = colours in _CHANNELS and bits in _BITS.get(colours, (8, 16)) and interlace < 2
    if not (is_known and width and height):
        raise ValueError("its header describes no image")
    return header


def without_metadata(data: bytes) -> bytes:
    """Only the chunks that decide the pixels. Pillow refuses others that are large or damaged."""
    kept, is_whole = [], True
    for name, start, end in png_parts(data):
        if not name[0] & _ANCILLARY or (name == b"tRNS" and _is_sound(data, start, end)):
            kept.append(memoryview(data)[start - 8 : end + 4])
        else:
            is_whole = False
        if name == b"IEND":
            break
    return data if is_whole else b"".join([PNG_SIGNATURE, *kept])


def transparent_colour(data: bytes) -> Array:
    """The samples of the one grey or colour that is transparent, or no samples."""
    for name, start, end in png_parts(data):
        if name == b"tRNS" and _is_sound(data, start, end):
            return np.frombuffer(data, ">u2", (end - start) // 2, start)
        if name == b"IDAT":
            break
    return np.empty(0, np.uint16)


def samples(data: bytes, header: PngHeader) -> Array:
    """`(height, width, samples)` of a whole file within the limits: bytes, or big-endian uint16."""
    width, height, bits, colours, interlace = header
    pixel_bits = bits * _CHANNELS[colours]
    row_bytes = -(-width * pixel_bits // 8)
    # The passes of an interlaced image have under two rows for each of its own, and 7 more.
    filtered = _inflated(data, height * (row_bytes + 1) + (4 * height + 14) * interlace)
    if interlace or not native.enabled():
        values = _unfiltered_by_pillow(filtered, header, pixel_bits)
    else:
        values = np.empty((height, row_bytes), np.uint8)
        if not native.ext.unfilter(filtered, height, -(-pixel_bits // 8), values):
            raise _bad_rows()
        if bits < 8:
            shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            values = (values[..., None] >> shifts & (1 << bits) - 1).reshape(height, -1)[:, :width]
    return (values.view(">u2") if bits == 16 else values).reshape(height, width, -1)


def of_16_bits(pixels: Array) -> bytes:
    """A file of `(height, width, 1, 3 or 4)` uint16. Pillow writes only grey ones."""
    height, width, channels = pixels.shape
    rows = pixels.astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1])), 0, _UP_FILTER, 1)
    header = _HEADER.pack(width, height, 16, {1: GREY, 3: RGB, 4: RGBA}[channels], 0)
    chunks = (b"IHDR" + header, b"IDAT" + isal_zlib.compress(filtered.tobytes()), b"IEND")
    return PNG_SIGNATURE + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + isal_zlib.crc32(chunk).to_bytes(4)
        for chunk in chunks
    )


def _is_sound(data: bytes, start: int, end: int) -> bool:
    return isal_zlib.crc32(data[start - 4 : end]).to_bytes(4) == data[end : end + 4]


def _inflated(data: bytes, most_bytes: int) -> bytes:
    parts = []
    for name, start, end in png_parts(data):
        if name == b"IEND":
            break
        if name == b"IDAT":
            parts.append(data[start:end])
    # With room for one more byte, it goes on to the checksum.
    return isal_zlib.decompressobj().decompress(b"".join(parts), most_bytes + 1)


def _unfiltered_by_pillow(filtered: bytes, header: PngHeader, pixel_bits: int) -> Array:
    from PIL import Image

    mode, *layouts = _PILLOW_LAYOUTS.get(pixel_bits // 8, ("P", f"P;{pixel_bits}"))
    # Pillow unfilters only what it inflates, and would overlook a wrong checksum. Without its
    # end, the stream cannot pass for whole where rows are missing.
    packer = isal_zlib.compressobj(0)
    stream = packer.compress(filtered) + packer.flush(isal_zlib.Z_SYNC_FLUSH)
    try:
        images = [
            Image.frombytes(mode, header[:2], stream, "zip", layout, header.interlace)
            for layout in layouts
        ]
    except ValueError:
        raise _bad_rows() from None
    return np.stack(list(map(np.asarray, images)), axis=-1).reshape(header.height, -1)


def _bad_rows() -> ValueError:
    return ValueError("some of its rows are missing or damaged")
