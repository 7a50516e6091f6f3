"""What a job costs at one and at ten times its size. Each run is a fresh process.

  shuffle      CPU of a shuffled and an unshuffled epoch, on 5,000 and 50,000 tiny shards
  mix          CPU of a Mix of 120 and 1,200 sources
  tiny-source  CPU of a Mix with a source of 10 records, and with a large one in its place
  global       Speed of shuffle="global" on 1,000 and 10,000 shards, and on 8
  resume       Bytes that one rank reads of a gzip file, resuming after 8 and 80 (Linux only)
  opens        Shards that one rank opens of 200 and 2,000, whose counts are stored

All have a limit of 256 descriptors.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prefetchd import Fixed, Loader, Mix, Writer, read_records

from .measure import in_fresh_process, parser_for, print_row, short
from .workloads import write_shards

_LABEL = {"label": Fixed("int64")}
_BATCH_SIZE = 256
_PATIENCE_SECONDS = 120

Cells = Iterator[object]


def open_loader(source: Any, **options: Any) -> Loader:
    return Loader(source, _BATCH_SIZE, features=_LABEL, **options)


def run_epoch(source: Any, state: Any = None, **options: Any) -> None:
    with open_loader(source, **options) as loader:
        if state:
            loader.load_state_dict(state)
        for _ in loader:
            pass


def epoch_cpu_seconds(source: Any, shuffle: bool) -> float:
    start = time.process_time()
    run_epoch(source, shuffle=shuffle)
    return time.process_time() - start


def mix_cpu_seconds(sources: list[str] | str, epoch_size: int | None) -> float:
    """Of equal parts of these sources, or of each file in this folder."""
    paths = sources if isinstance(sources, list) else sorted(Path(sources).glob("*.tfrecord"))
    return epoch_cpu_seconds(Mix(paths, [1] * len(paths), epoch_size=epoch_size), shuffle=True)


def global_rate(source: str, seconds: float) -> float:
    """From the first batch on, so that finding the offsets does not count."""
    with open_loader(source, shuffle="global", epochs=None) as loader:
        batches = iter(loader)
        next(batches)
        start, records = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < seconds:
            records += len(next(batches)["label"])
    return records / spent


def bytes_read_on_resume(source: str, state: Any) -> int:
    def bytes_read() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    before = bytes_read()
    run_epoch(source, state, shuffle=True, remainder="pad")
    return bytes_read() - before


def shards_opened(source: str, world_size: int) -> int:
    """It sees what Python opens, and would miss an open in C."""
    opened = set()
    sys.addaudithook(lambda event, details: event == "open" and opened.add(str(details[0])))
    run_epoch(source, shuffle=True, remainder="pad", rank=world_size // 2, world_size=world_size)
    return len(opened & set(map(str, Path(source).glob("*-of-*"))))


def measured(measure: Callable[..., float], *arguments: Any) -> float:
    request = json.dumps([measure.__name__, arguments], default=str)
    return in_fresh_process("benchmarks.growth", "--measure", request, seconds=_PATIENCE_SECONDS)


def shuffle_on_tiny_shards(folder: Path, shards: int) -> Cells:
    source = write_shards(folder / "data", shards, 4)
    yield f"{(plain := measured(epoch_cpu_seconds, source, False)):.2f}"
    yield f"{(shuffled := measured(epoch_cpu_seconds, source, True)):.2f}"
    yield f"{shuffled / plain:.2f}"


def mix_of_many(folder: Path, sources: int) -> Cells:
    seconds = measured(mix_cpu_seconds, write_shards(folder / "data", sources, 100), None)
    yield f"{seconds:.2f}"
    yield f"{1000 * seconds / sources:.2f}"


def mix_with_tiny_source(folder: Path, records: int) -> Cells:
    large = write_shards(folder / "large", 1, records)
    tiny = write_shards(folder / "tiny", 1, 10)
    len(open_loader(large))  # counts it once, for both runs
    yield f"{(usual := measured(mix_cpu_seconds, [large, large], records)):.2f}"
    yield f"{(with_tiny := measured(mix_cpu_seconds, [large, tiny], records)):.2f}"
    yield f"{with_tiny / usual:.2f}"


def global_on_many_shards(folder: Path, shards: int) -> Cells:
    few = write_shards(folder / "few", 8, shards * 200 // 8, padding=100)
    many = write_shards(folder / "many", shards, 200, padding=100)
    yield short(on_few := measured(global_rate, few, 3))
    yield short(on_many := measured(global_rate, many, 3))
    yield f"{on_many / on_few:.0%}"


def elastic_resume_of_gzip(folder: Path, old_ranks: int) -> Cells:
    rng = np.random.default_rng(0)
    with Writer(path := folder / "data.tfrecord.gz", "gzip") as writer:
        for label in range(old_ranks * 20 * _BATCH_SIZE):
            writer.write({"label": label, "padding": rng.bytes(200)})
    with open_loader(path, shuffle=True, remainder="pad", rank=0, world_size=old_ranks) as loader:
        next(iter(loader))
        state = loader.state_dict()
    yield f"{(size := path.stat().st_size) / 1e6:.1f}"
    yield f"{(read := measured(bytes_read_on_resume, path, state)) / 1e6:.1f}"
    yield f"{read / size:.1f}"


def opens_of_one_rank(folder: Path, shards: int) -> Cells:
    """The ranks grow with the shards, so that each one's share stays ten of them."""
    [sample] = write_shards(folder / "sample", 1, 20, padding=1000).iterdir()
    with Writer(folder / "data" / "train", shard_bytes=sample.stat().st_size) as writer:
        for payload in list(read_records(sample)) * shards:
            writer.write(payload)
    assert len(writer.paths) == shards
    yield (world_size := max(2, shards // 10))
    yield measured(shards_opened, folder / "data", world_size)


class Part(NamedTuple):
    cells: Callable[[Path, int], Cells]
    size: int
    headings: tuple[str, ...]


PARTS = {
    "shuffle": Part(
        shuffle_on_tiny_shards, 5000, ("shards", "unshuffled, CPU s", "shuffled, CPU s", "ratio")
    ),
    "mix": Part(mix_of_many, 120, ("sources", "CPU s", "CPU ms a source")),
    "tiny-source": Part(
        mix_with_tiny_source, 100_000, ("records", "both large, CPU s", "one tiny, CPU s", "ratio")
    ),
    "global": Part(
        global_on_many_shards, 1000, ("shards", "records/s on 8", "records/s on these", "share")
    ),
    "resume": Part(elastic_resume_of_gzip, 8, ("old ranks", "MB of gzip", "MB read", "ratio")),
    "opens": Part(opens_of_one_rank, 200, ("shards", "ranks", "shards that one opens")),
}


def print_part(part: Part, scale: float, scratch: Path) -> None:
    print_row(*part.headings, is_header=True)
    smaller = max(1, round(part.size * scale))
    for size in (smaller, 10 * smaller):
        cells: list[object] = [f"{size:,}"]
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            os.environ["PREFETCHD_CACHE_DIR"] = f"{folder}/cache"
            try:
                cells.extend(part.cells(Path(folder), size))
            except subprocess.TimeoutExpired:
                cells.append(f"over {_PATIENCE_SECONDS} s")
            except RuntimeError as failure:
                cells.append(str(failure).splitlines()[-1])
        print_row(*cells, *["-"] * (len(part.headings) - len(cells)))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--measure", help="one measurement, for this script's own use")
    given = parser.parse_args()
    if given.measure:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        name, arguments = json.loads(given.measure)
        print(json.dumps(globals()[name](*arguments)))
        return
    given.data.mkdir(parents=True, exist_ok=True)
    for name in given.parts:
        print_part(PARTS[name], given.scale, given.data)
        print()


if __name__ == "__main__":
    main()
