"""Any source of TFRecord files, as if it lay on storage where each request takes longer."""

import copy
import time
from collections.abc import Sequence

from ...storage.filesystems.base import ByteStream, File, StorageOptions
from ...storage.filesystems.remote.ranges import RangedStream
from ...storage.sources.mix import Mix, Source
from ...storage.sources.rows import RowRecipe
from ...storage.sources.subset import Subset
from ...storage.sources.tfds import TFDS
from ...storage.tfds.prepared import PreparedDataset
from ...storage.tfrecord import discovery


class SlowStorage:
    """Set `latency_seconds` once the source is open, so that opening and counting stay quick."""

    def __init__(self, storage_options: StorageOptions) -> None:
        self.latency_seconds = 0.0
        self._options = storage_options

    def holding(self, source: Source) -> Source:
        if isinstance(source, list):
            return [_SlowFile(file, self) for file in discovery.resolve(source, self._options)]
        slowed = copy.copy(source)
        if isinstance(slowed, Mix):
            slowed.sources = list(map(self.holding, slowed.sources))
        elif isinstance(slowed, Subset | RowRecipe):
            slowed.source = self.holding(slowed.source)
        elif isinstance(slowed, TFDS):
            prepared = _SlowPrepared(slowed._prepared(self._options), self)
            slowed._found = self._options, prepared
        else:
            raise ValueError(f"--latency-ms needs TFRecord files, not {type(source).__name__}")
        return slowed


class _SlowFile(File):
    is_remote = True

    def __init__(self, file: File, storage: SlowStorage) -> None:
        super().__init__(file.store, file.path, file.name, file.size, file.version)
        self._file = file
        self._storage = storage

    @property
    def address(self) -> str:
        return self._file.address

    def open(self, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> ByteStream:
        return RangedStream(self, start, stop, ahead_bytes)

    def read(self, offset: int, size: int) -> bytes:
        time.sleep(self._storage.latency_seconds)
        return self._file.read(offset, size)


class _SlowPrepared(PreparedDataset):
    def __init__(self, prepared: PreparedDataset, storage: SlowStorage) -> None:
        super().__init__(prepared.store, prepared.folder)
        self._storage = storage

    def find_files(self, names: Sequence[str]) -> list[File | None]:
        return [file and _SlowFile(file, self._storage) for file in super().find_files(names)]
