"""What the sidecar costs: throughput, the trainer's CPU for a batch, and the CPU of sharing."""

import contextlib
import importlib.util
import itertools
import json
import mmap
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import prefetchd
from prefetchd.codec.spec_dicts import to_dicts

from . import workloads
from .measure import parser_for, print_row, short

THROUGHPUT_WORKLOADS = ("cifar", "raw", "jpeg", "tabular")
ROUNDS, PAIRS = 7, 15
WARM_UP_SECONDS, ROUND_SECONDS = 0.2, 0.5
STEP_SECONDS, WARM_UP_STEPS, STEPS = 0.02, 300, 192


class Sidecar(NamedTuple):
    socket: str
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps("endless" if value is None else value)


@contextlib.contextmanager
def serving(streams: dict[str, dict[str, Any]]) -> Iterator[Sidecar]:
    """A sidecar whose streams have these Loader arguments."""
    dicts = {name: s | {"features": to_dicts(s["features"])} for name, s in streams.items()}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "sidecar.toml")
        config.write_text(f'socket = "s.sock"\nstreams = {toml(dicts)}\n')
        command = [sys.executable, "-m", "prefetchd", "serve", "--quiet", str(config)]
        with subprocess.Popen(command) as process:
            try:
                yield Sidecar(f"{folder}/s.sock", process.pid)
            finally:
                process.terminate()


def arguments_for(name: str, data: Path) -> dict[str, Any]:
    workload = workloads.WORKLOADS[name]
    return {
        "source": workloads.write(name, data.resolve()),
        "batch_size": workload.batch_size,
        "features": workload.features(),
        "shuffle": True,
        "shuffle_buffer": workload.shuffle_buffer,
        "epochs": None,
    }


def records_per_second(loader: Iterable[Any]) -> float:
    """Within one `for`, whose end stops the prefetching."""
    batches = iter(loader)
    for seconds in (WARM_UP_SECONDS, ROUND_SECONDS):
        next(batches)
        records, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            records += len(next(batches)["label"])
    return records / elapsed


def throughput(data: Path, names: Iterable[str] = THROUGHPUT_WORKLOADS) -> None:
    print_row("records/s", "In process", "Sidecar", "Share", "Quartiles", is_header=True)
    for name in names:
        arguments = arguments_for(name, data)
        with (
            serving({name: arguments}) as sidecar,
            prefetchd.connect(sidecar.socket, name) as client,
            prefetchd.Loader(**arguments) as loader,
        ):
            rounds = [
                (records_per_second(client), records_per_second(loader)) for _ in range(PAIRS)
            ]
        served, local = map(statistics.median, zip(*rounds, strict=True))
        low, share, high = statistics.quantiles(pair[0] / pair[1] for pair in rounds)
        spread = f"{low:.0%} to {high:.0%}"
        print_row(name, short(local), short(served), f"{share:.0%}", spread)


def microseconds_a_batch(loader: Iterable[Any], reads_pages: bool) -> float:
    """This process's mean CPU time to drop one batch and get the next, between slow steps."""
    batches, seconds = iter(loader), 0.0
    for step in range(-WARM_UP_STEPS, STEPS):
        time.sleep(STEP_SECONDS if step >= -10 else STEP_SECONDS / 10)
        time.process_time()  # the first reading after a sleep is slow itself
        started = time.process_time()
        batch = next(batches)
        if reads_pages:
            np.asarray(batch["image"]).reshape(-1)[:: mmap.PAGESIZE].max()
        seconds += (time.process_time() - started) * (step >= 0)
    return seconds / STEPS * 1e6


def through_torch(arguments: dict[str, Any]) -> Iterable[Any]:
    """The same batches, made in a worker process of torch's DataLoader."""
    from torch.utils import data

    class Batches(data.IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            return iter(prefetchd.Loader(**arguments))

    return data.DataLoader(Batches(), None, num_workers=1, multiprocessing_context="fork")


def receiving(data: Path) -> None:
    print_row(
        "Trainer's CPU, µs a batch", "Workload", "Received", "Every page read", is_header=True
    )
    fresh = ({"image": np.empty(1)} for _ in itertools.count())
    print_row("A generator of empty arrays", "-", f"{microseconds_a_batch(fresh, False):,.0f}", "-")
    titles = {"own": "A stream of its own", "shared": "A shared stream"}
    for name in ("cifar", "raw"):
        arguments = arguments_for(name, data)
        rows: dict[str, list[float]] = {}
        with serving({"own": arguments, "shared": arguments | {"clients": 2}}) as sidecar:
            for stream, reads_pages in itertools.product(("own", "shared"), (False, True)):
                with prefetchd.connect(sidecar.socket, stream) as loader:
                    if stream == "shared":  # the second comes and goes, to leave the cores free
                        prefetchd.connect(sidecar.socket, stream).__enter__().close()
                    cost = microseconds_a_batch(loader, reads_pages)
                rows.setdefault(titles[stream], []).append(cost)
        if importlib.util.find_spec("torch"):
            costs = [microseconds_a_batch(through_torch(arguments), r) for r in (False, True)]
            rows["torch's `DataLoader`"] = costs
        for way, (received, read) in rows.items():
            print_row(way, name, f"{received:,.0f}", f"{read:,.0f}")


def take_an_epoch(socket: str, stream: str) -> int:
    with prefetchd.connect(socket, stream) as loader:
        return sum(len(batch["label"]) for batch in loader)


def sharing(data: Path) -> None:
    arguments = arguments_for("jpeg", data) | {"epochs": 1}
    streams = {str(clients): arguments | {"clients": clients} for clients in (1, 4)}
    with serving(streams) as sidecar, multiprocessing.get_context("spawn").Pool(4) as pool:

        def cpu_seconds(clients: int) -> float:
            before = sidecar.cpu_seconds()
            counts = pool.starmap(take_an_epoch, [(sidecar.socket, str(clients))] * clients, 1)
            assert counts == [workloads.WORKLOADS["jpeg"].records] * clients
            return sidecar.cpu_seconds() - before

        cpu_seconds(4)
        rounds = [(cpu_seconds(1), cpu_seconds(4)) for _ in range(ROUNDS)]
    one, four = map(statistics.median, zip(*rounds, strict=True))
    print_row("Sidecar's CPU for an epoch", "One trainer", "Four trainers", is_header=True)
    print_row("jpeg", f"{one:.2f} s", f"{four:.2f} s")


def main() -> None:
    parts = {part.__name__: part for part in (throughput, receiving, sharing)}
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--workload", choices=THROUGHPUT_WORKLOADS, help="only its throughput")
    arguments = parser.parse_args()
    if arguments.workload:
        throughput(arguments.data, [arguments.workload])
        return
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data)
        print()


if __name__ == "__main__":
    main()
