"""The sources other than TFRecord paths, and how any source is opened."""

import errno
import functools
import logging
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..codec.arrays import Array, object_array
from ..errors import printable
from . import naming
from .dataset import Dataset
from .files import File, StorageOptions
from .stores import PathLike, locate
from .tables import Table, WholeFiles
from .tfrecords import TFRecords

logger = logging.getLogger("prefetchd")

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".webp")
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "Icon\r")


class Slices:
    """One record for each row of some arrays, which come back with their dtypes and shapes."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = _checked_columns(columns)
        if not self.columns:
            raise ValueError("Slices needs at least one array")


class Files:
    """One record for each whole file: `path`, `data`, and a row of each of `columns`.

    `paths` is a list of files, or one folder or glob.
    """

    def __init__(
        self, paths: PathLike | Iterable[PathLike], columns: Mapping[str, Any] | None = None
    ) -> None:
        self._expands = isinstance(paths, str | bytes | os.PathLike)
        self.paths = [os.fsdecode(path) for path in naming.listed(paths)]  # type: ignore[arg-type]
        self.columns = _checked_columns(columns or {})
        for name in self.columns.keys() & {"path", "data"}:
            raise ValueError(f"Files makes the column {name!r} itself; give yours another name")
        if not self._expands:
            self._check_length(self.paths)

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
        files = store.files_in(path) or (store.glob(path) if store.has_wildcards(path) else [])
        if paths := [_reopenable(file) for file in files if not file.basename.startswith(".")]:
            return self._check_length(paths)
        raise FileNotFoundError(errno.ENOENT, "No file matches", store.shown(path))


class ImageFolder:
    """One record for each image under `root/<class>/`, at any depth: `image` and `label`.

    A label is its class's place in `classes`, which is by default the folders' names, sorted.
    Pass the training set's `.classes` to a validation set, so that their labels agree.
    """

    def __init__(
        self,
        root: PathLike,
        classes: Sequence[str] | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        self.root = os.fsdecode(root)
        if classes is not None:
            if isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
                raise TypeError("classes must be a list of folder names")
            if len(set(classes)) != len(classes):
                raise ValueError("classes names a class twice")
        self._classes = None if classes is None else list(classes)
        self._storage_options = storage_options

    @property
    def classes(self) -> list[str]:
        return list(self._images if self._classes is None else self._classes)

    def labelled_paths(self) -> tuple[list[str], Array]:
        """Every image, in class order and then name order, and its label."""
        store, root = locate(self.root, self._storage_options)
        names, labels = self.labelled_names()
        return [store.join(root, name) for name in names], labels

    def labelled_names(self) -> tuple[list[str], Array]:
        """The same, by their paths from `root`."""
        store, root = locate(self.root, self._storage_options)
        shown = store.shown(root)
        labels = {name: label for label, name in enumerate(self.classes)}
        for name, paths in self._images.items():
            if paths and name not in labels:
                raise ValueError(
                    f"{printable(shown)} has images of {name!r}, which is not in classes"
                )
        pairs = [
            (path, label) for name, label in labels.items() for path in self._images.get(name, [])
        ]
        if not pairs:
            raise FileNotFoundError(errno.ENOENT, "No images in class folders under", shown)
        return [path for path, _ in pairs], np.array([label for _, label in pairs], np.int64)

    @functools.cached_property
    def _images(self) -> dict[str, list[str]]:
        store, root = locate(self.root, self._storage_options)
        images: dict[str, list[str]] = {}
        others = []
        for relative in store.walk(root):
            parts = relative.split("/")
            if any(part.startswith(".") or part in _CLUTTER for part in parts):
                continue
            if len(parts) > 1:
                images.setdefault(parts[0], [])
            if len(parts) > 1 and relative.lower().endswith(IMAGE_EXTENSIONS):
                images[parts[0]].append(relative)
            elif parts[-1]:
                others.append(relative)
        if others:
            logger.warning(
                "passed over %d files under %s that are not images in a class folder, such as %r",
                len(others),
                printable(store.shown(root)),
                min(others),
            )
        return {name: sorted(paths) for name, paths in sorted(images.items())}


class Mix:
    """Records drawn from several sources in proportion to `weights`.

    Each source cycles on its own, across epochs. `epoch_size` counts records over all ranks, and
    is by default the sum of the sources' sizes.
    """

    def __init__(
        self, sources: Iterable[Any], weights: Iterable[float], *, epoch_size: int | None = None
    ) -> None:
        if isinstance(sources, str | bytes):
            raise TypeError("Mix needs a list of sources")
        self.sources = [checked_source(source) for source in sources]
        self.weights = [float(weight) for weight in weights]
        self.epoch_size = None if epoch_size is None else operator.index(epoch_size)
        if any(isinstance(source, Mix) for source in self.sources):
            raise TypeError("a Mix cannot hold another; list its sources, and multiply the weights")
        if len(self.sources) != len(self.weights):
            raise ValueError(
                f"{len(self.sources)} sources need as many weights, not {self.weights}"
            )
        if not all(0 <= weight < math.inf for weight in self.weights) or not any(self.weights):
            raise ValueError(f"weights must be 0 or more, and not all 0: {self.weights}")
        if self.epoch_size is not None and self.epoch_size < 1:
            raise ValueError(f"epoch_size must be at least 1, not {self.epoch_size}")


Source = naming.Paths | Files | ImageFolder | Slices | Mix


def checked_source(source: object) -> Source:
    return (
        source if isinstance(source, Files | ImageFolder | Slices | Mix) else naming.listed(source)
    )


def open_dataset(source: Source, compression: Any, storage_options: StorageOptions) -> Dataset:
    if isinstance(source, Mix):
        raise TypeError("only a Loader can read a Mix")
    if isinstance(source, Slices):
        return Table(source.columns, len(next(iter(source.columns.values()))))
    if isinstance(source, Files):
        return WholeFiles(source._listed(storage_options), source.columns, "data", storage_options)
    if isinstance(source, ImageFolder):
        if source._storage_options is None:
            source._storage_options = storage_options
        paths, labels = source.labelled_paths()
        return WholeFiles(paths, {"label": labels}, "image", source._storage_options)
    return TFRecords(naming.resolve(source, storage_options), compression)


def _reopenable(file: File) -> str:
    return file.path if file.is_remote else file.name


def _checked_columns(columns: object) -> dict[str, Array]:
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise TypeError("columns must map names to arrays")
    arrays = {name: _as_column(name, values) for name, values in columns.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(array)}" for name, array in arrays.items())
        raise ValueError(f"the columns need the same number of rows, but {lengths}")
    return arrays


def _as_column(name: str, values: Any) -> Array:
    # NumPy's own string types would drop trailing NULs.
    if isinstance(values, list | tuple) and values and isinstance(values[0], bytes | str):
        return object_array(list(values))
    try:
        array = np.asarray(values)
    except ValueError:  # rows of differing lengths
        return np.fromiter(values, object, len(values))
    if not array.ndim or array.dtype.kind == "V":
        raise TypeError(f"column {name!r} must be an array with a row for each record")
    return array.astype(object) if array.dtype.kind == "T" else array
