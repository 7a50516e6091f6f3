"""`convert`: reshards, recompresses, shuffles and salvages TFRecord files."""

import bisect
import contextlib
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..codec import hashing, spec_dicts
from ..codec.records import RECORD_OVERHEAD
from ..codec.sizes import parse_bytes
from ..codec.specs import Features
from ..errors import DataError, printable
from ..storage.filesystems.base import File, StorageOptions
from ..storage.filesystems.locating import PathLike
from ..storage.index.index_file import ShardFacts
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.compression import checked_compression
from ..storage.tfrecord.discovery import Paths
from ..storage.tfrecord.earlier_output import output_pattern
from ..storage.tfrecord.publish import Target
from ..storage.tfrecord.shard import Shard
from . import pieces
from .copying import Copier, Copy, Merge
from .layout import Layout, survey, unindexed
from .pieces import Faults, Piece
from .runner import Progress, map_tasks

T = TypeVar("T")
R = TypeVar("R")

MAX_SHARDS = 99_999

_LEAST_MEMORY = 1_000_000
_COMPRESSION_OF_EXTENSION = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}


@dataclass(frozen=True)
class Conversion:
    """What was written, and what a salvage left out: the first 10,000 of `fault_count` faults."""

    paths: list[str]
    size: int
    records: int
    compression: str | None
    faults: list[DataError]
    fault_count: int


def convert(
    source: Paths,
    target: PathLike,
    *,
    compression: str | None = "auto",
    shards: int | None = None,
    shard_bytes: int | str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    salvage: bool = False,
    overwrite: bool = False,
    memory: int | str = "256MB",
    ray: bool = False,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: Progress | None = None,
) -> Conversion:
    """Copies the records of `source` to `target`, which appears whole or not at all.

    `compression` is the output's, and "auto" goes by the target's extension. `shards` or
    `shard_bytes` makes `out.tfrecord` into `out-00000-of-0000N.tfrecord` and so on. `memory` bounds
    what each task of a shuffle holds. With `salvage`, damage is listed and passed over.
    """
    compression = checked_compression(compression, auto=True)
    if shards is not None and shard_bytes is not None:
        raise ValueError("give the number of shards or their size, not both")
    if shards is not None and not 1 <= operator.index(shards) <= MAX_SHARDS:
        raise ValueError(f"shards must be 1 to {MAX_SHARDS}, not {shards}")
    size = None if shard_bytes is None else parse_bytes(shard_bytes, "shard_bytes")
    if (room := parse_bytes(memory, "memory")) < _LEAST_MEMORY:
        raise ValueError(f'memory must be at least "1MB", not {memory!r}')
    key = hashing.derive(0, operator.index(seed))
    numbered = shards is not None or size is not None

    data = pieces.open_files(source, "auto", storage_options)
    if numbered or shuffle or ray:
        pieces.refuse_pipes(data, "Ray" if ray else "shuffling" if shuffle else "cutting shards")
    output = Target(target, storage_options, bool(overwrite))
    if compression == "auto":
        compression = _COMPRESSION_OF_EXTENSION.get(os.path.splitext(output.name)[1].lower())
    _refuse_own_input([shard.file for shard in data.shards], output)
    output.check_replaceable(numbered)
    copier = Copier(output, checked_compression(compression, auto=False), salvage, key)
    job = _Job(data, copier, ray, workers, progress)
    try:
        written = job.shuffle(shards, size, room) if shuffle else job.copy(shards, size)
        records = sum(len(shard.offsets) - 1 for shard in written)
        if job.faults.count and not records:
            raise job.faults.listed[0]
        paths = output.publish(written, numbered, *_carried_over(data, salvage, records))
    except DataError as error:
        if not salvage and error.record is not None:
            error.add_note(
                "Salvage (--salvage, or salvage=True) copies the records that are sound."
            )
        raise
    finally:
        output.discard()
    stored = sum(shard.size for shard in written)
    return Conversion(paths, stored, records, compression, job.faults.listed, job.faults.count)


