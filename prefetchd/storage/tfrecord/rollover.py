"""Writes records to one hidden shard after another."""

from concurrent.futures import Future
from typing import NamedTuple, Self

import numpy as np

from ... import native
from ...codec.arrays import Array
from ...codec.framing import Bytes
from ...threads import Completion, in_thread
from ..index.index_file import ShardFacts
from .compression import Compression
from .publish import Target
from .shard_writer import ShardWriter


class _Finishing(NamedTuple):
    facts: Future[ShardFacts]
    completion: Completion


class RollingShards:
    """A shard ends at `end_shard`, or before the record that would take it past `shard_bytes`.

    A shard is synced on a thread while the next is written. The error of a thread is raised by the
    next call. An exception inside `with` aborts.
    """

    def __init__(
        self, target: Target, compression: Compression, shard_bytes: int | None = None
    ) -> None:
        self._target = target
        self._compression = compression
        self._shard_bytes = shard_bytes
        self._shard: ShardWriter | None = None
        self._finishing: _Finishing | None = None
        self._finished: list[ShardFacts] = []
        self._earlier_records = 0
        self._is_settled = True  # not in the middle of changing shards, and not past the last

    @property
    def records(self) -> int:
        return self._earlier_records + (self._shard.records if self._shard else 0)

    @property
    def is_intact(self) -> bool:
        """After an exception: whether the records so far can still be finished."""
        return self._is_settled and not (self._shard and self._shard.spool.error)

    def start_shard(self) -> ShardWriter:
        """The current shard. One that is started here is kept even if it gets no record."""
        if self._shard is None:
            self._unsettle()
            self._shard = self._target.new_shard(self._compression)
            self._is_settled = True
        return self._shard

    def write(self, framed: Bytes) -> None:
        """Adds one framed record."""
        shard = self._shard
        if shard is None or self._shard_bytes or self._finishing:
            shard = self._shard_with_room(len(framed))
        shard.write(framed)

    def write_run(self, framed: Bytes, ends: Array) -> None:
        """Adds framed records, which end at these places in `framed`."""
        view, first, start = native.shareable(memoryview(framed)), 0, 0
        while first < len(ends):
            shard, after = self._shard_with_room(int(ends[first]) - start), len(ends)
            if self._shard_bytes:
                reach = min(start + self._shard_bytes - shard.framed_bytes, len(view))
                after = max(first + 1, int(np.searchsorted(ends, reach, "right")))
            stop = int(ends[after - 1])
            shard.write_run(view[start:stop], ends[first:after] - start)
            first, start = after, stop

    def end_shard(self) -> None:
        if self._shard is not None:
            self._await_finishing()
            self._unsettle()
            facts = in_thread(_finish_or_abort, self._shard)
            self._finishing = _Finishing(facts, Completion(facts))
            self._earlier_records, self._shard = self.records, None
            self._is_settled = True

    def finish(self) -> list[ShardFacts]:
        """Every shard, whole and still hidden, for `Target.publish`."""
        self._await_finishing()
        self._unsettle()
        if self._shard is not None:
            self._finished.append(self._shard.finish())
            self._earlier_records, self._shard = self.records, None
        return self._finished

    def abort(self) -> None:
        """Stops all writing, so that nothing appears after `Target.discard`."""
        self._is_settled = False
        if self._shard is not None:
            self._shard.abort()
            self._earlier_records, self._shard = self.records, None
        if self._finishing:
            self._finishing.completion.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()

    def _shard_with_room(self, size: int) -> ShardWriter:
        if self._finishing and self._finishing.completion.is_done:
            self._await_finishing()
        if shard := self._shard:
            filled = shard.framed_bytes
            if not (self._shard_bytes and filled and filled + size > self._shard_bytes):
                return shard
            self.end_shard()
        return self.start_shard()

    def _unsettle(self) -> None:
        if not self._is_settled:
            raise RuntimeError("the shards have ended, or were interrupted between two of them")
        self._is_settled = False

    def _await_finishing(self) -> None:
        if self._finishing:
            self._finishing.completion.wait()
            self._unsettle()
            self._finished.append(self._finishing.facts.result())
            self._finishing = None
            self._is_settled = True


def _finish_or_abort(shard: ShardWriter) -> ShardFacts:
    try:
        return shard.finish()
    except BaseException:
        shard.abort()
        raise
