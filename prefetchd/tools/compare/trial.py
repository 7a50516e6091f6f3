"""One timed run of a strategy, in a process of its own, so that its peak memory is its own."""

import contextlib
import dataclasses
import hashlib
import logging
import math
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ... import native
from ...codec.arrays import Batch, byte_view
from ...codec.framing import crc32c
from ...errors import DataError
from ...order.state import ResumePoint
from ...pipeline.options import Options
from ...pipeline.pipeline import Pipeline
from ...pipeline.stats import Stopwatch
from ...storage.filesystems.base import ByteStream, File
from ...storage.filesystems.remote.ranges import RangedStream
from ...storage.tfrecord import discovery

Interval = tuple[float, float]


class Trial(NamedTuple):
    paths: list[str]
    options: Options
    latency_ms: float
    batches: int
    step_ms: float = 0
    most_seconds: float = math.inf


class Measurement(NamedTuple):
    batches: int
    records: int
    seconds: float
    record_bytes: float  # the mean
    wait_share: float
    peak_memory_bytes: int
    digest: str  # of the batches
    timeline: dict[str, list[Interval]]  # of "read", "decode" and "compute"


class SlowFile(File):
    """A file on storage where every request takes `latency` seconds more."""

    is_remote = True
    latency = 0.0

    def __init__(self, file: File) -> None:
        super().__init__(file.store, file.path, file.name, file.size, file.version)
        self._file = file

    def open(self, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> ByteStream:
        return RangedStream(self, start, stop, ahead_bytes)

    def read(self, offset: int, size: int) -> bytes:
        time.sleep(self.latency)
        return self._file.read(offset, size)


def measure_in_new_process(trial: Trial) -> Measurement:
    done = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as trial; trial.main()"],
        input=pickle.dumps(trial),  # on stdin, where other users cannot see the storage options
        stdout=subprocess.PIPE,
        env=os.environ | {"PREFETCHD_NATIVE": str(int(native.enabled()))},  # it has warned here
    )
    if done.returncode:
        raise OSError(f"the {trial.options.strategy} run ended with status {done.returncode}")
    outcome: Measurement | Exception = pickle.loads(done.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def main() -> None:
    logging.disable()  # the parent has opened the files, and warned
    trial: Trial = pickle.load(sys.stdin.buffer)
    outcome: Measurement | Exception
    try:
        outcome = measure(trial)
    except DataError as error:
        outcome = error
    except (OSError, ValueError) as error:
        outcome = OSError(f"the {trial.options.strategy} run failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    pickle.dump(outcome, sys.stdout.buffer)


def measure(trial: Trial) -> Measurement:
    options, slow_files = trial.options, []
    if trial.latency_ms:
        slow_files = list(map(SlowFile, discovery.resolve(trial.paths, options.storage_options)))
        options = dataclasses.replace(options, source=list(slow_files))
    digest = _digest(trial, options)
    with contextlib.closing(Pipeline(options)) as pipeline:
        for file in slow_files:
            file.latency = trial.latency_ms / 1000
        meters, computing = pipeline.counters, Stopwatch()
        stages = {"read": meters.reading, "decode": meters.decoding, "compute": computing}
        for stopwatch in stages.values():
            stopwatch.trace = []
        start = time.perf_counter()
        for _ in _batches(pipeline, trial):
            computing.timed(_step, trial.step_ms)
        seconds, loop = time.perf_counter() - start, meters.compute_loop
    return Measurement(
        batches=loop.batches,
        records=loop.records,
        seconds=seconds,
        record_bytes=meters.bytes_read / meters.records_read,
        wait_share=1 - computing.seconds / seconds,
        peak_memory_bytes=peak_memory(),
        digest=digest,
        timeline={
            name: [(begin - start, end - start) for begin, end in stopwatch.trace or ()]
            for name, stopwatch in stages.items()
        },
    )


def _step(milliseconds: float) -> None:
    if milliseconds:
        time.sleep(milliseconds / 1000)


def _batches(pipeline: Pipeline, trial: Trial) -> Iterator[Batch]:
    run, deadline = pipeline.start(ResumePoint()), time.monotonic() + trial.most_seconds
    for _ in range(trial.batches):
        delivery = run.take()
        assert delivery
        yield delivery.batch
        if time.monotonic() > deadline:
            return


def _digest(trial: Trial, options: Options) -> str:
    """Of an untimed pass, which also gives every strategy the same warm page cache."""
    digest = hashlib.blake2b(digest_size=8)
    with contextlib.closing(Pipeline(options)) as pipeline:
        for batch in _batches(pipeline, trial):
            columns = [(name, a.shape, a.dtype.str, _checksum(a)) for name, a in batch.items()]
            digest.update(repr(columns).encode())
    return digest.hexdigest()


def _checksum(column: Any) -> object:
    if not column.dtype.hasobject:
        return crc32c(byte_view(column).data)
    return [
        crc32c(item if isinstance(item, bytes) else repr(item).encode()) for item in column.flat
    ]


def peak_memory() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
