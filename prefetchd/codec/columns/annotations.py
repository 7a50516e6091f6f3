"""The columns for `EncodedMask` and `Boxes`, which may follow an image's crop and flip."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ...arguments import nearest
from ..arrays import Array, Batch
from ..example import BYTES, FLOAT, StoredName
from ..images.crops import row_keys
from ..images.following import Geometry, geometry_of, moved_boxes
from ..images.masks import fill_masks
from ..specs import STORED, Boxes, EncodedMask, Padded
from .base import Column, ColumnWeight, FeatureSizes, Rows, UnfitRows, check_one_string, refuse
from .cells import Cells
from .images import ImageColumn, PixelColumn
from .lists import ListColumn
from .steps import StepReader
from .values import INT64, PaddedColumn
from .windows import WindowColumn

_BOX_BYTES = 16
# A box may pass its image's edge, but one with a larger value is in pixels.
_MOST_FRACTION = 4


class _FollowedImage:
    """The column that `like` names. Of a list of frames, a whole record follows the first."""

    def __init__(self, follower: str, like: str, columns: Mapping[str, Column]) -> None:
        images = {
            name: image
            for name, column in columns.items()
            if isinstance(
                image := column.step if isinstance(column, ListColumn) else column, ImageColumn
            )
        }
        if isinstance(columns.get(like), WindowColumn):
            raise ValueError(
                f"{follower!r} is like the Window {like!r}, so it must be a Window too"
            )
        if like not in images:
            advice = nearest(like, images) if images else "add one to features"
            raise ValueError(
                f"{follower!r} is like {like!r}, but no EncodedImage column has that name; {advice}"
            )
        image, column = images[like], columns[like]
        self.spec, self._like, self._column = image.spec, like, image
        self._frames = None if image is column else StepReader(image, column.is_optional)
        self.stored_names = (self._frames or image).stored_names

    def geometries(self, rows: Rows, wanted: Array) -> list[Geometry]:
        """For each of the rows with these numbers. It draws what the image's column draws."""
        cells = self._cells(rows, wanted)
        has_file = (cells.kinds == BYTES) & (cells.counts == 1)
        refuse(wanted[~has_file].tolist(), self._unreadable)
        keys = row_keys(self.spec, rows.key, np.asarray(rows.places)[wanted])
        found = [geometry_of(self.spec, *each) for each in zip(cells.strings(), keys, strict=True)]
        refuse(wanted[[each is None for each in found]].tolist(), self._unreadable)
        return list(filter(None, found))

    def refuse_misfits(self, rows: Rows, count: int) -> None:
        """For images that must have one size, and do not. Only decoding tells which are at fault.

        By the headers alone, a damaged image could set the size and shut out the sound ones.
        """
        try:
            self._column.build(self._cells(rows, np.arange(count)), rows)
        except UnfitRows as unfit:
            causes = unfit.causes
            refuse(causes, lambda row: f"it is like {self._like!r}, where {causes[row]}")

    def _cells(self, rows: Rows, wanted: Array) -> Cells:
        if not self._frames:
            return rows.cells[self.stored_names[0]].take(wanted)
        refuse(wanted[self._frames.counts(rows.cells)[wanted] == 0].tolist(), self._unreadable)
        cells = {name: rows.cells[name].take(wanted) for name in self.stored_names}
        table = self._frames.locate(cells)[self._frames.stored_name]
        return table.pick(np.arange(len(wanted)), np.zeros_like(wanted))

    def _unreadable(self, row: int) -> str:
        return f"it is like {self._like!r}, which has no image with a sound header"


