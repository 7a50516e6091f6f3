"""The spec that decodes a feature's images and loses nothing: as pictures, or as masks.

Palette or grey PNGs are taken for masks if the feature is named like one, if they use a few colours
of one shared palette, or if their few grey levels are small numbers or fill whole regions. RGB
counts as grey if its channels are equal. Pure black and white could be a scan, so it is a mask only
beside a picture of the same size.
"""

import collections
import contextlib
import io
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...codec.arrays import Array
from ...codec.images import jpeg, png
from ...codec.images.decoding import BadImage, decode_image
from ...codec.images.formats import image_format, is_cut, png_parts
from ...codec.specs import STORED, EncodedImage, EncodedMask, check_pixel_limit
from ...storage.sources.base import spread_over
from .guess import Guess, format_range, words_of

_MOST_DECODED, _MOST_DECODED_PIXELS = 256, 1 << 24
_FEW_LEVELS, _VERY_FEW_LEVELS = 32, 8  # in one image, and in all of them
_PIXELS_A_LEVEL = 8  # a tiny picture has few levels only for want of pixels
_DARKEST_PICTURE = 64
_MASK_WORDS = frozenset(
    {"mask", "masks", "seg", "segmentation", "segmentations", "semantic", "panoptic", "trimap"}
    | {"label", "labels", "annotation", "annotations", "instance", "instances", "class", "gt"}
)

STORED_SIZES = (
    'The sizes differ, so "stored" gives an array for each image. A size such as 224 in its '
    "place resizes them into one array."
)
_ALPHA = "The images have an alpha channel. channels=3 drops it."
_DEEP = (
    "16-bit grey is mostly depth or ids, which EncodedMask never blends. For pictures, use "
    'EncodedImage with channels=1 and dtype="uint16".'
)
_IN_COLOUR = (
    "If these are masks in colour, keep their size, since resizing blends the colours. "
    "EncodedMask reads only grey levels and palettes."
)
_PERHAPS_PICTURES = "These may be pictures instead, which EncodedImage reads."
_PERHAPS_MASKS = (
    "These are taken for pictures, but may be masks. If so, use EncodedMask, since EncodedImage "
    "gives colours and blends them when it resizes."
)


class ImageHeader(NamedTuple):
    height: int
    width: int
    is_grey: bool
    has_alpha: bool = False
    is_deep: bool = False  # 16 bits a channel
    palette: bytes | None = None  # a PNG's
    is_animated: bool = False


def image_header(value: bytes) -> ImageHeader | None:
    """None if it cannot be read. It is quick for PNG and JPEG, since every image is asked."""
    from PIL import Image

    # Pillow's parsers raise whatever a bad byte leads them to.
    with contextlib.suppress(Exception):
        if (kind := image_format(value)) == "PNG":
            return _png_header(value)
        if kind == "JPEG" and (simplejpeg := jpeg.simplejpeg()):
            with contextlib.suppress(KeyError, ValueError):  # Pillow reads more kinds
                height, width, colours, _ = simplejpeg.decode_jpeg_header(value)
                return ImageHeader(height, width, colours == "Gray")
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(value), formats=[str(kind)])
        has_alpha = "A" in image.mode or "transparency" in image.info
        is_animated = kind != "JPEG" and getattr(image, "is_animated", False)
        is_grey = image.mode in ("1", "L")
        return ImageHeader(image.height, image.width, is_grey, has_alpha, is_animated=is_animated)
    return None


def _png_header(value: bytes) -> ImageHeader:
    width, height, bits, colours, _ = png.checked_header(value)
    parts = itertools.takewhile(lambda part: part[0] != b"IDAT", png_parts(value))
    chunks = {name: slice(start, end) for name, start, end in parts}
    has_clear_colour = colours != png.GREY and b"tRNS" in chunks
    return ImageHeader(
        height,
        width,
        is_grey=colours in (png.GREY, png.GREY_ALPHA),
        has_alpha=colours in (png.GREY_ALPHA, png.RGBA) or has_clear_colour,
        is_deep=bits == 16,
        palette=value[chunks.get(b"PLTE", slice(0))] if colours == png.PALETTE else None,
        is_animated=b"acTL" in chunks,
    )


def guess_images(values: Sequence[bytes], key: str) -> Guess:
    """Every header is read, and the pixels of some of the images."""
    kinds = collections.Counter(map(image_format, values))
    others = kinds.pop(None, 0)
    seems = f"{', '.join(str(kind) for kind, _ in kinds.most_common())} images"
    images = [value for value in values if not others or image_format(value)]
    sound = [(value, header) for value in images if (header := _sound_header(value))]
    if not sound:
        return Guess(f"{seems}, damaged or too large", are_images=True)
    headers = [header for _, header in sound]
    sizes = tuple(header[:2] for header in headers)
    high, wide = (format_range(min(sides), max(sides)) for sides in zip(*sizes, strict=True))
    seems += f", {high} high and {wide} wide"
    size: Any = sizes[0] if len(set(sizes)) == 1 else STORED
    levels, undecodable, has_colour = _decode_some(sound)
    picture = _picture_spec(size, headers)
    damaged = len(images) - len(sound) + undecodable
    if others or damaged:
        seems += f", {damaged:,} damaged" * bool(damaged) + f", and {others:,} other" * bool(others)
        remark = (
            f"Not every string is an intact image, so they stay bytes. {picture!r} reads those "
            "that are, and the Loader's max_skipped lets it pass over the other records."
        )
        return Guess(seems, None, (remark,), True)
    if any(header.is_animated for header in headers):
        remark = "The images stay bytes, since EncodedImage gives only an animation's first frame."
        return Guess(f"animated {seems}", None, (remark,), True)

    advice = (STORED_SIZES,) * (size == STORED)
    as_picture = Guess(seems, picture, advice + (_ALPHA,) * (picture.channels == 4), True, sizes)
    if set(kinds) != {"PNG"}:
        return as_picture
    is_named = not _MASK_WORDS.isdisjoint(words_of(key))
    if all(map(_has_one_channel, headers)) or (levels and not has_colour):
        return _picture_or_mask(as_picture, size, headers, levels, is_named)
    return as_picture._replace(remarks=(_IN_COLOUR,)) if is_named else as_picture


