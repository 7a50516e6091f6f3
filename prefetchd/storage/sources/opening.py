"""Opens any source."""

from collections.abc import Hashable
from typing import Any

from ..filesystems.base import StorageOptions
from ..tfrecord import discovery
from .arrays import ArraySource
from .base import RecordSource, SourceRecipe
from .files import Files
from .image_folder import ImageFolder
from .mix import Mix, Source
from .slices import Slices
from .tfrecords import TFRecords
from .whole_files import WholeFiles


class SourceOpener:
    """Opens the sources of one loader."""

    def __init__(
        self, compression: Any, storage_options: StorageOptions, memory: int | None = None
    ) -> None:
        self.compression = compression
        self.storage_options = storage_options
        self.memory = memory
        self._shared: dict[Hashable, RecordSource] = {}

    def open(self, source: Source) -> RecordSource:
        storage_options = self.storage_options
        if isinstance(source, Mix):
            raise TypeError("only a Loader can read a Mix")
        if isinstance(source, SourceRecipe):
            return source._open(self)
        if isinstance(source, Slices):
            return ArraySource(source.columns, len(next(iter(source.columns.values()))))
        if isinstance(source, Files):
            paths = source._listed(storage_options)
            return WholeFiles(paths, source.columns, "data", storage_options)
        if isinstance(source, ImageFolder):
            if source._storage_options is None:
                source._storage_options = storage_options
            paths, labels = source.labelled_paths()
            return WholeFiles(paths, {"label": labels}, "image", source._storage_options)
        return TFRecords(discovery.resolve(source, storage_options), self.compression, self.memory)

    def shared(self, source: Source) -> RecordSource:
        key: Any = tuple(source) if isinstance(source, list) else source
        if key not in self._shared:
            self._shared[key] = self.open(source)
        return self._shared[key]


def open_source(
    source: Source, compression: Any, storage_options: StorageOptions, memory: int | None = None
) -> RecordSource:
    return SourceOpener(compression, storage_options, memory).open(source)
