"""Slices written as text, such as `:90%` or `100:200`, with the rounding of TensorFlow Datasets."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_BOUND = re.compile(
    r"\s*(?:(-?(?:\d[\d_]{0,24}(?:\.\d{0,24})?|\.\d{1,24}))(%|shard)?\s*)?", re.ASCII
)


class SliceBounds(NamedTuple):
    """What a slice says, before it is known what it is a slice of."""

    text: str
    start: float | None
    stop: float | None
    unit: str  # "%", "shard", or "" for records

    def within(self, shard_counts: Sequence[int]) -> range:
        """The records that it takes from shards of these lengths."""
        total = sum(shard_counts)
        size = len(shard_counts) if self.unit == "shard" else total

        def place(bound: float | None, default: int) -> int:
            if bound is None:
                return default
            # In doubles and in this order, with halves to even. Saved states depend on it.
            number = round(bound * total / 100) if self.unit == "%" else int(bound)
            if abs(number) > size:
                things = "shards" if self.unit == "shard" else "records"
                raise ValueError(f"the slice {self.text!r} goes past the {size} {things} there are")
            return number + size if number < 0 else number

        start, stop = place(self.start, 0), place(self.stop, size)
        if self.unit == "shard":
            start, stop = sum(shard_counts[:start]), sum(shard_counts[:stop])
        return range(start, max(start, stop))


def parse_bounds(text: str, *, has_shards: bool = False) -> SliceBounds:
    """Checks all that can be checked without a count."""
    forms = "'100:200', '-7:', ':90%'" + (
        ", '1shard' or ':2shard'" if has_shards else " or '5%:8%'"
    )
    unreadable = ValueError(f"{text!r:.80} is not a slice; write one like {forms}")
    ends = [end.groups() for part in text.split(":", 2) if (end := _BOUND.fullmatch(part))]
    if len(ends) != text.count(":") + 1 or len(ends) > 2 or not any(map(any, ends)):
        raise unreadable
    units = {unit for _, unit in ends if unit}
    if len(units) > 1:
        raise ValueError(f"the slice {text!r} has two units; use one for both ends")
    unit = units.pop() if units else ""
    if not (has_shards if unit == "shard" else len(ends) == 2):
        raise unreadable
    try:
        bounds = [(float if unit == "%" else int)(digits) if digits else None for digits, _ in ends]
    except ValueError:
        raise unreadable from None
    if unit == "%" and any(abs(bound or 0) > 100 for bound in bounds):
        raise ValueError(f"the slice {text!r} goes past 100%")
    if len(bounds) == 1:
        # The last shard, -1, ends at the end and not at 0.
        bounds.append((bounds[0] or 0) + 1 or None)
    return SliceBounds(text, bounds[0], bounds[1], unit)
