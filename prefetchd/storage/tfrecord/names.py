"""How TFRecord files and their shards are named."""

import os
import re
from typing import NamedTuple

_RECORDS = r"\.(?:tfrecords?|tfrec|tfr|records?)"
_PACKED = r"\.(?:gz|gzip|zlib|zz|z)"
_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(.*)", re.DOTALL | re.ASCII)
_EXTENSION = re.compile(rf"{_RECORDS}(?:{_PACKED})?$", re.IGNORECASE)
_RECORD_NAME = re.compile(rf"{_RECORDS}(?:[-_.]\d+(?:-of-\d+)?)?(?:{_PACKED})?$", re.IGNORECASE)
_COPY = re.compile(r"(?:\.bak|\.tmp|~)+$", re.IGNORECASE)
# What lies beside shards, and is named after them.
_COMPANION = re.compile(
    r"\.(?:json|jsonl|txt|md|csv|md5|sha\d*|crc|lock|log|spec|idx|index|tfindex)$", re.IGNORECASE
)


class ShardSet(NamedTuple):
    prefix: str
    total: int
    tail: str

    def name(self, number: int) -> str:
        return f"{self.prefix}-{number:05}-of-{self.total:05}{self.tail}"

    def answers_to(self, name: str) -> bool:
        return name in (self.prefix, self.prefix + self.tail, _EXTENSION.sub("", self.prefix))

    def __str__(self) -> str:
        return f"{self.prefix}@{self.total}{self.tail}"


def parse_shard(name: str) -> tuple[ShardSet, int] | None:
    """The set that a name belongs to, and its number in it."""
    if not (match := _SHARD.fullmatch(name)) or is_companion(name):
        return None
    return ShardSet(match[1], int(match[3]), match[4]), int(match[2])


def unnumbered(name: str) -> str | None:
    """`out.x` for `out-00000-of-00002.x`, even where `.x` is the ending of a companion."""
    match = _SHARD.fullmatch(name)
    return match[1] + match[4] if match else None


def original_of(name: str) -> str:
    """The name without the ending of a backup or an unfinished copy."""
    return _COPY.sub("", name)


def is_companion(name: str) -> bool:
    return bool(_COMPANION.search(name) or _COPY.search(name))


def is_hadoop_part(name: str) -> bool:
    return name.startswith("part-") and not is_companion(name)


def is_named_like_records(name: str) -> bool:
    return bool(_RECORD_NAME.search(name) or parse_shard(name))


def split_extension(name: str) -> tuple[str, str]:
    if match := _EXTENSION.search(name):
        return name[: match.start()], match[0]
    stem, extension = os.path.splitext(name)
    return (stem, extension) if extension[1:].isalpha() else (name, "")
