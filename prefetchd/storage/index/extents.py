"""Where records lie, for many records of many files at once."""

from collections.abc import Sequence

import numpy as np

from ... import native
from ...codec.arrays import Array
from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS
from ..filesystems.local import LocalFile
from ..tfrecord.shard import Shard
from .index_file import StoredOffsets
from .scan import sure_offsets

# Offsets are kept in memory if they fit in this. Otherwise they are read when they are wanted.
_MOST_KEPT_BYTES = 16 << 20
# With fewer records from each file, reading their entries is quicker than mapping the tables.
_LEAST_ROWS_TO_MAP = 32
_ENTRY_BYTES = 16


class Extents:
    """A file costs Python work once, when its first record is wanted, and not in every call."""

    def __init__(self, shards: Sequence[Shard], counts: Array) -> None:
        self._shards = shards
        is_local = all(isinstance(shard.file, LocalFile) for shard in shards)
        self._threads = 1 if is_local else REMOTE_THREADS
        self._is_prepared = counts == 0
        self._is_all_prepared = False
        self._kept: Array | None = None
        self._kept_from = np.cumsum(counts + 1) - counts - 1
        dtype = np.min_scalar_type(max(shard.file.size for shard in shards))
        entries = int(counts.sum()) + len(shards)
        # A cut file's offsets run past its end.
        if any(shard.is_cut for shard in shards):
            dtype = np.dtype(np.int64)
        if is_local and entries * dtype.itemsize <= _MOST_KEPT_BYTES:
            self._kept = np.empty(entries, dtype)
        # Of each table in a local index file: that file, and where the table starts. Else -1.
        self._index_files = np.empty(len(shards), object)
        self._index_numbers = np.zeros(len(shards), np.int64)
        self._positions = np.full(len(shards), -1, np.int64)
        self._number_of_index: dict[tuple[bytes, int, int], int] = {}

    def of(self, files: Array, rows: Array, check: bool) -> tuple[Array, Array]:
        """Where each record starts and stops.

        Without `check` they may be wrong, as a table's CRC covers only the whole of it.
        """
        if not self._is_all_prepared and len(fresh := files[~self._is_prepared[files]]):
            parallel_map(self._prepare, np.unique(fresh).tolist(), self._threads)
            self._is_all_prepared = bool(self._is_prepared.all())
        if self._kept is not None:
            at = self._kept_from[files] + rows
            return self._kept[at].astype(np.int64), self._kept[1:][at].astype(np.int64)
        order, extents = np.argsort(files, kind="stable"), np.empty((2, len(rows)), np.int64)
        extents[:, order] = self._from_tables(files[order], rows[order], check)
        return extents[0], extents[1]

    def _from_tables(self, files: Array, rows: Array, check: bool) -> tuple[Array, Array]:
        """`files` ascend."""
        used, firsts = np.unique(files, return_index=True)
        is_sparse = len(rows) < _LEAST_ROWS_TO_MAP * len(used)
        if is_sparse and not check and native.enabled() and (self._positions[used] >= 0).all():
            return self._read_entries(files, rows)
        starts, stops = np.empty_like(rows), np.empty_like(rows)
        bounds = [*firsts.tolist(), len(rows)]

        def look_up(number: int) -> None:
            run = slice(bounds[number], bounds[number + 1])
            offsets = sure_offsets(self._shards[used[number]], check)
            starts[run], stops[run] = offsets[rows[run]], offsets[rows[run] + 1]

        parallel_map(look_up, range(len(used)), self._threads)
        if check:
            for file in used.tolist():  # a scan may have replaced its table
                self._note_table(file)
        return starts, stops

    def _prepare(self, file: int) -> None:
        shard = self._shards[file]
        shard.compare_content()
        if self._kept is None:
            self._note_table(file)
        else:
            offsets, at = sure_offsets(shard), self._kept_from[file]
            self._kept[at : at + len(offsets)] = offsets
        self._is_prepared[file] = True

    def _note_table(self, file: int) -> None:
        known, position = self._shards[file].known, -1
        if known and isinstance(known.offsets, StoredOffsets):
            index_file, start = known.offsets.place
            if isinstance(index_file, LocalFile):
                self._index_files[file] = identity = index_file.identity
                self._index_numbers[file] = self._number_of_index.setdefault(identity, file)
                position = start
        self._positions[file] = position

    def _read_entries(self, files: Array, rows: Array) -> tuple[Array, Array]:
        """An entry that cannot be read stays zero, which is no record's extent."""
        _, firsts, numbers = np.unique(
            self._index_numbers[files], return_index=True, return_inverse=True
        )
        entries = np.zeros((len(rows), 2), "<i8")
        sizes = np.full(len(rows), _ENTRY_BYTES)
        reads = [numbers, self._positions[files] + 8 * rows, sizes, np.cumsum(sizes) - sizes]
        index_files = tuple(self._index_files[files[firsts]])
        native.ext.gather(index_files, np.stack(reads, axis=1), entries.data.cast("B"))
        return entries[:, 0], entries[:, 1]
