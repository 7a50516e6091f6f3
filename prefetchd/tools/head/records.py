"""A data set's first records."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ...codec import example
from ...codec.example import UNSET, StoredFeature, StoredName
from ...codec.records import Origin
from ...storage.tfrecord.reader import ShardSpan
from ...storage.tfrecord.sampling import BROWSING, FirstRecords
from ..common.inputs import Inputs
from ..common.tfds import TFDSInputs
from ..inspect.features import is_plausible_name
from .decoded import DecodedFeature, RecordDecoder


class ShownRecord(NamedTuple):
    origin: Origin
    payload: bytes
    features: dict[StoredName, StoredFeature] | None  # None if it is no Example
    decoded: dict[str, DecodedFeature] | None = None  # by stored key, in a TFDS data set


def first_records(inputs: Inputs, count: int) -> Iterator[ShownRecord]:
    """Raises at a damaged record, after those before it."""
    decoder = RecordDecoder(inputs) if isinstance(inputs, TFDSInputs) and inputs.features else None
    return itertools.islice(records_of(inputs, decoder), count)


def records_of(inputs: Inputs, decoder: RecordDecoder | None = None) -> Iterator[ShownRecord]:
    for shard in inputs.shards:
        for records in FirstRecords(ShardSpan(shard), BROWSING):
            for row, payload in enumerate(records.payloads()):
                decoded = decoder.decode(records[row : row + 1]) if decoder else None
                yield ShownRecord(records.origin(row), payload, _features(payload), decoded)


def _features(payload: bytes) -> dict[StoredName, StoredFeature] | None:
    stored = example.parse_all(payload)
    if not stored:
        return stored if example.is_empty(payload) else None
    is_nonsense = all(
        value.kind == UNSET and not is_plausible_name(stored_name.key)
        for stored_name, value in stored.items()
    )
    return None if is_nonsense else stored
