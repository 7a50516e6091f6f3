"""Image files to the framed records that `pack` stores."""

import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...codec import encoding, framing
from ...codec.arrays import Array
from ...codec.images.decoding import BadImage, ImageDecoder
from ...codec.images.encoding import jpeg_of, png_of
from ...codec.images.filling import ImageFiller
from ...codec.images.formats import image_format, orientation
from ...codec.specs import STORED, EncodedImage, Features, Fixed, Raw, Spec
from ...errors import DataError
from ...storage.filesystems.base import StorageOptions
from ...storage.filesystems.locating import locate
from ...threads import parallel_map
from ..common.tasks import advance

_ENCODED_KEY, _RAW_KEY, _LABEL_KEY = "image/encoded", "image/raw", "image/class/label"
_MAX_FILE_BYTES = framing.MAX_RECORD_BYTES - (1 << 20)
_MAX_JPEG_SIDE = 65_500
_DEFAULT_QUALITY = 95
_REMOTE_READS = 16


class Photo(NamedTuple):
    name: str  # below the root
    label: int


class PhotoRecord(NamedTuple):
    framed: bytes
    label: int
    lost_orientation: bool


@dataclass(frozen=True)
class ImageEncoding:
    """How an image is stored. With no `spec.size` and no `format`, as it is."""

    spec: EncodedImage
    format: str | None
    quality: int

    @staticmethod
    def checked(
        size: Any, format: str | None, quality: int | None, **options: Any
    ) -> "ImageEncoding":
        """`options` are those of `EncodedImage`."""
        if size is None:
            asked = [
                name for name, value in options.items() if value != getattr(EncodedImage, name)
            ]
            asked += ["format"] * (format is not None) + ["quality"] * (quality is not None)
            if asked:
                raise ValueError(
                    f"{asked[0]} needs a size; without one, the original bytes are kept"
                )
            return ImageEncoding(EncodedImage(), None, 0)
        spec = EncodedImage(size, **options)
        if spec.size == STORED or spec.dtype == "uint16":
            raise ValueError('pack takes a size in pixels, and a dtype of "uint8" or "float32"')
        if spec.crop in ("random", "pad"):
            raise ValueError('crop must be None or "center"; crop at random when loading')
        format = str(format or ("raw" if spec.dtype == "float32" else "jpeg")).lower()
        format = "jpeg" if format == "jpg" else format
        if format not in ("jpeg", "png", "raw"):
            raise ValueError(f'format must be "jpeg", "png" or "raw", not {format!r}')
        if spec.dtype == "float32" and format != "raw":
            raise ValueError(f'{format.upper()} cannot hold float32; the format "raw" can')
        if format == "jpeg" and (spec.channels == 4 or max(spec.size) > _MAX_JPEG_SIDE):
            raise ValueError('JPEG has no alpha and no side above 65,500; the format "png" has')
        if quality is not None and format != "jpeg":
            raise ValueError(f'quality is for the format "jpeg", not "{format}"')
        if quality is not None and not 1 <= operator.index(quality) <= 100:
            raise ValueError(f"quality must be 1 to 100, not {quality}")
        return ImageEncoding(spec, format, quality or _DEFAULT_QUALITY)

    def loses_orientation(self, original: bytes) -> bool:
        return bool(self.format) and not self.spec.upright and orientation(original) != 1

    def features(self) -> Features:
        """What a Loader gives by default."""
        spec = self.spec
        image: Spec = Fixed("bytes", key=_ENCODED_KEY)
        if self.format == "raw":
            image = Raw(spec.dtype, (*spec.size, spec.channels), key=_RAW_KEY)
        elif self.format:
            image = EncodedImage(spec.size, spec.channels, key=_ENCODED_KEY)
        return {"image": image, "label": Fixed("int64", key=_LABEL_KEY)}


@dataclass(frozen=True)
class Packer:
    """Makes a record of each photo, or names its fault. It can be sent to other machines."""

    root: str
    classes: list[str]
    image_encoding: ImageEncoding
    storage_options: StorageOptions

    def __call__(self, photos: Sequence[Photo]) -> list[PhotoRecord | DataError]:
        store, root = locate(self.root, self.storage_options)

        def fault(photo: Photo, cause: object) -> DataError:
            return DataError(str(cause), store.shown(store.join(root, photo.name)))

        def read(photo: Photo) -> bytes | DataError:
            try:
                file = store.file(store.join(root, photo.name))
                if file.is_pipe or file.size > _MAX_FILE_BYTES:
                    return fault(photo, "it is not a regular file of under 2 GiB")
                return file.read(0, file.size)
            except (FileNotFoundError, PermissionError) as error:
                return fault(photo, error.strerror or error)

        files = parallel_map(read, photos, _REMOTE_READS if "://" in root else 1)
        # A file that could not be read has no bytes, and fails again here.
        images = self._stored([content if isinstance(content, bytes) else b"" for content in files])
        faults: list[PhotoRecord | DataError] = []
        rows, turned = [], []
        for photo, content, image in zip(photos, files, images, strict=True):
            if isinstance(content, DataError):
                faults.append(content)
            elif isinstance(image, str):
                faults.append(fault(photo, image))
            else:
                rows.append(self._row(photo, *image))
                turned.append(self.image_encoding.loses_orientation(content))
            advance(1)
        labels = (row[_LABEL_KEY] for row in rows)
        return [*faults, *map(PhotoRecord, _framed(rows), labels, turned)]

    def _stored(self, files: list[bytes]) -> Iterator[tuple[bytes, int, int] | str]:
        """For each file, the bytes to store with their height and width, or what is wrong."""
        spec, format = self.image_encoding.spec, self.image_encoding.format
        if format:
            images, causes = ImageFiller(spec).fill(files, [0] * len(files), np)
            height, width = spec.size
            for row, image in enumerate(images):
                yield causes.get(row) or (
                    _encode(image, format, self.image_encoding.quality),
                    height,
                    width,
                )
            return
        decoder = ImageDecoder(spec)
        for content in files:
            try:  # so that a bad image is found now, and not in training
                height, width, _ = decoder.decode(content).shape
                yield content, height, width
            except BadImage as error:
                yield str(error)

    def _row(self, photo: Photo, content: bytes, height: int, width: int) -> dict[str, Any]:
        spec, format = self.image_encoding.spec, self.image_encoding.format
        return {
            "image/format": format or str(image_format(content)).lower(),
            "image/height": height,
            "image/width": width,
            **({"image/channels": spec.channels} if format else {}),
            _LABEL_KEY: photo.label,
            "image/class/text": os.fsencode(self.classes[photo.label]),
            "image/filename": os.fsencode(photo.name),
            _RAW_KEY if format == "raw" else _ENCODED_KEY: content,
        }


def _framed(rows: list[dict[str, Any]]) -> Iterator[bytes]:
    columns = {key: [row[key] for row in rows] for key in (rows[0] if rows else ())}
    for chunk in encoding.framed_chunks(encoding.CheckedBatch(encoding.columns_of(columns))):
        for start, stop in itertools.pairwise(chunk.offsets.tolist()):
            yield bytes(chunk.data[start:stop])


def _encode(pixels: Array, format: str, quality: int) -> bytes:
    if format == "raw":
        return pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
    return jpeg_of(pixels, quality) if format == "jpeg" else png_of(pixels)
