"""`Files` and `ImageFolder`, opened."""

import hashlib
import os
from collections.abc import Mapping, Sequence

from ...codec import specs
from ...codec.arrays import Array
from ...codec.framing import MAX_RECORD_BYTES
from ...codec.records import Origin
from ...codec.specs import Features
from ...errors import DataError
from ...threads import parallel_map
from ..filesystems.base import File, StorageOptions
from ..filesystems.locating import locate
from .arrays import Table
from .base import REMOTE_COSTS, ReadCosts, spread_over

_SAMPLED_ROWS = 16


class WholeFiles(Table):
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

    def _value(self, key: str, number: int) -> object:
        if key == "path":
            return os.fsencode(self._origin(number).path)
        if key != self._data_key:
            return super()._value(key, number)
        file = self._file(number)
        if file.size > MAX_RECORD_BYTES - (1 << 20):
            cause = f"the file has {file.size} bytes, and a record holds under 2 GiB"
            raise DataError(cause, *self._origin(number))
        return file.read(0, file.size)
