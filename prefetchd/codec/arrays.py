"""Array types, and the memory that blocks and batches are made in."""

import collections
import math
import mmap
import threading
import weakref
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Batch = dict[str, Array]

# Below this, malloc reuses memory by itself.
_POOLED_BYTES = 128 << 10
_HUGE_PAGE_BYTES = 2 << 20


class Allocator(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        """A writable, C-contiguous array that nothing else uses while it or a view of it lives.

        `dtype` may be `object`. Several threads call this at once.
        """


class BufferPool:
    """Reuses large buffers, since fresh pages cost more than the copy into them.

    It keeps `idle_bytes` of them at most, and outgrows its peak use by an eighth of that at most.
    """

    def __init__(self, idle_bytes: int = 0) -> None:
        self._most_idle_bytes = idle_bytes
        self._lent_bytes = self._peak_lent_bytes = 0
        self._idle: dict[int, list[mmap.mmap]] = collections.defaultdict(list)
        self._idle_bytes = 0
        self._lent: dict[int, tuple[weakref.ref[Array], mmap.mmap]] = {}
        # Reentrant, as the garbage collector can return a buffer in the middle of any call.
        self._lock = threading.RLock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        count = math.prod(shape)
        if count * dtype.itemsize < _POOLED_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        mapping = self._borrow(_size_class(count * dtype.itemsize))
        # Every view keeps this array alive, so its death means that the buffer is free.
        owner = np.frombuffer(mapping, dtype, count)
        watcher = weakref.ref(owner, self._give_back)
        self._lent[id(watcher)] = watcher, mapping
        return owner.reshape(shape)

    def close(self) -> None:
        with self._lock:
            self._most_idle_bytes = self._idle_bytes = 0
            self._idle.clear()

    def _borrow(self, size: int) -> mmap.mmap:
        with self._lock:
            self._idle[size] = alike = self._idle.pop(size, [])  # so the least recent come first
            self._lent_bytes += size
            self._peak_lent_bytes = max(self._peak_lent_bytes, self._lent_bytes)
            if alike:
                self._idle_bytes -= size
                return alike.pop()
            goal = self._peak_lent_bytes + self._most_idle_bytes // 8 - self._lent_bytes
            for mappings in list(self._idle.values()):
                while mappings and self._idle_bytes > goal:
                    self._idle_bytes -= len(mappings.pop())
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        if size >= _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
            try:
                mapping.madvise(mmap.MADV_HUGEPAGE)
            except OSError:
                return mapping  # a kernel without huge pages
        return mapping

    def _give_back(self, watcher: "weakref.ref[Array]") -> None:
        _, mapping = self._lent.pop(id(watcher))
        size = len(mapping)
        self._lent_bytes -= size
        # Never wait here: after a fork, the lock's holder may not exist.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._idle_bytes + size <= self._most_idle_bytes:
                self._idle_bytes += size
                self._idle[size].append(mapping)
        finally:
            self._lock.release()


def _size_class(size: int) -> int:
    step = 1 << (size.bit_length() - 4)
    return -(-size // step) * step


def byte_view(array: Array) -> Array:
    """The bytes of a C-contiguous array, also of a dtype that has no buffer format."""
    return array.reshape(-1).view(np.uint8)


def object_array(items: list[Any]) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array


def batch_bytes(batch: Batch) -> int:
    return sum(
        column.nbytes + (sum(map(len, column.flat)) if column.dtype.hasobject else 0)
        for column in batch.values()
    )
