"""How long `inspect` and `verify` take, and what `compare` finds on two workloads."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .measure import PROJECT, parser_for, print_row
from .workloads import write

_LINKS = 10_000
_COMPARISONS = {
    "tabular": "--batch-size 16384 --batches 150",
    "cifar": "--batch-size 1024 --latency-ms 20",
}


def output_of(*arguments: object) -> bytes:
    command = [sys.executable, "-m", "prefetchd", *map(str, arguments)]
    return subprocess.check_output(command, cwd=PROJECT)


def median_seconds(runs: int, *arguments: object) -> str:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        output_of(*arguments)
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times):.2f}"


def time_commands(data: Path, runs: int) -> None:
    print_row("Command", "Data", "Seconds", is_header=True)
    shard = write("raw", data)[0]
    with tempfile.TemporaryDirectory(dir=data) as folder:
        for number in range(_LINKS):
            os.link(shard, f"{folder}/{number:05}.tfrecord")
        size = f"{_LINKS:,} shards, {_LINKS * os.path.getsize(shard) / 1e12:.1f} TB"
        print_row("`inspect`", size, median_seconds(runs, "inspect", folder))
    for name in ("raw", "tabular", "gzip"):
        size = f"`{name}`, {sum(map(os.path.getsize, write(name, data))) / 1e6:,.0f} MB"
        print_row("`verify`", size, median_seconds(runs, "verify", data / name))


def compare_strategies(data: Path) -> None:
    waits = "`serial` waits", "`file_queue` waits"
    speedups = "`memory_queue`, x `serial`", "`file_queue`, x `serial`"
    print_row("`prefetchd compare` on", "Step", *waits, *speedups, is_header=True)
    for name, options in _COMPARISONS.items():
        write(name, data)
        report = json.loads(output_of("compare", data / name, *options.split(), "--json"))
        serial, memory_queue, file_queue = report["strategies"]
        print_row(
            f"`{name} {options}`",
            f"{report['step_ms']:.1f} ms",
            *(f"{run['wait_share']:.1%}" for run in (serial, file_queue)),
            *(f"{run['speed_up']:.2f}" for run in (memory_queue, file_queue)),
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=5, help="of each command that is timed")
    given = parser.parse_args()
    time_commands(given.data, given.runs)
    print()
    compare_strategies(given.data)


if __name__ == "__main__":
    main()
