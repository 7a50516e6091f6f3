"""How long a slower step waits for its batches, and how long the caller's event loop is held."""

import asyncio
import time
from collections.abc import Callable

import numpy as np

import prefetchd

from .measure import parser_for, print_row
from .workloads import WORKLOADS, write

_STEP_SECONDS, _STEPS = 0.05, 100


def endless(name: str, paths: list[str]) -> prefetchd.Loader:
    workload = WORKLOADS[name]
    return prefetchd.Loader(
        paths, workload.batch_size, features=workload.features(), shuffle=True, epochs=None
    )


def pure_python(seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


def wait_share(loader: prefetchd.Loader, step: Callable[[float], None]) -> float:
    """From the first batch on."""
    with loader:
        next(batches := iter(loader))
        waited, start = 0.0, time.perf_counter()
        for _ in range(_STEPS):
            step(_STEP_SECONDS)
            asked = time.perf_counter()
            next(batches)
            waited += time.perf_counter() - asked
        return waited / (time.perf_counter() - start)


async def loop_delay(loader: prefetchd.Loader) -> float:
    """The 99th percentile of a 1 ms timer's lateness, while batches are taken flat out."""
    delays = []

    async def tick() -> None:
        while True:
            due = time.perf_counter() + 0.001
            await asyncio.sleep(0.001)
            delays.append(time.perf_counter() - due)

    ticker = asyncio.create_task(tick())
    async with loader:
        async for _ in loader:
            if len(delays) > 2000:
                break
    ticker.cancel()
    return float(np.percentile(delays, 99))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:6])
    given = parser.parse_args()
    header = ("A sleeping step waits", "A pure Python step waits", "Event loop delay, p99")
    print_row("Workload", *header, is_header=True)
    for name in given.workloads:
        paths = write(name, given.data)
        shares = [wait_share(endless(name, paths), step) for step in (time.sleep, pure_python)]
        held = asyncio.run(loop_delay(endless(name, paths)))
        print_row(name, *(f"{share:.2%}" for share in shares), f"{1000 * held:.1f} ms")


if __name__ == "__main__":
    main()
