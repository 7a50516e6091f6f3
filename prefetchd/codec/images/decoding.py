"""Image files to pixels: JPEG through simplejpeg, if installed, and all else through Pillow."""

import importlib
import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..specs import STORED, EncodedImage, check_pixel_limit
from . import jpeg, png
from .crops import Size
from .formats import image_format, instead_of_image, is_cut, orientation, without_exif

# What libjpeg says of a file whose pixels are all there. Pillow reads these.
_JPEG_QUIRKS = re.compile(
    "extraneous bytes|unknown JFIF revision|Invalid SOS parameters|Unknown Adobe color|subsampling"
    "|bad ICC marker"
)
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "WebP": "WebP", "BMP": "Bmp"}
_LUMA_WEIGHTS = np.array([19_595, 38_470, 7_471], np.uint32)  # as Pillow's, in 65,536ths
# For each EXIF orientation: whether to swap the axes, and then the steps down and across.
TURNS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class BadImage(ValueError):
    """Bytes that are not a whole image within the limits."""


class ImageDecoder:
    """Decodes images one after another, on one thread, to `(height, width, 1 or 4)`.

    The values are bytes, unless the spec asks for uint16 or a bitcast.
    Colour always comes as RGBA, which is quicker than RGB to write and to resize.
    """

    def __init__(self, spec: EncodedImage) -> None:
        self._simplejpeg = jpeg.simplejpeg()
        self._spec = spec
        self._colours, self._depth = ("GRAY", 1) if spec.channels == 1 else ("RGBA", 4)
        self._scratch = np.empty(0, np.uint8)

    def decode(self, data: bytes) -> Array:
        """The pixels, which the next call may overwrite, or `BadImage`."""
        spec = self._spec
        size = None if spec.size == STORED else spec.size
        pixels = decoded_by(self._as_stored, data, size, spec.channels)
        if spec.upright and (turn := orientation(data)) != 1:
            whole = turned(pixels.view(f"u{pixels.shape[2] * pixels.itemsize}"), turn)
            pixels = np.ascontiguousarray(whole).view(pixels.dtype)
        return pixels

    def _as_stored(self, data: bytes, kind: str) -> Array:
        if not self._spec.bitcast and self._spec.dtype != "uint16":
            return self._as_bytes(data, kind)
        header = png.checked_header(data) if kind == "PNG" else None
        if self._spec.bitcast:
            if not header or (header.bits, header.colours) != (8, png.RGBA):
                raise BadImage("bitcast needs a PNG image in RGBA with 8 bits, and this is not one")
            return png_samples(data).view("<f4").astype(np.float32, copy=False)
        if header and header.bits == 16:
            return _in_channels(png_samples(data), data, self._depth)
        stretched: Array = np.multiply(self._as_bytes(data, kind), 257, dtype=np.uint16)
        return stretched

    def _as_bytes(self, data: bytes, kind: str) -> Array:
        if kind == "JPEG" and (pixels := self._decode_usual_jpeg(data)) is not None:
            return pixels
        return _decode_with_pillow(data, kind, self._depth)

    def _decode_usual_jpeg(self, data: bytes) -> Array | None:
        try:
            if not self._simplejpeg:
                return _checked_jpeg_by_pillow(data, self._depth)
            height, width, stored, _ = self._simplejpeg.decode_jpeg_header(data)
            _check_size(height, width)
            if self._scratch.size < height * width * self._depth:
                # libjpeg-turbo writes past the cache if a row is aligned, which slows the resize.
                self._scratch = np.empty(1 + height * width * self._depth, np.uint8)[1:]
            pixels: Array = self._simplejpeg.decode_jpeg(data, self._colours, buffer=self._scratch)
            # simplejpeg has checked it, but Pillow turns inks into colours more exactly.
            return None if stored in ("CMYK", "YCCK") else pixels
        except KeyError:  # a subsampling that simplejpeg has no name for
            return None
        except ValueError as error:
            if _JPEG_QUIRKS.search(str(error)):
                return None
            raise


def decode_image(data: bytes, channels: int = 3) -> Array:
    """One image as `(height, width, channels)` uint8, or `BadImage`."""
    pixels = ImageDecoder(EncodedImage(channels=channels)).decode(data)
    return np.ascontiguousarray(pixels[..., :channels])


