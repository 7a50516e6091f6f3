"""Image files to pixels: JPEG through simplejpeg, and all else through Pillow."""

import importlib
import io
import re
from typing import Any

import numpy as np

from ..arrays import Array
from ..specs import EncodedImage, check_pixel_limit
from .formats import image_format, instead_of_image, is_cut, orientation

# What libjpeg says of a file whose pixels are all there. Pillow reads these.
_JPEG_QUIRKS = re.compile(
    "extraneous bytes|unknown JFIF revision|Invalid SOS parameters|Unknown Adobe color|subsampling"
    "|bad ICC marker"
)
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "WebP": "WebP", "BMP": "Bmp"}
# For each EXIF orientation: whether to swap the axes, and then the steps down and across.
_TURNS = {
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
    """Decodes images one after another, on one thread, to `(height, width, 1 or 4)` bytes.

    Colour always comes as RGBA, which is quicker than RGB to write and to resize.
    """

    def __init__(self, spec: EncodedImage) -> None:
        import simplejpeg

        self._simplejpeg = simplejpeg
        self._spec = spec
        self._colours, self._depth = ("GRAY", 1) if spec.channels == 1 else ("RGBA", 4)
        self._scratch = np.empty(0, np.uint8)

    def decode(self, data: bytes) -> Array:
        """The pixels, which the next call may overwrite, or `BadImage`."""
        pixels = self._as_stored(data)
        if self._spec.upright and (turn := _TURNS.get(orientation(data))):
            swap, down, across = turn
            whole = pixels.view(f"u{self._depth}")
            whole = (whole.swapaxes(0, 1) if swap else whole)[::down, ::across]
            pixels = np.ascontiguousarray(whole).view(np.uint8)
        return pixels

    def _as_stored(self, data: bytes) -> Array:
        if not (kind := image_format(data)):
            raise BadImage(instead_of_image(data, self._spec.size, self._spec.channels))
        try:
            if kind == "JPEG" and (pixels := self._decode_usual_jpeg(data)) is not None:
                return pixels
            if not is_cut(data, kind):
                return _decode_with_pillow(data, kind, self._depth)
        except (BadImage, MemoryError):
            raise
        except Exception as error:  # Pillow's parsers raise whatever a bad byte leads them to
            if not is_cut(data, kind):
                raise BadImage(f"the {kind} image cannot be decoded: {error}") from None
        raise BadImage(f"the {kind} image is cut short after {len(data)} bytes")

    def _decode_usual_jpeg(self, data: bytes) -> Array | None:
        try:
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


def _check_size(height: int, width: int) -> None:
    try:
        check_pixel_limit(height, width, "the image")
    except ValueError as error:
        raise BadImage(error) from None


def stated_pixels(head: bytes) -> int:
    """By the header in an image's first bytes. 0 if it has none, or one that would be refused."""
    try:
        width, height = _open_with_pillow(head, image_format(head) or "").size
        _check_size(height, width)
    except Exception:  # Pillow's parsers raise whatever a bad byte leads them to
        return 0
    return int(height * width)


def _open_with_pillow(data: bytes, kind: str) -> Any:
    # `Image.open` would load every plugin, and apply a pixel limit of its own.
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    return getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(io.BytesIO(data))


def _decode_with_pillow(data: bytes, kind: str, depth: int) -> Array:
    image = _open_with_pillow(data, kind)
    width, height = image.size
    _check_size(height, width)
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