class _Job:
    """Plans the tasks of a conversion, and runs them."""

    def __init__(
        self,
        data: TFRecords,
        copier: Copier,
        ray: bool,
        workers: int | None,
        progress: Progress | None,
    ) -> None:
        self.faults = Faults()
        self._data, self._copier = data, copier
        self._ray, self._workers, self._progress = ray, workers, progress
        self._done, self._total = 0, data.size

    def copy(self, shards: int | None, shard_bytes: int | None) -> list[ShardFacts]:
        if shard_bytes is None and shards in (None, 1):
            pieces.look_up(self._data.shards)
            whole = [piece for shard in self._data.shards for piece in pieces.cut(shard)]
            return self._gather(self._copier.copy, [Copy(whole, [])])
        layout = self._lay_out()
        if shard_bytes is None:
            cuts = _even_edges(layout.records, shards or 1)[1:-1]
        else:
            cuts = layout.cuts_by_size(shard_bytes)
            _check_count(len(cuts) + 1)
        entries = layout.entries(cuts)
        places = np.diff([0, *cuts]).tolist()
        # The shards from each task's first to the next task's.
        firsts = [0, *(bisect.bisect_left(cuts, cut) + 1 for cut in entries), len(cuts) + 1]
        owned = (places[first : after - 1] for first, after in itertools.pairwise(firsts))
        return self._gather(self._copier.copy, map(Copy, layout.stretches(entries), owned))

    def shuffle(self, shards: int | None, shard_bytes: int | None, memory: int) -> list[ShardFacts]:
        self._total += self._data.size
        layout = self._lay_out()
        if shard_bytes is not None:
            shards = _check_count(max(1, -(-layout.framed_bytes // shard_bytes)))
        shards, run_bytes = shards or 1, memory // 2
        held_bytes = layout.framed_bytes + RECORD_OVERHEAD * layout.records
        # A bucket on the edge of two shards is read by both, so buckets are the smaller.
        buckets = max(1, -(-held_bytes // run_bytes), min(4 * shards, 4096))
        copier = self._copier._replace(buckets=buckets, run_bytes=run_bytes)
        runs = self._gather(copier.scatter, _scatters(layout, run_bytes * 3 // 4))
        files = [run.file for run in runs]
        offsets = np.array([run.offsets for run in runs], np.int64).reshape(-1, buckets + 1)
        counts = sum((run.counts for run in runs), np.zeros(buckets, np.int64))
        firsts = [0, *np.cumsum(counts).tolist()]

        def merge(span: tuple[int, int], weight: int) -> Merge:
            start, stop = span
            first = bisect.bisect_right(firsts, start) - 1
            after = bisect.bisect_left(firsts, stop) if stop > start else first
            reach = offsets[:, first : after + 1]
            return Merge(files, reach, start - firsts[first], stop - start, weight)

        spans = itertools.pairwise(_even_edges(firsts[-1], shards))
        weights = np.diff(_even_edges(self._data.size, shards)).tolist()
        return list(self._run(copier.merge, map(merge, spans, weights)))

    def _lay_out(self) -> Layout:
        unknown = unindexed(self._data.shards)
        size = sum(shard.file.size for shard in unknown)
        self._total += size
        survey(unknown, self._copier.salvage, functools.partial(self._run, size=size))
        return Layout(self._data.shards)

    def _gather(
        self, function: Callable[[T], tuple[list[R], Faults]], tasks: Iterable[T]
    ) -> list[R]:
        gathered: list[R] = []
        for made, faults in list(self._run(function, tasks)):
            gathered += made
            self.faults.merge(faults)
        return gathered

    def _run(
        self, function: Callable[[T], R], tasks: Iterable[T], size: int | None = None
    ) -> Iterator[R]:
        """One pass over `size` bytes of the input, or all of it."""
        on_advance = pieces.reporting(self._progress, self._done, self._total)
        self._done += self._data.size if size is None else size
        yield from map_tasks(
            function, tasks, ray=self._ray, workers=self._workers, on_advance=on_advance
        )


def _even_edges(total: int, parts: int) -> list[int]:
    """The first parts are the larger, so any empty ones come last."""
    size, extra = divmod(total, parts)
    return [part * size + min(part, extra) for part in range(parts + 1)]


def _check_count(shards: int) -> int:
    if shards > MAX_SHARDS:
        raise ValueError(f"that size makes {shards} shards, and the most is {MAX_SHARDS}")
    return shards


def _scatters(layout: Layout, task_bytes: int) -> Iterator[list[tuple[int, Piece]]]:
    task: list[tuple[int, Piece]] = []
    for first, shard in zip(layout.firsts, layout.shards, strict=False):
        for piece in pieces.split(shard, task_bytes):
            if task and sum(held.weight for _, held in task) + piece.weight > task_bytes:
                yield task
                task = []
            task.append((first + piece.start, piece))
    yield task


def _refuse_own_input(files: Sequence[File], output: Target) -> None:
    """A write replaces its name's file and shards, so no input may be among them."""
    real: Callable[[str], str] = str if output.store.is_remote else os.path.realpath
    folder, replaced = real(output.folder), output_pattern(output.name)
    for file in files:
        places = map(file.store.split, {file.path, real(file.path)})
        if any(replaced.fullmatch(name) and real(at) == folder for at, name in places):
            raise ValueError(
                f"the output would replace the input {printable(file.name)}; "
                "give it another name or folder"
            )


def _carried_over(
    data: TFRecords, salvage: bool, records: int
) -> tuple[Features | None, dict[str, Any]]:
    """The stored features and notes, each if all the inputs agree on it."""
    shards = [shard for shard in data.shards if shard.file.size]

    def header(shard: Shard) -> dict[str, Any]:
        if shard.known and shard.known.header:
            return shard.known.header
        # Damage makes metadata look out of date, but seldom makes a file longer.
        stale = next(shard.catalog.descriptions(shard.file), None) if salvage else None
        return stale.header if stale and shard.file.size <= stale.entry.size else {}

    headers = list(map(header, shards))

    def agreed(key: str) -> dict[str, Any]:
        first = headers[0].get(key) if headers else None
        others = (header.get(key) for header in headers)
        is_same = all(other is first or other == first for other in others)
        return first if is_same and isinstance(first, dict) else {}

    features = None
    with contextlib.suppress(ValueError, TypeError):  # written by a later release
        features = spec_dicts.from_dicts(agreed("features"))
    about = dict(agreed("about"))
    with contextlib.suppress(TypeError):
        if sum(about.get("class_counts", [records])) != records:  # only some of a pack was copied
            del about["class_counts"]
    return features, about
