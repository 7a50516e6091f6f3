"""Races the three strategies over the same files, against a simulated step."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import native
from ..arguments import whole_number
from ..errors import DataError
from ..order.state import ResumePoint
from ..pipeline.options import STRATEGIES, checked_options
from ..pipeline.pipeline import Pipeline
from ..storage.filesystems.base import StorageOptions

# How many batches a race takes unless told: about this much of serial's time, within these bounds.
_RACE_SECONDS, _LEAST_BATCHES, _MOST_BATCHES = 2.0, 20, 2000
_TRIAL_SECONDS = 0.5
_MOST_STEP_MS = 60_000

Interval = tuple[float, float]


@dataclass(frozen=True)
class Lap:
    """One strategy's run. The timeline has the intervals of "read", "decode" and "compute"."""

    strategy: str
    batches: int
    records: int
    seconds: float
    records_per_second: float
    megabytes_per_second: float
    wait_share: float
    peak_memory_bytes: int
    speed_up: float
    digest: str
    timeline: dict[str, list[Interval]]


@dataclass(frozen=True)
class Comparison:
    batch_size: int
    step_ms: float
    latency_ms: float
    laps: list[Lap]

    @property
    def same_batches(self) -> bool:
        return len({lap.digest for lap in self.laps}) == 1


def compare(
    source: Sequence[str],
    *,
    batch_size: int = 32,
    batches: int | None = None,
    step_ms: float | None = None,
    latency_ms: float = 0,
    shuffle: bool = False,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Comparison:
    """With no `step_ms`, the step lasts as long as "serial" takes to make a batch."""
    for name, value in (("step_ms", step_ms or 0), ("latency_ms", latency_ms)):
        if not 0 <= value <= _MOST_STEP_MS:
            raise ValueError(f"{name} must be from 0 to {_MOST_STEP_MS}, not {value}")
    if batches is not None:
        whole_number(batches, "batches", 1)
    loader: dict[str, Any] = {
        "source": [os.fspath(path) for path in source],
        "batch_size": batch_size,
        "shuffle": shuffle,
        "compression": compression,
        "storage_options": storage_options and dict(storage_options),
        "epochs": None,
        "rank": 0,
        "world_size": 1,
    }
    _check_it_loads(loader)
    race = {"loader": loader, "latency_ms": latency_ms, "step_ms": 0, "strategy": "serial"}
    rounds = len(STRATEGIES) + 1
    if step_ms is None or batches is None:
        trial = _run({**race, "batches": batches or _MOST_BATCHES, "seconds": _TRIAL_SECONDS})
        making = trial["seconds"] / trial["batches"]
        step_ms = round(1000 * making, 2) if step_ms is None else step_ms
        fitting = round(_RACE_SECONDS / (making + step_ms / 1000))
        batches = batches or max(_LEAST_BATCHES, min(fitting, _MOST_BATCHES))
    progress(1, rounds)
    runs = []
    for strategy in STRATEGIES:
        runs.append(_run({**race, "strategy": strategy, "batches": batches, "step_ms": step_ms}))
        progress(1 + len(runs), rounds)
    laps = [
        Lap(
            strategy=strategy,
            records_per_second=run["records"] / run["seconds"],
            megabytes_per_second=runs[0]["record_bytes"] * run["records"] / run["seconds"] / 1e6,
            speed_up=runs[0]["seconds"] / run["seconds"],
            **{name: value for name, value in run.items() if name != "record_bytes"},
        )
        for strategy, run in zip(STRATEGIES, runs, strict=True)
    ]
    return Comparison(batch_size, step_ms, latency_ms, laps)


def _check_it_loads(loader: dict[str, Any]) -> None:
    """Here, so that a mistake raises its own kind of error."""
    with contextlib.closing(Pipeline(checked_options(**loader, strategy="serial"))) as feed:
        feed.start(ResumePoint()).take()


def _run(race: dict[str, Any]) -> dict[str, Any]:
    # On stdin, where other users cannot see the storage options.
    done = subprocess.run(
        [sys.executable, "-P", "-m", "prefetchd.tools.compare_lap"],
        input=json.dumps(race),
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PREFETCHD_NATIVE": str(int(native.enabled()))},  # it has warned here
    )
    if done.returncode:
        raise OSError(f"the {race['strategy']} run ended with status {done.returncode}")
    result: dict[str, Any] = json.loads(done.stdout)
    if "data_error" in result:
        raise DataError(*result["data_error"])
    if "error" in result:
        raise OSError(f"the {race['strategy']} run failed: {result['error']}")
    return result
