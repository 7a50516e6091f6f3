"""Ten times the data or the shards, a cold page cache, and a global shuffle of huge data sets."""

import json
import os
import resource
import tempfile
import time
from pathlib import Path

import prefetchd

from .measure import in_fresh_process, parser_for, peak_memory, print_row, short
from .workloads import WORKLOADS, write, write_shards

_LABEL = {"label": prefetchd.Fixed("int64")}


def read(folder: str, mode: str) -> dict[str, float]:
    """A whole shuffled epoch, or the start of a globally shuffled one, with few descriptors."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    shuffle = "global" if mode == "global" else True
    start, first = time.perf_counter(), 0.0
    with prefetchd.Loader(folder, 256, features=_LABEL, shuffle=shuffle) as loader:
        for _ in loader:
            first = first or time.perf_counter() - start
            if mode == "global" and time.perf_counter() - start > 5:
                break
    rate = loader.stats()["records_per_second"]
    return {
        "seconds": time.perf_counter() - start,
        "first": first,
        "rate": rate,
        "peak": peak_memory(),
    }


def best_of_three(folder: Path) -> dict[str, float]:
    runs = [in_fresh_process("benchmarks.scaling", "--read", folder, "epoch") for _ in range(3)]
    return min(runs, key=lambda run: run["seconds"])


def ten_times(scratch: Path) -> None:
    print_row("Ten times the", "Time", "Peak MB", is_header=True)
    cases = {
        "data (0.3 to 3 GB, in 8 shards)": ((8, 36_000), (8, 360_000)),
        "shards (1,000 to 10,000, of 200 kB)": ((1000, 190), (10_000, 190)),
    }
    for name, shapes in cases.items():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            small, large = (
                best_of_three(write_shards(Path(folder, str(at)), *shape, padding=1000))
                for at, shape in enumerate(shapes)
            )
        peaks = f"{small['peak'] / 1e6:.0f} to {large['peak'] / 1e6:.0f}"
        print_row(name, f"{large['seconds'] / small['seconds']:.1f}x", peaks)


def huge_global_shuffles(scratch: Path) -> None:
    print_row('`shuffle="global"`', "First batch", "records/s", "Peak MB", is_header=True)
    cases = {
        "100 million records in 100 shards": (100, 1_000_000),
        "10 million records in 10,000 shards": (10_000, 1000),
    }
    for name, shape in cases.items():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            os.environ["PREFETCHD_CACHE_DIR"] = f"{folder}/cache"
            data = write_shards(Path(folder, "data"), *shape, padding=0)
            len(prefetchd.Loader(data, 1))  # finds the offsets
            run = in_fresh_process("benchmarks.scaling", "--read", data, "global")
        print_row(name, f"{run['first']:.2f} s", short(run["rate"]), f"{run['peak'] / 1e6:.0f}")


def cold_cache(root: Path) -> None:
    def evict(paths: list[str]) -> None:
        for path in paths:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    print_row("Cold page cache", "records/s", "MB/s", "MB/s of a plain read", is_header=True)
    for name in ("tabular", "cifar", "raw"):
        workload, paths = WORKLOADS[name], write(name, root)
        megabytes, block = sum(map(os.path.getsize, paths)) / 1e6, bytearray(2 << 20)
        evict(paths)
        start = time.perf_counter()
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(block):
                    pass
        plain = time.perf_counter() - start
        evict(paths)
        start = time.perf_counter()
        for _ in prefetchd.Loader(
            paths, workload.batch_size, features=workload.features(), shuffle=True
        ):
            pass
        ours = time.perf_counter() - start
        print_row(name, *map(short, (workload.records / ours, megabytes / ours, megabytes / plain)))


def main() -> None:
    parts = {"ten-times": ten_times, "global": huge_global_shuffles, "cold": cold_cache}
    parser = parser_for(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--read", nargs=2, help="one measurement, for this script's own use")
    given = parser.parse_args()
    if given.read:
        print(json.dumps(read(*given.read)))
        return
    given.data.mkdir(parents=True, exist_ok=True)
    for name in given.parts:
        parts[name](given.data)
        print()


if __name__ == "__main__":
    main()
