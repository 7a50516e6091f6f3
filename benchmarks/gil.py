"""The share of the time in which prefetchd holds the GIL, while it runs flat out.

No number of cores can take a loader past its rate divided by this share. It needs py-spy, and
leave to trace a child process (root on macOS).
"""

import multiprocessing
import shutil
import subprocess
import sysconfig
import tempfile
from multiprocessing.synchronize import Event
from pathlib import Path

from . import loaders
from .measure import parser_for, print_row
from .workloads import WORKLOADS, write

_SAMPLES_A_SECOND = 200


def run_flat_out(loader: str, name: str, data: Path, is_warm: Event) -> None:
    [epoch] = loaders.LOADERS[loader](write(name, data), WORKLOADS[name])
    while True:
        epoch()
        is_warm.set()


def gil_share(py_spy: str, loader: str, name: str, data: Path, seconds: int) -> float:
    context = multiprocessing.get_context("spawn")
    is_warm = context.Event()
    child = context.Process(target=run_flat_out, args=(loader, name, data, is_warm))
    child.start()
    try:
        while not is_warm.wait(0.1):
            if not child.is_alive():
                raise RuntimeError(f"{loader} failed on {name}")
        stacks = stacks_holding_gil(py_spy, child.pid, seconds)
    finally:
        child.kill()
        child.join()
    # A stack that ends in the benchmark is the trainer's own work on each batch.
    held = sum(count for stack, count in stacks if loaders.__file__ not in stack.split(";")[-1])
    return held / (_SAMPLES_A_SECOND * seconds)


def stacks_holding_gil(py_spy: str, pid: int | None, seconds: int) -> list[tuple[str, int]]:
    with tempfile.NamedTemporaryFile("r") as profile:
        command = [py_spy, "record", "--gil", "--nonblocking", "--full-filenames", "--format=raw"]
        command += [f"--pid={pid}", f"--rate={_SAMPLES_A_SECOND}", f"--duration={seconds}"]
        subprocess.run([*command, "--output", profile.name], check=True, stdout=subprocess.DEVNULL)
        lines = (line.rpartition(" ") for line in profile)
        return [(stack, int(count)) for stack, _, count in lines]


def main() -> None:
    parser = parser_for(__doc__)
    usual = ["tabular", "tokens", "cifar", "raw"]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=usual)
    parser.add_argument("--loader", choices=["prefetchd", "global"], default="prefetchd")
    parser.add_argument("--seconds", type=int, default=5, help="of sampling, for each workload")
    given = parser.parse_args()
    py_spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if py_spy is None:
        parser.error("py-spy is not installed")
    print_row("Workload", "GIL held", is_header=True)
    for name in given.workloads:
        print_row(name, f"{gil_share(py_spy, given.loader, name, given.data, given.seconds):.0%}")


if __name__ == "__main__":
    main()
