"""`index`: finds records' offsets and lengths ahead of time, and can write DALI's `.idx` files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..errors import printable
from ..storage.filesystems.atomic import check_place, write_whole
from ..storage.filesystems.base import StorageOptions
from ..storage.filesystems.locating import PathLike, locate
from ..storage.index import dali_idx
from ..storage.index.index_file import StoredOffsets
from ..storage.index.lengths import ShardLengths, uncounted
from ..storage.index.scan import index_shards, sure_offsets
from ..storage.sources.lengths import Lengths
from ..storage.tfrecord.discovery import Paths
from ..storage.tfrecord.shard import Shard
from .common.progress import ProgressCallback, ProgressCounter
from .common.tfds import open_every_split


@dataclass(frozen=True)
class LengthSummary:
    """A file's lengths under one key."""

    total: int  # values, or steps
    longest: int
    without_rows: int  # records that are damaged, or lack the key


@dataclass(frozen=True)
class IndexedFile:
    path: str
    records: int
    index: str  # where its offsets are kept
    was_scanned: bool
    idx: str | None  # the `.idx` that was written
    lengths: dict[str, LengthSummary] = field(default_factory=dict)


def index(
    source: Paths,
    *,
    lengths: str | Iterable[str] = (),
    idx: bool = False,
    idx_folder: PathLike | None = None,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
    progress: ProgressCallback | None = None,
) -> list[IndexedFile]:
    """Scans into the cache each file that has no offsets yet.

    `lengths` names the keys whose values or steps `Steps` or `Packed` will need for each record.
    `idx` also writes `<file>.idx` beside each file, and `idx_folder` writes them there instead.
    """
    inputs = open_every_split(source, compression, storage_options)
    shards = inputs.shards
    inputs.refuse_pipes("an index")
    wanted = idx or idx_folder is not None
    paths = _idx_paths(shards, idx_folder) if wanted else [None] * len(shards)
    inputs.look_up()
    for shard in shards:
        if shard.is_cut:
            raise shard.cut_error()
    keys = list(dict.fromkeys([lengths] if isinstance(lengths, str) else lengths))
    of_keys = {key: [ShardLengths.of(shard, key) for shard in shards] for key in keys}
    is_new = [shard.offsets() is None for shard in shards]
    newly_counted = {each.shard for files in of_keys.values() for each in uncounted(files)}
    for one_in_folder in {os.path.dirname(path): path for path in paths if path}.values():
        check_place(*locate(one_in_folder, storage_options))
    if newly_counted or (any(is_new) and not wanted):
        shards[0].catalog.cache.check_publishing()
    counter = ProgressCounter(progress, inputs.size * max(1, len(keys)))
    counter.add(0)
    for key in keys:
        Lengths(inputs, key, on_shard=lambda shard: counter.add(shard.file.size), always_scans=True)
    index_shards(shards, True, lambda shard: counter.add(0 if keys else shard.file.size))
    indexed = []
    for number, (shard, path) in enumerate(zip(shards, paths, strict=True)):
        known, counted = shard.known, [files[number] for files in of_keys.values()]
        assert known
        lost_offsets = is_new[number] and not isinstance(known.offsets, StoredOffsets)
        if (lost_offsets and not wanted) or not all(each.is_cached for each in counted):
            raise OSError(f"the index could not be saved in {shard.catalog.cache.folder}")
        if path is not None:
            store, path = locate(path, storage_options)
            write_whole(store, path, dali_idx.idx_text(sure_offsets(shard)))
            path = store.shown(path)
        known = shard.known or known
        was_scanned = is_new[number] or shard in newly_counted
        totals = {each.key: _counted(each) for each in counted}
        indexed.append(
            IndexedFile(shard.file.name, known.records, known.authority, was_scanned, path, totals)
        )
    return indexed


def _counted(lengths: ShardLengths) -> LengthSummary:
    totals = lengths.header.totals
    return LengthSummary(totals.values, totals.longest, totals.faults)


def _idx_paths(shards: list[Shard], folder: PathLike | None) -> list[str]:
    owners: dict[str, str] = {}
    paths = []
    for shard in shards:
        file = shard.file
        if compression := shard.judge_compression():
            raise ValueError(
                f"{printable(file.name)} is {compression.upper()}, and an .idx fits only a plain "
                "file; `prefetchd convert` makes one"
            )
        parent = file.store.split(file.path)[0] if folder is None else os.fsdecode(folder)
        paths.append(file.store.join(parent, dali_idx.idx_names(file.basename)[0]))
        if (owner := owners.setdefault(paths[-1], file.address)) != file.address:
            names = printable(f"{owner} and {file.address}")
            raise ValueError(f"{names} have the same name, so their .idx files need two folders")
    return paths
