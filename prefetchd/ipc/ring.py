"""The ring: segments of shared memory, from which the consumers take buffers for their columns.

A buffer is free once its array and every view of it are gone, so its maker protects a batch just
by keeping it. Taking a buffer never waits: a ring with no room grows.
"""

import bisect
import collections
import itertools
import math
import mmap
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..codec.arrays import Array
from . import shared_memory
from .shared_memory import Refusal, address_of

_ALIGNMENT = 64
_LEAST_SEGMENT_BYTES = 1 << 20


class Segment:
    """One mapping of shared memory. Its descriptor is open for as long as this object lives."""

    def __init__(self, number: int, size: int, others_write: bool, refusal: Refusal) -> None:
        self.number = number
        self.size = size
        self.descriptor, self.mapping = shared_memory.create(size, others_write, refusal)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.address = address_of(self.mapping)
        self.used = 0
        self.is_retired = False
        self._gaps = [(0, size)]

    def take(self, size: int) -> int | None:
        """The lowest offset with room, which keeps the pages in use few and warm."""
        for at, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[at : at + 1] = [(start + size, end)] if end - start > size else []
                self.used += size
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        self.used -= size
        gaps, end = self._gaps, start + size
        first = last = bisect.bisect(gaps, (start, end))
        if first and gaps[first - 1][1] == start:
            first -= 1
            start = gaps[first][0]
        if last < len(gaps) and gaps[last][0] == end:
            end = gaps[last][1]
            last += 1
        gaps[first:last] = [(start, end)]


class Ring:
    """An `Allocator` in shared memory. Unless `others_write`, only this process can change it."""

    def __init__(self, others_write: bool, refusal: Refusal) -> None:
        # Replaced and never changed, so that it can be read without the lock.
        self.segments: tuple[Segment, ...] = ()
        self._others_write = others_write
        self._refusal = refusal
        self._reserved = 0
        self._numbers = itertools.count()
        self._buffers: dict[int, tuple[weakref.ref[Array], Segment, int, int]] = {}
        # The garbage collector can free a buffer in the middle of any call, so it only queues it.
        self._freed: collections.deque[weakref.ref[Array]] = collections.deque()
        self._lock = threading.Lock()
        self._is_closed = False

    def reserve(self, size: int) -> None:
        """Takes `size` bytes from the system now, or raises the refusal."""
        with self._lock:
            self._reserved = size
            self._grow(0)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        count = math.prod(shape)
        size = _rounded_up(count * dtype.itemsize, _ALIGNMENT)
        if not size or dtype.hasobject:
            return np.empty(shape, dtype)
        with self._lock:
            if self._is_closed:
                return np.empty(shape, dtype)
            self._collect()
            segment, offset = self._find(size)
            # Every view keeps this array alive.
            owner = np.frombuffer(segment.mapping, dtype, count, offset)
            watcher = weakref.ref(owner, self._freed.append)
            self._buffers[id(watcher)] = watcher, segment, offset, size
        return owner.reshape(shape)

    def locate(self, array: Array) -> tuple[Segment, int] | None:
        """The segment and offset of an array that lies contiguously in the ring."""
        try:
            address = address_of(array)
        except (TypeError, ValueError):  # empty, strided, read-only, or a dtype with no buffer
            return None
        for segment in self.segments:
            if 0 <= (offset := address - segment.address) < segment.size:
                return segment, offset
        return None

    def retire(self, segments: Iterable[Segment]) -> None:
        """Never reuses these, since a process that will not report back has views of them.

        The system frees such a segment when that process lets go of it too.
        """
        for segment in segments:
            segment.is_retired = True

    def usage(self) -> tuple[int, int]:
        """The bytes in use, and the ring's size."""
        if self._lock.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._lock.release()
        segments = self.segments
        return sum(each.used for each in segments), sum(each.size for each in segments)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.segments = ()
            self._buffers.clear()
            self._freed.clear()

    def _collect(self) -> None:
        while self._freed:
            _, segment, offset, size = self._buffers.pop(id(self._freed.popleft()))
            segment.give_back(offset, size)
        if any(each.is_retired and not each.used for each in self.segments):
            self.segments = tuple(s for s in self.segments if s.used or not s.is_retired)

    def _find(self, size: int) -> tuple[Segment, int]:
        while True:
            for segment in self.segments:
                if not segment.is_retired and (offset := segment.take(size)) is not None:
                    return segment, offset
            self._grow(size)

    def _grow(self, buffer_bytes: int) -> None:
        have = sum(segment.size for segment in self.segments if not segment.is_retired)
        size = max(self._reserved - have, have // 4, _LEAST_SEGMENT_BYTES)
        size = _rounded_up(_rounded_up(size, buffer_bytes or 1), mmap.PAGESIZE)
        self.segments += (Segment(next(self._numbers), size, self._others_write, self._refusal),)


class CompactRing(Ring):
    """For a few buffers at a time, of any sizes: it lets go of the segments that it outgrows."""

    def _grow(self, buffer_bytes: int) -> None:
        self.retire(each for each in self.segments if each.size < buffer_bytes)
        super()._grow(buffer_bytes + buffer_bytes // 16)  # the next may be a little larger still


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
