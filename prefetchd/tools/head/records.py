"""A data set's first records."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ...codec import example
from ...codec.example import UNSET, Stored, StoredName
from ...codec.records import Origin
from ...storage.filesystems.base import StorageOptions
from ...storage.tfrecord.discovery import Paths
from ...storage.tfrecord.reader import ShardSpan
from ...storage.tfrecord.sampling import BROWSING, FirstRecords
from ..common.inputs import Inputs
from ..inspect.features import is_plausible_name


class Record(NamedTuple):
    origin: Origin
    payload: bytes
    features: dict[StoredName, Stored] | None  # None if it is no Example


def head(
    source: Paths,
    count: int = 5,
    *,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
) -> Iterator[Record]:
    """Raises at a damaged record, after those before it."""
    return itertools.islice(records_of(Inputs(source, compression, storage_options)), count)


def records_of(inputs: Inputs) -> Iterator[Record]:
    for shard in inputs.shards:
        for records in FirstRecords(ShardSpan(shard), BROWSING):
            for row, payload in enumerate(records.payloads()):
                yield Record(records.origin(row), payload, _features(payload))


def _features(payload: bytes) -> dict[StoredName, Stored] | None:
    stored = example.parse_all(payload)
    if not stored:
        return stored if example.is_empty(payload) else None
    is_nonsense = all(
        value.kind == UNSET and not is_plausible_name(stored_name.key)
        for stored_name, value in stored.items()
    )
    return None if is_nonsense else stored
