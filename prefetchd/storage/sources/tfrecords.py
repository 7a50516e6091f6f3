"""TFRecord files as a source."""

import contextlib
import hashlib
import operator
import shlex
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...codec import example, spec_dicts
from ...codec.arrays import Allocator, Array
from ...codec.example import StoredName
from ...codec.framing import FRAME_BYTES
from ...codec.records import NO_RECORDS, SIZE, Records
from ...codec.specs import Features
from ...codec.summary import Summary
from ...errors import DataError, printable
from ...order.frozen import GUESSED_PAYLOAD_BYTES, SAMPLED_BYTES_A_FILE, SAMPLED_FILES
from ...order.numbers import Numbers
from ...order.spans import Span
from ...threads import parallel_map
from ..filesystems.base import File, threads_for
from ..index.catalog import Catalog
from ..index.scan import index_shards
from ..tfrecord.chosen import ChosenReader
from ..tfrecord.picking import Picker
from ..tfrecord.reader import ReadOptions, ShardSpan, SpanReader
from ..tfrecord.sampling import FirstRecords
from ..tfrecord.shard import Shard
from .base import REMOTE_COSTS, ReadCosts, RecordSource, Sample, spread_over
from .summarising import Summariser

# Released behaviour: these decide the inferred features, and what a state knows its data by.
_INFERRED_WHOLE_BYTES = 32_000_000
_INFERRED_FILES, _INFERRED_BYTES = 16, 16 << 20
_IDENTIFYING_FILES = 16
_MOST_FILES_GLANCED_AT = 64
_MOST_HELD_OF_A_SAMPLE = 4 << 20
_SMALLEST_BLOCK, _USUAL_BLOCK = 16 << 10, 1 << 20


