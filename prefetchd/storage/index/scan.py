"""Counts records and finds their offsets: from what is stored, or else by one shared scan."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ... import native
from ...codec.arrays import Array, BufferPool
from ...codec.records import START, Records
from ...machine import usable_cores
from ...threads import parallel_map
from ..filesystems.base import threads_for
from ..tfrecord.reader import ReadOptions, ShardSpan, SpanReader
from ..tfrecord.shard import Shard

T = TypeVar("T")

logger = logging.getLogger("prefetchd")

_LONG_SCAN_BYTES = 1 << 30
_SMALLEST_BLOCK, _USUAL_BLOCK = 16 << 10, 1 << 20
# That a scan may hold: those in use and in its pool, an inflater's, and those fetched in advance.
_BLOCKS_A_SCAN, _BLOCKS_AHEAD = 12, 4


def index_shards(
    shards: Sequence[Shard],
    need_offsets: bool,
    on_shard: Callable[[Shard], None] = lambda _: None,
    memory: int | None = None,
) -> None:
    """Gives every shard its count, and its offsets if they are needed."""
    block_bytes = block_within(memory)

    def suffices(shard: Shard) -> bool:
        return shard.known is not None and not (need_offsets and shard.known.offsets is None)

    def settle(shard: Shard) -> None:
        shard.learn(shard.catalog.cached(shard.file, shard.probe))
        if not suffices(shard):
            scan(shard, block_bytes)
        on_shard(shard)

    parallel_map(Shard.look_up, shards, threads_for(shard.file for shard in shards))
    unknown = [shard for shard in shards if not suffices(shard)]
    for shard in shards:
        if suffices(shard):
            on_shard(shard)
    announce_scan(unknown, "their records", "`prefetchd index`")
    share_out(settle, unknown, unknown, scan_threads(shards, memory))


def announce_scan(shards: Sequence[Shard], counted: str, command: str) -> None:
    """Raises instead if one of them cannot be scanned."""
    for shard in shards:
        if shard.file.is_pipe:
            raise TypeError(f"{shard.file.name} is a pipe, so its records cannot be counted")
    if shards:
        size = sum(shard.file.size for shard in shards)
        is_remote = any(shard.file.is_remote for shard in shards)
        is_long = size >= _LONG_SCAN_BYTES // (8 if is_remote else 1)
        logger.log(
            logging.WARNING if is_long else logging.INFO,
            "scanning %d files (%.0f MB) once to count %s; %s does this ahead of time",
            len(shards),
            size / 1e6,
            counted,
            command,
        )


def share_out(
    settle: Callable[[T], None], tasks: Sequence[T], shards: Sequence[Shard], threads: int
) -> None:
    """Settles each task while nobody else works on its shard. `settle` should ask the cache first.

    Processes that start together first share out the files, then wait for each other's.
    """

    def attempt(task: T, shard: Shard, wait: bool) -> bool:
        with shard.catalog.cache.claim(shard.file, wait) as ours:
            if ours:
                settle(task)
            return ours

    pairs = list(zip(tasks, shards, strict=True))
    settled = parallel_map(lambda pair: attempt(*pair, wait=False), pairs, threads)
    left = [pair for pair, is_settled in zip(pairs, settled, strict=True) if not is_settled]
    parallel_map(lambda pair: attempt(*pair, wait=True), left, threads)


def scan_threads(shards: Sequence[Shard], memory: int | None) -> int:
    is_remote = any(shard.file.is_remote for shard in shards)
    threads = 16 if is_remote else min(16, max(4, usable_cores()))
    fitting = memory // (_BLOCKS_A_SCAN * block_within(memory)) if memory else threads
    return max(1, min(threads, fitting))


def block_within(memory: int | None) -> int:
    """A size of block with which a scan, or a few at once, keep to `memory`."""
    fitting = memory // (4 * _BLOCKS_A_SCAN) if memory else _USUAL_BLOCK
    return max(_SMALLEST_BLOCK, min(fitting, _USUAL_BLOCK))


def scan(shard: Shard, block_bytes: int = _USUAL_BLOCK) -> Array:
    """Reads the file, and remembers its offsets. Damaged records count."""
    blank = Shard(shard.file, shard.compression, shard.catalog, shard.probe, look=False)
    options = ReadOptions(block_bytes, direct=native.enabled(), most_held_bytes=block_bytes)
    offsets = find_offsets(whole_reader(blank, options))
    shard.learn(shard.catalog.remember(shard.file, blank.judge_compression(), offsets))
    return offsets


def whole_reader(shard: Shard, options: ReadOptions) -> SpanReader:
    options = dataclasses.replace(options, allocator=BufferPool(4 * options.block_bytes))
    return SpanReader(ShardSpan(shard), options, _BLOCKS_AHEAD * options.block_bytes)


def find_offsets(reader: SpanReader, on_block: Callable[[Records], None] = lambda _: None) -> Array:
    """Where each record of a whole file starts, and where the last one ends."""
    table, start = bytearray(), 0
    for records in reader:
        on_block(records)
        starts = records.refs[:, START]
        table += (starts - starts[0] + start).data
        start = reader.offset
    table += np.int64(start).tobytes()
    return np.frombuffer(table, np.int64)


def sure_offsets(shard: Shard, check: bool = True) -> Array:
    offsets = shard.offsets(check)
    return scan(shard) if offsets is None else offsets
