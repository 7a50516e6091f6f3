"""`verify`: checks every record's CRCs, and optionally that every image decodes."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..codec import example
from ..codec.columns.cells import CellFinder
from ..codec.example import Slot
from ..codec.images.decoding import BadImage, ImageDecoder
from ..codec.records import Records
from ..codec.specs import EncodedImage
from ..errors import DataError
from ..storage.filesystems.base import StorageOptions
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.discovery import Paths
from . import pieces
from .inspect import image_slots
from .pieces import Faults, Piece
from .runner import Progress, advance, map_tasks
from .sampling import strings_by_row

_PIECE_BYTES = 128 << 20
_IMAGE_PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Verification:
    """`records` counts those with good CRCs. `faults` lists the first 10,000 of `fault_count`."""

    files: int
    size: int
    records: int
    images: int
    faults: list[DataError]
    fault_count: int
    passed_over: list[str] = field(default_factory=list)  # files and folders, which are no faults

    @property
    def ok(self) -> bool:
        return not self.fault_count

    def __bool__(self) -> bool:
        return self.ok


def verify(
    source: Paths,
    *,
    images: bool = False,
    compression: str | None = "auto",
    ray: bool = False,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: Progress | None = None,
) -> Verification:
    """Reads all of `source`, and returns its faults in order. It raises for none of them.

    Every set in a folder is checked. With `images`, every value of each feature that holds
    encoded images is decoded too.
    """
    data, selection = pieces.open_data(source, compression, storage_options, every_set=True)
    if images or ray:
        pieces.refuse_pipes(data, "finding images" if images else "Ray")
    pieces.look_up(data.shards)
    slots = image_slots(data) if images else []
    piece_bytes = _IMAGE_PIECE_BYTES if slots else _PIECE_BYTES
    results = map_tasks(
        functools.partial(_check, slots),
        _pieces(data, piece_bytes),
        ray=ray,
        workers=workers,
        on_advance=pieces.reporting(progress, 0, data.size),
    )
    records = decoded = 0
    faults = Faults()
    for gap in selection.gaps:
        cause = f"{gap.missing} of the set's {gap.total} shards missing, and this is the first"
        faults.add([DataError(cause, gap.first)])
    with contextlib.closing(results):
        for piece_records, piece_images, piece_faults in results:
            records += piece_records
            decoded += piece_images
            faults.merge(piece_faults)
    size = sum(shard.file.size for shard in data.shards if not shard.file.is_pipe)
    passed_over = list(selection.passed_over)
    return Verification(
        len(data.shards), size, records, decoded, faults.listed, faults.count, passed_over
    )


def _pieces(data: TFRecords, piece_bytes: int) -> Iterator[Piece]:
    for shard in data.shards:
        yield from pieces.cut(shard) if shard.change else pieces.split(shard, piece_bytes)


def _check(slots: Sequence[Slot], piece: Piece) -> tuple[int, int, Faults]:
    faults, finder = Faults(), CellFinder(slots)
    count = images = 0
    for block in piece.read(faults, refuse_short=True):
        records = pieces.sound(block)
        count += len(records)
        if slots and len(records):
            decoded, errors = _decode_images(finder, records)
            images += decoded
            faults.add(sorted(errors, key=lambda error: error.record or 0))
    # Damage also changes a file, and is the better account of it.
    if (change := piece.change) and not faults.count:
        cause = f"the file has changed since it was written; {change.advice}"
        faults.add([DataError(cause, piece.file.name)])
    return count, images, faults


def _decode_images(finder: CellFinder, records: Records) -> tuple[int, list[DataError]]:
    found, broken = finder.find(records)
    errors = [records.error(row, example.NOT_AN_EXAMPLE) for row in broken]
    decoder, decoded = ImageDecoder(EncodedImage()), 0
    for slot, cells in found.items():
        for row, value in strings_by_row(slot, cells):
            advance()
            try:
                decoder.decode(value)
                decoded += 1
            except BadImage as error:
                errors.append(records.error(row, str(error), slot.key))
    return decoded, errors
