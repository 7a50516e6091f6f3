"""The processes of one loader, which the consumers' threads share. They last across `for`s."""

import atexit
import os
import pickle
import threading
import time
import weakref
from typing import Any

import numpy as np

from ...codec.arrays import Allocator, Array, Batch
from ...ipc.channel import Channel, packed
from ...ipc.ring import CompactRing
from ..budget.schedule import BATCHES_A_PROCESS
from ..stages.handoff import Handoff
from ..stats import ProcessTotals
from .calling import Transform
from .messages import TransformReply, TransformRequest, ring_refusal
from .pickled import PickledTransform, pickled_transform, refuse_while_unpickling
from .process import TransformProcess

_PATIENCE_SECONDS = 0.5

_open_pools: "weakref.WeakSet[ProcessPool]" = weakref.WeakSet()


class ProcessPool:
    """It is also the `Allocator` for the transform's batches, which are decoded into its ring."""

    def __init__(
        self, transform: Transform, size: int, cores: int, results: Allocator, totals: ProcessTotals
    ) -> None:
        refuse_while_unpickling()
        self._transform = transform
        self._size = size
        self._threads = max(1, cores // size)
        self._results = results
        self._totals = totals
        self._ring: CompactRing | None = CompactRing(others_write=False, refusal=ring_refusal)
        self._pickled: PickledTransform | None = None
        # Replaced and never changed, so that `close` can read it without the lock.
        self._processes: tuple[TransformProcess, ...] = ()
        self._loaded: dict[TransformProcess, bytes] = {}  # the digest of the transform that it has
        self._busy: dict[Channel, Handoff] = {}  # and the `for` that each works for
        self._turn = 0
        self._changed = threading.Condition()
        _open_pools.add(self)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        ring = self._ring
        return ring.empty(shape, dtype) if ring else np.empty(shape, dtype)

    def prepare(self) -> None:
        """Before each `for`: takes the transform as it is now, and starts any missing process."""
        pickled = pickled_transform(self._transform)
        with self._changed:
            if not self._pickled or pickled.digest != self._pickled.digest:
                self._pickled = None  # which frees its room
                self._pickled = pickled.copied_to(self)  # one copy for all the requests
            for process in [each for each in self._processes if each.has_failed]:
                process.end(time.monotonic())
                self._processes = tuple(each for each in self._processes if each is not process)
                self._loaded.pop(process, None)
            while self._ring and len(self._processes) < self._size:
                self._processes += (TransformProcess(BATCHES_A_PROCESS, self._threads),)
        if not self._ring:  # closed just now, perhaps before the last process was there
            self.close()

    def call(self, batch: Batch, key: int, handoff: Handoff) -> Any:
        """The transform's result, or None if the `for` has ended."""
        if not (taken := self._take_channel(handoff)):
            return None
        process, channel = taken
        try:
            reply = self._ask(process, channel, batch, key)
        finally:
            with self._changed:
                del self._busy[channel]
                self._changed.notify_all()
        if reply.failure:
            raise reply.failure.rebuilt()
        return reply.result

    def close(self) -> None:
        """It takes no lock, as the garbage collector may call it in the middle of any call."""
        self._ring = self._pickled = None
        _open_pools.discard(self)
        processes, deadline = self._processes, time.monotonic() + _PATIENCE_SECONDS
        for process in processes:
            process.hang_up()
        for process in processes:
            process.end(deadline)

    def _take_channel(self, handoff: Handoff) -> tuple[TransformProcess, Channel] | None:
        with self._changed:
            while not handoff.is_closed:
                if not self._ring:
                    raise RuntimeError("the loader is closed")
                # In turn where all are idle, so that a death cannot go unnoticed.
                self._turn = (self._turn + 1) % self._size
                in_turn = self._processes[self._turn :] + self._processes[: self._turn]
                if self._load(process := min(in_turn, key=self._load)) < BATCHES_A_PROCESS:
                    channel = next(each for each in process.channels if each not in self._busy)
                    self._busy[channel] = handoff
                    return process, channel
                self._changed.wait()
        return None

    def _load(self, process: TransformProcess) -> int:
        """One that still works for an earlier `for` may be stuck, so nothing waits behind it."""
        takers = [self._busy[channel] for channel in process.channels if channel in self._busy]
        return BATCHES_A_PROCESS if any(each.is_closed for each in takers) else len(takers)

    def _ask(
        self, process: TransformProcess, channel: Channel, batch: Batch, key: int
    ) -> TransformReply:
        with self._changed:
            ring, pickled = self._ring, self._pickled
        if not (ring and pickled):
            raise RuntimeError("the loader is closed")
        has_it = self._loaded.get(process) == pickled.digest
        request = TransformRequest(batch, key, None if has_it else pickled)
        if not has_it:  # if this call fails, it may have either transform
            self._loaded.pop(process, None)
        received = process.exchange(channel, packed(request, ring))
        try:
            reply: TransformReply = received.unpacked(self._results)
        except (pickle.UnpicklingError, AttributeError, ImportError, TypeError) as error:
            raise TypeError(f"what transform returned cannot be unpickled: {error}") from error
        with self._changed:
            if not reply.failure:
                self._loaded[process] = pickled.digest
            self._totals.work_seconds += reply.seconds
            self._totals.cpu_seconds += reply.cpu_seconds
            theirs = (max(c.their_ring_bytes for c in each.channels) for each in self._processes)
            self._totals.shared_bytes = ring.usage()[1] + sum(theirs)
        return reply


@atexit.register
def _close_all() -> None:
    for pool in list(_open_pools):
        pool.close()


def _drop_rings_after_fork() -> None:
    while _open_pools:
        pool = _open_pools.pop()
        pool._ring = pool._pickled = None


os.register_at_fork(after_in_child=_drop_rings_after_fork)
