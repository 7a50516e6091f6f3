"""Reading records one at a time: in order, or by number."""

import copy
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..arguments import whole_number
from ..codec import example
from ..codec.arrays import BufferPool
from ..codec.hashing import derive
from ..codec.records import Records
from ..codec.specs import Features, Spec, checked_features
from .filesystems.base import StorageOptions
from .sources.base import RecordSource, SourceRecipe
from .sources.inference import decoder_for, settle_features
from .sources.mix import Source, checked_source
from .sources.opening import open_source
from .sources.selection import Selection
from .sources.subset import Subset
from .sources.tfrecords import TFRecords
from .tfrecord import discovery
from .tfrecord.compression import checked_compression
from .tfrecord.reader import ReadOptions, ShardSpan, SpanReader

_AHEAD_BYTES = 16 << 20


def read_records(
    source: discovery.Paths,
    *,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
) -> Iterator[bytes]:
    """Each record's bytes, checked, in order."""
    blocks = _blocks(source, compression, storage_options)
    return (payload for records in blocks for payload in records.payloads())


def read_examples(
    source: discovery.Paths,
    *,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
) -> Iterator[dict[str, Any]]:
    """Each record as `{name: int64 array | float32 array | list of bytes}`.

    A feature with no kind is `[]`. A feature list is a list with one such value for each step,
    under `<name>_steps` if the context has its name too. Another proto is a `DataError`.
    """
    blocks = _blocks(source, compression, storage_options)
    return (values for records in blocks for values in _examples(records))


def _blocks(
    source: discovery.Paths, compression: Any, storage: StorageOptions
) -> Iterator[Records]:
    compression = checked_compression(compression, auto=True)
    shards = TFRecords(discovery.resolve(source, storage), compression).shards
    options = ReadOptions(allocator=BufferPool(4 << 20))
    readers = (SpanReader(ShardSpan(shard), options, _AHEAD_BYTES) for shard in shards)
    return (records for reader in readers for records in reader)


def _examples(records: Records) -> Iterator[dict[str, Any]]:
    for row, payload in enumerate(records.payloads()):
        stored = example.parse_all(payload)
        if stored is None or not (stored or example.is_empty(payload)):
            raise records.error(row, example.NOT_AN_EXAMPLE)
        yield {
            example.column_name(stored_name, stored): example.plain_values(value)
            for stored_name, value in stored.items()
        }


class RandomAccess:
    """Records by number, as a map-style dataset for torch or a source for Grain.

    `data[i]` is a dict of one record's values, as `features` describes them for a Loader but
    without the batch axis. It holds no descriptor or thread, so it can be pickled and forked.
    """

    _epoch = 0

    def __init__(
        self,
        source: Source,
        *,
        features: Mapping[str, Spec] | None = None,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> None:
        self._source = checked_source(source)
        self._seed = operator.index(seed)
        self._storage_options = storage_options
        self._given = None if features is None else checked_features(features)
        self._open()

    def _open(self) -> None:
        self._dataset: RecordSource = open_source(self._source, "auto", self._storage_options)
        self._dataset.prepare_numbers()
        if maker := self._dataset.row_maker():
            maker.warn_of_rowless_faults()
        features, inferred = settle_features([self._dataset], self._given)
        self._decoder = decoder_for([self._dataset], features, None, inferred)
        self._length = self._dataset.total()
        self._identity = self._dataset.fingerprint()

    @property
    def features(self) -> Features:
        return dict(self._decoder.features)

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has its own random crops, flips and clips. Earlier copies keep theirs."""
        self._epoch = whole_number(epoch, "epoch", 0)

    def _key(self, number: int) -> int:
        key = (self._seed << 40 ^ number) % 2**64
        return derive(key, self._epoch) if self._epoch else key

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Several records with one pass over their files. torch's DataLoader calls this."""
        numbers = [operator.index(index) for index in indices]
        for number in numbers:
            if not -self._length <= number < self._length:
                raise IndexError(f"there is no record {number} among {self._length}")
        numbers = [number % self._length for number in numbers]
        pool = BufferPool()
        records = self._dataset.read_numbers(np.array(numbers, np.int64), pool)
        if reports := records.reports():
            raise reports[0]
        decoded = self._decoder.decode(
            records, [1] * len(numbers), pool, lambda at: self._key(numbers[at])
        )
        items = []
        for batch, faults in decoded:
            if faults:
                raise faults[0]
            items.append(
                {
                    k: v
                    for column in self._decoder.columns
                    for k, v in column.only_row(batch).items()
                }
            )
        return items

    def __repr__(self) -> str:
        # Grain keeps this in its checkpoints, to tell that the data is the same.
        return f"RandomAccess({self._length} records; {self._identity})"

    def __getstate__(self) -> dict[str, Any]:
        kept = ("_source", "_seed", "_epoch", "_storage_options", "_given", "_identity")
        state = {name: getattr(self, name) for name in kept}
        return state | {"_source": _pinned(self._source, self._dataset)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        if self._identity != state["_identity"]:
            raise ValueError(f"the data was {state['_identity']}, and is now {self._identity}")


def _pinned(source: Source, opened: RecordSource) -> Source:
    """With the files that were found, which another working directory does not change."""
    if isinstance(source, Subset) and isinstance(opened, Selection):
        pinned = copy.copy(source)
        pinned.source = _pinned(source.source, opened.inner)
        return pinned
    if isinstance(source, SourceRecipe) or not isinstance(opened, TFRecords):
        return source
    return [shard.file.path for shard in opened.shards]
