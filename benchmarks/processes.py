"""A transform in pure Python: in threads, with `processes=`, and under torch's DataLoader.

DataLoader is given every advantage: its records are in memory and decoded, its workers persist, and
each takes a whole batch at a time. It is left out if torch is not installed.
"""

import argparse
import importlib.util
import json
import os
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import prefetchd

from .measure import in_fresh_process, parser_for, print_row, short
from .workloads import WORKLOADS, write

# The batches of an epoch, and the rectangles that are erased from each image.
CASES = {"cifar": (150, 40), "raw": (100, 200)}
SETUPS = "threads", "processes", "DataLoader"


class Erase:
    """Blanks random rectangles pixel by pixel. It notes its process's CPU time in each batch."""

    def __init__(self, rectangles: int) -> None:
        self._rectangles = rectangles

    def __call__(self, batch: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        images = batch["image"]
        side = images.shape[1]
        corners = rng.integers(0, side - 4, (len(images), self._rectangles, 2)).tolist()
        for image, own_corners in zip(images, corners, strict=True):
            values = image.reshape(-1).data
            for top, left in own_corners:
                for y in range(top, top + 4):
                    for at in range((y * side + left) * 3, (y * side + left + 4) * 3):
                        values[at] = 0
        return batch | {"process": os.getpid(), "cpu_seconds": time.process_time()}


class InMemory:
    """A map-style dataset whose items are batches."""

    def __init__(self, columns: dict[str, Any], batch_size: int, transform: Erase) -> None:
        self._columns = columns
        self._batch_size = batch_size
        self._transform = transform

    def __len__(self) -> int:
        return len(self._columns["label"]) // self._batch_size

    def __getitem__(self, step: int) -> dict[str, Any]:
        rows = slice(step * self._batch_size, (step + 1) * self._batch_size)
        batch = {name: column[rows].copy() for name, column in self._columns.items()}
        return self._transform(batch, np.random.default_rng(step))


def batches_of(setup: str, name: str, data: Path, processes: int, steps: int) -> Iterable[Any]:
    workload, transform = WORKLOADS[name], Erase(CASES[name][1])
    size, features = workload.batch_size, workload.features()
    source = prefetchd.Subset(write(name, data), slice(steps * size))
    if setup == "DataLoader":
        import torch

        dataset = InMemory(prefetchd.read_columns(source, features), size, transform)
        return torch.utils.data.DataLoader(
            dataset, batch_size=None, num_workers=processes, persistent_workers=True
        )
    processes *= setup == "processes"
    return prefetchd.Loader(
        source, size, features=features, transform=transform, processes=processes
    )


def measure(batches: Iterable[Any], epochs: int) -> dict[str, float]:
    """The first epoch starts the processes, gives the checksum, and is not timed."""
    checksum, before = 0, {}
    for batch in batches:
        checksum = zlib.crc32(np.asarray(batch["image"]), checksum)
        before[batch["process"]] = batch["cpu_seconds"]
    after, best, steps, own_before = dict(before), 0.0, 0, time.process_time()
    for _ in range(epochs):
        started, records = time.perf_counter(), 0
        for batch in batches:
            after[batch["process"]] = batch["cpu_seconds"]
            records += len(batch["label"])
            steps += 1
        best = max(best, records / (time.perf_counter() - started))
    own = time.process_time() - own_before
    others = sum(after[pid] - before.get(pid, 0) for pid in after.keys() - {os.getpid()})
    return {"rate": best, "own": own / steps, "others": others / steps, "checksum": checksum}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--processes", type=int, default=2, help="and DataLoader's workers")
    parser.add_argument("--epochs", type=int, default=4, help="that are timed; the best counts")
    parser.add_argument("--one", choices=SETUPS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        [name] = given.workloads
        batches = batches_of(given.one, name, given.data, given.processes, CASES[name][0])
        print(json.dumps(measure(batches, given.epochs)))
        return
    setups = SETUPS if importlib.util.find_spec("torch") else SETUPS[:2]
    cpu = "CPU ms a batch, trainer", "CPU ms a batch, other processes"
    print_row("Workload", "Transform in", "records/s", "x threads", *cpu, is_header=True)
    shared = f"--data={given.data}", f"--processes={given.processes}", f"--epochs={given.epochs}"
    for name in given.workloads:
        write(name, given.data)
        found = {}
        for setup in setups:
            chosen = f"--one={setup}", f"--workloads={name}"
            run = found[setup] = in_fresh_process("benchmarks.processes", *chosen, *shared)
            ratio = run["rate"] / found["threads"]["rate"]
            milliseconds = (f"{run[whose] * 1e3:.1f}" for whose in ("own", "others"))
            print_row(name, setup, short(run["rate"]), f"{ratio:.2f}", *milliseconds)
        if found["processes"]["checksum"] != found["threads"]["checksum"]:
            raise RuntimeError(f"the processes gave other batches than the threads on {name}")


if __name__ == "__main__":
    main()
