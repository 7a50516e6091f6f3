"""Divides `memory` among windows, blocks, reading ahead and batches. It never changes a batch."""

import functools
import math
import threading
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ...codec.sizes import format_bytes
from ...machine import local_ranks, usable_memory_bytes
from ...storage.sources.base import ReadCosts
from ...threads import IS_FREE_THREADED
from .schedule import BATCHES_A_PROCESS, Schedule

DEFAULT_BYTES = 256_000_000
BUCKETS = -1  # the number of their window, where a shuffle window has its source's

# The default grows for the workers' sake to this share of the machine, over all of its ranks.
_MOST_OF_THE_MACHINE = 1 / 4
_SMALLEST_BLOCK, _USUAL_BLOCK = 16 << 10, 2 << 20
_LEAST_READS_AHEAD = 4
_BLOCKS_A_LISTING = 4  # of records that are left in their files
_LEAST_DEFAULT_SPARE, _FREE_IF_GROWN = 32 << 20, 160 << 20
# Of a job's records and batches together, and then of its records alone.
_JOB_BYTES, _LEAST_GROWN_JOB_BYTES, _JOB_RECORDS_BYTES = 16 << 20, 8 << 20, 6 << 20
_LEAST_DETACHED_WINDOW = 128 << 20
_MOST_BATCHES_A_JOB, _LEAST_WANTED_JOBS = 128, 3
# An advised size leaves room for the threads and what they import.
_THREADS_BYTES = 3 << 20
# With no GIL, each thread has a heap of its own, which keeps what is freed.
_HEAPS_BYTES = 10_000_000 * IS_FREE_THREADED


class Demand(NamedTuple):
    window_bytes: dict[int, int]  # of each shuffle window, and of the buckets'
    lanes: int
    batch_size: int
    record_bytes: int  # the mean
    largest_record: int
    batch_records_bytes: int
    batch_bytes: int
    costs: ReadCosts
    whole_record_bytes: int = 0  # the mean, where rows are cut from records
    unfinished_bytes: int = 0  # of the records that wait for the rest of their rows
    is_certain: bool = False  # whether it allows for every record
    survey: Callable[[], "Demand"] | None = None  # gives a better one, slowly


