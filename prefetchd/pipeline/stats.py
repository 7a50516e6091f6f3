"""What each stage did and waited for, and what that means in plain words."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..codec.framing import FRAME_BYTES
from ..codec.records import RECORD_OVERHEAD

T = TypeVar("T")

_NEGLIGIBLE_WAIT = 0.05


class Stage:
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

    def sample(self, level: float, capacity: float) -> None:
        self.now = min(1.0, level / capacity) if capacity else 0.0
        self._sum += self.now
        self._samples += 1

    def report(self) -> dict[str, float]:
        return {"fill": self.now, "mean_fill": self._sum / max(1, self._samples)}


class Stats:
    """Totals over every `for` of one loader."""

    def __init__(self) -> None:
        self.reading, self.decoding, self.transforming = Stage(), Stage(), Stage()
        self.starved, self.blocked = Stage(), Stage()  # the consumers' waits: records, and room
        self.record_queue, self.batch_queue = Gauge(), Gauge()
        self.records_read = self.bytes_read = 0
        self.batches = self.records = self.skipped = 0
        # The compute loop's time, each `for`'s first batch apart.
        self.start_seconds = self.wait_seconds = self.step_seconds = 0.0

    def count_read(self, records: int, nbytes: int) -> None:
        self.records_read += records
        self.bytes_read += nbytes - records * (RECORD_OVERHEAD - FRAME_BYTES)

    def report(self, producers: int, consumers: int) -> dict[str, Any]:
        looping = self.wait_seconds + self.step_seconds
        seconds = self.start_seconds + looping
        return {
            "batches": self.batches,
            "records": self.records,
            "skipped": self.skipped,
            "seconds": seconds,
            "records_per_second": self.records / seconds if seconds else 0.0,
            "producers": {
                "tasks": producers,
                "reads": self.reading.calls,
                "records": self.records_read,
                "bytes": self.bytes_read,
                "work_seconds": self.reading.seconds,
                "wait_seconds": max(0.0, seconds * producers - self.reading.seconds),
            },
            "record_queue": self.record_queue.report(),
            "consumers": {
                "tasks": consumers,
                "work_seconds": self.decoding.seconds,
                "transform_seconds": self.transforming.seconds,
                "wait_for_records_seconds": self.starved.seconds,
                "wait_for_room_seconds": self.blocked.seconds,
            },
            "batch_queue": self.batch_queue.report(),
            "compute_loop": {
                "first_batch_seconds": self.start_seconds,
                "work_seconds": self.step_seconds,
                "wait_seconds": self.wait_seconds,
                "wait_share": self.wait_seconds / looping if looping else 0.0,
            },
        }


def slow_stage(stats: Mapping[str, Any]) -> str:
    """ "reading", "decoding" or "transform" if the compute loop waits on it, else "compute"."""
    if stats["compute_loop"]["wait_share"] < _NEGLIGIBLE_WAIT:
        return "compute"
    consumers = stats["consumers"]
    if consumers["wait_for_records_seconds"] > consumers["work_seconds"] / consumers["tasks"]:
        return "reading"
    is_transform = consumers["transform_seconds"] > consumers["work_seconds"] / 2
    return "transform" if is_transform else "decoding"


def explain(stats: Mapping[str, Any]) -> str:
    if stats["batches"] < 2:
        return "Too few batches have been taken to tell. Iterate for a while, and ask again."
    share, stage = stats["compute_loop"]["wait_share"], slow_stage(stats)
    pace = f"{stats['records_per_second']:,.0f} records/s"
    if stage == "compute":
        return (
            f"The compute loop is not waiting for data ({share:.1%} of its time, at {pace}). "
            "Your step sets the pace, so there is nothing to change here."
        )
    finding = f"The compute loop is waiting for data {share:.0%} of its time, at {pace}."
    return f"{finding} The slow stage is {stage}. {_advice(stats, stage)}"


def _advice(stats: Mapping[str, Any], stage: str) -> str:
    if stats["strategy"] != "file_queue":
        limit = "nothing" if stats["strategy"] == "serial" else "only one task a stage"
        return f'Under {stats["strategy"]!r} {limit} runs ahead; use strategy="file_queue".'
    if stats["memory"]["is_tight"]:
        return "There is little room to read ahead; raise memory, or lower shuffle_buffer."
    if stats["workers"] < stats["cores"]:
        return f"Raise workers from {stats['workers']} towards the {stats['cores']} usable cores."
    if stage == "reading":
        return (
            "If storage is the limit, raise workers and memory for more reads at once, or use a "
            "faster disk or the remote cache. If the files are compressed, use more shards, or "
            "store them plain with `prefetchd convert`."
        )
    if stage == "transform":
        return (
            "Make it work on whole arrays, which frees the GIL, move it to the accelerator, or "
            "run it in the sidecar (`prefetchd serve`)."
        )
    return (
        "Ask for fewer features, store images smaller with `prefetchd pack --size`, or use more "
        "cores. If your step holds the GIL, run the loader as a sidecar (`prefetchd serve`)."
    )
