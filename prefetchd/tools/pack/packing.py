"""Shuffles a folder's images, deals them into shards, and publishes those."""

import collections
import contextlib
import itertools
import logging
import math
import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...codec.hashing import draw, scramble
from ...codec.sizes import parse_bytes
from ...errors import DataError
from ...storage.filesystems.base import StorageOptions
from ...storage.filesystems.locating import PathLike, locate
from ...storage.index.index_file import ShardFacts
from ...storage.sources.image_folder import ImageFolder
from ...storage.tfrecord.names import is_named_like_records, parse_shard
from ...storage.tfrecord.publish import Target
from ...storage.tfrecord.rollover import RollingShards
from ..common.progress import ProgressCallback, ProgressCounter
from ..common.tasks import TaskRunner
from .classes import read_classes
from .records import ImageEncoding, Packer, Photo, PhotoRecord

logger = logging.getLogger("prefetchd")

_CHUNK_PHOTOS, _CHUNK_BYTES = 16, 4 << 20
_LEAST_SAMPLE, _MOST_SAMPLE = 8, 256
# A shard ends early if the sample misjudged its size by more than this.
_OVERSIZE = 1.25

_PhotoChunks = list[list[Photo]]  # each is the work of one call


class PackResult(NamedTuple):
    paths: list[str]
    classes: list[str]
    counts: list[int]  # of each class's images
    size_bytes: int
    skipped: list[DataError]


def pack(
    source: PathLike,
    output: PathLike,
    *,
    size: int | tuple[int, int] | None = None,
    format: str | None = None,
    dtype: Any = "uint8",
    quality: int | None = None,
    channels: int = 3,
    crop: str | None = None,
    antialias: bool = False,
    upright: bool = False,
    classes: Sequence[str] | PathLike | None = None,
    shard_bytes: int | str = "150MB",
    seed: int = 0,
    skip_unreadable: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    ray: bool = False,
    storage_options: StorageOptions = None,
    progress: ProgressCallback | None = None,
) -> PackResult:
    """Writes the images under `source/<class>/`, shuffled, to `output-00000-of-0000N.tfrecord`.

    With no `size` the files' bytes are kept. Otherwise they are resized as by `EncodedImage` and
    stored as `format`: "jpeg" (the default), "png" or "raw". `classes` is a list of names, or
    another pack whose classes to use. The shards appear only if all goes well: unreadable images
    raise one `DataError` that names them all, unless `skip_unreadable`.
    """
    options = {"crop": crop, "antialias": antialias, "upright": upright}
    image_encoding = ImageEncoding.checked(
        size, format, quality, channels=channels, dtype=dtype, **options
    )
    features, shard_bytes = image_encoding.features(), parse_bytes(shard_bytes, "shard_bytes")
    target = _target(output, storage_options, bool(overwrite))
    target.check_replaceable(numbered=True)
    if isinstance(classes, str | bytes | os.PathLike):
        classes = read_classes(classes, storage_options=storage_options)
    store, root = locate(source, storage_options)
    root = store.absolute(root)
    folder = ImageFolder(root, classes, storage_options=storage_options)
    photos = _shuffled_photos(folder, seed)
    packer = Packer(root, folder.classes, image_encoding, storage_options)
    target.check_file_system()
    shards = _plan_shards(photos, packer, shard_bytes, TaskRunner(ray, workers))
    runner = TaskRunner(ray, workers, ProgressCounter(progress, len(photos)))
    try:
        written = _PackWriter(packer, target, shard_bytes).write_all(shards, runner)
        skipped = sorted(written.faults, key=str)
        if skipped and not (skip_unreadable and written.shards):
            raise _unreadable(skipped, len(photos))
        counts = [written.counts[label] for label in range(len(packer.classes))]
        about = {"classes": packer.classes, "class_counts": counts}
        paths = target.publish(written.shards, True, features, about)
    finally:
        target.discard()
    for fault in skipped:
        logger.warning("skipped %s", fault)
    if written.lost_orientations:
        logger.warning(
            "%d of the images have an EXIF orientation, and were stored unturned; "
            "--upright (upright=True) turns them as a viewer would",
            written.lost_orientations,
        )
    return PackResult(paths, packer.classes, counts, sum(s.size for s in written.shards), skipped)


