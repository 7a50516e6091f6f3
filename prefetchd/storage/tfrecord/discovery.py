"""From what a user typed to the files it means."""

import logging
import os
from collections.abc import Iterable

from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS, File, StorageOptions
from ..filesystems.locating import PathLike, locate
from ..filesystems.no_match import first_names
from .expansion import DiscoveredFiles, PathExpander

Paths = PathLike | File | Iterable[PathLike | File]

logger = logging.getLogger("prefetchd")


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
    return select(paths, storage_options).files


def select(
    paths: Paths, storage_options: StorageOptions = None, every_set: bool = False
) -> DiscoveredFiles:
    """Warns once of all that it passes over. With `every_set`, a folder may hold several sets."""

    def expand(item: PathLike | File) -> DiscoveredFiles:
        if isinstance(item, File):
            return DiscoveredFiles([item])
        store, path = locate(item, storage_options)
        return PathExpander(store, every_set).expand(path)

    items, discovered = listed(paths), DiscoveredFiles()
    threads = REMOTE_THREADS if isinstance(items[0], str) and "://" in items[0] else 1
    discovered.extend(parallel_map(expand, items, threads))
    for file in discovered.data if discovered.passed_over else ():
        discovered.passed_over.pop(file.name, None)  # another item took it
    if count := len(discovered.passed_over):
        logger.warning(
            "passed over %d %s not taken for data: %s; to read one, name it in the source",
            count,
            "file or folder that is" if count == 1 else "files or folders that are",
            first_names(discovered.described()),
        )
    return discovered
