"""prefetchd's Ray Data source against `ray.data.read_tfrecords`, on one local Ray cluster."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import workloads
from .local_ray import local_ray

GOAL = 5
TABULAR = workloads.WORKLOADS["tabular"]


def timed(read: Callable[[list[str]], Any], paths: list[str], records: int) -> float:
    """Seconds from naming the files until every row has reached the driver as NumPy batches."""
    columns, labels = TABULAR.features().keys(), []
    started = time.perf_counter()
    for batch in read(paths).iter_batches(batch_size=TABULAR.batch_size, batch_format="numpy"):
        if len(batch) != len(columns):
            sys.exit(f"wrong columns: {sorted(batch)}")
        labels.append(batch["label"])
    seconds = time.perf_counter() - started
    if not np.array_equal(np.sort(np.concatenate(labels)), np.arange(records)):
        sys.exit("records were lost or repeated")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=workloads.DEFAULT_ROOT)
    parser.add_argument("--shards", type=int, default=workloads.SHARDS, help="how many to read")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    paths = list(map(os.path.abspath, workloads.write("tabular", args.data)))[: args.shards]
    records = TABULAR.records // workloads.SHARDS * len(paths)
    with local_ray() as ray:
        from prefetchd.integrations.ray import read_tfrecords

        readers = {"prefetchd": read_tfrecords, "ray.data.read_tfrecords": ray.data.read_tfrecords}
        # So that no timed run pays for starting the workers, or for their imports.
        cpus = int(ray.cluster_resources()["CPU"])
        for read in readers.values():
            read(paths[:cpus]).materialize()
        rates: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(args.runs):
            for name, read in readers.items():
                rates[name].append(records / timed(read, paths, records))
        print(f"tabular, {records:,} records; Ray {ray.__version__} on {cpus} CPUs")
    for name, runs in rates.items():
        spread = f"{min(runs):,.0f} to {max(runs):,.0f}"
        print(f"{name:24} {statistics.median(runs):10,.0f} records/s  ({spread})")
    ours, theirs = map(statistics.median, rates.values())
    print(f"ratio {ours / theirs:.1f}x (goal: {GOAL}x)")
    sys.exit(ours < GOAL * theirs)


if __name__ == "__main__":
    main()
