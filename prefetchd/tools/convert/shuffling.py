"""Shuffles records on disk, by sorting them on a seeded hash of their numbers.

The first pass writes sorted runs that fit in memory. The second merges one bucket of hashes at a
time from all the runs. The order depends on nothing but the seed and the records' numbers.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...codec import framing, hashing
from ...codec.arrays import Array
from ...codec.records import RECORD_OVERHEAD, SIZE, START, Block, Records, consecutive
from ...errors import DataError
from ...storage.filesystems.base import File, threads_for
from ...storage.index.index_file import ShardFacts
from ...storage.tfrecord.rollover import RollingShards
from ...threads import parallel_map
from ..common.faults import Faults, sound
from ..common.inputs import Inputs
from ..common.spans import SpanTask, split_by_size
from ..common.tasks import TaskRunner, advance
from .copying import CopiedShards, Copier, write_frames
from .numbering import RecordNumbering, checked_shard_count, even_edges


class _SpanToSort(NamedTuple):
    first_number: int  # among the records of all files
    task: SpanTask


class _HashedRecords(NamedTuple):
    records: Records
    hashes: Array


class _SortedRun(NamedTuple):
    """A hidden file. Each bucket is its sorted records, and then a record of their hashes."""

    file: File
    offsets: Array  # of each bucket, and of the end
    counts: Array


class _MergeTask(NamedTuple):
    """One shard: `records` after the first `skip` of these buckets, which every run has."""

    files: list[File]
    offsets: Array  # a row for each run
    skip: int
    records: int
    input_bytes: int  # its share, for the progress


def copy_shuffled(
    inputs: Inputs,
    copier: Copier,
    runner: TaskRunner,
    shards: int | None,
    shard_bytes: int | None,
    key: int,
    memory: int,
) -> CopiedShards:
    runner.progress.total += inputs.size  # for the second pass
    numbering = RecordNumbering(inputs, copier.salvage, runner)
    if shard_bytes is not None:
        shards = checked_shard_count(max(1, -(-numbering.framed_bytes // shard_bytes)))
    shards, run_bytes = shards or 1, memory // 2
    held_bytes = numbering.framed_bytes + RECORD_OVERHEAD * numbering.records
    # A bucket on the edge of two shards is read by both, so buckets are the smaller.
    buckets = max(1, -(-held_bytes // run_bytes), min(4 * shards, 4096))
    sorter, runs, faults = _Sorter(copier, key, buckets, run_bytes), [], Faults()
    for task_runs, task_faults in runner.map(
        sorter.sort, _sort_tasks(numbering, run_bytes * 3 // 4)
    ):
        runs += task_runs
        faults.merge(task_faults)
    merges = _merge_tasks(runs, buckets, shards, inputs.size)
    return CopiedShards(list(runner.map(sorter.merge, merges)), faults)


def _sort_tasks(numbering: RecordNumbering, task_bytes: int) -> Iterator[list[_SpanToSort]]:
    spans: list[_SpanToSort] = []
    filled = 0
    for first, shard in zip(numbering.firsts, numbering.shards, strict=False):
        for task in split_by_size(shard, task_bytes):
            if spans and filled + task.stored_bytes > task_bytes:
                yield spans
                spans, filled = [], 0
            spans.append(_SpanToSort(first + task.span.start, task))
            filled += task.stored_bytes
    yield spans


def _merge_tasks(
    runs: list[_SortedRun], buckets: int, shards: int, input_bytes: int
) -> Iterator[_MergeTask]:
    files = [run.file for run in runs]
    offsets = np.array([run.offsets for run in runs], np.int64).reshape(-1, buckets + 1)
    counts = sum((run.counts for run in runs), np.zeros(buckets, np.int64))
    firsts = [0, *np.cumsum(counts).tolist()]
    edges, shares = (
        even_edges(firsts[-1], shards),
        np.diff(even_edges(input_bytes, shards)).tolist(),
    )
    for (start, stop), share in zip(itertools.pairwise(edges), shares, strict=True):
        first = bisect.bisect_right(firsts, start) - 1
        after = bisect.bisect_left(firsts, stop) if stop > start else first
        reach = offsets[:, first : after + 1]
        yield _MergeTask(files, reach, start - firsts[first], stop - start, share)


class _Sorter(NamedTuple):
    """The work of the two passes."""

    copier: Copier
    key: int
    buckets: int
    run_bytes: int

    def sort(self, spans: list[_SpanToSort]) -> tuple[list[_SortedRun], Faults]:
        faults, runs = Faults(), []
        held: list[_HashedRecords] = []
        held_bytes = 0
        for number, task in spans:
            for records in self.copier.read(task, faults):
                numbers = number + np.flatnonzero(records.refs[:, SIZE] >= 0)
                number += len(records)
                held.append(
                    _HashedRecords(sound(records), hashing.draw(self.key, numbers.astype("u8")))
                )
                held_bytes += records.nbytes
                if held_bytes >= self.run_bytes:
                    runs.append(self._write_run(held))
                    held, held_bytes = [], 0
        return runs + ([self._write_run(held)] if held else []), faults

    def merge(self, task: _MergeTask) -> ShardFacts:
        return self.copier.write(_merged(task))[0]

    def _write_run(self, held: list[_HashedRecords]) -> _SortedRun:
        records, hashes = _sorted(held)
        buckets = (hashes >> 32) * self.buckets >> 32
        edges = np.searchsorted(buckets, np.arange(self.buckets + 1, dtype=np.uint64))
        offsets, target = np.zeros(self.buckets + 1, np.int64), self.copier.target
        with RollingShards(target, None) as output:
            run = output.start_shard()
            for bucket, (start, stop) in enumerate(itertools.pairwise(edges)):
                if stop > start:
                    write_frames(run, records[start:stop])
                    run.write(framing.frame(hashes[start:stop].astype("<u8").tobytes()))
                offsets[bucket + 1] = run.framed_bytes
            [written] = output.finish()
        return _SortedRun(target.store.file(target.path_of(written.name)), offsets, np.diff(edges))


def _sorted(parts: Sequence[_HashedRecords]) -> _HashedRecords:
    hashes = np.concatenate([np.empty(0, np.uint64), *(part.hashes for part in parts)])
    order = np.argsort(hashes)  # no two are equal
    return _HashedRecords(Records.join([part.records for part in parts])[order], hashes[order])


def _merged(task: _MergeTask) -> Iterator[Records]:
    skip, left, reported = task.skip, task.records, 0
    for starts, ends in itertools.pairwise(task.offsets.T):
        records = _read_bucket(task.files, starts, ends)[skip : skip + left]
        skip, left = 0, left - len(records)
        yield records
        del records
        done = task.input_bytes * (task.records - left) // max(1, task.records)
        advance(done - reported)
        reported = done
    advance(task.input_bytes - reported)


def _read_bucket(files: list[File], starts: Array, ends: Array) -> Records:
    """One bucket of all the runs, sorted."""

    def read(run: int) -> _HashedRecords:
        file, start, end = files[run], int(starts[run]), int(ends[run])
        framed = memoryview(file.read(start, end - start))
        refs, size = framing.scan(framed)
        if size != end - start:
            raise DataError("this temporary file was damaged", file.name, offset=start + size)
        hashes = np.frombuffer(framed, "<u8", len(refs) - 1, int(refs[-1, START]))
        return _HashedRecords(
            Records([Block(framed, consecutive(file.name, 0, start))], refs[:-1]), hashes
        )

    filled = np.flatnonzero(ends > starts).tolist()
    return _sorted(parallel_map(read, filled, threads_for(files[:1]))).records
