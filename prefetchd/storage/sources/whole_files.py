"""`Files` and `ImageFolder`, opened."""

import copy
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...codec import specs
from ...codec.arrays import Allocator, Array
from ...codec.example import StoredName
from ...codec.framing import MAX_RECORD_BYTES
from ...codec.outline import HEAD_BYTES
from ...codec.records import Origin, Records
from ...codec.specs import Features
from ...errors import DataError
from ...threads import parallel_map
from ..filesystems.base import File, StorageOptions
from ..filesystems.locating import locate
from .arrays import ArraySource
from .base import REMOTE_COSTS, ReadCosts, spread_over

_SAMPLED_ROWS = 16


class WholeFiles(ArraySource):
    """One record for each file: its path, its bytes under `data_key`, and a row of the columns."""

    def __init__(
        self,
        paths: Sequence[str],
        columns: Mapping[str, Array],
        data_key: str,
        storage_options: StorageOptions,
    ) -> None:
        super().__init__(columns, len(paths))
        self._paths = paths
        self._data_key = data_key
        self._options = storage_options
        self._folder = os.getcwd()
        self._heads: dict[int, bytes] | None = None  # that stand in for the files' bytes
        self._is_remote = self._file(0).is_remote
        rows = spread_over(range(len(paths)), _SAMPLED_ROWS)
        self._sampled = parallel_map(self._file, rows, _SAMPLED_ROWS if self._is_remote else 1)

    def fingerprint(self) -> str:
        prints = parallel_map(
            File.quick_fingerprint, self._sampled, _SAMPLED_ROWS if self._is_remote else 1
        )
        described = repr((super().fingerprint(), prints)).encode()
        return (
            f"{self._rows} files, content {hashlib.blake2b(described, digest_size=8).hexdigest()}"
        )

    def costs(self) -> ReadCosts:
        return REMOTE_COSTS if self._is_remote else ReadCosts()

    def stored_features(self) -> Features:
        own: Features = {"path": specs.Text()} if self._data_key == "data" else {}
        return {**own, self._data_key: specs.Fixed("bytes"), **super().stored_features()}

    def read_outlines(
        self, numbers: Array, allocator: Allocator
    ) -> tuple[Records, dict[StoredName, Array]]:
        if self._data_key not in self._kinds:
            return super().read_outlines(numbers, allocator)
        files = parallel_map(self._file, numbers.tolist(), self.costs().requests_at_once)
        head = files[0].read(0, min(files[0].size, HEAD_BYTES))
        unread = np.array([file.size for file in files])
        unread[0] -= len(head)
        outlined = copy.copy(self)
        outlined._heads = {int(numbers[0]): head}
        return outlined.read_numbers(numbers, allocator), {StoredName(self._data_key): unread}

    def _keys(self) -> list[str]:
        return ["path", self._data_key, *self._columns]

    def _row_bytes(self) -> int:
        return super()._row_bytes() + sum(file.size for file in self._sampled) // len(self._sampled)

    def _file(self, number: int) -> File:
        store, path = locate(self._paths[number], self._options)
        return store.file(path if "://" in path else os.path.join(self._folder, path))

    def _origin(self, number: int) -> Origin:
        store, path = locate(self._paths[number], self._options)
        return Origin(store.shown(path), 0, 0)

    def _objects(self, key: str, numbers: Array) -> list[Any]:
        if key == "path":
            return [os.fsencode(self._origin(number).path) for number in numbers.tolist()]
        if key != self._data_key:
            return super()._objects(key, numbers)
        return parallel_map(self._content, numbers.tolist(), self.costs().requests_at_once)

    def _content(self, number: int) -> bytes | DataError:
        try:
            return self._read(number)
        except DataError as fault:
            return fault.with_traceback(None)

    def _read(self, number: int) -> bytes:
        if self._heads is not None:
            return self._heads.get(number, b"")
        file = self._file(number)
        if file.size > MAX_RECORD_BYTES - (1 << 20):
            cause = f"the file has {file.size} bytes, and a record holds under 2 GiB"
            raise DataError(cause, *self._origin(number))
        return file.read(0, file.size)
