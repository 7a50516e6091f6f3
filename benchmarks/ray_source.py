"""prefetchd's Ray Data source against `ray.data.read_tfrecords`, on one local Ray cluster."""

import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import prefetchd
from prefetchd.codec import framing

from . import workloads
from .local_ray import local_ray
from .measure import parser_for, print_row, short

GOAL = 5
TABULAR = workloads.WORKLOADS["tabular"]


def rate(read: Callable[[list[str]], Any], paths: list[str], records: int) -> float:
    """Records a second, from naming the files until the driver has them all as NumPy batches."""
    width, labels = len(TABULAR.features()), []
    started = time.perf_counter()
    for batch in read(paths).iter_batches(batch_size=TABULAR.batch_size, batch_format="numpy"):
        if len(batch) != width:
            sys.exit(f"wrong columns: {sorted(batch)}")
        labels.append(batch["label"])
    seconds = time.perf_counter() - started
    if not len(np.unique(np.concatenate(labels))) == sum(map(len, labels)) == records:
        sys.exit("records were lost or repeated")
    return records / seconds


def starts(paths: list[str], count: int, folder: Path) -> list[str]:
    """The first `count` records of each file, with no metadata to help either reader."""
    folder.mkdir()
    copies = [folder / Path(path).name for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        records = itertools.islice(prefetchd.read_records(path), count)
        copy.write_bytes(b"".join(map(framing.frame, records)))
    return list(map(str, copies))


def main() -> None:
    parser = parser_for(__doc__)
    # Ray's reader needs minutes for the whole workload. Less favours it, by the fixed costs.
    parser.add_argument("--records", type=int, default=8000, help="in the comparison")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    whole = list(map(os.path.abspath, workloads.write("tabular", args.data)))
    each = min(args.records, TABULAR.records) // len(whole)
    records = each * len(whole)
    with local_ray() as ray, tempfile.TemporaryDirectory() as scratch:
        from prefetchd.integrations.ray import read_tfrecords

        readers = {"prefetchd": read_tfrecords, "ray.data.read_tfrecords": ray.data.read_tfrecords}
        # So that no timed run pays for starting the workers, or for their imports.
        few, paths = starts(whole, 100, Path(scratch, "a")), starts(whole, each, Path(scratch, "b"))
        for read in readers.values():
            rate(read, few, 100 * len(few))
        rates: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(args.runs):
            for name, read in readers.items():
                rates[name].append(rate(read, paths, records))
                print(f"{name}: {rates[name][-1]:,.0f} records/s", file=sys.stderr)
        on_whole = [rate(read_tfrecords, whole, TABULAR.records) for _ in range(args.runs)]
        cpus = ray.cluster_resources()["CPU"]
        print(f"Ray {ray.__version__} on {cpus:.0f} CPUs", file=sys.stderr)
    ours, theirs = map(statistics.median, rates.values())
    print_row("Reader", "Records", "records/s", "x Ray's", is_header=True)
    print_row("`ray.data.read_tfrecords`", f"{records:,}", short(theirs), "1.0")
    print_row("prefetchd", f"{records:,}", short(ours), f"{ours / theirs:.1f}")
    print_row("prefetchd", f"{TABULAR.records:,}", short(statistics.median(on_whole)), "-")
    if ours < GOAL * theirs:
        sys.exit(f"prefetchd is under {GOAL}x Ray's own reader")


if __name__ == "__main__":
    main()
