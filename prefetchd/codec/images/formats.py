"""What an image file tells without being decoded: format, orientation and wholeness."""

import contextlib
import re
import struct
from collections.abc import Iterator

from .. import tensors
from ..columns.strings import raw_fits
from ..sniffing import recognise
from ..specs import Raw

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8[79]a)|(?P<WebP>RIFF.{4}WEBP)"
    rb"|(?P<BMP>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)",
    re.DOTALL,
)
# A JPEG marker that is followed by a length, or the one that ends the image.
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_JPEG_END, _JPEG_SCAN, _JPEG_EXIF = b"\xff\xd9", b"\xff\xda", b"\xff\xe1"
_EXIF_START = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112


def image_format(data: bytes) -> str | None:
    """One of JPEG, PNG, GIF, WebP and BMP, judged from the first bytes."""
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


def is_cut(data: bytes, kind: str) -> bool:
    """Pillow overlooks some cuts, and all of them once anyone sets `LOAD_TRUNCATED_IMAGES`."""
    try:
        return _ENDS[kind](data) > len(data)
    except (IndexError, struct.error):
        return True


def orientation(data: bytes) -> int:
    """The EXIF orientation, 2 to 8, of an image that needs turning, and otherwise 1."""
    with contextlib.suppress(KeyError, struct.error):  # bad metadata leaves the pixels good
        exif = _exif(data).removeprefix(_EXIF_START)
        order = {b"II": "<", b"MM": ">"}[exif[:2]]
        (table,) = struct.unpack_from(f"{order}I", exif, 4)
        for number in range(*struct.unpack_from(f"{order}H", exif, table)):
            tag, value = struct.unpack_from(f"{order}H6xH", exif, table + 2 + 12 * number)
            if tag == _ORIENTATION_TAG and 1 <= value <= 8:
                return int(value)
    return 1


def instead_of_image(data: bytes, size: tuple[int, int] | None, channels: int) -> str:
    """Says what bytes that are no image seem to be, and which spec would read them."""
    problem = f"it holds {len(data)} bytes that are not a JPEG, PNG, GIF, BMP or WebP image"
    if tensor := tensors.describe_tensor(data):
        return f'{problem}; SerializedTensor("{tensor[0]}", {tensor[1][:32]}) would fit'
    fits: list[Raw] = []
    for shape in ((*(size or (0, 0)), channels), (0, 0, 3), (0, 0, 1)):
        fits = fits or [fit for fit in raw_fits(len(data), "uint8", shape) if len(fit.shape) == 3]
    # Pixels of an even grey pass for text.
    if (seen := recognise(data)) and not (seen == "text" and fits):
        return f"{problem}; it looks like {seen}"
    if fits:
        return f"{problem}; if they are raw pixels, {' or '.join(map(repr, fits))} would fit"
    if data and len(data) % channels == 0:
        return f'{problem}; raw pixels are read with Raw("uint8", (height, width, {channels}))'
    return problem


def without_exif(data: bytes) -> bytes:
    """For a JPEG image. Pillow would parse it on opening, and warn if it is broken."""
    return data.replace(exif, bytes(len(exif)), 1) if (exif := _exif(data)) else data


def _exif(data: bytes) -> bytes:
    walk = _PARTS.get(image_format(data) or "")
    for name, start, end in walk(data) if walk else ():
        is_jpegs = name == _JPEG_EXIF and data.startswith(_EXIF_START, start)
        if is_jpegs or name in (b"eXIf", b"EXIF"):
            return data[start:end]
        if name == _JPEG_SCAN:
            break
    return b""


def _jpeg_parts(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each segment's marker, and where its content starts and ends."""
    at = 2
    while marker := _JPEG_MARKER.search(data, at):
        at = marker.end()
        at += 0 if marker[0] == _JPEG_END else struct.unpack_from(">H", data, at)[0]
        yield marker[0], marker.end() + 2, at


def png_parts(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    at = 8
    while at < len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        yield name, at + 8, at + 8 + size
        at += size + 12


def _webp_parts(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    at = 12
    while at < len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        yield name, at + 8, at + 8 + size
        at += size + 8 + size % 2


def _jpeg_end(data: bytes) -> int:
    return next((end for name, _, end in _jpeg_parts(data) if name == _JPEG_END), len(data) + 1)


def _png_end(data: bytes) -> int:
    return next((end + 4 for name, _, end in png_parts(data) if name == b"IEND"), len(data) + 1)


def _gif_end(data: bytes) -> int:
    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 128 else 0

    at = 13 + palette_bytes(data[10])
    while data[at] in b"!,":  # an extension, or a frame
        at += 2 if data[at] == ord("!") else 11 + palette_bytes(data[at + 9])
        while data[at]:
            at += data[at] + 1
        at += 1
    return at + 1


def _webp_end(data: bytes) -> int:
    return 8 + int.from_bytes(data[4:8], "little")


def _bmp_end(data: bytes) -> int:
    end, start, header_bytes = struct.unpack_from("<I4xII", data, 2)
    if header_bytes >= 40:
        width, height, bits, compression = struct.unpack_from("<ii2xHI", data, 18)
        if compression in (0, 3):  # the stated size is often wrong, and these do not need it
            end = start + (width * bits + 31) // 32 * 4 * abs(height)
    return int(end)


_PARTS = {"JPEG": _jpeg_parts, "PNG": png_parts, "WebP": _webp_parts}
_ENDS = {"JPEG": _jpeg_end, "PNG": _png_end, "GIF": _gif_end, "WebP": _webp_end, "BMP": _bmp_end}
