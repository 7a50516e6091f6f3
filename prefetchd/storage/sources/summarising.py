"""Tallies the features of sampled records, in bounded memory."""

from collections.abc import Iterator

from ...codec.example import StoredName
from ...codec.outline import Outline, outline, stored_names_in
from ...codec.records import NO_RECORDS, SIZE, Records
from ...codec.specs import MAX_FEATURES
from ...codec.summary import Summary
from ...codec.tally import Tally
from ..tfrecord.reader import is_skimmed

# Protobuf takes up to 30 times a record's size, so a larger one is kept from it if possible.
_LARGEST_PARSED_BYTES = 64 << 10


class Summariser:
    """Adds blocks to a summary. Their reader gives `on_skim` the records too large to hold."""

    def __init__(self, summary: Summary) -> None:
        self.largest_guessed = 0  # of the skimmed records whose outlines leave doubt
        self._summary = summary
        self._outline: dict[StoredName, Outline] | None = None

    def on_skim(self, size: int, chunks: Iterator[memoryview]) -> None:
        self._outline = outline(size, chunks)

    def add(self, records: Records) -> Records:
        """Like `Summary.add_records`, for the latest block. Of a skimmed record, it may guess."""
        summary = self._summary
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
            for stored_name in stored_names_in(records.blocks[0].data[start : start + size]):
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
