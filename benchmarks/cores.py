"""Records a second on one core, and on twice as many each time, up to all. Linux only.

Each run is a fresh process that is confined to so many CPUs, and chooses its own threads. Two
hardware threads of one core count as two, and a core's second thread is used last.
"""

import math
import os
from pathlib import Path

from prefetchd.machine import usable_cores

from .loaders import LOADERS
from .measure import in_fresh_process, parser_for, print_row, short
from .workloads import WORKLOADS, write


def is_second_thread(cpu: int) -> bool:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.exists() and int(siblings.read_text().replace("-", ",").split(",")[0]) != cpu


def rate_on(cores: int, loader: str, name: str, data: Path) -> float:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(sorted(allowed), key=is_second_thread)[:cores])
    try:
        return in_fresh_process("benchmarks.loaders", loader, name, data)["rate"]
    finally:
        os.sched_setaffinity(0, allowed)


def main() -> None:
    most = usable_cores()
    doubling = sorted({most, *(2**power for power in range(most.bit_length()))})
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:6])
    parser.add_argument("--loader", choices=LOADERS, default="prefetchd")
    parser.add_argument("--cores", nargs="+", type=int, default=doubling, metavar="N")
    given = parser.parse_args()
    if not hasattr(os, "sched_setaffinity"):
        parser.error("this system cannot confine a process to some of its cores")
    if not all(1 <= cores <= most for cores in given.cores):
        parser.error(f"--cores must be from 1 to {most}")
    print_row("records/s on so many cores", *given.cores, "last / first", is_header=True)
    for name in given.workloads:
        write(name, given.data)
        rates = [rate_on(cores, given.loader, name, given.data) for cores in given.cores]
        if not any(map(math.isnan, rates)):
            print_row(name, *map(short, rates), f"{rates[-1] / rates[0]:.2f}")


if __name__ == "__main__":
    main()
