"""Chooses the length of a comparison, and runs each strategy's trial."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

from ...arguments import whole_number
from ...order.state import ResumePoint
from ...pipeline.options import STRATEGIES, checked_options
from ...pipeline.pipeline import Pipeline
from ...storage.filesystems.base import StorageOptions
from ..common.progress import ProgressCallback, ProgressCounter
from .trial import Measurement, Trial, measure_in_new_process

# How many batches a trial takes unless told: about this much of serial's time, within these bounds.
_TRIAL_SECONDS, _LEAST_BATCHES, _MOST_BATCHES = 2.0, 20, 2000
_CALIBRATION_SECONDS = 0.5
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


class Comparison(NamedTuple):
    batch_size: int
    step_ms: float
    latency_ms: float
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
                batches=measured.batches,
                records=measured.records,
                seconds=measured.seconds,
                records_per_second=measured.records / measured.seconds,
                megabytes_per_second=serial.record_bytes
                * measured.records
                / measured.seconds
                / 1e6,
                wait_share=measured.wait_share,
                peak_memory_bytes=measured.peak_memory_bytes,
                speed_up=serial.seconds / measured.seconds,
                digest=measured.digest,
            )
            for strategy, measured in self.measurements.items()
        ]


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
    progress: ProgressCallback | None = None,
) -> Comparison:
    """With no `step_ms`, the step lasts as long as "serial" takes to make a batch."""
    for name, value in (("step_ms", step_ms or 0), ("latency_ms", latency_ms)):
        if not 0 <= value <= _MOST_STEP_MS:
            raise ValueError(f"{name} must be from 0 to {_MOST_STEP_MS}, not {value}")
    if batches is not None:
        whole_number(batches, "batches", 1)
    paths = list(map(os.fspath, source))
    serial = checked_options(
        paths,
        batch_size,
        shuffle=shuffle,
        compression=compression,
        storage_options=storage_options,
        strategy="serial",
        epochs=None,
        rank=0,
        world_size=1,
    )
    with contextlib.closing(Pipeline(serial)) as pipeline:  # a mistake raises its own error here
        pipeline.start(ResumePoint()).take()
    counter = ProgressCounter(progress, 1 + len(STRATEGIES))
    if step_ms is None or batches is None:
        calibration = measure_in_new_process(
            Trial(paths, serial, latency_ms, batches or _MOST_BATCHES, 0, _CALIBRATION_SECONDS)
        )
        batch_seconds = calibration.seconds / calibration.batches
        step_ms = round(1000 * batch_seconds, 2) if step_ms is None else step_ms
        fitting = round(_TRIAL_SECONDS / (batch_seconds + step_ms / 1000))
        batches = batches or max(_LEAST_BATCHES, min(fitting, _MOST_BATCHES))
    counter.add(1)
    measurements = {}
    for strategy in STRATEGIES:
        options = dataclasses.replace(serial, strategy=strategy)
        trial = Trial(paths, options, latency_ms, batches, step_ms)
        measurements[strategy] = measure_in_new_process(trial)
        counter.add(1)
    return Comparison(batch_size, step_ms, latency_ms, measurements)
