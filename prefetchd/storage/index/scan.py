"""Counts records and finds their offsets: from what is stored, or else by one shared scan."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from ... import native
from ...codec.arrays import Array, BufferPool
from ...codec.records import START
from ...machine import usable_cores
from ...threads import parallel_map
from ..filesystems.base import threads_for
from ..tfrecord.reader import ReadOptions, ShardSpan, SpanReader
from ..tfrecord.shard import Shard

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

    def settle(shard: Shard, wait: bool) -> None:
        with shard.catalog.cache.claim(shard.file, wait) as ours:
            if ours:
                shard.learn(shard.catalog.cached(shard.file, shard.probe))
                if not suffices(shard):
                    scan(shard, block_bytes)
                on_shard(shard)

    is_remote = any(shard.file.is_remote for shard in shards)
    parallel_map(Shard.look_up, shards, threads_for(shard.file for shard in shards))
    unknown = [shard for shard in shards if not suffices(shard)]
    for shard in shards:
        if suffices(shard):
            on_shard(shard)
        elif shard.file.is_pipe:
            raise TypeError(f"{shard.file.name} is a pipe, so its records cannot be counted")
    if unknown:
        size = sum(shard.file.size for shard in unknown)
        is_long = size >= _LONG_SCAN_BYTES // (8 if is_remote else 1)
        logger.log(
            logging.WARNING if is_long else logging.INFO,
            "scanning %d files (%.0f MB) once to count their records; "
            "`prefetchd index` does this ahead of time",
            len(unknown),
            size / 1e6,
        )
    threads = 16 if is_remote else min(16, max(4, usable_cores()))
    if memory:
        threads = max(1, min(threads, memory // (_BLOCKS_A_SCAN * block_bytes)))
    # Processes that start together first share out the files, then wait for each other's.
    parallel_map(lambda shard: settle(shard, wait=False), unknown, threads)
    for shard in unknown:
        if not suffices(shard):
            settle(shard, wait=True)


def block_within(memory: int | None) -> int:
    """A size of block with which a scan, or a few at once, keep to `memory`."""
    fitting = memory // (4 * _BLOCKS_A_SCAN) if memory else _USUAL_BLOCK
    return max(_SMALLEST_BLOCK, min(fitting, _USUAL_BLOCK))


def scan(shard: Shard, block_bytes: int = _USUAL_BLOCK) -> Array:
    """Reads the file, and remembers its offsets. Damaged records count."""
    blank = Shard(shard.file, shard.compression, shard.catalog, shard.probe, look=False)
    pool = BufferPool(4 * block_bytes)
    options = ReadOptions(block_bytes, pool, direct=native.enabled(), most_held_bytes=block_bytes)
    offsets = find_offsets(SpanReader(ShardSpan(blank), options, _BLOCKS_AHEAD * block_bytes))
    shard.learn(shard.catalog.remember(shard.file, blank.judge_compression(), offsets))
    return offsets


def find_offsets(reader: SpanReader) -> Array:
    """Where each record of a whole file starts, and where the last one ends."""
    table, start = bytearray(), 0
    for records in reader:
        starts = records.refs[:, START]
        table += (starts - starts[0] + start).data
        start = reader.offset
    table += np.int64(start).tobytes()
    return np.frombuffer(table, np.int64)


def sure_offsets(shard: Shard, check: bool = True) -> Array:
    offsets = shard.offsets(check)
    return scan(shard) if offsets is None else offsets