class TFRecords(RecordSource):
    """Counting, sampling and inferring keep to `memory`."""

    def __init__(
        self, files: Sequence[File], compression: Any = "auto", memory: int | None = None
    ) -> None:
        catalog = Catalog()
        # The files that `fingerprint` reads anyway.
        probed = set(spread_over(range(len(files)), _IDENTIFYING_FILES))
        self.shards = [
            Shard(file, compression, catalog, number in probed) for number, file in enumerate(files)
        ]
        self.file_count = len(files)
        self.is_remote = any(file.is_remote for file in files)
        self.size = sum(file.size for file in files)
        self._threads = threads_for(files)
        self._memory = memory
        self._unheld_bytes = 0
        self._counts: Array | None = None
        self._picker: Picker | None = None
        self._making_picker = threading.Lock()
        self._has_all_offsets = False
        # Kept, since a thousand Subsets may stand on one source.
        self._samples: dict[bool, Sample] = {}
        self._costs: ReadCosts | None = None

    def counts(self) -> Array:
        if self._counts is None:
            index_shards(self.shards, need_offsets=False, memory=self._memory)
            self._counts = np.array([s.known.records for s in self.shards if s.known], np.int64)
        return self._counts

    def leading_counts(self, records: int) -> Array:
        counts: list[int] = []
        while self._counts is None and len(counts) < self.file_count:
            if sum(counts) >= records:
                return np.array(counts, np.int64)
            # At most twice the files that are needed are counted, in a few parallel rounds.
            shards = self.shards[len(counts) : max(1, 2 * len(counts))]
            index_shards(shards, need_offsets=False, memory=self._memory)
            counts += [shard.known.records for shard in shards if shard.known]
        return self.counts()

    def quick_total(self) -> int | None:
        if self.is_remote or self.costs().reads_once or self.file_count > _MOST_FILES_GLANCED_AT:
            return None
        written = [shard.catalog.written(shard.file, shard.probe) for shard in self.shards]
        return sum(known.records for known in written if known) if all(written) else None

    def costs(self) -> ReadCosts:
        costs = self._costs or (REMOTE_COSTS if self.is_remote else ReadCosts())._replace(
            inflates=any(shard.compression not in (None, "auto") for shard in self.shards),
            reads_once=any(shard.file.is_pipe for shard in self.shards),
        )
        if self._counts is not None and self._samples:  # by when the compression is known
            self._costs = costs
        return costs

    def read_span(self, span: Span, options: ReadOptions, ahead_bytes: int) -> SpanReader:
        file, start, stop, offset = span
        return SpanReader(ShardSpan(self.shards[file], start, stop, offset), options, ahead_bytes)

    def read_rows(
        self, file: int, rows: Numbers, options: ReadOptions, ahead_bytes: int
    ) -> ChosenReader:
        def pick(records: Array) -> Records:
            return self._made_picker().pick_from(file, records, options)

        return ChosenReader(self.shards[file], rows, options, ahead_bytes, pick)

    def stored_offsets(self, file: int) -> Array | None:
        # On a shard of its own, so that a run finds the files as it would have otherwise.
        shard = self.shards[file]
        if shard.known is None:
            shard = Shard(shard.file, shard.compression, shard.catalog, shard.probe)
            shard.look_up()
        return shard.offsets()

    def fingerprint(self) -> str:
        files = [shard.file for shard in self.shards]
        sampled = spread_over(files, _IDENTIFYING_FILES)
        described = (
            [file.size for file in files],
            parallel_map(File.quick_fingerprint, sampled, self._threads),
        )
        digest = hashlib.blake2b(repr(described).encode(), digest_size=8).hexdigest()
        return f"{len(files)} files, {self.size} bytes, content {digest}"

    def sample(self, with_keys: bool = False) -> Sample:
        if with_keys not in self._samples:
            self._samples[with_keys] = self._take_sample(with_keys)
        return self._samples[with_keys]._replace(unheld_bytes=self._unheld_bytes)

    def _take_sample(self, with_keys: bool) -> Sample:
        sampled = spread_over(self._filled(), SAMPLED_FILES)
        share = (self._memory or sys.maxsize) // (4 * min(self._threads, SAMPLED_FILES))
        most_held = min(share, _MOST_HELD_OF_A_SAMPLE)

        def look_at(shard: Shard) -> tuple[list[int], list[StoredName]]:
            sizes: list[int] = []
            summary = Summary()
            summariser = Summariser(summary) if with_keys else None
            with contextlib.suppress(DataError):
                for records in _first_records(shard, SAMPLED_BYTES_A_FILE, most_held, summariser):
                    sizes += [size for size in records.refs[:, SIZE].tolist() if size >= 0]
                    if summariser:
                        summariser.add(records)
            return sizes, list(summary.tallies)

        def look_and_fetch_ends(shard: Shard) -> Any:
            """The fingerprint is needed next, and fetching it meanwhile saves a round trip."""
            file = shard.file
            calls: list[Callable[[], Any]] = [lambda: look_at(shard)]
            is_read_whole = file.size <= SAMPLED_BYTES_A_FILE  # which shows its ends anyway
            if file.is_remote and shard.probe and not (is_read_whole or file.has_far_tail):
                calls.append(file.fingerprint)
            return parallel_map(operator.call, calls, 2)[0]

        looks = parallel_map(look_and_fetch_ends, sampled, self._threads)
        sizes = [size for some, _ in looks for size in some]
        mean = sum(sizes) // len(sizes) if sizes else GUESSED_PAYLOAD_BYTES
        stored_names = list(dict.fromkeys(stored_name for _, some in looks for stored_name in some))
        least_records = -(-self.size // (mean + FRAME_BYTES))
        return Sample(mean, least_records, self.size, stored_names)

    def stored_features(self) -> Features | None:
        def stored_dicts(shard: Shard) -> object:
            return shard.catalog.header(shard.file, shard.probe).get("features")

        shards = self._filled() or [s for s in self.shards if not s.compare_size() and s.is_cut]
        if not shards or not isinstance(first := stored_dicts(shards[0]), dict):
            return None
        if any(
            other is not first and other != first
            for other in parallel_map(stored_dicts, shards, self._threads)
        ):
            return None
        try:
            return spec_dicts.from_dicts(first) or None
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
        # A larger record is outlined. If that leaves doubt, the budget refuses it, since it needs
        # three times its largest record. So the features never depend on `memory`.
        most_held = self._memory // 3 if self._memory else sys.maxsize
        summariser = Summariser(summary)
        for shard in shards:
            try:
                for records in _first_records(shard, most_bytes, most_held, summariser):
                    others = summariser.add(records)
                    errors = [others.error(0, example.NOT_AN_EXAMPLE)] if len(others) else []
                    first_error = first_error or next(
                        iter([*records.faults().values(), *errors]), None
                    )
            except DataError as error:
                first_error = first_error or error
        self._unheld_bytes = max(self._unheld_bytes, summariser.largest_guessed)
        # Otherwise damage is met, and raised, in its turn.
        if summary.records == before and first_error:
            raise first_error

    def prepare_numbers(self) -> None:
        if self._has_all_offsets:
            return
        self._refuse_compressed(spread_over(self.shards, SAMPLED_FILES))
        index_shards(self.shards, need_offsets=True, memory=self._memory)
        self._refuse_compressed(self.shards)
        self._made_picker()
        self._has_all_offsets = True

    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records:
        assert self._picker
        return self._picker.pick(numbers, allocator) if len(numbers) else NO_RECORDS

    def list_numbers(self, numbers: Array) -> Records | None:
        assert self._picker
        return self._picker.list_unread(numbers)

    def _made_picker(self) -> Picker:
        with self._making_picker:
            self._picker = self._picker or Picker(self.shards, self.counts())
        return self._picker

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


def _first_records(
    shard: Shard, most_bytes: int, most_held_bytes: int, summariser: Summariser | None
) -> FirstRecords:
    block_bytes = min(most_bytes + _SMALLEST_BLOCK, _USUAL_BLOCK, most_held_bytes // 4)
    options = ReadOptions(max(block_bytes, _SMALLEST_BLOCK), most_held_bytes=most_held_bytes)
    if summariser:
        options.on_skim = summariser.on_skim
    return FirstRecords(ShardSpan(shard), options, most_bytes)
