"""What the benchmarks share."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from prefetchd.tools.compare.trial import peak_memory as peak_memory

from .workloads import DEFAULT_ROOT

PROJECT = Path(__file__).resolve().parents[1]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=lambda text: Path(text).resolve(), default=DEFAULT_ROOT, help="for workloads"
    )
    return parser


def in_fresh_process(module: str, *arguments: object, seconds: float | None = None) -> Any:
    """The JSON on the last line that the module prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=PROJECT, timeout=seconds)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def print_row(*cells: object, is_header: bool = False) -> None:
    """Markdown, to paste into docs/performance.md."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if is_header:
        print("|---" + "|--:" * (len(cells) - 1) + "|")


def short(number: float) -> str:
    if number >= 999.5e6:
        return f"{number / 1e9:.3g}G"
    scale, suffix = (1e6, "M") if number >= 999_500 else (1e3, "k") if number >= 1e4 else (1, "")
    return f"{number / scale:.3g}{suffix}" if suffix else f"{number:,.0f}"