class MemoryBudget:
    """The estimates grow with what is seen.

    Once they pass an explicit `memory`, a survey replaces the sample's guesses. If they are still
    too large, that raises `ValueError`. A survey takes seconds, so the methods that the loop calls
    leave it to `in_worker`, which is None until there is a loop.
    """

    def __init__(
        self,
        memory: int | None,
        demand: Demand,
        schedule: Schedule,
        in_worker: Callable[..., Awaitable[None]] | None,
    ) -> None:
        self._in_worker = in_worker
        self._memory = memory
        self._demand = demand
        self._schedule = schedule
        self._windows = dict(demand.window_bytes)
        self._all_windows = sum(self._windows.values())
        self.record_bytes = demand.record_bytes
        self._largest_record = demand.largest_record
        self._largest_read = 0
        self._surveying = threading.Lock()
        self._batch_records_bytes = demand.batch_records_bytes
        self.batch_bytes = demand.batch_bytes
        self._reads_only_list = False
        # Padding can make batches far larger than a sample suggests, so the first is made alone.
        self._awaits_first_batch = memory is not None
        self._revise()

    @property
    def numbers_a_read(self) -> int:
        nbytes = self.read_bytes * (_BLOCKS_A_LISTING if self._reads_only_list else 1)
        fitting = max(1, nbytes // self.record_bytes)
        return min(fitting, self._demand.costs.most_numbers_a_read)

    @property
    def rows_a_job(self) -> int:
        return self.batches_a_job * self._demand.batch_size

    def rows_to_detach(self, rows: int, nbytes: int) -> int:
        """If not 0, a window's last so many rows are copied, so that it goes before the next comes.

        That halves the peak for a pause in reading, which is short unless reads are slow. A bound
        that was asked for has room for both windows.
        """
        costs, last = self._demand.costs, (self.most_jobs + 2) * self.rows_a_job
        is_worth_it = nbytes >= _LEAST_DETACHED_WINDOW and rows >= 4 * last
        reads_ahead = self._memory or costs.requests_at_once or costs.inflates
        return last if is_worth_it and not reads_ahead else 0

    async def see_window(self, number: int, nbytes: int, share_filled: float = 1.0) -> None:
        if (growth := nbytes - self._windows.get(number, 0)) > 0:
            self._windows[number] = nbytes
            self._all_windows += growth
            await self._revise_from_loop(still_to_come=round(nbytes / share_filled) - nbytes)

    def see_record(self, nbytes: int) -> None:
        if nbytes > self._largest_record:
            self._largest_record = nbytes
            self._revise()

    def see_numbered_read(self, count: int, nbytes: int) -> None:
        """Its count follows from a mean that may prove too low. Unread records have no bytes."""
        self._reads_only_list = not nbytes
        if nbytes > 2 * self.read_bytes:
            self.record_bytes = max(self.record_bytes, nbytes // count)
            if nbytes > self._largest_read and not self._demand.is_certain:
                self._largest_read = nbytes
                self._revise()

    async def see_batch_records(self, rows: int, nbytes: int) -> None:
        if nbytes > self._batch_records_bytes:
            self.record_bytes = max(self.record_bytes, nbytes // max(1, rows))
            self._batch_records_bytes = nbytes
            await self._revise_from_loop()

    def see_batch(self, nbytes: int) -> None:
        if nbytes > self.batch_bytes or self._awaits_first_batch:
            self.batch_bytes, self._awaits_first_batch = max(nbytes, self.batch_bytes), False
            self._revise()

    @functools.cached_property
    def _most_default(self) -> int:
        return int(usable_memory_bytes() * _MOST_OF_THE_MACHINE / (local_ranks() or 1))

    @property
    def _batch(self) -> int:
        # With processes, it is decoded into a ring, and what comes back has a place of its own.
        copies = 2 if self._schedule.processes else 1
        return max(1, self._batch_records_bytes + copies * self.batch_bytes)

    @property
    def _in_processes(self) -> int:
        """Of the results in the processes' own rings."""
        return BATCHES_A_PROCESS * self._schedule.processes * self.batch_bytes

    @property
    def _held(self) -> int:
        # A window is held until its last batch is parsed, by when the next has been drawn.
        largest = max(self._largest_record, self._largest_read)
        batches = 2 * self._batch + self._in_processes
        return 2 * self._all_windows + batches + largest + self._demand.unfinished_bytes

    @property
    def _least(self) -> int:
        demand = self._demand
        least_read = max(_SMALLEST_BLOCK, demand.record_bytes, demand.whole_record_bytes)
        return self._held + 2 * demand.lanes * least_read

    @property
    def _is_short(self) -> bool:
        return self._memory is not None and self._least > self._memory

    def _take_survey(self) -> None:
        guessed = self._demand
        if guessed.survey is None:
            return
        found = guessed.survey()

        def settled(now: int, guess: int, surveyed: int) -> int:
            return max(now, surveyed) if now > guess else surveyed

        for number, now in list(self._windows.items()):
            guess = guessed.window_bytes.get(number, 0)
            self._windows[number] = settled(now, guess, found.window_bytes.get(number, 0))
        self._all_windows = sum(self._windows.values())
        self._largest_record = settled(
            self._largest_record, guessed.largest_record, found.largest_record
        )
        self._batch_records_bytes = settled(
            self._batch_records_bytes, guessed.batch_records_bytes, found.batch_records_bytes
        )
        self.batch_bytes = settled(self.batch_bytes, guessed.batch_bytes, found.batch_bytes)
        self.record_bytes = max(found.record_bytes, self._batch_records_bytes // found.batch_size)
        self._largest_read = 0 if found.is_certain else self._largest_read
        self._demand = found

    async def _revise_from_loop(self, still_to_come: int = 0) -> None:
        if self._is_short:
            assert self._in_worker
            await self._in_worker(self._revise, still_to_come)
        else:
            self._divide()

    def _revise(self, still_to_come: int = 0) -> None:
        if self._is_short:
            with self._surveying:
                self._take_survey()
            if self._is_short:
                raise self._too_small(still_to_come)
        self._divide()

    def _divide(self) -> None:
        demand, windows, batch, held = self._demand, self._all_windows, self._batch, self._held
        lanes, costs = demand.lanes, demand.costs
        held += min(_HEAPS_BYTES, (self._memory or 0) // 3)
        free = self._memory - held if self._memory else max(DEFAULT_BYTES - held, _FREE_IF_GROWN)
        self.block_bytes = max(_SMALLEST_BLOCK, min(free // (10 * lanes), _USUAL_BLOCK))
        # Where a read is quick, the thread hop that carries it counts.
        if not (costs.requests_at_once or costs.inflates) and free >= 10 * lanes * _USUAL_BLOCK:
            self.block_bytes *= 2
        self.read_bytes = max(self.block_bytes, demand.record_bytes, demand.whole_record_bytes)
        # A lane has a block at each edge of a window, and may have an inflater's input and output.
        held += 2 * (1 + costs.inflates) * lanes * self.read_bytes
        self.bytes_for_all_workers = _with_slack(held + self._spare_for_all_workers(batch))
        self.limit = self._memory or max(
            DEFAULT_BYTES,
            _with_slack(held + _LEAST_DEFAULT_SPARE),
            self._schedule.consumers > 2 and min(self.bytes_for_all_workers, self._most_default),
        )
        self._divide_spare(max(0, self.limit * 3 // 4 - held), batch, windows)

    @property
    def _jobs_share(self) -> float:
        """Of the spare memory. The rest is for reading ahead, which slow requests need more of."""
        return 1 / 4 if self._demand.costs.requests_at_once else 2 / 3

    def _spare_for_all_workers(self, batch: int) -> int:
        """For a job in the hands of each, besides the two batches that are always allowed for."""
        schedule = self._schedule
        jobs = -(-schedule.consumers // schedule.workers_a_batch) if schedule.consumers > 2 else 0
        job = batch if schedule.one_at_a_time else max(batch, _LEAST_GROWN_JOB_BYTES)
        return math.ceil(jobs * job / self._jobs_share) + 1

    def _divide_spare(self, spare: int, batch: int, windows: int) -> None:
        """A job is a run of batches that one thread hop builds."""
        schedule = self._schedule
        # Quick jobs are large and take much the same time, so fewer need to wait in line.
        waiting = schedule.consumers + 1 if schedule.one_at_a_time else -(-schedule.consumers // 2)
        wanted_jobs = max(_LEAST_WANTED_JOBS, schedule.consumers + waiting)
        own = int(spare * self._jobs_share) + 2 * batch
        # The records of the jobs are mostly those of a window, which is allowed for already.
        # Under a bound that was asked for, counting them twice is the margin for the allocators.
        in_window = min(
            windows * 3 // 4, own * self._batch_records_bytes // max(1, self.batch_bytes)
        )
        for_jobs = own if self._memory else own + in_window
        # The compute loop has one more job in hand, whose batches it is going through.
        per_job = min(_JOB_BYTES, for_jobs // (schedule.consumers + 3))
        by_records = _JOB_RECORDS_BYTES // max(1, self._batch_records_bytes)
        most_batches = 1 if schedule.one_at_a_time else _MOST_BATCHES_A_JOB
        self.batches_a_job = max(1, min(per_job // batch, by_records, most_batches))
        job = self.batches_a_job * batch
        self.most_jobs = min(wanted_jobs, for_jobs // job - (self.batches_a_job > 1))
        self.busy_workers = min(schedule.consumers, self.most_jobs * schedule.workers_a_batch)
        spare -= min(own, (self.most_jobs + (self.batches_a_job > 1)) * job) - 2 * batch
        if self._awaits_first_batch:
            self.batches_a_job = self.most_jobs = 1
        self.is_tight = spare < min(windows, 4 * _USUAL_BLOCK) or self.block_bytes < 128 << 10
        if not schedule.runs_ahead:
            self.ahead_bytes = self.fetch_bytes = 0
        elif self._demand.costs.requests_at_once:
            # Speed is the bytes in flight over the latency. A lane's next streams open only
            # when all that is left before them, requests included, fits in `ahead_bytes`.
            self.ahead_bytes = min(spare // 3, max(windows, 16 * self.read_bytes))
            self.fetch_bytes = (spare - self.ahead_bytes) // self._demand.lanes
        else:
            reads = max(_LEAST_READS_AHEAD, 2 * schedule.consumers) * (1 if windows else 2)
            self.ahead_bytes = min(spare, max(windows, reads * self.read_bytes))
            self.fetch_bytes = 0

    def _too_small(self, still_to_come: int) -> ValueError:
        batch = self._batch
        sorting = self._windows.get(BUCKETS, 0)
        windows = self._all_windows - sorting
        parts = f"batches of {format_bytes(batch)} with their records"
        if windows:
            parts += f" and a shuffle buffer of {format_bytes(windows)}"
        if sorting:
            parts += f" and buckets of {format_bytes(sorting)}"
        if self._largest_record > batch // 2:
            parts += f" and a record of {format_bytes(self._largest_record)}"
        if (unfinished := self._demand.unfinished_bytes) > batch:
            parts += f" and {format_bytes(unfinished)} of records that are being packed"
        if self._in_processes:
            parts += f" and {format_bytes(self._in_processes)} of batches in the processes"
        if self._demand.is_certain:
            enough, doubt = 1.15 * self._least + _THREADS_BYTES, ""
        else:
            # A record that has only been met will be in a batch too, stored and decoded.
            unbatched = max(0, 2 * self._largest_record - batch)
            enough = 1.25 * (self._least + 2 * still_to_come + 2 * unbatched)
            doubt = " for the records seen so far (larger ones may follow)"
        return ValueError(
            f"memory is too small for {parts}; "
            f'memory="{math.ceil(enough / 1e6)}MB" would work{doubt}, '
            f"or lower batch_size{' or shuffle_buffer' if windows else ''}"
        )


def _with_slack(nbytes: int) -> int:
    """The pools round sizes up, and threads and arrays in passing need a little too."""
    return -(-nbytes * 4 // 3)
