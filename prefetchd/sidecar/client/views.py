"""The client's side of the ring: arrays that are views of it, and which of them are still held."""

import collections
import mmap
import os
import weakref
from typing import Any

import numpy as np

from ...codec.arrays import Array, Batch
from ...codec.specs.checks import numpy_dtype
from ...ipc.shared_memory import copy_on_write
from .. import column_bytes
from ..column_bytes import ColumnTypes, Part

# By batch number, weak references to the arrays that its views keep alive.
Owners = dict[int, list[weakref.ref[Array]]]

_UINT8 = np.dtype(np.uint8)

_all_views: "weakref.WeakSet[Views]" = weakref.WeakSet()


class Views:
    """Makes each batch's arrays. Any call can be made again, if an exception cut it short.

    A stream's only client maps each segment once, for writing. On a shared stream the mappings are
    copy-on-write, so that no write can show in another client.
    """

    def __init__(self, is_shared: bool) -> None:
        self.has_objects = False
        # The batches that the sidecar has yet to get back.
        self.unreleased: Owners = {}
        # Those of them that a forked child has views of too.
        self.forked: set[int] = set()
        self._is_shared = is_shared
        self._descriptors: dict[int, int] = {}
        self._mappings: dict[int, mmap.mmap] = {}
        self._schema: ColumnTypes = []
        # Views die together at the next visit, which costs far less than one after each step.
        self._recent: list[Array] = []
        weakref.finalize(self, _close_descriptors, self._descriptors).atexit = False
        _all_views.add(self)

    def add_segment(self, number: int, received: collections.deque[int]) -> None:
        """Takes over the first of the `received` descriptors."""
        if number in self._mappings:
            return
        if number not in self._descriptors:
            self._descriptors[number] = received[0]
            del received[0]
        os.set_inheritable(self._descriptors[number], False)
        if not self._is_shared:
            self._mappings[number] = mmap.mmap(self._descriptors[number], 0)
            self._close_descriptor(number)

    def forget_segment(self, number: int) -> None:
        self._mappings.pop(number, None)
        self._close_descriptor(number)

    def set_schema(self, columns: list[Any]) -> None:
        self._schema = [(name, numpy_dtype(dtype), tuple(shape)) for name, dtype, shape in columns]
        self.has_objects = any(dtype.hasobject for _, dtype, _ in self._schema)

    def make(
        self, first: int, parts_of_batches: list[list[Part]], must_copy: bool
    ) -> tuple[list[Batch], Owners]:
        """The batches numbered from `first`, and what to add to `unreleased` for them."""
        mappings = self._map_privately(parts_of_batches) if self._is_shared else self._mappings
        batches, references = [], {}
        for number, parts in enumerate(parts_of_batches, first):
            batch: Batch = {}
            owners: dict[int, Array] = {}
            for (name, dtype, shape), part in zip(self._schema, parts, strict=True):
                if part is None:
                    batch[name] = np.empty(shape, dtype)
                    continue
                segment, offset, size = part
                if (owner := owners.get(segment)) is None:
                    owner = owners[segment] = np.frombuffer(mappings[segment], _UINT8)
                if dtype.hasobject:
                    batch[name] = column_bytes.read_objects(owner.data[offset:][:size], shape)
                elif must_copy:
                    batch[name] = np.ndarray(shape, dtype, owner, offset).copy()
                else:
                    batch[name] = view = np.ndarray(shape, dtype, owner, offset)
                    self._recent.append(view)
            batches.append(batch)
            references[number] = list(map(weakref.ref, owners.values()))
        return batches, references

    def held(self) -> Owners:
        """The part of `unreleased` that still has views."""
        held = {}
        for number, references in list(self.unreleased.items()):
            for reference in references:
                if reference() is not None:
                    held[number] = references
        return held

    def holds_at_least(self, batches: int) -> bool:
        self._recent.clear()
        return len(self.unreleased) >= batches and len(self.held()) >= batches

    def close(self) -> None:
        """Each mapping lasts until its last view is gone."""
        self._recent.clear()
        self._mappings.clear()
        _close_descriptors(self._descriptors)

    def _close_descriptor(self, number: int) -> None:
        if number in self._descriptors:
            descriptor = self._descriptors[number]
            del self._descriptors[number]
            os.close(descriptor)

    def _map_privately(self, parts_of_batches: list[list[Part]]) -> dict[int, mmap.mmap]:
        """A page once written stops following the ring, so a mapping serves no later batch."""
        used = {part[0] for parts in parts_of_batches for part in parts if part}
        return {n: copy_on_write(self._descriptors[n]) for n in used}


def _close_descriptors(descriptors: dict[int, int]) -> None:
    while descriptors:
        os.close(descriptors.popitem()[1])


def _note_fork() -> None:
    """A child has views of the batches held now, and will never say when it is done with them."""
    for views in list(_all_views):
        views.forked.update(views.held())


os.register_at_fork(before=_note_fork)
