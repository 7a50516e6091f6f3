"""Split expressions, such as `train[:90%]+test`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...order.slices import SliceBounds, parse_bounds
from .info import INFO_NAME, Split

MAX_TERMS = 10_000

_TERM = re.compile(r"([^\s\[\]]+)\s*(?:\[([^\[\]]*)\])?")
_MOST_SPLITS_SHOWN = 50


class SplitTerm(NamedTuple):
    split: str
    bounds: SliceBounds | None


class ShardRange(NamedTuple):
    """Some records of one shard."""

    split: Split
    number: int
    records: range

    @property
    def shard_length(self) -> int:
        """The records of the whole shard."""
        return self.split.counts[self.number]


def parse_terms(expression: str) -> list[SplitTerm]:
    if expression.count("+") >= MAX_TERMS:
        raise ValueError(f"a split may join at most {MAX_TERMS:,} parts")
    terms = []
    for text in expression.split("+"):
        if not (match := _TERM.fullmatch(text.strip())):
            raise ValueError(
                f"{expression!r:.200} is not a split; write one like 'train', 'train[:90%]', "
                "'train[100:200]+test' or 'all'"
            )
        name, inside = match.groups()
        if name == "all" and inside is not None:
            raise ValueError("'all' cannot be sliced; slice each split, and join them with +")
        terms.append(
            SplitTerm(name, None if inside is None else parse_bounds(inside, has_shards=True))
        )
    return terms


def select(expression: str, splits: Mapping[str, Split]) -> list[ShardRange]:
    """The records in order. A shard that is counted as empty is there, so that it is checked."""
    try:
        ranges = [
            shard_range
            for name, bounds in parse_terms(expression)
            for split in (splits.values() if name == "all" else [split_named(name, splits)])
            for shard_range in shard_ranges(split, bounds)
        ]
        if not any(each.records for each in ranges):
            raise ValueError(f"the split {expression!r:.200} selects no records")
    except ValueError as error:
        raise ValueError(f"{error}; {described(splits)}") from None
    return ranges


def split_named(name: str, splits: Mapping[str, Split]) -> Split:
    if name not in splits:
        raise ValueError(f"there is no split {name!r:.200}")
    return splits[name]


def shard_ranges(split: Split, bounds: SliceBounds | None = None) -> Iterator[ShardRange]:
    if split.records and not split.counts:
        raise ValueError(
            f"{INFO_NAME} lists no shards of {split.name!r}, so give the Loader their path"
        )
    wanted = bounds.within(split.counts) if bounds else range(split.records)
    first = 0
    for number, count in enumerate(split.counts):
        records = range(max(wanted.start - first, 0), min(wanted.stop - first, count))
        if records or (not count and wanted.start <= first <= wanted.stop):
            yield ShardRange(split, number, records)
        first += count


def described(splits: Mapping[str, Split]) -> str:
    shown = [f"{s.name!r} ({s.records:,} records)" for s in splits.values()][:_MOST_SPLITS_SHOWN]
    more = f" and {len(splits) - len(shown)} more" * (len(splits) > len(shown))
    return f"the data set has {', '.join(shown) or 'no splits'}{more}"
