"""The first records of a file, read in bounded memory for the sample and for inference."""

import contextlib
import dataclasses
from collections.abc import Iterator

from ...codec.example import StoredName
from ...codec.outline import Outline, outline, slots_in
from ...codec.records import NO_RECORDS, SIZE, Records
from ...codec.specs import MAX_FEATURES
from ...codec.summary import Summary, Tally
from ..tfrecord.reader import ReadOptions, ShardSpan, SpanReader, is_skimmed
from ..tfrecord.sampling import FirstRecords
from ..tfrecord.shard import Shard

_SMALLEST_BLOCK, _USUAL_BLOCK = 16 << 10, 1 << 20
# Protobuf takes up to 30 times a record's size, so a larger one is kept from it if possible.
_LARGEST_PARSED_BYTES = 64 << 10


class Head:
    """The records that start in a file's first `most_bytes`, however the blocks fall."""

    def __init__(self, shard: Shard, most_bytes: int, most_held_bytes: int) -> None:
        self.largest_guessed = 0  # of the skimmed records whose outlines leave doubt
        self._shard = shard
        self._most_bytes = most_bytes
        block_bytes = min(most_bytes + _SMALLEST_BLOCK, _USUAL_BLOCK, most_held_bytes // 4)
        self._options = ReadOptions(
            max(block_bytes, _SMALLEST_BLOCK), most_held_bytes=most_held_bytes
        )
        self._outline: dict[StoredName, Outline] | None = None

    def blocks(self, with_outlines: bool) -> Iterator[Records]:
        """`summarise` needs the outlines of those that are skimmed."""

        def on_skim(size: int, pieces: Iterator[memoryview]) -> None:
            self._outline = outline(size, pieces) if with_outlines else None

        options = dataclasses.replace(self._options, on_skim=on_skim)
        with contextlib.closing(SpanReader(ShardSpan(self._shard), options)) as reader:
            yield from FirstRecords(reader, self._most_bytes)

    def summarise(self, records: Records, summary: Summary) -> Records:
        """Like `Summary.add_records`, for the latest block. Of a skimmed record, it may guess."""
        if is_skimmed(records):
            if self._outline is None or not all(each.is_exact for each in self._outline.values()):
                self.largest_guessed = max(self.largest_guessed, records.refs.item(0, SIZE))
            if self._outline is None:
                return records
            _add_outline(self._outline, summary)
            return NO_RECORDS
        # With its keys known, a record is tallied where it lies.
        tallies, expected = summary.tallies, list[StoredName]()
        large = records.refs[records.refs[:, SIZE] > _LARGEST_PARSED_BYTES]
        for _, start, size, _ in large.tolist():
            for stored_name in slots_in(records.blocks[0].data[start : start + size]):
                if stored_name not in tallies and len(tallies) < MAX_FEATURES:
                    tallies[stored_name] = Tally()
                    expected.append(stored_name)
        others = summary.add_records(records)
        for stored_name in expected:
            if not tallies[stored_name].records:
                del tallies[stored_name]
        return others


def _add_outline(outlines: dict[StoredName, Outline], summary: Summary) -> None:
    summary.records += 1
    for stored_name, found in outlines.items():
        tally = summary.tallies.setdefault(stored_name, Tally())
        tally.records += 1
        if found.steps:
            tally.add(found.kind, found.values // found.steps)
            tally.add(found.kind, found.most_values)
