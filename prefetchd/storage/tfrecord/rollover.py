"""Writes records to one hidden shard after another."""

import bisect
import itertools
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Self

from ...threads import in_thread
from ..index.index_file import ShardFacts
from .compression import Compression
from .publish import Target
from .shard_writer import ShardWriter


class RollingShards:
    """A shard ends at `end_shard`, or before the record that would take it past `shard_bytes`.

    With `overlap`, a shard is synced on a thread while the next is written, and its error comes
    one shard later. An exception inside `with` aborts.
    """

    def __init__(
        self,
        target: Target,
        compression: Compression,
        shard_bytes: int | None = None,
        *,
        overlap: bool = False,
    ) -> None:
        self._target = target
        self._compression = compression
        self._shard_bytes = shard_bytes
        self._overlap = overlap
        self._shard: ShardWriter | None = None
        self._finishing: Future[ShardFacts] | None = None
        self._finished: list[ShardFacts] = []
        self.records = 0

    def start_shard(self) -> ShardWriter:
        """The current shard. One that is started here is kept even if it gets no record."""
        if self._shard is None:
            self._shard = self._target.new_shard(self._compression)
        return self._shard

    def write(self, framed: bytes | memoryview, sizes: Sequence[int] | None = None) -> None:
        """Adds one framed record, or a run of them with each one's size."""
        if sizes is not None:
            self._write_run(memoryview(framed), sizes)
            return
        self._shard_with_room(len(framed)).write(framed)
        self.records += 1

    def end_shard(self) -> None:
        if self._shard is None:
            return
        self._await_finishing()
        if self._overlap:
            self._finishing = in_thread(_finish_or_abort, self._shard)
        else:
            self._finished.append(self._shard.finish())
        self._shard = None

    def finish(self) -> list[ShardFacts]:
        """Every shard, whole and still hidden, for `Target.publish`."""
        self.end_shard()
        self._await_finishing()
        return self._finished

    def abort(self) -> None:
        """Stops all writing, so that nothing appears after `Target.discard`."""
        if self._shard is not None:
            self._shard.abort()
            self._shard = None
        if self._finishing:
            wait([self._finishing])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()

    def _shard_with_room(self, size: int) -> ShardWriter:
        if shard := self._shard:
            filled = shard.framed_bytes
            if not (self._shard_bytes and filled and filled + size > self._shard_bytes):
                return shard
            self.end_shard()
        return self.start_shard()

    def _write_run(self, framed: memoryview, sizes: Sequence[int]) -> None:
        edges, first = [0, *itertools.accumulate(sizes)], 0
        while first < len(sizes):
            shard, after = self._shard_with_room(sizes[first]), len(sizes)
            if self._shard_bytes:
                reach = edges[first] + self._shard_bytes - shard.framed_bytes
                after = max(first + 1, bisect.bisect_right(edges, reach) - 1)
            shard.write(framed[edges[first] : edges[after]], sizes[first:after])
            self.records += after - first
            first = after

    def _await_finishing(self) -> None:
        if self._finishing:
            self._finished.append(self._finishing.result())
            self._finishing = None


def _finish_or_abort(shard: ShardWriter) -> ShardFacts:
    try:
        return shard.finish()
    except BaseException:
        shard.abort()
        raise
