"""The client's side of the ring: arrays that are views of it, and news of when they are gone."""

import collections
import io
import mmap
import os
import weakref
from typing import Any

import numpy as np

from ..codec.arrays import Array, Batch
from . import packing
from .protocol import Ack

# Where a column lies: its segment, offset and size. An empty column lies nowhere.
Part = tuple[int, int, int] | None

_UINT8 = np.dtype(np.uint8)

_all_views: "weakref.WeakSet[Views]" = weakref.WeakSet()


class Views:
    """Makes each batch's arrays, and watches for the last view of each to go.

    A stream's only client maps each segment once, for writing. On a shared stream the mappings are
    copy-on-write, so that no write can show in another client.
    """

    def __init__(self, is_shared: bool, most_held: int) -> None:
        self.has_objects = False
        self._is_shared = is_shared
        self._most_held = most_held
        self._files: dict[int, io.FileIO] = {}
        self._mappings: dict[int, mmap.mmap] = {}
        self._layout: list[tuple[str, np.dtype[Any], tuple[int, ...]]] = []
        # For each batch in the caller's hands, the watchers of the arrays behind its views.
        self._held: dict[int, list[weakref.ref[Array]]] = {}
        self._batch_of: dict[int, int] = {}
        # The garbage collector can run on any thread at any time, so it only queues.
        self._gone: collections.deque[weakref.ref[Array]] = collections.deque()
        # Views die together at the next visit, which costs far less than one after each step.
        self._recent: list[Array] = []
        self._released: list[int] = []
        self._forked: set[int] = set()
        weakref.finalize(self, _close_files, self._files).atexit = False
        _all_views.add(self)

    def add_segment(self, number: int, descriptor: int) -> None:
        file = io.FileIO(descriptor)
        os.set_inheritable(descriptor, False)
        if self._is_shared:
            self._files[number] = file
        else:
            with file:
                self._mappings[number] = mmap.mmap(descriptor, 0)

    def forget_segment(self, number: int) -> None:
        self._mappings.pop(number, None)
        if file := self._files.pop(number, None):
            file.close()

    def set_layout(self, columns: list[Any]) -> None:
        self._layout = [(name, np.dtype(dtype), tuple(shape)) for name, dtype, shape in columns]
        self.has_objects = any(dtype.hasobject for _, dtype, _ in self._layout)

    def make(self, first: int, batches: list[list[Part]], must_copy: bool) -> list[Batch]:
        """The batches numbered from `first`, given the parts of each."""
        mappings = self._map_privately(batches) if self._is_shared else self._mappings
        return [
            self._batch(number, parts, mappings, must_copy)
            for number, parts in enumerate(batches, first)
        ]

    def is_full(self) -> bool:
        """Whether so many batches are held that the next must be a copy."""
        self._recent.clear()
        self._collect()
        return len(self._held) >= self._most_held

    def pass_over(self, number: int) -> None:
        self._released.append(number)

    def ack(self, taken: int, wait_share: float) -> Ack:
        """Gives up the batches whose views have gone since the last call."""
        self._collect()
        released, kept, self._released = self._released, [], []
        if self._forked:
            kept = [number for number in released if number in self._forked]
            released = [number for number in released if number not in self._forked]
            self._forked.difference_update(kept)
        return Ack(taken, released, kept, wait_share)

    def close(self) -> None:
        """Each mapping lasts until its last view is gone."""
        self._recent.clear()
        self._mappings.clear()
        _close_files(self._files)

    def _collect(self) -> None:
        while self._gone:
            watcher = self._gone.popleft()
            number = self._batch_of.pop(id(watcher))
            self._held[number].remove(watcher)
            if not self._held[number]:
                del self._held[number]
                self._released.append(number)

    def _batch(
        self, number: int, parts: list[Part], mappings: dict[int, mmap.mmap], must_copy: bool
    ) -> Batch:
        batch: Batch = {}
        owners: dict[int, Array] = {}  # every view keeps its owner alive
        watchers = []
        for (name, dtype, shape), part in zip(self._layout, parts, strict=True):
            if part is None:
                batch[name] = np.empty(shape, dtype)
                continue
            segment, offset, size = part
            if (owner := owners.get(segment)) is None:
                owner = owners[segment] = np.frombuffer(mappings[segment], _UINT8)
                watchers.append(watcher := weakref.ref(owner, self._gone.append))
                self._batch_of[id(watcher)] = number
                self._held[number] = watchers
            if dtype.hasobject:
                batch[name] = packing.unpack_objects(owner.data[offset : offset + size], shape)
            elif must_copy:
                batch[name] = np.ndarray(shape, dtype, owner, offset).copy()
            else:
                batch[name] = view = np.ndarray(shape, dtype, owner, offset)
                self._recent.append(view)
        if not owners:
            self.pass_over(number)
        return batch

    def _map_privately(self, batches: list[list[Part]]) -> dict[int, mmap.mmap]:
        """A page once written stops following the ring, so a mapping serves no later batch."""
        used = {part[0] for parts in batches for part in parts if part}
        return {n: mmap.mmap(self._files[n].fileno(), 0, access=mmap.ACCESS_COPY) for n in used}


def _close_files(files: dict[int, io.FileIO]) -> None:
    while files:
        files.popitem()[1].close()


def _note_fork() -> None:
    """A child has views of the batches held now, and will never say when it is done with them."""
    for views in list(_all_views):
        views._forked.update(list(views._held))


os.register_at_fork(before=_note_fork)
