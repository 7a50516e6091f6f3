"""`index`: finds every record's offset ahead of time, and can write DALI's `.idx` files."""

import os
from dataclasses import dataclass

from ..errors import printable
from ..storage.filesystems.atomic import write_whole
from ..storage.filesystems.base import StorageOptions
from ..storage.filesystems.locating import PathLike, locate
from ..storage.index import other_tools
from ..storage.index.index_file import StoredOffsets
from ..storage.index.scan import index_shards, sure_offsets
from ..storage.tfrecord.discovery import Paths
from ..storage.tfrecord.shard import Shard
from .common.inputs import Inputs
from .common.progress import ProgressCallback, ProgressCounter


@dataclass(frozen=True)
class Indexed:
    path: str
    records: int
    index: str  # where its offsets are kept
    was_scanned: bool
    idx: str | None  # the `.idx` that was written


def index(
    source: Paths,
    *,
    idx: bool = False,
    idx_folder: PathLike | None = None,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
    progress: ProgressCallback | None = None,
) -> list[Indexed]:
    """Scans into the cache each file that has no offsets yet.

    `idx` also writes `<file>.idx` beside each file, and `idx_folder` writes them there instead.
    """
    inputs = Inputs(source, compression, storage_options)
    shards = inputs.shards
    inputs.refuse_pipes("an index")
    wanted = idx or idx_folder is not None
    paths = _idx_paths(shards, idx_folder) if wanted else [None] * len(shards)
    inputs.look_up()
    for shard in shards:
        if shard.is_cut:
            raise shard.cut_error()
    is_new = [shard.offsets() is None for shard in shards]
    counter = ProgressCounter(progress, inputs.size)
    counter.add(0)
    index_shards(shards, need_offsets=True, on_shard=lambda shard: counter.add(shard.file.size))
    indexed = []
    for shard, was_scanned, path in zip(shards, is_new, paths, strict=True):
        assert shard.known
        if was_scanned and not wanted and not isinstance(shard.known.offsets, StoredOffsets):
            raise OSError(f"the index could not be saved in {shard.catalog.cache.folder}")
        if path is not None:
            store, path = locate(path, storage_options)
            write_whole(store, path, other_tools.idx_text(sure_offsets(shard)))
            path = store.shown(path)
        known = shard.known
        indexed.append(Indexed(shard.file.name, known.records, known.authority, was_scanned, path))
    return indexed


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
        paths.append(file.store.join(parent, other_tools.idx_names(file.basename)[0]))
        if (owner := owners.setdefault(paths[-1], file.address)) != file.address:
            names = printable(f"{owner} and {file.address}")
            raise ValueError(f"{names} have the same name, so their .idx files need two folders")
    return paths
