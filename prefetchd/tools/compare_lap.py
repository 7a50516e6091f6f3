"""One strategy's run of `compare`, in a process of its own: JSON in on stdin, and out on stdout."""

import contextlib
import dataclasses
import hashlib
import json
import math
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..codec.arrays import Batch, byte_view
from ..codec.framing import crc32c
from ..errors import DataError
from ..order.state import ResumePoint
from ..pipeline.options import Options, checked_options
from ..pipeline.pipeline import Pipeline
from ..storage.filesystems.base import File, Stream
from ..storage.filesystems.remote.ranges import RangedStream
from ..storage.tfrecord import discovery


class SlowFile(File):
    """A file on storage where every request takes `latency` seconds more."""

    is_remote = True

    def __init__(self, file: File, latency: float) -> None:
        super().__init__(file.store, file.path, file.name, file.size, file.version)
        self._file = file
        self.latency = latency

    def open(self, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> Stream:
        return RangedStream(self, start, stop, ahead_bytes)

    def read(self, offset: int, size: int) -> bytes:
        time.sleep(self.latency)
        return self._file.read(offset, size)


def run_lap(race: dict[str, Any]) -> dict[str, Any]:
    options = checked_options(**race["loader"], strategy=race["strategy"])
    slow: list[SlowFile] = []
    if race["latency_ms"]:
        files = discovery.resolve(race["loader"]["source"], options.storage_options)
        slow = [SlowFile(file, 0) for file in files]
        options = dataclasses.replace(options, source=list(slow))
    # An untimed pass gives every strategy the same warm page cache, and shows what it delivers.
    digest = hashlib.blake2b(digest_size=8)
    with contextlib.closing(Pipeline(options)) as feed:
        for batch in _batches(feed, race):
            digest.update(_checksums(batch))
    return {**_timed(options, race, slow), "digest": digest.hexdigest()}


def _timed(options: Options, race: dict[str, Any], slow: list[SlowFile]) -> dict[str, Any]:
    with contextlib.closing(Pipeline(options)) as feed:
        for file in slow:
            file.latency = race["latency_ms"] / 1000
        reads = feed.meters.reading.trace = list[tuple[float, float]]()
        decodes = feed.meters.decoding.trace = list[tuple[float, float]]()
        steps = []
        start = time.perf_counter()
        for _ in _batches(feed, race):
            before = time.perf_counter()
            if race["step_ms"]:
                time.sleep(race["step_ms"] / 1000)
            steps.append((before, time.perf_counter()))
        seconds, stats = steps[-1][1] - start, feed.stats()
    traces = {"read": reads, "decode": decodes, "compute": steps}
    return {
        "batches": len(steps),
        "records": stats["records"],
        "seconds": seconds,
        "record_bytes": stats["producers"]["bytes"] / stats["producers"]["records"],
        "wait_share": 1 - sum(end - begin for begin, end in steps) / seconds,
        "peak_memory_bytes": peak_memory(),
        "timeline": {
            name: [(begin - start, end - start) for begin, end in trace]
            for name, trace in traces.items()
        },
    }


def _batches(feed: Pipeline, race: dict[str, Any]) -> Iterator[Batch]:
    run, deadline = feed.start(ResumePoint()), time.monotonic() + race.get("seconds", math.inf)
    for _ in range(race["batches"]):
        if time.monotonic() > deadline:
            return
        delivery = run.take()
        assert delivery
        yield delivery.batch


def _checksums(batch: Batch) -> bytes:
    def checksum(column: Any) -> object:
        if column.dtype.hasobject:
            return [
                crc32c(item if isinstance(item, bytes) else repr(item).encode())
                for item in column.flat
            ]
        return crc32c(byte_view(column).data)

    return repr([(name, a.shape, a.dtype.str, checksum(a)) for name, a in batch.items()]).encode()


def peak_memory() -> int:
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    result: dict[str, Any]
    try:
        result = run_lap(json.load(sys.stdin))
    except DataError as error:
        result = {
            "data_error": [error.cause, error.path, error.record, error.offset, error.feature]
        }
    except (OSError, ValueError) as error:
        result = {"error": str(error)}
    except KeyboardInterrupt:
        sys.exit(130)
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
