"""Warns once if the batches of `shuffle=True` show that the files are sorted by class."""

import logging
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from ...codec import sortedness
from ...codec.arrays import Batch
from ...codec.decoder import DecodedBatch
from ...codec.specs import Features, Fixed, Raw, Spec
from ..options import Options

logger = logging.getLogger("prefetchd")

_LEAST_BATCH_SIZE = 16
_MOST_KEPT = 16
_LONGEST_INTERVAL = 1 << 14


class ShuffleCheck:
    """Keeps the class counts of a few batches at even intervals. Any thread may use it.

    Whenever it has `_MOST_KEPT`, it drops every other one and doubles the interval. So it looks at
    128 batches at most, and a job with none of them costs one call.
    """

    def __init__(self, options: Options, features: Features, has_shuffle_buffer: bool) -> None:
        # Buckets put like records together on purpose.
        applies = has_shuffle_buffer and options.bucket_by is None
        scalars = (name for name, spec in features.items() if _could_be_a_class(spec))
        self._columns = sortedness.class_columns(scalars)
        self._batch_size = options.batch_size
        self._is_over = not (applies and self._columns and self._batch_size >= _LEAST_BATCH_SIZE)
        self._kept: list[sortedness.ClassCounts] = []
        self._interval = 1
        self._until_next = 0  # batches
        self._looks = 0
        self._lock = threading.Lock()

    def see(self, batches: Sequence[Batch], sizes: Sequence[int]) -> None:
        """A job's batches, before any transform."""
        for at in self._due(sizes):
            self._look_at(batches[at])

    def watched(
        self, decoded: Iterator[DecodedBatch], sizes: Sequence[int]
    ) -> Iterator[DecodedBatch]:
        """`see`, for batches that are yet to be built."""
        due = self._due(sizes)
        return self._looking_at(due, decoded) if due else decoded

    def _looking_at(
        self, due: list[int], decoded: Iterator[DecodedBatch]
    ) -> Iterator[DecodedBatch]:
        for at, built in enumerate(decoded):
            if at in due and not built.faults:
                self._look_at(built.batch)
            yield built

    def _due(self, sizes: Sequence[int]) -> list[int]:
        """Which of a job's batches to look at. A short one may be mostly padding."""
        if self._is_over:
            return []
        due = []
        with self._lock:
            while self._until_next < len(sizes) and self._interval <= _LONGEST_INTERVAL:
                due.append(self._until_next)
                self._until_next += self._interval
                self._looks += 1
                if self._looks == _MOST_KEPT:
                    self._looks, self._interval = self._looks // 2, self._interval * 2
            self._until_next -= len(sizes)
        return [at for at in due if sizes[at] == self._batch_size]

    def _look_at(self, batch: Batch) -> None:
        counts = sortedness.count_classes(batch, self._columns)
        with self._lock:
            self._kept.append(counts)
            name = None if self._is_over else sortedness.sorted_column(self._kept, self._columns)
            self._is_over |= name is not None
            if len(self._kept) == _MOST_KEPT:
                del self._kept[1::2]
        if name is not None:
            logger.warning("%s", sortedness.sorted_warning(name))


def _could_be_a_class(spec: Spec) -> bool:
    if not isinstance(spec, Fixed | Raw) or spec.shape not in ((), (1,)):
        return False
    return spec.dtype == "bytes" or np.dtype(spec.dtype).kind in "biu"
