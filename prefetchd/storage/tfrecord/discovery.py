"""From what a user typed to the files it means."""

import collections
import contextlib
import errno
import os
import re
from collections.abc import Iterable

from ...errors import printable
from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS, File, StorageOptions, Store
from ..filesystems.locating import PathLike, locate
from ..index import index_file as index
from ..index import other_tools
from . import compression
from .names import ShardSet, is_named_like_records, parse_shard, split_extension

Paths = PathLike | File | Iterable[PathLike | File]

MAX_SHARDS = 10_000_000

_AT = re.compile(r"(.+)@(\d+)((?:\.[^@]*)?)", re.DOTALL | re.ASCII)
_NOT_DATA = (".idx", ".index", ".tfindex", index.SUFFIX)
_METADATA = (other_tools.TFDS_INFO, "features.json")


def listed(paths: object) -> list[PathLike | File]:
    """`paths` as a list, after checking only its type."""
    single = (str, bytes, os.PathLike, File)
    if isinstance(paths, single):
        items = [paths]
    elif isinstance(paths, Iterable) and not isinstance(paths, dict):
        items = list(paths)
    else:
        raise TypeError(f"the source must be a path or a list of them, not {type(paths).__name__}")
    for item in items:
        if not isinstance(item, single):
            raise TypeError(f"the source's items must be paths, not {type(item).__name__}")
    if not items or "" in items:
        raise ValueError("the source is empty: it needs at least one path")
    # A set has no order of its own, and batches must repeat.
    return sorted(items, key=str) if isinstance(paths, set | frozenset) else items


def resolve(paths: Paths, storage_options: StorageOptions = None) -> list[File]:
    """The TFRecord files that paths, folders, globs, `name@N` and prefixes stand for."""

    def expand(item: PathLike | File) -> list[File]:
        return [item] if isinstance(item, File) else _expand(*locate(item, storage_options))

    items = listed(paths)
    threads = REMOTE_THREADS if isinstance(items[0], str) and "://" in items[0] else 1
    return [file for files in parallel_map(expand, items, threads) for file in files]


def _expand(store: Store, path: str) -> list[File]:
    try:
        return [store.file(path)]
    except FileNotFoundError:
        pass
    except PermissionError:
        # S3 refuses whatever is missing, unless the whole bucket may be listed.
        if store.is_remote:
            with contextlib.suppress(FileNotFoundError):
                return _several(store, path)
        raise
    return _several(store, path)


def _several(store: Store, path: str) -> list[File]:
    folder, name = store.split(path)
    is_pattern = store.has_wildcards(path) or _AT.fullmatch(name)
    try:
        inside = store.files_in(path)
    except PermissionError:
        if not (store.is_remote and is_pattern):
            raise
        inside = []
    if inside:
        return _folder(store, path, inside)
    if store.has_wildcards(path) and (matched := store.glob(path)):
        if files := [file for file in matched if _may_be_data(file.basename)]:
            return files
    elif match := _AT.fullmatch(name):
        return _numbered(store, folder, ShardSet(match[1], int(match[2]), match[3]))
    elif files := _prefixed(store, folder, name):
        return files
    raise FileNotFoundError(errno.ENOENT, "No TFRecord file matches", store.shown(path))


def _may_be_data(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(_NOT_DATA) or name in _METADATA)


def _folder(store: Store, path: str, inside: list[File]) -> list[File]:
    def is_data(file: File) -> bool:
        name = file.basename
        if (
            not _may_be_data(name)
            or name.startswith(("_", "events.out."))
            or name.endswith(".spec")
        ):
            return False
        if is_named_like_records(name):
            return True
        try:
            head = b"" if file.is_pipe else file.read(0, compression.HEAD_BYTES)
        except FileNotFoundError:
            return False  # a broken link
        return compression.starts_like_tfrecord(head, compression.detect(head))

    wanted = parallel_map(is_data, inside, REMOTE_THREADS if inside[0].is_remote else 1)
    files = [file for file, keep in zip(inside, wanted, strict=True) if keep]
    if not files:
        raise FileNotFoundError(errno.ENOENT, "No TFRecord file in folder", store.shown(path))
    _check_one_whole_set(store, path, files)
    return files


def _prefixed(store: Store, folder: str, prefix: str) -> list[File]:
    try:
        similar = store.files_starting(folder, re.split(r"[._-]", prefix)[0])
    except PermissionError:
        return []
    beside = [file for file in similar if _may_be_data(file.basename)]
    files = [
        f for f in beside if (shard := parse_shard(f.basename)) and shard[0].answers_to(prefix)
    ]
    _check_one_whole_set(store, folder, files)
    lone = [
        file
        for file in beside
        if is_named_like_records(file.basename) and split_extension(file.basename)[0] == prefix
    ]
    return files or (lone if len(lone) == 1 else [])


def _numbered(store: Store, folder: str, shards: ShardSet) -> list[File]:
    if not 1 <= shards.total <= MAX_SHARDS:
        raise ValueError(f"{printable(str(shards))}: the shard count must be 1 to {MAX_SHARDS}")
    # One listing is quicker than a request for each, and finds shards however they are padded.
    try:
        is_many = shards.total > REMOTE_THREADS
        beside = store.files_starting(folder, shards.prefix) if is_many else []
    except PermissionError:
        beside = []
    parsed = ((parse_shard(file.basename), file) for file in beside)
    found = {shard[1]: file for shard, file in parsed if shard and shard[0] == shards}

    def shard_file(number: int) -> File:
        return found.get(number) or store.file(store.join(folder, shards.name(number)))

    first = shard_file(0)
    threads = REMOTE_THREADS if first.is_remote and not found else 1
    return [first, *parallel_map(shard_file, range(1, shards.total), threads)]


def _check_one_whole_set(store: Store, folder: str, files: list[File]) -> None:
    numbers: dict[ShardSet, set[int]] = collections.defaultdict(set)
    for file in files:
        if shard := parse_shard(file.basename):
            numbers[shard[0]].add(shard[1])
    if len(numbers) > 1:
        names = [printable(store.shown(store.join(folder, str(shards)))) for shards in numbers]
        raise ValueError(
            f"{printable(store.shown(folder or '.'))} holds {len(names)} sets of shards; "
            f"name one of them: {', '.join(names[:20])}{', ...' * (len(names) > 20)}"
        )
    for shards, present in numbers.items():
        first = int(shards.total in present and 0 not in present)  # some tools count from 1
        wanted = range(first, first + shards.total)
        if lacking := shards.total - sum(number in wanted for number in present):
            missing = next(number for number in wanted if number not in present)
            raise FileNotFoundError(
                errno.ENOENT,
                f"{lacking} of {shards.total} shards missing, first",
                store.shown(store.join(folder, shards.name(missing))),
            )
