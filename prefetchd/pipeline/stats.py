"""What each stage did and waited for."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..codec.framing import FRAME_BYTES
from ..codec.records import RECORD_OVERHEAD, Records

T = TypeVar("T")


class Stopwatch:
    """Seconds spent on one thing, by any number of threads."""

    def __init__(self) -> None:
        self.calls = 0
        self.seconds = 0.0
        # Every call's start and end, if someone sets a list here.
        self.trace: list[tuple[float, float]] | None = None
        self._lock = threading.Lock()

    def add_since(self, start: float) -> None:
        end = time.perf_counter()
        with self._lock:
            self.calls += 1
            self.seconds += end - start
        if self.trace is not None:
            self.trace.append((start, end))

    def timed(self, function: Callable[..., T], *args: Any) -> T:
        start = time.perf_counter()
        try:
            return function(*args)
        finally:
            self.add_since(start)


class Gauge:
    """How full a queue is, from 0 to 1, and how full it has been."""

    def __init__(self) -> None:
        self.now = 0.0
        self._sum = 0.0
        self._samples = 0

    def sample(self, fill: float) -> None:
        self.now = min(1.0, fill)
        self._sum += self.now
        self._samples += 1

    def report(self) -> dict[str, float]:
        return {"fill": self.now, "mean_fill": self._sum / max(1, self._samples)}


class ComputeLoop:
    """What the compute loop was given, and its time. Each `for`'s first batch is kept apart."""

    def __init__(self) -> None:
        self.batches = self.records = self.skipped = 0
        self.first_batch_seconds = self.loop_seconds = self.wait_seconds = 0.0

    @property
    def wait_share(self) -> float:
        return min(1.0, self.wait_seconds / self.loop_seconds) if self.loop_seconds else 0.0

    def report(self) -> dict[str, Any]:
        seconds = self.first_batch_seconds + self.loop_seconds
        return {
            "batches": self.batches,
            "records": self.records,
            "skipped": self.skipped,
            "seconds": seconds,
            "records_per_second": self.records / seconds if seconds else 0.0,
            "compute_loop": {
                "first_batch_seconds": self.first_batch_seconds,
                "work_seconds": max(0.0, self.loop_seconds - self.wait_seconds),
                "wait_seconds": self.wait_seconds,
                "wait_share": self.wait_share,
            },
        }


class ProcessTotals:
    """Of the transform's processes together."""

    def __init__(self) -> None:
        self.work_seconds = self.cpu_seconds = 0.0
        self.shared_bytes = 0


class Stats:
    """Totals over every `for` of one loader."""

    def __init__(self) -> None:
        self.reading, self.decoding, self.transforming = Stopwatch(), Stopwatch(), Stopwatch()
        self.waiting_for_records, self.waiting_for_room = Stopwatch(), Stopwatch()
        self.record_queue, self.batch_queue = Gauge(), Gauge()
        self.records_read = self.bytes_read = 0
        self.records_listed = 0  # of those: left in their files, for the consumers to read
        self.processes = ProcessTotals()
        self.compute_loop = ComputeLoop()

    def count_read(self, records: Records, nbytes: int) -> None:
        count = len(records.refs)
        self.records_read += count
        self.bytes_read += nbytes - count * (RECORD_OVERHEAD - FRAME_BYTES)
        if count and records.blocks[0].unread:
            self.records_listed += count

    def report(self, producers: int, consumers: int) -> dict[str, Any]:
        delivered = self.compute_loop.report()
        return delivered | {
            "producers": {
                "tasks": producers,
                "reads": self.reading.calls,
                "records": self.records_read,
                "listed": self.records_listed,
                "bytes": self.bytes_read,
                "work_seconds": self.reading.seconds,
                "wait_seconds": max(0.0, delivered["seconds"] * producers - self.reading.seconds),
            },
            "record_queue": self.record_queue.report(),
            "consumers": {
                "tasks": consumers,
                "work_seconds": self.decoding.seconds,
                "transform_seconds": self.transforming.seconds,
                "wait_for_records_seconds": self.waiting_for_records.seconds,
                "wait_for_room_seconds": self.waiting_for_room.seconds,
            },
            "batch_queue": self.batch_queue.report(),
        }