class MaskColumn(PixelColumn):
    def __init__(self, name: str, stored_name: StoredName, spec: EncodedMask) -> None:
        super().__init__(name, stored_name)
        self._spec = spec
        self._image: _FollowedImage | None = None
        self._lay_out()

    def link(self, columns: Mapping[str, Column]) -> None:
        if self._spec.like is not None:
            self._image = _FollowedImage(self.name, self._spec.like, columns)
            self.companions = self.followed = self._image.stored_names
            self._spec = dataclasses.replace(self._spec, like=None, size=self._image.spec.size)
            self._lay_out()

    def _lay_out(self) -> None:
        empty = np.empty((0, 0), self._spec.dtype)
        self.blanks[self.name] = self._spec.fill
        self.lay_out(self._spec.size, empty.itemsize, empty)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        files = cells.strings()
        geometries = self._image.geometries(rows, np.arange(len(files))) if self._image else None
        if self._image and not self._spec.size and len({g.size for g in geometries or ()}) > 1:
            self._image.refuse_misfits(rows, len(files))
        masks, causes = fill_masks(self._spec, files, geometries, rows.allocator, rows.mapper)
        if causes:
            raise UnfitRows(causes)
        return {self.name: masks}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        keys = {name.key for name in self.companions}
        images = [each for name, each in sizes.companions.items() if name.key in keys]
        return self.weigh_like(sizes, images or [sizes])


class BoxesColumn(Column):
    kind = FLOAT
    values_a_step = 0

    def __init__(self, name: str, spec: Boxes, in_lists: bool) -> None:
        self._features = [StoredName(key) for key in spec.stored_keys]
        super().__init__(name, self._features[0])
        self.companions = tuple(self._features[1:])
        # A record may leave out its boxes, but a list of them is there or is allowed to be missing.
        self.is_optional = not in_lists
        self._like = spec.like
        self._image: _FollowedImage | None = None
        self._lengths = f"{name}_step_length" if in_lists else f"{name}_length"
        self._values = PaddedColumn("values", self._features[0], Padded("float32"), "counts")
        self.blanks[self._lengths] = 0

    def link(self, columns: Mapping[str, Column]) -> None:
        if self._like is not None:
            self._image = _FollowedImage(self.name, self._like, columns)
            self.followed = self._image.stored_names
            self.companions += self.followed

    def lengths(self, cells: Mapping[StoredName, Cells]) -> Array:
        lengths: Array = cells[self._features[0]].counts * len(self._features) // 4
        return lengths

    def build(self, cells: Cells, rows: Rows) -> Batch:
        parts = [self._values.build(rows.cells[name], rows) for name in self._features]
        counts = np.array([part["counts"] for part in parts])
        if len(parts) == 1:
            refuse(
                counts[0] % 4 > 0,
                lambda row: f"it holds {counts[0, row]} values, which is not four for each box",
            )
            boxes = parts[0]["values"].reshape(counts.shape[1], counts.max(initial=0) // 4, 4)
        else:
            refuse((counts != counts[0]).any(axis=0), lambda row: self._uneven(counts[:, row]))
            boxes = rows.allocator.empty((*parts[0]["values"].shape, 4), np.dtype(np.float32))
            np.stack([part["values"] for part in parts], axis=2, out=boxes)
        lengths = rows.allocator.empty(counts.shape[1:], INT64)
        lengths[:] = counts.sum(axis=0) // 4
        if self._image and len(wanted := np.flatnonzero(lengths)):
            _refuse_pixels(boxes)
            size = None if self._image.spec.size == STORED else self._image.spec.size
            present = np.arange(boxes.shape[1]) < lengths[:, None]
            geometries = self._image.geometries(rows, wanted)
            boxes[present] = moved_boxes(boxes[present], geometries, lengths[wanted], size)
        return {self.name: boxes, self._lengths: lengths}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        boxes = sizes.most_values * len(self._features) // 4
        return ColumnWeight(0, (boxes * _BOX_BYTES + INT64.itemsize,))

    def _uneven(self, counts: Array) -> str:
        held = (f"{name.key!r} has {n}" for name, n in zip(self._features, counts, strict=True))
        return f"each of the four features needs one value a box, but {', '.join(held)}"


def _refuse_pixels(boxes: Array) -> None:
    """Clipping them to the image would leave none with any area."""
    is_far = boxes > _MOST_FRACTION
    refuse(
        np.flatnonzero(is_far.any(axis=(1, 2))).tolist(),
        lambda row: (
            f"a box has the value {boxes[row][is_far[row]][0]:g}, but like needs values from 0 "
            "to 1; store pixels divided by the image's height and width, or leave out like"
        ),
    )
