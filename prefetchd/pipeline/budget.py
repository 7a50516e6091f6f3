"""Divides `memory` among windows, blocks, reading ahead and batches. It never changes a batch."""

import math
import sys
from typing import NamedTuple

from ..codec.sizes import format_bytes

DEFAULT_BYTES = 256_000_000
BUCKETS = "buckets"  # the name of their window

_SMALLEST_BLOCK, _USUAL_BLOCK = 16 << 10, 2 << 20
_LEAST_DEFAULT_SPARE, _FREE_IF_GROWN = 32 << 20, 160 << 20
_JOB_BYTES, _MOST_BATCHES_A_JOB = 4 << 20, 64
# Each remote pick is a request, and a chunk of them cannot be interrupted.
_MOST_REMOTE_PICKS = 64


class Demand(NamedTuple):
    """What the data and the options call for, as far as a sample tells."""

    window_bytes: dict[str, int]  # of each shuffle window, and of the buckets'
    lanes: int
    record_bytes: int
    batch_records_bytes: int
    batch_bytes: int
    is_remote: bool
    is_compressed: bool
    doubtful_bytes: int  # more that may prove needed, which a suggested size allows for


class Budget:
    """The estimates only grow. Growing past an explicit `memory` raises `ValueError`."""

    def __init__(
        self, memory: int | None, demand: Demand, consumers: int, reads_ahead: bool
    ) -> None:
        self._memory = memory
        self._demand = demand
        self._consumers = consumers
        self._reads_ahead = reads_ahead
        self._windows = dict(demand.window_bytes)
        self._largest_record = self.record_bytes = demand.record_bytes
        self._batch_records_bytes = demand.batch_records_bytes
        self.batch_bytes = demand.batch_bytes
        self.most_picks = _MOST_REMOTE_PICKS if demand.is_remote else sys.maxsize
        self._divide()

    def see_window(self, name: str, nbytes: int, share_filled: float = 1.0) -> None:
        if nbytes > self._windows.get(name, 0):
            self._windows[name] = nbytes
            self._divide(still_to_come=round(nbytes / share_filled) - nbytes)

    def see_record(self, nbytes: int) -> None:
        if nbytes > self._largest_record:
            self._largest_record = nbytes
            self._divide()

    def see_picks(self, count: int, nbytes: int) -> None:
        """Records read by number come in chunks, sized by a mean that may prove too low."""
        if nbytes > 2 * self.read_bytes:
            self.record_bytes = max(self.record_bytes, nbytes // count)
            self.see_record(nbytes)

    def see_batch(self, rows: int, records_bytes: int, batch_bytes: int) -> None:
        if records_bytes > self._batch_records_bytes or batch_bytes > self.batch_bytes:
            self.record_bytes = max(self.record_bytes, records_bytes // max(1, rows))
            self._batch_records_bytes = max(self._batch_records_bytes, records_bytes)
            self.batch_bytes = max(self.batch_bytes, batch_bytes)
            self._divide()

    def _divide(self, still_to_come: int = 0) -> None:
        lanes, windows = self._demand.lanes, sum(self._windows.values())
        batch = max(1, self._batch_records_bytes + self.batch_bytes)
        # A window is held until its last batch is parsed, by when the next has been drawn.
        held = 2 * windows + 2 * batch + self._largest_record
        least = held + 2 * lanes * max(_SMALLEST_BLOCK, self._demand.record_bytes)
        if self._memory and least > self._memory:
            more = max(2 * still_to_come, self._demand.doubtful_bytes)
            raise self._too_small(least + more, batch)
        free = self._memory - held if self._memory else max(DEFAULT_BYTES - held, _FREE_IF_GROWN)
        self.block_bytes = max(_SMALLEST_BLOCK, min(free // (10 * lanes), _USUAL_BLOCK))
        # Where a read is quick, the thread hop that carries it counts.
        is_quick = not (self._demand.is_remote or self._demand.is_compressed)
        if is_quick and free >= 10 * lanes * _USUAL_BLOCK:
            self.block_bytes *= 2
        self.read_bytes = max(self.block_bytes, self._demand.record_bytes)
        # A lane has a block at each edge of a window, and may have an inflater's buffers.
        held += (2 + self._demand.is_compressed) * lanes * self.read_bytes
        self.limit = self._memory or max(DEFAULT_BYTES, (held + _LEAST_DEFAULT_SPARE) * 4 // 3)
        # The pools round sizes up, and threads and arrays in passing need a little too.
        self._divide_spare(max(0, self.limit * 3 // 4 - held), batch, windows)

    def _divide_spare(self, spare: int, batch: int, windows: int) -> None:
        """A job is a run of batches that one thread hop builds."""
        wanted_jobs = 2 * self._consumers + 1
        for_jobs = (spare // 4 if self._demand.is_remote else spare * 2 // 3) + 2 * batch
        per_job = min(2 * _JOB_BYTES, for_jobs // wanted_jobs)
        self.batches_a_job = max(1, min(per_job // batch, _MOST_BATCHES_A_JOB))
        self.most_jobs = min(wanted_jobs, for_jobs // (self.batches_a_job * batch))
        spare -= max(0, self.most_jobs * self.batches_a_job - 2) * batch
        self.is_tight = spare < min(windows, 4 * _USUAL_BLOCK) or self.block_bytes < 128 << 10
        if not self._reads_ahead:
            self.ahead_bytes = self.fetch_bytes = 0
        elif self._demand.is_remote:
            # Speed is the bytes in flight over the latency. A lane's next streams open only
            # when all that is left before them, requests included, fits in `ahead_bytes`.
            self.ahead_bytes = min(spare // 3, max(windows, 16 * self.read_bytes))
            self.fetch_bytes = (spare - self.ahead_bytes) // self._demand.lanes
        else:
            self.ahead_bytes, self.fetch_bytes = min(spare, max(windows, 8 * self.read_bytes)), 0

    def _too_small(self, least: int, batch: int) -> ValueError:
        sorting = self._windows.get(BUCKETS, 0)
        windows = sum(self._windows.values()) - sorting
        parts = f"batches of {format_bytes(batch)} with their records"
        if windows:
            parts += f" and a shuffle buffer of {format_bytes(windows)}"
        if sorting:
            parts += f" and buckets of {format_bytes(sorting)}"
        if self._largest_record > batch // 2:
            parts += f" and a record of {format_bytes(self._largest_record)}"
        return ValueError(
            f"memory is too small for {parts}; "
            f'memory="{math.ceil(1.25 * least / 1e6)}MB" would work, '
            f"or lower batch_size{' or shuffle_buffer' if windows else ''}"
        )
