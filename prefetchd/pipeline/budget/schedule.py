"""The three strategies are three schedules of the same stages."""

from typing import NamedTuple

from ...machine import cores_of_this_rank
from ..opened_source import OpenedSource
from ..options import Options

# A second one is always waiting, so that the process never waits for the trainer's GIL.
BATCHES_A_PROCESS = 2

_LEAST_PRODUCERS, _MOST_BUSY_PRODUCERS = 4, 16
# One that reads by number has many requests under way by itself.
_REQUESTS_A_NUMBERED_PRODUCER = 5
# Fewer rows than this are not worth another worker's while.
_ROWS_A_WORKER = 16


class Schedule(NamedTuple):
    cores: int  # this rank's part of the machine
    producers: int
    consumers: int
    threads: int  # that they share, unless their calls block
    runs_ahead: bool = True
    # Whether a job is one batch: when each is slow, or nothing may be made before it is asked for.
    one_at_a_time: bool = True
    # One more keeps a job waiting for whichever thread comes free, so that none waits for the loop.
    spare_consumers: int = 0
    workers_a_batch: int = 1  # that sharing its rows can keep busy
    processes: int = 0  # that run the transform


def schedule_for(options: Options, source: OpenedSource) -> Schedule:
    schedule = _in_threads(options, source)
    if options.transform is None or not options.processes:
        return schedule
    if options.strategy != "file_queue":  # which has one consumer
        return schedule._replace(processes=1)
    # A consumer waits while its batch is with a process, and its thread with it.
    waiting = BATCHES_A_PROCESS * options.processes
    consumers, threads = max(schedule.consumers, waiting), schedule.threads + waiting
    return schedule._replace(consumers=consumers, threads=threads, processes=options.processes)


def _in_threads(options: Options, source: OpenedSource) -> Schedule:
    cores = cores_of_this_rank()
    is_slow = source.decoder.is_slow or options.transform is not None
    if options.strategy == "serial":
        return Schedule(cores, 1, 1, 1, runs_ahead=False)
    if options.strategy == "memory_queue":
        return Schedule(cores, 1, 1, 2, one_at_a_time=is_slow)
    threads = workers = options.workers or cores
    # More reads in line keep the threads busier, but each may get a thread, which takes memory.
    least = _LEAST_PRODUCERS if options.memory else 2 * _LEAST_PRODUCERS
    producers = max(least, min(workers, _MOST_BUSY_PRODUCERS))
    if requests := source.costs.requests_at_once:
        is_numbered = options.shuffle == "global" or not any(s.files for s in source.plan.sources)
        producers = requests // _REQUESTS_A_NUMBERED_PRODUCER if is_numbered else requests
        threads += producers
    shares_rows = source.decoder.is_slow and options.transform is None
    sharers = max(1, options.batch_size // _ROWS_A_WORKER) if shares_rows else 1
    return Schedule(cores, producers, workers, threads, True, is_slow, int(not is_slow), sharers)
