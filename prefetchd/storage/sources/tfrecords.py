"""TFRecord files as a data set."""

import contextlib
import hashlib
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...codec import example, spec_tables
from ...codec.arrays import Allocator, Array
from ...codec.records import NO_RECORDS, RECORD_OVERHEAD, SIZE, Records
from ...codec.specs import Features
from ...codec.summary import Summary
from ...errors import DataError, printable
from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS, File
from ..index.catalog import Catalog
from ..index.scan import index_shards
from ..tfrecord.picking import Picker
from ..tfrecord.reader import ReadOptions, Span, SpanReader
from ..tfrecord.shard import Shard
from .base import Dataset, Sample, spread_over

# A saved order can depend on these, through inferred features and the default shuffle buffer.
_SAMPLED_FILES, _SAMPLE_BYTES = 8, 64 << 10
_INFERRED_WHOLE_BYTES = 32_000_000
_INFERRED_FILES, _INFERRED_BYTES = 16, 16 << 20
_IDENTIFYING_FILES = 16
_GUESSED_RECORD_BYTES = 1024


class TFRecords(Dataset):
    def __init__(self, files: Sequence[File], compression: Any = "auto") -> None:
        catalog = Catalog()
        # The files that `identity` reads anyway.
        probed = set(spread_over(range(len(files)), _IDENTIFYING_FILES))
        self.shards = [
            Shard(file, compression, catalog, number in probed) for number, file in enumerate(files)
        ]
        self.is_remote = any(file.is_remote for file in files)
        self.size = sum(file.size for file in files)
        self._threads = REMOTE_THREADS if self.is_remote else 1
        self._counts: Array | None = None
        self._picker: Picker | None = None

    def counts(self) -> Array:
        if self._counts is None:
            index_shards(self.shards, need_offsets=False)
            self._counts = np.array([s.known.records for s in self.shards if s.known], np.int64)
        return self._counts

    def total(self) -> int:
        return int(self.counts().sum())

    def identity(self) -> str:
        files = [shard.file for shard in self.shards]
        sampled = spread_over(files, _IDENTIFYING_FILES)
        described = (
            [file.size for file in files],
            parallel_map(File.quick_fingerprint, sampled, self._threads),
        )
        digest = hashlib.blake2b(repr(described).encode(), digest_size=8).hexdigest()
        return f"{len(files)} files, {self.size} bytes, content {digest}"

    def sample(self, with_keys: bool = False) -> Sample:
        def head(shard: Shard) -> Records:
            return Records.join(list(_head(shard, _SAMPLE_BYTES)))

        sampled = spread_over(self._filled(), _SAMPLED_FILES)
        records = Records.join(parallel_map(head, sampled, self._threads))
        records = records[np.flatnonzero(records.refs[:, SIZE] >= 0)]
        mean = records.nbytes // len(records) if len(records) else _GUESSED_RECORD_BYTES
        slots = Summary()
        if with_keys:
            slots.add_records(records)
        return Sample(mean, self.size * mean // (mean - RECORD_OVERHEAD + 16), list(slots.tallies))

    def stored_features(self) -> Features | None:
        def tables(shard: Shard) -> object:
            known = shard.catalog.written(shard.file, shard.probe)
            return known.header.get("features") if known and known.header else None

        shards = self._filled() or [s for s in self.shards if not s.compare_size() and s.is_cut]
        if not shards or not isinstance(first := tables(shards[0]), dict):
            return None
        if any(
            other is not first and other != first
            for other in parallel_map(tables, shards, self._threads)
        ):
            return None
        try:
            return spec_tables.from_tables(first) or None
        except (ValueError, TypeError, RecursionError) as reason:
            shards[0].catalog.doubt("the stored features", reason)
            return None

    def summarise(self, summary: Summary) -> None:
        shards = self._filled()
        # A compressed file may inflate without end, so even a small data set has a limit.
        most_bytes = 16 * _INFERRED_WHOLE_BYTES
        if self.size >= _INFERRED_WHOLE_BYTES:
            shards = spread_over(shards, _INFERRED_FILES)
            most_bytes = _INFERRED_BYTES // max(1, len(shards))
        before, first_error = summary.records, None
        for shard in shards:
            try:
                for records in _head(shard, most_bytes, tolerant=False):
                    others = summary.add_records(records)
                    errors = [others.error(0, example.NOT_AN_EXAMPLE)] if len(others) else []
                    first_error = first_error or next(
                        iter([*records.faults().values(), *errors]), None
                    )
            except DataError as error:
                first_error = first_error or error
        # Otherwise damage is met, and raised, in its turn.
        if summary.records == before and first_error:
            raise first_error

    def prepare_picks(self) -> None:
        if self._picker is not None:
            return
        self._refuse_compressed(spread_over(self.shards, _SAMPLED_FILES))
        index_shards(self.shards, need_offsets=True)
        self._refuse_compressed(self.shards)
        self._picker = Picker(self.shards, self.counts())

    def pick(self, numbers: Array, allocator: Allocator) -> Records:
        assert self._picker
        return self._picker.pick(numbers, allocator) if len(numbers) else NO_RECORDS

    def _filled(self) -> list[Shard]:
        return [shard for shard in self.shards if shard.file.size and not shard.file.is_pipe]

    def _refuse_compressed(self, shards: Sequence[Shard]) -> None:
        for shard in shards:
            if not shard.file.is_pipe and (compression := shard.judge_compression()):
                name = printable(shard.file.name)
                raise ValueError(
                    f"{name} is {compression.upper()}, so its records cannot be read in any order; "
                    f"make a plain copy with `prefetchd convert {shlex.quote(name)} plain.tfrecord "
                    "--compression none`"
                )


def _head(shard: Shard, most_bytes: int, tolerant: bool = True) -> Iterator[Records]:
    """The records that start in a file's first `most_bytes`, however the blocks fall."""
    options = ReadOptions(block_bytes=min(most_bytes + (16 << 10), 1 << 20))
    reader = SpanReader(Span(shard), options)
    taken = 0
    with contextlib.closing(reader), contextlib.suppress(*[DataError] * tolerant):
        for records in reader:
            ends = taken + np.cumsum(records.refs[:, SIZE] + 16)
            yield records[: int(np.searchsorted(ends, most_bytes)) + 1]
            if (taken := int(ends[-1])) >= most_bytes:
                return
