"""Opens any source."""

from typing import Any

from ..filesystems.base import StorageOptions
from ..tfrecord import discovery
from .arrays import Table
from .base import RecordSource
from .files import Files
from .image_folder import ImageFolder
from .mix import Mix, Source
from .slices import Slices
from .tfrecords import TFRecords
from .whole_files import WholeFiles


def open_source(
    source: Source, compression: Any, storage_options: StorageOptions, memory: int | None = None
) -> RecordSource:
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
    return TFRecords(discovery.resolve(source, storage_options), compression, memory)