def decoded_by(
    decode: Callable[[bytes, str], Array], data: bytes, size: Size | None, channels: int
) -> Array:
    """`decode(data, its format)`, with any failure worded as a `BadImage`."""
    if not (kind := image_format(data)):
        raise BadImage(instead_of_image(data, size, channels))
    try:
        return decode(data, kind)
    except (BadImage, ImportError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise whatever a bad byte leads them to
        _check_whole(data, kind)
        raise BadImage(f"the {kind} image cannot be decoded: {error}") from None


def turned(pixels: Array, turn: int) -> Array:
    """A view of the pixels, as a viewer shows them under this EXIF orientation."""
    swap, down, across = TURNS[turn]
    return (pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across]


def png_samples(data: bytes) -> Array:
    _check_whole(data, "PNG")
    header = png.checked_header(data)
    _check_size(header.height, header.width)
    return png.samples(data, header)


def pillow_image(data: bytes, kind: str) -> Any:
    """Of a whole file within the limits."""
    _check_whole(data, kind)
    image = _open_with_pillow(png.without_metadata(data) if kind == "PNG" else data, kind)
    _check_size(image.height, image.width)
    return image


def stated_size(head: bytes) -> Size | None:
    """By the header in an image's first bytes, unless that is missing or would be refused."""
    try:
        if header := png.header_of(head):
            height, width = header.height, header.width
        else:
            width, height = _open_with_pillow(head, image_format(head) or "").size
        _check_size(height, width)
    except Exception:  # Pillow's parsers raise whatever a bad byte leads them to
        return None
    return (height, width) if height and width else None


def _check_whole(data: bytes, kind: str) -> None:
    if is_cut(data, kind):
        raise BadImage(f"the {kind} image is cut short after {len(data)} bytes") from None


def _check_size(height: int, width: int) -> None:
    try:
        check_pixel_limit(height, width, "the image")
    except ValueError as error:
        raise BadImage(error) from None


def _in_channels(samples: Array, data: bytes, depth: int) -> Array:
    """A PNG file's 16-bit samples as grey or RGBA."""
    count = samples.shape[2]
    colours = samples[..., : 1 if count < 3 else 3].astype(np.uint16)
    if depth == 1:
        if count < 3:
            return colours
        luma: Array = (colours @ _LUMA_WEIGHTS + (1 << 15)) >> 16
        return luma.astype(np.uint16)[..., None]
    pixels = np.empty((*samples.shape[:2], 4), np.uint16)
    pixels[..., :3] = colours
    pixels[..., 3] = 65_535 if count % 2 else samples[..., -1]
    if count % 2 and len(clear := png.transparent_colour(data)) == count:
        pixels[(colours == clear).all(axis=2), 3] = 0
    return pixels


def _open_with_pillow(data: bytes, kind: str) -> Any:
    # `Image.open` would load every plugin, and apply a pixel limit of its own.
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    return getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(io.BytesIO(data))


def _checked_jpeg_by_pillow(data: bytes, depth: int) -> Array:
    """What simplejpeg gives and refuses."""
    image = pillow_image(without_exif(data), "JPEG")
    jpeg.refuse_damage(data)
    if depth == 1:
        image.draft("L", None)  # the stored luma, and not one worked out from the colours
    return _pixels_of(image, depth)


def _decode_with_pillow(data: bytes, kind: str, depth: int) -> Array:
    return _pixels_of(pillow_image(data, kind), depth)


def _pixels_of(image: Any, depth: int) -> Array:
    width, height = image.size
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversions would clip
        wide = np.asarray(image)
        pixels = np.repeat((wide >> 8).astype(np.uint8)[..., None], depth, axis=2)
        pixels[..., 3:] = (wide != image.info.get("transparency", -1))[..., None] * 255
        return pixels
    if depth == 1:
        image.info.pop("transparency", None)  # Pillow warns that it would be lost
    mode = "L" if depth == 1 else "RGBA"
    content = (image if image.mode == mode else image.convert(mode)).tobytes()
    return np.frombuffer(content, np.uint8).reshape(height, width, depth)