@dataclass
class _WrittenShards:
    shards: list[ShardFacts] = field(default_factory=list)
    counts: collections.Counter[int] = field(default_factory=collections.Counter)
    faults: list[DataError] = field(default_factory=list)
    lost_orientations: int = 0

    @staticmethod
    def join(parts: Iterable["_WrittenShards"]) -> "_WrittenShards":
        whole = _WrittenShards()
        for part in parts:
            whole.shards += part.shards
            whole.counts.update(part.counts)
            whole.faults += part.faults
            whole.lost_orientations += part.lost_orientations
        return whole


def _plan_shards(
    photos: list[Photo], packer: Packer, shard_bytes: int, runner: TaskRunner
) -> list[_PhotoChunks]:
    """Which photos share a shard follows from the photos alone, wherever the work is done."""
    sample = photos[: min(max(len(photos) // 64, _LEAST_SAMPLE), _MOST_SAMPLE)]
    with contextlib.closing(runner.map(packer, _chunks(sample, 4))) as chunks:
        results = itertools.chain.from_iterable(chunks)
        sizes = [len(result.framed) for result in results if isinstance(result, PhotoRecord)]
    record_bytes = sum(sizes) // len(sizes) if sizes else 1
    count = min(len(photos), math.ceil(len(photos) * record_bytes / shard_bytes))
    edges = (number * len(photos) // count for number in range(count + 1))
    step = max(1, min(_CHUNK_PHOTOS, _CHUNK_BYTES // record_bytes))
    return [_chunks(photos[start:end], step) for start, end in itertools.pairwise(edges)]


class _PackWriter(NamedTuple):
    packer: Packer
    target: Target
    shard_bytes: int

    def write_all(self, shards: list[_PhotoChunks], runner: TaskRunner) -> _WrittenShards:
        if runner.uses_ray:  # each worker writes whole shards, so that no image passes through here
            with contextlib.closing(runner.map(self._write_shard, shards)) as written:
                return _WrittenShards.join(written)
        # Here the cores share each shard, since there may be only one.
        with contextlib.closing(runner.map(self.packer, itertools.chain(*shards))) as chunks:
            return self._write(itertools.islice(chunks, len(shard)) for shard in shards)

    def _write_shard(self, chunks: _PhotoChunks) -> _WrittenShards:
        return self._write([map(self.packer, chunks)])

    def _write(self, shards: Iterable[Iterable[list[PhotoRecord | DataError]]]) -> _WrittenShards:
        written = _WrittenShards()
        most_bytes = int(_OVERSIZE * self.shard_bytes)
        with RollingShards(self.target, None, most_bytes) as output:
            for chunks in shards:
                for result in itertools.chain.from_iterable(chunks):
                    if isinstance(result, DataError):
                        written.faults.append(result)
                        continue
                    output.write(result.framed)
                    written.counts[result.label] += 1
                    written.lost_orientations += result.lost_orientation
                output.end_shard()
            written.shards = output.finish()
        return written


def _chunks(photos: list[Photo], step: int) -> _PhotoChunks:
    return [photos[start : start + step] for start in range(0, len(photos), step)]


def _shuffled_photos(folder: ImageFolder, seed: int) -> list[Photo]:
    names, labels = folder.labelled_names()
    ranks = draw(scramble(operator.index(seed)), np.arange(len(names), dtype=np.uint64))
    order = np.argsort(ranks, kind="stable").tolist()
    return [Photo(names[number], int(labels[number])) for number in order]


def _target(output: PathLike, storage_options: StorageOptions, overwrite: bool) -> Target:
    target = Target(output, storage_options, overwrite)
    if parse_shard(target.name) or target.name.startswith("."):
        raise ValueError(f"the output must be a prefix such as out/train, not {target.name!r}")
    if is_named_like_records(target.name):
        return target
    return Target(target.path_of(f"{target.name}.tfrecord"), storage_options, overwrite)


def _unreadable(faults: list[DataError], total: int) -> DataError:
    summary = f"{len(faults)} of {total} images cannot be read, so nothing was written"
    if len(faults) < total:
        summary += "; --skip-unreadable (skip_unreadable=True) packs the rest"
    return DataError("\n".join([faults[0].cause, *map(str, faults[1:]), summary]), faults[0].path)
