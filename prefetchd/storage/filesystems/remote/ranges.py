"""A stream made of large ranged reads that run at the same time, for slow storage."""

import collections
import concurrent.futures
import threading
import time
from typing import NamedTuple

import numpy as np

from .... import native
from ....codec.arrays import BufferPool, copy_bytes
from ....threads import in_thread, result_of
from ..base import File

_MOST_REQUESTS = 16
# A stream's room is split up to this many ways: few requests, yet several connections.
_USUAL_REQUESTS = 4
_LARGEST_REQUEST_BYTES = 8 << 20
# `close` waits until its requests are this old, so that it leaves threads only if they are stuck.
_YOUNG_SECONDS = 0.5


class _PendingRead(NamedTuple):
    reply: concurrent.futures.Future[memoryview]
    sent_at: float


class RangedStream:
    """It holds at most `ahead_bytes` beyond the largest read that was asked of it."""

    def __init__(self, file: File, start: int, stop: int | None, ahead_bytes: int) -> None:
        self._file = file
        self._next = start
        self._stop = file.size if stop is None else min(stop, file.size)
        self._ahead_bytes = ahead_bytes
        self._read_bytes = 1
        self._requests: collections.deque[_PendingRead] = collections.deque()
        self._arrived = memoryview(b"")
        self._cancelled = threading.Event()
        self._pool = BufferPool(ahead_bytes + 2 * _LARGEST_REQUEST_BYTES)

    def readinto(self, out: memoryview, /) -> int:
        if not self._arrived:
            self._read_bytes = max(self._read_bytes, min(len(out), _LARGEST_REQUEST_BYTES))
            self._request_more()
            if not self._requests:
                return 0
            # It stays in the queue until it has succeeded, so that no later read can pass over it.
            self._arrived = result_of(self._requests[0].reply)
            if self._requests:
                self._requests.popleft()
        size = copy_bytes(out, self._arrived)
        self._arrived = self._arrived[size:] or memoryview(b"")
        return size

    def interrupt(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.interrupt()
        self._pool.close()
        requests, self._requests = self._requests.copy(), collections.deque()
        self._next, self._arrived = self._stop, memoryview(b"")
        if requests:
            patience = max(0, requests[-1].sent_at + _YOUNG_SECONDS - time.monotonic())
            concurrent.futures.wait([request.reply for request in requests], patience)

    def _request_more(self) -> None:
        room, unit = self._ahead_bytes + self._read_bytes, self._file.request_unit()
        ways = min(-(-room // self._read_bytes), _USUAL_REQUESTS)
        size = min(room // ways, _LARGEST_REQUEST_BYTES)
        size = max(unit, min(size + -size % unit, room - room % unit))
        most = min(max(1, room // size), _MOST_REQUESTS)
        while self._next < self._stop and len(self._requests) < most:
            count = min(size - self._next % unit, self._stop - self._next)
            out = native.shareable(self._pool.empty((count,), np.dtype(np.uint8)).data)
            reply = in_thread(self._file.fetch, self._next, out, self._cancelled)
            self._requests.append(_PendingRead(reply, time.monotonic()))
            self._next += count
