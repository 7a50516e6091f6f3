"""One timed run of a strategy, in a process of its own, so that its peak memory is its own."""

import contextlib
import dataclasses
import hashlib
import itertools
import logging
import math
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ... import native
from ...codec.arrays import byte_view
from ...codec.framing import crc32c
from ...codec.images.formats import image_format
from ...errors import DataError
from ...order.state import ResumePoint
from ...pipeline.options import Options
from ...pipeline.pipeline import Pipeline
from ...pipeline.stats import Stopwatch
from .slow_storage import SlowStorage
from .workload import Workload

Interval = tuple[float, float]

# The stats that only grow, besides those in seconds.
_COUNTS = ("batches", "records", "reads", "listed", "bytes")
# Ctrl-C reaches a trial too. It is to end in silence, even while it imports.
_PROGRAM = f"""\
import signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
import {__name__} as trial
trial.main()
"""


class Trial(NamedTuple):
    workload: Workload
    strategy: str
    latency_ms: float
    warm_up_batches: int
    batches: int
    step_ms: float = 0
    most_seconds: float = math.inf


class Measurement(NamedTuple):
    """`stats` and `timeline` begin after the warm-up."""

    stats: dict[str, Any]
    first_batch_seconds: float
    record_bytes: float  # the mean
    peak_memory_bytes: int
    digest: str  # of the batches, before any transform
    encoded_columns: list[str]  # that reach the step as image files
    timeline: dict[str, list[Interval]]  # of "read", "decode", "transform" and "compute"


def measure_in_new_process(trial: Trial) -> Measurement:
    done = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM],
        input=pickle.dumps(trial),  # on stdin, where other users cannot see the storage options
        stdout=subprocess.PIPE,
        env=os.environ | {"PREFETCHD_NATIVE": str(int(native.enabled()))},  # it has warned here
    )
    if done.returncode or not done.stdout:
        raise OSError(f"the {trial.strategy} run ended with status {done.returncode}")
    outcome: Measurement | Exception = pickle.loads(done.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def main() -> None:
    logging.disable()  # the parent has opened the files, and warned
    with open(os.dup(1), "wb") as parent:
        os.dup2(2, 1)  # a transform may print
        trial: Trial = pickle.load(sys.stdin.buffer)
        outcome: Measurement | Exception
        try:
            with trial.workload.naming_errors():
                outcome = measure(trial)
        except DataError as error:
            outcome = error
        except (OSError, ValueError) as error:
            outcome = OSError(f"the {trial.strategy} run failed: {error}")
        pickle.dump(outcome, parent)


def endless(options: Options, strategy: str, storage: SlowStorage | None) -> Options:
    source = storage.holding(options.source) if storage else options.source
    return dataclasses.replace(options, source=source, strategy=strategy, epochs=None)


def batches_of(pipeline: Pipeline) -> Iterator[Any]:
    for delivery in iter(pipeline.start(ResumePoint()).take, None):
        if delivery.resume_points is not None:  # and not a report of skipped records
            yield delivery.batch


def measure(trial: Trial) -> Measurement:
    options = trial.workload.options
    storage = SlowStorage(options.storage_options)
    options = endless(options, trial.strategy, storage if trial.latency_ms else None)
    digest = _digest(trial, options)
    with contextlib.closing(Pipeline(options)) as pipeline:
        storage.latency_seconds = trial.latency_ms / 1000
        meters, computing = pipeline.counters, Stopwatch()
        stages = {
            "read": meters.reading,
            "decode": meters.decoding,
            "transform": meters.transforming,
            "compute": computing,
        }
        for stopwatch in stages.values():
            stopwatch.trace = []
        batches = batches_of(pipeline)
        encoded_columns = _encoded_columns(next(batches))
        _step(trial.step_ms)
        for _ in itertools.islice(batches, trial.warm_up_batches - 1):
            _step(trial.step_ms)
        before, start = pipeline.stats(), time.perf_counter()
        for _ in _at_most(batches, trial.batches, trial.most_seconds):
            computing.timed(_step, trial.step_ms)
        seconds, after = time.perf_counter() - start, pipeline.stats()
    return Measurement(
        stats=_steady_stats(before, after, seconds, computing.seconds if trial.step_ms else 0.0),
        first_batch_seconds=meters.compute_loop.first_batch_seconds,
        record_bytes=meters.bytes_read / max(1, meters.records_read),
        peak_memory_bytes=peak_memory(),
        digest=digest,
        encoded_columns=encoded_columns,
        timeline={
            name: [(begin - start, end - start) for begin, end in watch.trace or () if end > start]
            for name, watch in stages.items()
        },
    )


def _step(milliseconds: float) -> None:
    if milliseconds:
        time.sleep(milliseconds / 1000)


def _at_most(batches: Iterator[Any], count: int, seconds: float) -> Iterator[Any]:
    deadline = time.monotonic() + seconds
    for batch in itertools.islice(batches, count):
        yield batch
        if time.monotonic() > deadline:
            return


def _steady_stats(
    before: dict[str, Any], after: dict[str, Any], seconds: float, step_seconds: float
) -> dict[str, Any]:
    """As a loader's `stats()`, for the time between two of them."""
    stats = _growth(before, after)
    stats |= {"seconds": seconds, "records_per_second": stats["records"] / seconds}
    stats["compute_loop"] |= {
        "work_seconds": step_seconds,
        "wait_seconds": seconds - step_seconds,
        "wait_share": 1 - step_seconds / seconds,
    }
    return stats


def _growth(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    grown = dict(after)
    for key, value in after.items():
        if isinstance(value, dict):
            grown[key] = _growth(before[key], value)
        elif key in _COUNTS or key.endswith("seconds"):
            grown[key] = value - before[key]
    return grown


def _encoded_columns(batch: object) -> list[str]:
    def is_encoded(column: object) -> bool:
        if not (isinstance(column, np.ndarray) and column.dtype.hasobject):
            return False
        return any(isinstance(item, bytes) and image_format(item) for item in column.flat)

    columns = batch.items() if isinstance(batch, Mapping) else ()
    return [name for name, column in columns if is_encoded(column)]


def _digest(trial: Trial, options: Options) -> str:
    """Of an untimed pass, which also gives every strategy the same warm page cache.

    It leaves out the transform, which may have random numbers of its own.
    """
    digest, count = hashlib.blake2b(digest_size=8), trial.warm_up_batches + trial.batches
    with contextlib.closing(Pipeline(dataclasses.replace(options, transform=None))) as pipeline:
        for batch in _at_most(batches_of(pipeline), count, trial.most_seconds):
            digest.update(repr({name: _checksum(each) for name, each in batch.items()}).encode())
    return digest.hexdigest()


def _checksum(value: object) -> object:
    if not isinstance(value, np.ndarray):
        return crc32c(value) if isinstance(value, bytes) else value
    if value.dtype.hasobject:
        return value.shape, list(map(_checksum, value.flat))
    return value.shape, value.dtype.str, crc32c(byte_view(np.ascontiguousarray(value)).data)


def peak_memory() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
