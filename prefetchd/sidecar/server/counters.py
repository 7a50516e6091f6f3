"""A stream's totals, rates and latest error, over all of its clients."""

import collections
import logging
import time

from ...errors import DataError
from ..protocol import Message

logger = logging.getLogger(__name__)

_SAMPLES = 5


class StreamCounters:
    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._batches = self._records = self._errors = 0
        self._last_error: str | None = None
        self._samples = collections.deque([(time.monotonic(), 0, 0)], _SAMPLES)

    def count(self, records: int) -> None:
        self._batches += 1
        self._records += records

    def fail(self, error: BaseException) -> None:
        self._errors += 1
        self._last_error = f"{type(error).__name__}: {error}"
        # Anything else may come from a transform, whose author needs to see where.
        is_plain = isinstance(error, DataError | OSError) or not error.__traceback__
        trace = None if is_plain else error
        logger.error("Stream %r: %s", self._stream, self._last_error, exc_info=trace)

    def sample(self) -> None:
        """Rates are measured from the oldest of the last few samples."""
        self._samples.append((time.monotonic(), self._batches, self._records))

    def report(self) -> Message:
        since, batches, records = self._samples[0]
        seconds = max(time.monotonic() - since, 1e-3)
        return {
            "batches": self._batches,
            "records": self._records,
            "batches_per_second": (self._batches - batches) / seconds,
            "records_per_second": (self._records - records) / seconds,
            "errors": self._errors,
            "last_error": self._last_error,
        }
