"""Writes shards under hidden names, and gives them their real ones all at the end."""

import array
import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...codec import spec_tables
from ...codec.specs import Features
from ...errors import DataError
from ...threads import parallel_map
from ..filesystems.base import FINGERPRINT_BYTES, REMOTE_THREADS, StorageOptions, fingerprint
from ..filesystems.locating import PathLike, locate
from ..index import index_file
from ..index.index_file import BadIndex, ShardFacts
from .compression import WINDOW_BITS, Compression
from .metadata_names import own_metadata_name
from .names import ShardSet, split_extension

_FLUSH_BYTES = 1 << 20


class Target:
    """Where a file or a set of shards is to appear. Other processes can write its shards."""

    def __init__(self, path: PathLike, storage_options: StorageOptions = None) -> None:
        self._storage_options = storage_options
        self.store, path = locate(path, storage_options)
        if not path or path.endswith("/") or os.path.isdir(path):
            raise IsADirectoryError(f"{self.store.shown(path)!r} is a folder; name a file in it")
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path!r} is a pipe or a device, and only files can be written")
        self.folder, self.name = self.store.split(self.store.absolute(path))
        self._hidden = f".{self.name[:50]}.{os.urandom(6).hex()}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "store"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.store = locate(self.folder, self._storage_options)[0]

    def path_of(self, name: str) -> str:
        return self.store.join(self.folder, name)

    def new_shard(self, compression: Compression) -> "ShardWriter":
        return ShardWriter(self, f"{self._hidden}.{os.urandom(6).hex()}.tmp", compression)

    def names(self, count: int, numbered: bool) -> list[str]:
        stem, extension = split_extension(self.name)
        shards = ShardSet(stem, count, extension)
        return [shards.name(number) for number in range(count)] if numbered else [self.name]

    def publish(
        self,
        shards: Sequence[ShardFacts],
        numbered: bool,
        features: Features | None,
        about: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Names the shards, removes those they supersede, and adds the metadata. Returns paths."""
        names = self.names(len(shards), numbered)
        named = [shard._replace(name=name) for shard, name in zip(shards, names, strict=True)]
        tables = spec_tables.to_tables(features) if features else None
        metadata = self.path_of(own_metadata_name(self.name))
        temporary = self.path_of(f"{self._hidden}.tmp")
        sink = self.store.create(temporary)
        try:
            for part in index_file.serialise(named, features=tables, about=dict(about or {})):
                sink.write(part)
            sink.finish()
        except BaseException:
            sink.abort()
            raise
        superseded = self._written_before(metadata) - set(names)
        self.store.remove(metadata)
        self._rename_all([shard.name for shard in shards], names)
        for name in superseded:
            self.store.remove(self.path_of(name))
        self.store.sync(self.folder)
        self.store.rename(temporary, metadata)
        self.store.sync(self.folder)
        return [self.store.shown(self.path_of(name)) for name in names]

    def discard(self) -> None:
        """Removes whatever is still under a hidden name, whoever wrote it."""
        with contextlib.suppress(OSError):
            for file in self.store.files_starting(self.folder, self._hidden):
                self.store.remove(file.path)

    def _rename_all(self, hidden: list[str], names: list[str]) -> None:
        if len(names) > 1:
            # A crash then leaves a set with a shard missing, never a whole one of old and new.
            self.store.remove(self.path_of(names[-1]))
        done: list[str] = []

        def rename(number: int) -> None:
            self.store.rename(self.path_of(hidden[number]), self.path_of(names[number]))
            done.append(names[number])

        try:
            # In a bucket, a rename is a copy.
            threads = REMOTE_THREADS if self.store.is_remote else 1
            parallel_map(rename, range(len(names) - 1), threads)
            rename(len(names) - 1)
        except BaseException:
            with contextlib.suppress(OSError):
                for name in done:
                    self.store.remove(self.path_of(name))
            raise

    def _written_before(self, metadata: str) -> set[str]:
        """The files of an earlier write to this target, if they are still as it left them."""
        try:
            entries = index_file.read_index(self.store.file(metadata)).entries
        except (BadIndex, FileNotFoundError, DataError):
            return set()
        ours = {self.name, *self.names(len(entries), numbered=True)}
        files = (self.store.find(self.path_of(name)) for name in ours & entries.keys())
        return {
            file.basename
            for file in files
            if file and file.fingerprint() == entries[file.basename].fingerprint
        }


class ShardWriter:
    def __init__(self, target: Target, name: str, compression: Compression) -> None:
        self._name = name
        self._compression = compression
        self._compressor: Any = None
        if compression:
            from isal import isal_zlib

            self._compressor = isal_zlib.compressobj(2, wbits=WINDOW_BITS[compression])
        self._sink = target.store.create(target.path_of(name))
        self._offsets = array.array("q", [0])
        self._pending: list[bytes | memoryview] = []
        self._flushed = 0
        self._size = 0
        self._head = self._tail = b""

    @property
    def framed_bytes(self) -> int:
        return self._offsets[-1]

    def write(self, framed: bytes | memoryview, sizes: Iterable[int] | None = None) -> None:
        """Adds one framed record, or a run of them with each one's size."""
        for size in (len(framed),) if sizes is None else sizes:
            self._offsets.append(self._offsets[-1] + size)
        self._pending.append(framed)
        if self.framed_bytes - self._flushed >= _FLUSH_BYTES:
            self._flush()

    def finish(self) -> ShardFacts:
        self._flush()
        if self._compressor:
            self._store(self._compressor.flush())
        self._sink.finish()
        digest = fingerprint(self._size, self._head, self._tail)
        offsets = np.frombuffer(self._offsets, np.int64)
        return ShardFacts(self._name, self._size, digest, self._compression, offsets)

    def abort(self) -> None:
        self._sink.abort()

    def _flush(self) -> None:
        data = b"".join(self._pending)
        self._pending, self._flushed = [], self.framed_bytes
        self._store(self._compressor.compress(data) if self._compressor else data)

    def _store(self, data: bytes) -> None:
        self._sink.write(data)
        self._size += len(data)
        self._head += data[: FINGERPRINT_BYTES - len(self._head)]
        self._tail = (self._tail + data[-FINGERPRINT_BYTES:])[-FINGERPRINT_BYTES:]
