"""Replacing what an earlier write left: only when told to, whole, and with nothing stale."""

import contextlib
import errno
import os
from collections.abc import Collection, Iterable, Sequence

from ..storage.filesystems.base import File, Store
from ..storage.index.other_tools import idx_names
from ..storage.tfrecord.names import parse_shard, split_extension
from ..storage.tfrecord.publish import Target


def replaced_files(target: Target, numbered: bool, overwrite: bool) -> list[File]:
    """The file of the target's name and its shards, however many and whoever wrote them."""

    def is_replaced(name: str) -> bool:
        shard = parse_shard(name)
        is_ours = shard and (shard[0].prefix, shard[0].tail) == split_extension(target.name)
        return bool(is_ours) or name == target.name

    try:
        beside = target.store.files_starting(target.folder, split_extension(target.name)[0])
        old = [file for file in beside if is_replaced(file.basename)]
    except PermissionError:
        if numbered:
            raise
        old = [file for file in [target.store.find(target.path_of(target.name))] if file]
    if old and not overwrite:
        advice = "Not replacing without --overwrite (overwrite=True)"
        raise FileExistsError(errno.EEXIST, advice, old[0].name)
    return old


def remove_stale(target: Target, old: Sequence[File], written: Collection[str]) -> None:
    """Removes the old files that no new one took the place of, and each old file's `.idx`."""
    for file in old:
        target.store.remove(target.path_of(idx_names(file.basename)[0]))
        if file.basename not in written:
            target.store.remove(file.path)


def write_whole(store: Store, path: str, parts: Iterable[bytes]) -> None:
    """Writes one small file so that nobody sees a part of it."""
    folder, name = store.split(store.absolute(path))
    temporary = store.join(folder, f".{name[:100]}.{os.urandom(6).hex()}.tmp")
    sink = store.create(temporary)
    try:
        for part in parts:
            sink.write(part)
        sink.finish()
        store.rename(temporary, store.join(folder, name))
    except BaseException:
        sink.abort()
        with contextlib.suppress(OSError):
            store.remove(temporary)
        raise
