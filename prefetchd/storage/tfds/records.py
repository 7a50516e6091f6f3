"""A data set's shards as a source, counted by `dataset_info.json` and described by its features."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...codec.framing import FRAME_BYTES
from ...codec.specs import Features
from ...errors import DataError
from ..filesystems.base import File
from ..index.catalog import ADVICE_ON_TFDS_COUNT, MOST_CUT_RECORDS, Catalog, KnownCount
from ..sources.tfrecords import TFRecords
from ..tfrecord.shard import Shard
from ..tfrecord.shard_sets import MissingShards
from .info import INFO_NAME
from .prepared import PreparedDataset
from .splits import ShardRange, parse_terms, select


class _StatedCounts(Catalog):
    """Slices are placed by these counts, so no other may overrule them. Reading checks them."""

    advice_on_count = ADVICE_ON_TFDS_COUNT

    def __init__(self, counts: Mapping[str, int]) -> None:
        super().__init__()
        self._counts = counts  # by path

    def from_tfds(self, file: File) -> KnownCount | None:
        return KnownCount(self._counts[file.path], INFO_NAME)

    def may_be_written(self, file: File, probe: bool) -> bool:
        return False

    def look_up(self, file: File, probe: bool) -> KnownCount | None:
        known, count = super().look_up(file, probe), self._counts[file.path]
        return known if known and known.records == count else self.from_tfds(file)


def use_counts(shards: Sequence[Shard], counts: Sequence[int]) -> None:
    pairs = list(zip(shards, counts, strict=True))
    catalog = _StatedCounts({shard.file.path: count for shard, count in pairs})
    for shard, count in pairs:
        if fault := count_fault(shard.file, count):
            raise fault
        shard.catalog = catalog


def count_fault(file: File, count: int) -> DataError | None:
    """For a count that reading would never check, or not in any reasonable time."""
    if min(1, file.size) <= count <= max(file.size // FRAME_BYTES, MOST_CUT_RECORDS):
        return None
    return DataError(f"{INFO_NAME} counts {count} records in its {file.size} bytes", file.name)


class TFDSRecords(TFRecords):
    """It has a file for each of `ranges`, whole."""

    promises_features = True

    def __init__(
        self,
        prepared: PreparedDataset,
        ranges: Sequence[ShardRange],
        compression: Any,
        memory: int | None = None,
    ) -> None:
        self._prepared = prepared
        names = [each.split.shard_name(each.number) for each in ranges]
        counts = [each.shard_length for each in ranges]
        super().__init__(_all_files(prepared, names), compression, memory)
        self._total = sum(counts)
        use_counts(self.shards, counts)

    def quick_total(self) -> int:
        return self._total

    def stored_features(self) -> Features | None:
        return self._prepared.features(self)


def select_counted(
    prepared: PreparedDataset, expression: str, compression: Any, memory: int | None = None
) -> list[ShardRange]:
    """Like `select`, but it first counts any shards that the metadata does not, and keeps that."""
    splits, named = prepared.info.splits, {term.split for term in parse_terms(expression)}
    for name, split in splits.items():
        if split.shards and not split.counts and named & {name, "all"}:
            files = _all_files(prepared, split.shard_names())
            counts = TFRecords(files, compression, memory).counts().tolist()
            if split.records not in (0, total := sum(counts)):
                cause = f"it counts {split.records} records in {name!r}, whose shards hold {total}"
                raise DataError(cause, prepared.store.shown(prepared.path(INFO_NAME)))
            splits[name] = split._replace(counts=counts, records=total)
    return select(expression, splits)


def _all_files(prepared: PreparedDataset, names: Sequence[str]) -> list[File]:
    found = prepared.find_files(names)
    if gap := gap_among(prepared, names, found):
        raise gap.as_error()
    return [file for file in found if file]


def gap_among(
    prepared: PreparedDataset, names: Sequence[str], files: Sequence[File | None]
) -> MissingShards | None:
    missing = [name for name, file in zip(names, files, strict=True) if file is None]
    if not missing:
        return None
    return MissingShards(
        len(set(missing)), len(set(names)), prepared.store.shown(prepared.path(missing[0]))
    )
