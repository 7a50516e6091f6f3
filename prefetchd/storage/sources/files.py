"""`Files`: whole files as a source."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ...errors import printable
from ..filesystems.base import File, StorageOptions
from ..filesystems.locating import PathLike, locate
from ..filesystems.no_match import first_names, nothing_matches
from ..tfrecord import discovery
from .reprs import as_call
from .slices import checked_columns

logger = logging.getLogger("prefetchd")


class Files:
    """One record for each whole file: `path`, `data`, and a row of each of `columns`.

    `paths` is a list of files, or one folder or glob.
    """

    def __init__(
        self, paths: PathLike | Iterable[PathLike], columns: Mapping[str, Any] | None = None
    ) -> None:
        self._expands = isinstance(paths, str | bytes | os.PathLike)
        self.paths = [os.fsdecode(path) for path in discovery.listed(paths)]  # type: ignore[arg-type]
        self.columns = checked_columns(columns or {})
        for name in self.columns.keys() & {"path", "data"}:
            raise ValueError(f"Files makes the column {name!r} itself; give yours another name")
        if not self._expands:
            self._check_length(self.paths)

    def __repr__(self) -> str:
        paths = self.paths[0] if self._expands else self.paths
        return as_call(self, paths, columns=self.columns or None)

    def _check_length(self, paths: list[str]) -> list[str]:
        for name, column in self.columns.items():
            if len(column) != len(paths):
                raise ValueError(
                    f"there are {len(paths)} files, but {name!r} has {len(column)} rows"
                )
        return paths

    def _listed(self, storage_options: StorageOptions) -> list[str]:
        store, path = locate(self.paths[0], storage_options)
        if not self._expands or store.find(path):
            return self._check_length(self.paths)
        files, folders = store.contents(path)
        if not files and not folders and store.has_wildcards(path):
            files, folders = store.match(path)
            folders = [] if "**" in path else folders
        names = (store.split(folder)[1] for folder in folders)
        passed_over = [f"{name}/" for name in names if not name.startswith(".")]
        if paths := [_reopenable(file) for file in files if not file.basename.startswith(".")]:
            if passed_over:
                logger.warning(
                    "Files passed over the folders in %s: %s; `**` takes their files too",
                    printable(store.shown(path)),
                    first_names(passed_over),
                )
            return self._check_length(paths)
        raise nothing_matches("No file matches", store, path, passed_over)


def _reopenable(file: File) -> str:
    return file.path if file.is_remote else file.name
