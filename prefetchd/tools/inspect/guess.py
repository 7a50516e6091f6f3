"""What was made of a feature's strings, and the words for it."""

import re
from typing import NamedTuple

from ...codec.specs import Spec


class Guess(NamedTuple):
    seems: str
    spec: Spec | None = None  # that reads any one of the strings
    remarks: tuple[str, ...] = ()  # doubts and advice, which do not name the feature
    are_images: bool = False  # most of them
    image_sizes: tuple[tuple[int, int], ...] = ()  # each string's, if all are sound images
    mask_if_paired: "Guess | None" = None  # the better guess, beside a picture of the same sizes


def format_range(low: float, high: float) -> str:
    """Such as "3" or "1 to 512"."""
    ends = [f"{end:,}" if isinstance(end, int) else f"{end:.6g}" for end in (low, high)]
    return ends[0] if low == high else " to ".join(ends)


def words_of(key: str) -> list[str]:
    """Such as "seg" and "mask" for "image/segMask"."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]
