"""Array types, and the memory that blocks and batches are made in."""

import collections
import contextlib
import mmap
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from ..threads import IS_FREE_THREADED

Array = npt.NDArray[Any]
Batch = dict[str, Array]

# Below this, malloc reuses memory by itself. With no GIL, it does so only within each thread.
_POOLED_BYTES = (16 if IS_FREE_THREADED else 128) << 10
_HUGE_PAGE_BYTES = 2 << 20
# What an array takes besides its values.
ARRAY_BYTES = 128


class Allocator(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        """A writable, C-contiguous array that nothing else uses while it or a view of it lives.

        `dtype` may be `object`. Several threads call this at once.
        """


class BufferPool:
    """Reuses large buffers, since fresh pages cost more than the copy into them.

    It looks after `most_bytes` of them, and outgrows its peak use by a 64th of that at most.
    Any more are simply freed with their arrays.
    """

    def __init__(self, most_bytes: int = 0) -> None:
        self._most_bytes = most_bytes
        self._lent_bytes = self._peak_lent_bytes = self._idle_bytes = 0
        self._idle: dict[int, list[mmap.mmap]] = {}
        self._lent: dict[int, tuple[weakref.ref[Array], mmap.mmap]] = {}
        # An array can die on any thread and in any call, so no Python may run when it does.
        self._freed: collections.deque[weakref.ref[Array]] = collections.deque()
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Array:
        size = dtype.itemsize
        for length in shape:
            size *= length
        if size < _POOLED_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        size = _size_class(size)
        with self._lock:
            mapping = self._idle_mapping(size)
            size = len(mapping) if mapping else size
            if is_kept := self._lent_bytes + size <= self._most_bytes:
                self._lent_bytes += size
        mapping = mapping or _new_mapping(size)
        # Every view keeps this array alive, so its death means that the buffer is free.
        owner: Array = np.ndarray(shape, dtype, mapping)
        if is_kept:
            watcher = weakref.ref(owner, self._freed.append)
            self._lent[id(watcher)] = watcher, mapping
        return owner

    def close(self) -> None:
        """It takes no lock, as the garbage collector may call it in the middle of any call."""
        self._most_bytes, self._idle, self._lent = 0, {}, {}

    def _idle_mapping(self, size: int) -> mmap.mmap | None:
        """Up to twice as large. If there is none, it lets others go to make room."""
        idle = self._idle
        while self._freed:
            if lent := self._lent.pop(id(self._freed.popleft()), None):
                freed = len(lent[1])
                self._lent_bytes -= freed
                self._idle_bytes += freed
                idle.setdefault(freed, []).append(lent[1])
        if not idle.get(size):
            larger = [each for each, kept in idle.items() if kept and size < each <= 2 * size]
            size = min(larger, default=size)
        idle[size] = alike = idle.pop(size, [])  # so the least recent come first
        self._peak_lent_bytes = max(self._peak_lent_bytes, self._lent_bytes + size)
        if alike:
            self._idle_bytes -= size
            return alike.pop()
        room = min(self._most_bytes, self._peak_lent_bytes + self._most_bytes // 64)
        for mappings in idle.values():
            while mappings and self._idle_bytes + self._lent_bytes + size > room:
                self._idle_bytes -= len(mappings.pop())
        return None


def _new_mapping(size: int) -> mmap.mmap:
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if size >= _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def _size_class(size: int) -> int:
    step = 1 << (size.bit_length() - 4)
    return -(-size // step) * step


def copy_bytes(out: memoryview, source: memoryview, start: int = 0) -> int:
    """Copies what fits from `start` on, and says how much. Assigning a slice would hold the GIL."""
    size = min(len(out) - start, len(source))
    np.copyto(np.frombuffer(out, "B", size, start), np.frombuffer(source, "B", size))
    return size


def byte_view(array: Array) -> Array:
    """The bytes of a C-contiguous array, also of a dtype that has no buffer format."""
    return array.reshape(-1).view(np.uint8)


def array_of(value: Any) -> Array:
    """As `np.asarray`, but strings stay objects if NumPy's own would drop their trailing NULs."""
    array = np.asarray(value)
    if array.dtype.kind in "SU" and isinstance(value, Sequence):
        objects = np.array(value, object)
        if any(isinstance(s, bytes | str) and s[-1:] in (b"\0", "\0") for s in objects.flat):
            return objects
    return array


def object_array(items: list[Any]) -> Array:
    """One element for each item, even if those are arrays."""
    return np.fromiter(items, object, len(items))


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """It comes from ml_dtypes, and NumPy itself takes it for two opaque bytes."""
    return dtype.kind == "V" and dtype.name == "bfloat16"


def holds_arrays(column: Array) -> bool:
    """Whether it is a column with an array for each row or step."""
    return column.dtype.hasobject and bool(column.size) and isinstance(column.flat[0], np.ndarray)


def batch_bytes(batch: Batch) -> int:
    return sum(map(_column_bytes, batch.values()))


def _column_bytes(column: Array) -> int:
    if holds_arrays(column):
        return column.nbytes + sum(map(_column_bytes, column.flat)) + ARRAY_BYTES * column.size
    return column.nbytes + (sum(map(len, column.flat)) if column.dtype.hasobject else 0)
