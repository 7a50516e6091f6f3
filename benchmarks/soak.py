"""Loaders and a sidecar run for a long time, while clients come, go and are killed.

usage: python -m benchmarks.soak [--minutes N]

Every batch is checked. It exits with 1 unless memory, threads and descriptors stay level, both
here and in the sidecar. It is paced to use little CPU, and needs Linux's /proc.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import prefetchd
from prefetchd import Fixed, Ragged, Raw

from .sidecar import serving

RECORDS, PIXELS = 2000, 4096
STEP_SECONDS, ROUND_SECONDS = 0.04, 3.0
# For each measure: its unit, and by how much its median may rise.
LEEWAY = {"memory": ("MB", 10.0), "threads": ("", 1), "descriptors": ("", 2)}


def write_data(folder: Path) -> dict[str, Any]:
    """Returns the Loader's arguments."""
    with prefetchd.Writer(folder / "soak.tfrecord", shard_bytes=1 << 20) as writer:
        for n in range(RECORDS):
            image = bytes([n % 251]) * PIXELS
            writer.write({"id": n, "image": image, "name": str(n), "ids": np.full(n % 40, n)})
    features = {
        "id": Fixed("int64"),
        "image": Raw("uint8", PIXELS),
        "name": Fixed("bytes"),
        "ids": Ragged("int64"),
    }
    return {"source": str(folder), "batch_size": 16, "features": features, "shuffle": True}


def check(batch: dict[str, Any]) -> None:
    ids = batch["id"]
    assert (batch["image"] == ids[:, None] % 251).all()
    assert list(map(int, batch["name"])) == ids.tolist()
    assert np.array_equal(batch["ids"], ids.repeat(ids % 40))


def copied(batch: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """A transform for `processes=`, whose new array has to be sent back."""
    return batch | {"image": batch["image"].copy()}


def stay(loader: Any, done: threading.Event, breaks: bool) -> int:
    """Takes epochs until `done`, and returns the number of batches."""
    rng, batches = random.Random(0), 0
    with loader:
        while not done.is_set():
            ids, steps = [], rng.choice([None, 3, 40]) if breaks else None
            for batch in itertools.islice(loader, steps):
                time.sleep(STEP_SECONDS)
                check(batch)
                ids += batch["id"].tolist()
                batches += 1
            assert steps or sorted(ids) == list(range(RECORDS))
    return batches


def visit(make: Callable[[], Any], rng: random.Random) -> None:
    """Takes some batches, and leaves in one of several ways while it holds them."""

    async def take_async(count: int) -> list[Any]:
        async with make() as loader:
            batches = aiter(loader)
            return [batch for _ in range(count) if (batch := await anext(batches, None))]

    count, way = rng.randrange(50), rng.randrange(3)
    if way == 0:
        held = asyncio.run(take_async(count))
    elif way == 1:
        held = list(itertools.islice(make(), count))  # never closed
    else:
        with make() as loader:
            held = list(itertools.islice(loader, count))
    time.sleep(10 * STEP_SECONDS)
    for batch in held:
        check(batch)


def visit_sidecar(socket: str, stream: str, seed: int) -> None:
    warnings.filterwarnings("ignore", ".*late")
    visit(lambda: prefetchd.connect(socket, stream), random.Random(seed))


def measure(pid: int) -> dict[str, float]:
    root = Path(f"/proc/{pid}")
    pages = int((root / "statm").read_text().split()[1])
    return {
        "memory": pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
        "threads": len(os.listdir(root / "task")),
        "descriptors": len(os.listdir(root / "fd")),
    }


def one_round(arguments: dict[str, Any], socket: str, rng: random.Random) -> int:
    """Returns how many of the visiting processes were killed."""
    spawner = multiprocessing.get_context("forkserver")
    spawner.set_forkserver_preload(["benchmarks.sidecar", "prefetchd.sidecar.client.loader"])
    visitors = [
        spawner.Process(target=visit_sidecar, args=(socket, stream, rng.getrandbits(32)))
        for stream in ("own", "shared", "shared")
    ]
    for visitor in visitors:
        visitor.start()
    time.sleep(rng.random() * 0.3)
    rng.choice(visitors).kill()
    strategy = rng.choice(["serial", "memory_queue", "file_queue"])
    visit(lambda: prefetchd.Loader(**arguments, strategy=strategy), rng)
    visit(lambda: prefetchd.Loader(**arguments, transform=copied, processes=1), rng)
    visit(lambda: prefetchd.connect(socket, "own"), rng)
    codes = []
    for visitor in visitors:
        visitor.join(60)
        codes.append(visitor.exitcode)
        assert visitor.exitcode in (0, -signal.SIGKILL), "a visitor failed or hung"
        visitor.close()
    return codes.count(-signal.SIGKILL)


def is_level(samples: dict[str, list[dict[str, float]]]) -> bool:
    """Prints each quarter's median. The first is the warm-up, so the last is held to the second."""
    print("| process | measure | 1st quarter | 2nd | 3rd | 4th | level |\n" + "|---" * 7 + "|")
    verdicts = []
    for (process, rows), name in itertools.product(samples.items(), LEEWAY):
        unit, leeway = LEEWAY[name]
        quarters = np.array_split([row[name] for row in rows], 4)
        medians = list(map(statistics.median, quarters))
        verdicts.append(medians[3] <= medians[1] + leeway)
        shown = " | ".join(f"{median:.0f} {unit}".strip() for median in medians)
        print(f"| {process} | {name} | {shown} | {'yes' if verdicts[-1] else 'NO'} |")
    return all(verdicts)


def soak(folder: Path, seconds: float) -> bool:
    arguments, rng, done = write_data(folder), random.Random(0), threading.Event()
    streams = {"own": arguments, "shared": arguments | {"clients": 2}}
    with serving(streams) as sidecar, ThreadPoolExecutor(5) as pool:
        in_processes = prefetchd.Loader(**arguments, transform=copied, processes=2)
        residents = [
            pool.submit(stay, in_processes, done, breaks=True),
            pool.submit(stay, prefetchd.Loader(**arguments), done, breaks=True),
            pool.submit(stay, prefetchd.connect(sidecar.socket, "own"), done, breaks=True),
        ]
        for breaks in (False, True):
            loader = prefetchd.connect(sidecar.socket, "shared").__enter__()
            residents.append(pool.submit(stay, loader, done, breaks))
        pids = {"trainer": os.getpid(), "sidecar": sidecar.pid}
        samples: dict[str, list[dict[str, float]]] = {process: [] for process in pids}
        rounds = kills = 0
        started = time.monotonic()
        try:
            while time.monotonic() < started + seconds or rounds < 4:
                if any(resident.done() for resident in residents):
                    break
                kills += one_round(arguments, sidecar.socket, rng)
                rounds += 1
                time.sleep(max(0.5, started + rounds * ROUND_SECONDS - time.monotonic()))
                for process, pid in pids.items():
                    samples[process].append(measure(pid))
        finally:
            done.set()
        batches = sum(resident.result(60) for resident in residents)
    print(
        f"{(time.monotonic() - started) / 60:.1f} minutes: {batches:,} batches to five residents, "
        f"{2 * rounds:,} visiting loaders, {4 * rounds:,} visiting clients ({kills:,} killed)"
    )
    return is_level(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=15)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if soak(Path(folder), 60 * minutes) else 1)


if __name__ == "__main__":
    main()
