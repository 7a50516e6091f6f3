"""Image files to the rows of a batch."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ... import native
from ..arrays import Allocator, Array
from ..columns.base import Mapper
from ..specs import MAX_IMAGE_PIXELS, STORED, EncodedImage, EncodedMask
from . import png
from .crops import Size, placement
from .decoding import BadImage, ImageDecoder, stated_size
from .formats import JPEG_SIGNATURE, orientation
from .jpeg import has_libjpeg
from .resize import Resizer

logger = logging.getLogger("prefetchd")

T = TypeVar("T")

# Threads that share a batch take this much of it at a time.
_SHARE_BYTES, _MOST_SHARES = 256 << 10, 64


class Canvas:
    """A batch's array, whose rows have `spec.size`, or the first one's size, or each its own."""

    def __init__(
        self,
        spec: EncodedImage | EncodedMask,
        count: int,
        shape_of: Callable[[int, int], tuple[int, ...]],
        dtype: str,
        allocator: Allocator,
    ) -> None:
        self._spec, self._count, self._shape_of = spec, count, shape_of
        self._dtype, self._allocator = np.dtype(dtype), allocator
        self.size = spec.size
        self.array = np.empty(count, object) if spec.size == STORED else self._empty()
        # For each row that is not filled.
        self.causes: dict[int, str] = {}

    def row(self, row: int, found: Size) -> Array:
        """Where an image that is stored at this size goes, or `BadImage`."""
        if self.size == STORED:
            self.array[row] = np.empty(self._shape_of(*found), self._dtype)
        elif not self.size:
            self.size = found
            self.array = self._empty()
        if not self._spec.size and found != self.size:
            raise BadImage(
                f"the image's (height, width) is {found}, but the first in its batch has "
                f'{self.size}; keep their sizes with size="stored", or resize them with '
                f"{dataclasses.replace(self._spec, size=self.size)!r}"
            )
        out: Array = self.array[row]
        return out

    def fill(
        self,
        rows: tuple[int, ...],
        new_filler: Callable[[], Callable[[int], None]],
        row_bytes: int,
        mapper: Mapper,
    ) -> None:
        """Each share of the rows gets a function that fills one, or raises `BadImage`."""

        def fill_some(some: Sequence[int]) -> None:
            fill_row = new_filler()
            for row in some:
                try:
                    fill_row(row)
                except BadImage as error:
                    self.causes[row] = str(error)

        while rows and not self.size:  # the first sound image sets it
            fill_some(rows[:1])
            rows = rows[1:]
        if rows:
            list(mapper(fill_some, _shares(rows, row_bytes)))

    def _empty(self) -> Array:
        shape = self._shape_of(*self.size or (0, 0))
        return self._allocator.empty((self._count, *shape), self._dtype)


class ImageFiller:
    """Decodes a batch's images into its rows, on any number of threads at once.

    The fast route takes all the ordinary JPEG images in one native call. The others go one by one
    through `ImageDecoder`, which gives the same pixels and alone words the errors. With a `name`,
    it warns once if what it resizes may be a mask.
    """

    def __init__(self, spec: EncodedImage, name: str | None = None) -> None:
        self._spec, self._name = spec, name
        self._resizer = Resizer(spec)
        self._warned = threading.Lock()

    def fill(
        self,
        files: Sequence[bytes],
        keys: Sequence[int],
        allocator: Allocator,
        mapper: Mapper = map,
    ) -> tuple[Array, dict[int, str]]:
        """The images, and the cause for each row that is not filled. `keys` decide at random."""
        spec, resizer = self._spec, self._resizer
        canvas = Canvas(spec, len(files), resizer.shape, spec.dtype, allocator)
        file_bytes = sum(map(len, files)) // max(1, len(files))
        usual = self._usual_jpegs(files)
        if not spec.size and len(usual) == len(files) and len(set(usual.values())) == 1:
            canvas.row(0, usual[0])

        def fill_natively(rows: Sequence[int]) -> list[int]:
            """Returns the rows that it could not fill."""
            jobs = [(row, files[row], *placement(spec, *usual[row], keys[row])) for row in rows]
            if spec.size != STORED:
                failed = native.ext.jpegs(tuple(jobs), canvas.array, resizer.layout(*canvas.size))
                return [rows[number] for number in failed]
            return [
                row
                for row, *job in jobs
                if native.ext.jpegs(
                    ((0, *job),), canvas.row(row, usual[row]), resizer.layout(*usual[row])
                )
            ]

        def fill_row(decoder: ImageDecoder, row: int) -> None:
            pixels = decoder.decode(files[row])
            found = pixels.shape[0], pixels.shape[1]
            if not self._accepts(found):
                resizing = dataclasses.replace(spec, resize=True)
                raise BadImage(
                    f"the image's (height, width) is {found}, and not {spec.size}; in features=, "
                    f"keep its size with {dataclasses.replace(resizing, size=STORED)!r}, "
                    f"or resize it with {resizing!r}"
                )
            out = canvas.row(row, found)
            part, flip, place = placement(spec, *found, keys[row])
            resizer.resize(pixels, part, flip, out, place)
            if self._name and part[2:] != place[2:]:
                self._warn_if_mask(files[row])

        left = set(range(len(files)))
        if canvas.size and usual:
            left -= usual.keys()
            left.update(*mapper(fill_natively, _shares(tuple(usual), file_bytes)))
        canvas.fill(
            tuple(sorted(left)),
            lambda: functools.partial(fill_row, ImageDecoder(spec)),
            file_bytes,
            mapper,
        )
        return canvas.array, canvas.causes

    def _usual_jpegs(self, files: Sequence[bytes]) -> dict[int, Size]:
        """The rows for the fast route, and their images' sizes."""
        return {
            row: size
            for row, data in enumerate(files if self._resizer.is_native else ())
            if (size := _jpeg_size(data)) and not (self._spec.upright and orientation(data) != 1)
            if self._accepts(size)
        }

    def _accepts(self, size: Size) -> bool:
        return self._spec.resize or size == self._spec.size

    def _warn_if_mask(self, data: bytes) -> None:
        header = png.header_of(data)
        is_likely = header and (header.colours == png.PALETTE or header.bits == 16)
        if header and is_likely and self._warned.acquire(blocking=False):
            logger.warning(
                "%s resizes a %s PNG image, which blends its values. If they are class ids or "
                "depths, EncodedMask keeps them as they are stored",
                self._name,
                "16-bit" if header.bits == 16 else "palette",
            )


def header_size(data: bytes) -> Size | None:
    """Like `stated_size`, but quick for an ordinary JPEG image."""
    return (_jpeg_size(data) if native.enabled() else None) or stated_size(data)


def _jpeg_size(data: bytes) -> Size | None:
    """Of an ordinary JPEG image within the limits."""
    is_jpeg = data.startswith(JPEG_SIGNATURE) and has_libjpeg()
    size = native.ext.jpeg_size(data) if is_jpeg else None
    return size if size and size[0] * size[1] <= MAX_IMAGE_PIXELS else None


def _shares(items: tuple[T, ...], item_bytes: int) -> list[tuple[T, ...]]:
    """`items` in parts that are worth a thread."""
    rows = -(-len(items) // min(1 + item_bytes * len(items) // _SHARE_BYTES, _MOST_SHARES))
    return [items[start : start + rows] for start in range(0, len(items), rows)]
