"""The column for `EncodedImage`."""

import dataclasses
import functools
import importlib
import math
import os
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ... import native
from ..arrays import Allocator, Array, Batch
from ..example import StoredName
from ..hashing import derive
from ..images.crops import crop_box, is_flipped
from ..images.decoding import BadImage, ImageDecoder, stated_pixels
from ..images.formats import JPEG_SIGNATURE, orientation
from ..images.resize import Resizer
from ..specs import MAX_IMAGE_PIXELS, EncodedImage
from .base import Column, Mapper, Rows, Sizes, Unfit, Weight, check_one_string
from .cells import Cells

T = TypeVar("T")
Size = tuple[int, int]

# Threads that share a batch take this much of it at a time.
_SHARE_BYTES, _MOST_SHARES = 256 << 10, 64


class ImageColumn(Column):
    is_slow = True

    def __init__(self, name: str, stored_name: StoredName, spec: EncodedImage) -> None:
        super().__init__(name, stored_name)
        self._filler = ImageFiller(spec)
        self._is_random = spec.flip or spec.crop == "random"
        self._pixel_bytes = spec.channels * np.dtype(spec.dtype).itemsize
        self.row_bytes = math.prod(spec.size or [0]) * self._pixel_bytes

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        keys = [derive(rows.key, int(place)) if self._is_random else 0 for place in rows.places]
        images, causes = self._filler.fill(cells.strings(), keys, rows.allocator, rows.mapper)
        if causes:
            raise Unfit(causes)
        return {self.name: images}

    def weigh(self, sizes: Sizes) -> Weight:
        """The files are copied out of their records to be decoded."""
        row_bytes = self.row_bytes or stated_pixels(sizes.first_string()) * self._pixel_bytes
        return Weight(sizes.nbytes, (row_bytes,))


class ImageFiller:
    """Decodes a batch's images into its rows, on any number of threads at once.

    The fast route takes all the ordinary JPEG images in one native call. The others go one by one
    through `ImageDecoder`, which gives the same pixels and alone words the errors.
    """

    def __init__(self, spec: EncodedImage) -> None:
        self._spec = spec
        self._resizer = Resizer(spec)
        self._is_native = native.enabled()

    def fill(
        self,
        files: Sequence[bytes],
        keys: Sequence[int],
        allocator: Allocator,
        mapper: Mapper = map,
    ) -> tuple[Array, dict[int, str]]:
        """The images, and the cause for each row that is not filled. `keys` decide at random."""
        spec, causes = self._spec, {}

        def empty(size: Size) -> Array:
            return allocator.empty((len(files), *self._resizer.shape(*size)), np.dtype(spec.dtype))

        usual = self._usual_jpegs(files)
        size = spec.size
        if not size and len(usual) == len(files) and len(set(usual.values())) == 1:
            size = usual[0]
        out, left = empty(size or (0, 0)), set(range(len(files)))
        if size and usual:
            jobs = tuple(
                (row, files[row], crop_box(spec, *found, keys[row]), is_flipped(spec, keys[row]))
                for row, found in usual.items()
            )
            layout = self._resizer.layout(*size)

            def fill_natively(some: tuple[Any, ...]) -> list[int]:
                return [some[number][0] for number in native.ext.jpegs(some, out, layout)]

            left -= usual.keys()
            left.update(*mapper(fill_natively, _shares(jobs, files)))

        def fill_one_by_one(rows: Sequence[int]) -> None:
            nonlocal size, out
            decoder = ImageDecoder(spec)
            for row in rows:
                try:
                    pixels = decoder.decode(files[row])
                except BadImage as error:
                    causes[row] = str(error)
                    continue
                found = pixels.shape[0], pixels.shape[1]
                if not size:
                    size, out = found, empty(found)
                if spec.size or found == size:
                    box, flip = crop_box(spec, *found, keys[row]), is_flipped(spec, keys[row])
                    self._resizer.resize(pixels, box, flip, out[row])
                else:
                    causes[row] = (
                        f"the image's (height, width) is {found}, but the first in its batch has "
                        f"{size}; resize them with {dataclasses.replace(spec, size=size)!r}"
                    )

        rest = tuple(sorted(left))
        while rest and not size:  # the first sound image sets it
            fill_one_by_one(rest[:1])
            rest = rest[1:]
        if rest:
            list(mapper(fill_one_by_one, _shares(rest, files)))
        return out, causes

    def _usual_jpegs(self, files: Sequence[bytes]) -> dict[int, Size]:
        """The rows for the fast route, and their images' sizes."""
        return {
            row: size
            for row, data in enumerate(files if self._is_native else ())
            if data.startswith(JPEG_SIGNATURE)
            and has_libjpeg()
            and (size := native.ext.jpeg_size(data))
            and size[0] * size[1] <= MAX_IMAGE_PIXELS
            and not (self._spec.upright and orientation(data) != 1)
        }


def _shares(items: tuple[T, ...], files: Sequence[bytes]) -> list[tuple[T, ...]]:
    """`items`, each of which stands for one of `files`, in parts that are worth a thread."""
    nbytes = sum(map(len, files)) * len(items) // len(files)
    rows = -(-len(items) // min(1 + nbytes // _SHARE_BYTES, _MOST_SHARES))
    return [items[start : start + rows] for start in range(0, len(items), rows)]


@functools.cache
def has_libjpeg() -> bool:
    """Whether the extension can use Pillow's libjpeg-turbo, as it can that of Pillow's wheels."""
    core = importlib.import_module("PIL._imaging")
    return native.ext.bind_jpeg(os.fsencode(core.__file__ or ""))