def _sound_header(value: bytes) -> ImageHeader | None:
    if (header := image_header(value)) is None or is_cut(value, str(image_format(value))):
        return None
    with contextlib.suppress(ValueError):
        check_pixel_limit(header.height, header.width, "the image")
        return header if header.height and header.width else None
    return None


def _has_one_channel(header: ImageHeader) -> bool:
    return header.palette is not None or (header.is_grey and not header.has_alpha)


def _picture_spec(size: Any, headers: Sequence[ImageHeader]) -> EncodedImage:
    channels = 1 if all(header.is_grey for header in headers) else 3
    return EncodedImage(
        size,
        4 if any(header.has_alpha for header in headers) else channels,
        "uint16" if any(header.is_deep for header in headers) else "uint8",
    )


class _Levels(NamedTuple):
    """How many of a grey image's pixels have each level."""

    pixels: Array
    inner: Array  # those like their neighbours to the right and below


def _decode_some(images: Sequence[tuple[bytes, ImageHeader]]) -> tuple[list[_Levels], int, bool]:
    """The levels of the PNGs, how many images could not be decoded, and whether any has colour.

    Masks are often saved as RGB, with three equal channels. Those count as grey.
    """
    largest = max(header.height * header.width for _, header in images)
    count = min(_MOST_DECODED, _MOST_DECODED_PIXELS // largest)
    levels, undecodable = [], 0
    has_colour = any(header.has_alpha or header.is_deep for _, header in images)
    for value, header in spread_over(images, count) if count > 1 else images[:count]:
        is_png = image_format(value) == "PNG"
        may_be_grey = is_png and not has_colour and not _has_one_channel(header)
        try:
            pixels = decode_image(value, 3 if may_be_grey else 1)
        except BadImage:
            undecodable += 1
            continue
        grey = pixels[..., 0]
        has_colour = has_colour or (may_be_grey and bool((pixels != pixels[..., :1]).any()))
        if is_png and (_has_one_channel(header) or not has_colour):
            corner = grey[:-1, :-1]
            inner = corner[(corner == grey[1:, :-1]) & (corner == grey[:-1, 1:])]
            levels.append(_Levels(*(np.bincount(p.ravel(), minlength=256) for p in (grey, inner))))
    return levels, undecodable, has_colour


def _picture_or_mask(
    picture: Guess,
    size: Any,
    headers: Sequence[ImageHeader],
    levels: Sequence[_Levels],
    is_named: bool,
) -> Guess:
    """For PNGs with one value a pixel. `is_named` says whether the name is that of masks."""

    def mask(evidence: str, *remarks: str, dtype: str = "uint8") -> Guess:
        return picture._replace(
            seems=f"{picture.seems}, {evidence}",
            spec=EncodedMask(size, dtype),
            remarks=(STORED_SIZES,) * (size == STORED) + remarks,
        )

    doubted = picture._replace(remarks=(*picture.remarks, _PERHAPS_MASKS))
    if any(header.is_deep for header in headers):
        return mask("16-bit", _DEEP, dtype="uint16")
    if not levels:  # they were too large to decode
        return mask("named as masks") if is_named else doubted

    pixels, inner = (np.sum(counts, axis=0) for counts in zip(*levels, strict=True))
    used = np.flatnonzero(pixels)
    most = max(np.count_nonzero(image.pixels) for image in levels)
    # A picture's rarer levels lie along its edges, but each of a mask's fills a region.
    are_regions = np.median(inner[used] / pixels[used]) > 0.5
    if palettes := {header.palette for header in headers if header.palette is not None}:
        # Where each image has a palette of its own, an index means nothing without it.
        is_shared = all(map(max(palettes, key=len).startswith, palettes))
        if is_named or (is_shared and (most <= _FEW_LEVELS or are_regions)):
            return mask("with a palette", *[_PERHAPS_PICTURES] * (not is_named))
        return doubted

    evidence = f"{len(used)} grey level{'s' * (len(used) > 1)} seen"
    is_few = most <= min(_FEW_LEVELS, pixels.sum() / len(levels) / _PIXELS_A_LEVEL)
    if is_named:
        return mask(evidence, *[_PERHAPS_PICTURES] * (not is_few and not are_regions))
    if not is_few or most == 1:
        return picture
    ids = used[used < 255]  # 255 is the usual mark for pixels with no class
    if 0 < ids.max() < _DARKEST_PICTURE and len(ids) > 1:
        return mask(evidence)
    # Scans and drawings are black and white, or have even steps between the two.
    is_ramp = len(used) == 2 or (used[0] == 0 and used[-1] > 223 and np.ptp(np.diff(used)) <= 1)
    if not is_ramp and (are_regions or len(used) <= _VERY_FEW_LEVELS):
        return mask(evidence, _PERHAPS_PICTURES)
    return doubted._replace(mask_if_paired=mask(evidence, _PERHAPS_PICTURES))
