"""`dataset_info.json`: the splits, and their shards' names and counts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...codec.framing import FRAME_BYTES
from ..filesystems.base import File
from ..tfrecord.names import parse_shard, split_extension
from .json_files import Json, blamed_on, checked, field, integer, lookup, parse_object, read_text

INFO_NAME = "dataset_info.json"
MAX_SPLITS = 10_000
MAX_SPLIT_RECORDS = 1 << 48
MAX_NAME_CHARACTERS = 1024
MAX_UNCOUNTED_SHARDS = 100_000

_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class Split(NamedTuple):
    name: str
    counts: list[int]  # of each shard
    # The oldest files state these two, and no `counts`.
    records: int
    shards: int
    stated_bytes: int  # 0 if none are stated
    name_parts: list[str]  # of a shard's path, between which its number goes

    def shard_name(self, number: int) -> str:
        """Its path from the version's folder."""
        return _padded(number, self.shards).join(self.name_parts)

    def shard_names(self) -> list[str]:
        return [self.shard_name(number) for number in range(self.shards)]

    def number_of(self, name: str) -> int | None:
        if not name.startswith(self.name_parts[0]):
            return None
        digits = name[len(self.name_parts[0]) :][: len(_padded(0, len(self.counts)))]
        number = int(digits) if digits.isascii() and digits.isdigit() else 0
        return number if number < len(self.counts) and self.shard_name(number) == name else None

    def spare_bytes(self, files: Sequence[File]) -> int:
        """How much longer all the split's files are than the metadata implies."""
        size = sum(file.size for file in files)
        # TFDS states the size of the payloads, and some builders that of the files.
        if self.stated_bytes in (0, size):
            return 0
        return size - self.stated_bytes - FRAME_BYTES * self.records


class DatasetInfo(NamedTuple):
    name: str
    config: str
    version: str
    formats: list[str]  # in which the shards were written
    splits: dict[str, Split]

    @property
    def full_name(self) -> str:
        return ":".join(filter(None, (f"{self.name}/{self.config}".rstrip("/"), self.version)))

    def shard_named(self, name: str) -> tuple[Split, int] | None:
        """The split that a file beside the metadata belongs to, and its number there."""
        for split in self.splits.values():
            if (number := split.number_of(name)) is not None:
                return split, number
        if not (shard := parse_shard(name)):
            return None
        # A copy may have another ending, such as `.gz`.
        (prefix, total, tail), number = shard
        stem = split_extension(prefix)[0]
        found = self.splits.get(stem[len(self.name) + 1 :])
        if found and stem == f"{self.name}-{found.name}" and number < total == len(found.counts):
            parts = [f"{prefix}-", f"-of-{_padded(total, total)}{tail}"]
            return found._replace(name_parts=parts), number
        return None


def read_info(file: File) -> DatasetInfo:
    with blamed_on(file):
        described = parse_object(read_text(file))
        name, listed = _name(described, "name"), field(described, "splits", list)
        if len(listed) > MAX_SPLITS:
            raise ValueError(f"it has over {MAX_SPLITS:,} splits")
        splits: dict[str, Split] = {}
        for item in listed:
            split = _split(name, checked(item, dict, "a split"))
            if splits.setdefault(split.name, split) is not split:
                raise ValueError(f"it has two splits named {split.name!r}")
        others = field(described, "alternativeFileFormats", list)
        formats = [field(described, "fileFormat", str) or "tfrecord"]
        formats += [checked(other, str, "a file format") for other in others]
        config, version = field(described, "configName", str), field(described, "version", str)
        return DatasetInfo(name, config, version, formats, splits)


def _name(message: Json, key: str, default: str = "") -> str:
    name = field(message, key, str) or default
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise ValueError(f"a {key} must have 1 to {MAX_NAME_CHARACTERS} characters")
    return name


def _split(dataset: str, message: Json) -> Split:
    name = _name(message, "name")
    counts = [integer(count, "a shard's length") for count in field(message, "shardLengths", list)]
    stated = lookup(field(message, "statistics", dict), "numExamples")
    records = sum(counts) if counts else integer(stated or 0, "numExamples")
    if records >= MAX_SPLIT_RECORDS:
        raise ValueError(f"the split {name!r} has more records than can be counted")
    shards = len(counts) or integer(lookup(message, "numShards") or 0, "numShards")
    if not counts and shards > MAX_UNCOUNTED_SHARDS:
        raise ValueError(f"the split {name!r} has over {MAX_UNCOUNTED_SHARDS:,} uncounted shards")
    template = _name(message, "filepathTemplate", _USUAL_TEMPLATE)
    parts = _name_parts(template, dataset, name, shards)
    stated_bytes = integer(lookup(message, "numBytes") or 0, "numBytes")
    return Split(name, counts, records, shards, stated_bytes, parts)


def _name_parts(template: str, dataset: str, split: str, shards: int) -> list[str]:
    values = {
        "DATASET": dataset,
        "SPLIT": split,
        "FILEFORMAT": "tfrecord",
        "NUM_SHARDS": _padded(shards, shards),
    }

    def filled(variable: re.Match[str]) -> str:
        if variable[1] not in values:
            raise ValueError(f"the filepathTemplate {template!r} has an unknown {variable[0]!r}")
        return values[variable[1]]

    spelt_out = template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
    parts = [re.sub(r"\{(\w*)\}", filled, part) for part in spelt_out.split("{SHARD_INDEX}")]
    if len(parts) == 1 and shards > 1:
        raise ValueError(f"the filepathTemplate {template!r} gives {shards} shards one name")
    path = "0".join(parts)
    if len(path) > MAX_NAME_CHARACTERS or "\0" in path or {"", ".."} & set(path.split("/")):
        raise ValueError(f"the shards of {split!r} must lie in its folder, unlike {path!r:.200}")
    return parts


def _padded(number: int, shards: int) -> str:
    return str(number).zfill(max(5, len(str(shards))))
