"""What the data and the options will ask of memory, as far as a sample tells."""

import dataclasses
import math

from ..codec.records import RECORD_OVERHEAD
from ..order.buckets import LARGEST_WINDOW_BATCHES
from .memory import BUCKETS, Demand
from .opened_source import OpenedSource
from .options import Options


def estimate_demand(options: Options, source: OpenedSource, window: int | None) -> Demand:
    plan, costs = dataclasses.replace(source.plan, shuffle_buffer=window), source.costs
    fractions = plan.mix.fractions if plan.mix else [1.0]
    means = [sample.payload_bytes + RECORD_OVERHEAD for sample in source.samples]
    record_bytes = math.ceil(sum(map(math.prod, zip(means, fractions, strict=True))))
    if options.shuffle == "global":  # counted, so the mean need not rest on the files' starts
        counted = zip(source.samples, source.sources, strict=True)
        record_bytes = max(record_bytes, *(s.stored_bytes // (e.total() or 1) for s, e in counted))

    def windows_of(rows: float) -> dict[int, int]:
        """The bytes of each, for a share of `rows` records."""
        held = {}
        for number, each in enumerate(source.sources):
            if size := plan.window_of(number):
                count = min(size * 5 / 4, rows * fractions[number])
                count = min(count, each.total()) if plan.mix else count
                held[number] = math.ceil(count * means[number])
        if plan.is_bucketed:
            count = min(rows, LARGEST_WINDOW_BATCHES * options.batch_size)
            held[BUCKETS] = math.ceil(count * record_bytes)
        return held

    # A small share cannot fill a window. Compressed and uncounted, it may hold any number.
    if plan.is_countless:
        rows = source.samples[0].least_records
        most_rows = math.inf if costs.inflates else rows
    else:
        most_rows = rows = -(-source.epoch_records() // options.world_size)
    windows = windows_of(rows)
    doubtful = 2 * (sum(windows_of(most_rows).values()) - sum(windows.values()))
    stored = min(rows, options.batch_size) * record_bytes
    stored = max(stored, *(sample.unheld_bytes for sample in source.samples))
    decoded = source.decoder.row_bytes * (
        options.batch_size if options.remainder == "pad" else min(rows, options.batch_size)
    )
    if not source.decoder.is_direct:
        decoded = max(decoded, stored)
        doubtful += 2 * 7 * stored  # a varint of one byte becomes eight
    return Demand(
        window_bytes=windows,
        lanes=source.lanes,
        batch_size=options.batch_size,
        record_bytes=record_bytes,
        batch_records_bytes=stored,
        batch_bytes=decoded,
        costs=costs,
        doubtful_bytes=doubtful,
    )
