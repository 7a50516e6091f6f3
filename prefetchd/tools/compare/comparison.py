"""Chooses the length of a comparison, and runs each strategy's trial."""

import contextlib
import dataclasses
from typing import NamedTuple

from ...codec.specs import Features
from ...pipeline.budget.schedule import BATCHES_A_PROCESS
from ...pipeline.explain import explain
from ...pipeline.options import STRATEGIES, Options
from ...pipeline.pipeline import Pipeline
from ..common.progress import ProgressCallback, ProgressCounter
from .slow_storage import SlowStorage
from .trial import Measurement, Trial, batches_of, endless, measure_in_new_process
from .workload import Workload

# How many batches a trial times unless told: about this much of serial's time, within these bounds.
_TRIAL_SECONDS, _LEAST_BATCHES, _MOST_BATCHES = 2.0, 20, 2000
_CALIBRATION_SECONDS, _CALIBRATION_WARM_UP = 0.5, 2
_TIMED_BATCHES_A_WARM_UP_BATCH = 4
_MOST_STEP_MS = 60_000


class StrategyResult(NamedTuple):
    """The fields are the keys of `--json`."""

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
    first_batch_seconds: float


class Comparison(NamedTuple):
    options: Options
    features: Features
    step_ms: float
    latency_ms: float
    warm_up_batches: int
    measurements: dict[str, Measurement]  # by strategy

    @property
    def same_batches(self) -> bool:
        return len({measured.digest for measured in self.measurements.values()}) == 1

    @property
    def results(self) -> list[StrategyResult]:
        serial = self.measurements["serial"]
        return [
            StrategyResult(
                strategy=strategy,
                batches=(stats := measured.stats)["batches"],
                records=stats["records"],
                seconds=stats["seconds"],
                records_per_second=stats["records_per_second"],
                megabytes_per_second=serial.record_bytes * stats["records_per_second"] / 1e6,
                wait_share=stats["compute_loop"]["wait_share"],
                peak_memory_bytes=measured.peak_memory_bytes,
                speed_up=serial.stats["seconds"] / stats["seconds"],
                digest=measured.digest,
                first_batch_seconds=measured.first_batch_seconds,
            )
            for strategy, measured in self.measurements.items()
        ]

    @property
    def explanation(self) -> str:
        """`explain()`, of the timed batches of the workload's own strategy."""
        return explain(self.measurements[self.options.strategy].stats, self.features)


def compare(
    workload: Workload,
    *,
    batches: int | None = None,
    step_ms: float | None = None,
    latency_ms: float = 0,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """With no `step_ms`, the step lasts as long as "serial" takes to make a batch."""
    for name, value in (("--step-ms", step_ms or 0), ("--latency-ms", latency_ms)):
        if not 0 <= value <= _MOST_STEP_MS:
            raise ValueError(f"{name} must be from 0 to {_MOST_STEP_MS}, not {value:g}")
    options = workload.options
    with workload.naming_errors():
        features, at_once = _try_first_batch(options, latency_ms)
    counter = ProgressCounter(progress, 1 + len(STRATEGIES))
    if step_ms is None or batches is None:
        batch_seconds = _serial_batch_seconds(workload, latency_ms, batches or _MOST_BATCHES)
        step_ms = round(1000 * batch_seconds, 2) if step_ms is None else step_ms
        fitting = round(_TRIAL_SECONDS / (batch_seconds + step_ms / 1000))
        batches = batches or max(_LEAST_BATCHES, 2 * at_once, min(fitting, _MOST_BATCHES))
    counter.add(1)
    # The workers' first batches all come at once, and would pass for speed.
    warm_up = max(batches // _TIMED_BATCHES_A_WARM_UP_BATCH, at_once + 1)
    measurements = {}
    for strategy in STRATEGIES:
        trial = Trial(workload, strategy, latency_ms, warm_up, batches, step_ms)
        measurements[strategy] = measure_in_new_process(trial)
        counter.add(1)
    return Comparison(options, features, step_ms, latency_ms, warm_up, measurements)


def _try_first_batch(options: Options, latency_ms: float) -> tuple[Features, int]:
    """So that a mistake raises its own error, in this process.

    Gives the features, and how many batches "file_queue" makes at once.
    """
    storage = SlowStorage(options.storage_options) if latency_ms else None
    one_epoch = dataclasses.replace(endless(options, "serial", storage), epochs=1)
    with contextlib.closing(Pipeline(one_epoch)) as pipeline:
        if next(batches_of(pipeline), None) is None:
            raise ValueError("there is nothing to time: the data has too few records for a batch")
        processes = options.processes if options.transform else 0
        return pipeline.features, max(pipeline.stats()["workers"], BATCHES_A_PROCESS * processes)


def _serial_batch_seconds(workload: Workload, latency_ms: float, batches: int) -> float:
    trial = Trial(workload, "serial", latency_ms, _CALIBRATION_WARM_UP, batches)
    stats = measure_in_new_process(trial._replace(most_seconds=_CALIBRATION_SECONDS)).stats
    return float(stats["seconds"] / stats["batches"])
