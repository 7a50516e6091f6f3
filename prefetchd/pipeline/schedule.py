"""The three strategies are three schedules of the same stages."""

from typing import NamedTuple

from ..machine import usable_cores
from .data import Data
from .options import Options

_LEAST_PRODUCERS, _MOST_LOCAL_PRODUCERS, _REMOTE_PRODUCERS = 4, 16, 32
# One that picks records by number has many requests under way by itself.
_REMOTE_PICKERS = 6


class Schedule(NamedTuple):
    producers: int
    consumers: int
    threads: int  # that they share, unless their calls block
    runs_ahead: bool
    # Whether a job is one batch: when each is slow, or nothing may be made before it is asked for.
    one_at_a_time: bool


def schedule_for(options: Options, data: Data) -> Schedule:
    is_slow = data.decoder.is_slow or options.transform is not None
    if options.strategy == "serial":
        return Schedule(1, 1, 1, runs_ahead=False, one_at_a_time=True)
    if options.strategy == "memory_queue":
        return Schedule(1, 1, 2, runs_ahead=True, one_at_a_time=is_slow)
    workers = options.workers or usable_cores()
    producers = max(_LEAST_PRODUCERS, min(workers, _MOST_LOCAL_PRODUCERS))
    if data.is_remote:
        producers = _REMOTE_PICKERS if data.only_picks else max(producers, _REMOTE_PRODUCERS)
    threads = workers + producers if data.is_remote else workers
    return Schedule(producers, workers, threads, runs_ahead=True, one_at_a_time=is_slow)
