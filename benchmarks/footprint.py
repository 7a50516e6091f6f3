"""Installs the core into a fresh environment; measures its size and its time to a first batch."""

import statistics
import subprocess
import tempfile
import time
import venv
from pathlib import Path

from .measure import PROJECT, parser_for, print_row
from .workloads import WORKLOADS, write

_RUNS = 15
_IMPORTS = "from prefetchd import EncodedImage, Fixed, Loader, Raw"


def megabytes(folder: str) -> float:
    return sum(path.lstat().st_size for path in Path(folder).rglob("*")) / 1e6


def seconds(python: str, code: str) -> float:
    start = time.perf_counter()
    subprocess.run([python, "-P", "-c", code], check=True)
    return time.perf_counter() - start


def main() -> None:
    root = parser_for(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python, empty = f"{folder}/bin/python", megabytes(folder)
        subprocess.run([python, "-m", "pip", "install", "--quiet", PROJECT], check=True)
        print_row("Cost", "Measured", is_header=True)
        print_row("The core install, with its dependencies", f"{megabytes(folder) - empty:.0f} MB")
        for name in ("tabular", "jpeg", "gzip"):
            workload = WORKLOADS[name]
            arguments = (
                f"{write(name, root)}, {workload.batch_size}, features={workload.features()}"
            )
            job = f"{_IMPORTS}; next(iter(Loader({arguments}, shuffle=True)))"
            extra = statistics.median(
                seconds(python, job) - seconds(python, "import numpy, asyncio")
                for _ in range(_RUNS)
            )
            print_row(f"First batch of `{name}`", f"{extra:.2f} s")


if __name__ == "__main__":
    main()
