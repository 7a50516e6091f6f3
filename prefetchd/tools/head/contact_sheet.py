"""A picture of a data set's first images, each with its record's number and its label."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...codec import example
from ...codec.arrays import Array
from ...codec.example import BYTES, FLOAT, INT, STEPS, StoredFeature, StoredName
from ...codec.images.decoding import decode_image
from ...codec.images.formats import image_format
from ...codec.specs import FeatureList, Spec
from ...errors import DataError, printable
from ...storage.filesystems.base import StorageOptions
from ...storage.tfrecord.discovery import Paths
from ..common.tfds import TFDSInputs, open_inputs
from ..inspect.inspection import Inspection, examine
from ..inspect.strings import as_text
from .decoded import class_names
from .raw_pictures import drawable, first_picture
from .records import ShownRecord, records_of

MOST_IMAGES = 1024

_SIDE, _GAP, _CAPTION = 160, 8, 18
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
# The endings of a label's key, the most telling first.
_LABELS = ("class/text", "class_name", "label_name", "label", "labels", "class", "target")


class Sheet(NamedTuple):
    picture: Image.Image
    feature: str
    captions: list[str]
    faults: list[DataError]  # of the images that are drawn as crosses


def picture_format(path: str) -> str:
    if not (found := _FORMATS.get(os.path.splitext(path)[1].lower())):
        raise ValueError(f"the picture's name must end in {', '.join(_FORMATS)}: {printable(path)}")
    return found


def contact_sheet(
    source: Paths,
    count: int = 24,
    *,
    feature: str | None = None,
    split: str | None = None,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
) -> Sheet:
    """Draws each record's first image: of `feature`, or of the first feature that has pixels."""
    if not 1 <= count <= MOST_IMAGES:
        raise ValueError(f"a contact sheet holds 1 to {MOST_IMAGES} images, not {count}")
    inputs = open_inputs(source, compression, storage_options, split)
    inputs.refuse_pipes("finding images")
    found = examine(inputs)
    choices = dict(_image_features(found))
    stored_name = next((each for each in choices if feature in (None, each.key)), None)
    if stored_name is None:
        named = ", ".join(repr(stored_name.key) for stored_name in choices)
        cause = f"{feature!r} is not one of the image features: {named}"
        raise ValueError(cause if choices else "no feature seems to hold images")
    tiles, captions, faults = [], [], []
    classes = inputs.classes if isinstance(inputs, TFDSInputs) else {}
    for record in itertools.islice(records_of(inputs), count):
        stored = record.features or {}
        label = _named_label(stored, classes) or _label(stored, found.classes)
        captions.append(f"{record.origin.record}: {label}" if label else str(record.origin.record))
        try:
            tiles.append(_tile(_pixels(record, stored_name, choices[stored_name])))
        except ValueError as error:
            faults.append(DataError(str(error), *record.origin, stored_name.key))
            tiles.append(_cross())
    return Sheet(_arranged(tiles, captions), stored_name.key, captions, faults)


def _image_features(
    found: Inspection,
) -> Iterator[tuple[StoredName, Spec | None]]:
    """The features with pixels, and for those that are not encoded, their spec."""
    for feature in found.contents:
        if feature.holds_images:
            yield StoredName(feature.name, feature.is_list), None
    for name, spec in found.features.items():
        if readable := drawable(spec):
            key = spec.key or name
            is_list = any(feature.is_list for feature in found.contents if feature.name == key)
            yield StoredName(key, is_list and isinstance(spec, FeatureList)), readable


def _pixels(record: ShownRecord, stored_name: StoredName, spec: Spec | None) -> Array:
    stored = (record.features or {}).get(stored_name, example.NOTHING)
    if stored.kind == STEPS and stored.values:
        stored = stored.values[0]
    if stored.kind != BYTES or not stored.values:
        raise ValueError("the record has no image")
    value: bytes = stored.values[0]
    if spec is None or image_format(value):
        return decode_image(value)
    values = first_picture(record.payload, stored_name.key, spec)
    if values.dtype != np.uint8:
        values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        low, high = min(0, values.min()), values.max()
        high = 1 if high <= 1 else 255 if high <= 255 and low == 0 else high
        values = ((values - low) / (high - low) * 255).round().astype(np.uint8)
    colours = np.atleast_3d(values)[..., :3]
    return np.ascontiguousarray(np.broadcast_to(colours, (*colours.shape[:2], 3)))


def _named_label(
    stored: Mapping[StoredName, StoredFeature], classes: Mapping[str, Sequence[str]]
) -> str:
    """Of the first feature that has class names of its own, whatever its key."""
    for key, names in classes.items():
        kind, values = stored.get(StoredName(key), example.NOTHING)
        if kind == INT and len(values):
            return printable(", ".join(class_names(values[:8], names))[:80])
    return ""


def _label(stored: Mapping[StoredName, StoredFeature], classes: Sequence[str] | None) -> str:
    for ending in _LABELS:
        for stored_name, (kind, values) in stored.items():
            if stored_name.key.lower().endswith(ending) and kind != STEPS and len(values):
                if kind == BYTES:
                    names = [as_text(value) or "?" for value in values[:8]]
                elif kind != FLOAT and classes:
                    names = class_names(values[:8], classes)
                else:
                    names = list(map(str, values[:8]))
                return printable(", ".join(names)[:80])
    return ""


def _tile(pixels: Array) -> Image.Image:
    height, width, _ = pixels.shape
    scale = _SIDE / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    method = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return Image.fromarray(pixels).resize(size, method)


def _cross() -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE), "lightgrey")
    for ends in ((0, 0, _SIDE, _SIDE), (0, _SIDE, _SIDE, 0)):
        ImageDraw.Draw(tile).line(ends, "firebrick", 3)
    return tile


def _arranged(tiles: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    columns = min(len(tiles), math.ceil(math.sqrt(1.5 * len(tiles))))
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    size = _GAP + columns * across, _GAP + math.ceil(len(tiles) / columns) * down
    sheet, font = Image.new("RGB", size, "white"), ImageFont.load_default(13)
    pen = ImageDraw.Draw(sheet)
    for number, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        sheet.paste(tile, (left + (_SIDE - tile.width) // 2, top + _SIDE - tile.height))
        # Pillow's own font has only ASCII for sure, and an escape says more than a box.
        text = caption.encode("ascii", "backslashreplace").decode()
        while pen.textlength(text, font) > _SIDE:
            text = text.removesuffix("...")[:-1] + "..."
        pen.text((left + _SIDE // 2, top + _SIDE + 2), text, "black", font, "ma")
    return sheet
