"""`Writer`: TFRecord files that appear whole or not at all."""

import logging
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from ...codec import framing
from ...codec.sizes import parse_bytes
from ...codec.specs import MAX_FEATURES, Features, Spec, checked_features
from ...codec.summary import Summary
from ...errors import printable
from ..filesystems.base import StorageOptions
from ..filesystems.locating import PathLike
from .compression import checked_compression
from .publish import Target
from .rollover import RollingShards

logger = logging.getLogger("prefetchd")


class Writer:
    """Writes plain TFRecord files, and metadata with their counts, offsets and features.

    The files get their names on `close`, and an exception inside `with` discards them. With
    `shard_bytes`, `out.tfrecord` becomes `out-00000-of-0000N.tfrecord` and so on, each with at
    most that many bytes before compression. `features` are stored for a Loader to use by default,
    in place of those that follow from the values.
    """

    def __init__(
        self,
        path: PathLike,
        compression: str | None = None,
        *,
        shard_bytes: int | str | None = None,
        features: Mapping[str, Spec] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        packing = checked_compression(compression, auto=False)
        self._shard_bytes = None if shard_bytes is None else parse_bytes(shard_bytes, "shard_bytes")
        self._features = None if features is None else checked_features(features)
        self._target = Target(path, storage_options)
        self._summary = Summary()
        self._has_unseen_records = False  # given as bytes, so no features can be inferred
        self._shards = RollingShards(self._target, packing, self._shard_bytes)
        self._shards.start_shard()  # a place that cannot be written to is refused now
        self._is_open = True
        self._failed = False
        self._mixed: set[str] = set()
        self._forgotten = weakref.finalize(
            self, _discard_forgotten, self._target, self._shards, os.getpid()
        )
        self.paths: list[str] = []
        """The files written, once the Writer has closed."""

    def write(self, record: Any, feature_lists: Mapping[str, Iterable[Any]] | None = None) -> None:
        """Adds a dict of values as an Example, or bytes or a protobuf message as they are.

        With `feature_lists`, whose values hold one value for each step, it is a SequenceExample.
        """
        if not self._is_open:
            raise ValueError("the Writer is closed")
        changed: Sequence[str] = ()
        if is_mapping := type(record) is dict or isinstance(record, Mapping):
            framed, changed = self._summary.frame_and_add(record, feature_lists)
        elif feature_lists is not None:
            raise TypeError("feature_lists go with a dict of context values")
        elif isinstance(record, bytes | bytearray | memoryview):
            framed = framing.frame(bytes(record))
        elif hasattr(record, "SerializeToString"):
            framed = framing.frame(record.SerializeToString())
        else:
            raise TypeError(f"a record must be a dict or bytes, not {type(record).__name__}")
        try:
            self._shards.write(framed)
        except BaseException as error:
            self._failed = True
            self._discard(type(error))
            raise
        if not is_mapping:
            self._has_unseen_records = True
        for key in () if self._has_unseen_records else changed:
            self._warn_of_kind(key, self._summary.records - 1)

    def close(self) -> None:
        if self._failed:
            raise ValueError("a write failed, so the Writer's files were discarded")
        if not self._is_open:
            return
        try:
            shards, numbered = self._shards.finish(), self._shard_bytes is not None
            self.paths = self._target.publish(shards, numbered, self._stored_features())
        except BaseException as error:
            self._failed = True
            self._discard(type(error))
            raise
        self._is_open = False
        self._forgotten.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._discard(error_type)

    def _warn_of_kind(self, key: str, record: int) -> None:
        if key not in self._mixed:
            self._mixed.add(key)
            logger.warning(
                "feature %r changes its type in record %d, so no spec will read all of it; "
                "write it always as ints, always as floats, or always as text",
                key,
                record,
            )

    def _stored_features(self) -> Features | None:
        if self._features or self._has_unseen_records or len(self._summary.tallies) > MAX_FEATURES:
            return self._features
        return self._summary.features()

    def _discard(self, error_type: type[BaseException]) -> None:
        if self._is_open:
            self._is_open = False
            self._forgotten.detach()
            _discard(self._target, self._shards, f"of {error_type.__name__}")


def _discard(target: Target, shards: RollingShards, cause: str) -> None:
    shown = printable(target.store.shown(target.path_of(target.name)))
    records = f"{shards.records} record{'s' * (shards.records != 1)}"
    if target.has_named_shards:
        logger.warning("%s has its %s, but may lack metadata because %s", shown, records, cause)
    else:
        logger.warning("discarded the %s written to %s, because %s", records, shown, cause)
    shards.abort()
    target.discard()


def _discard_forgotten(target: Target, shards: RollingShards, owner: int) -> None:
    if os.getpid() == owner:
        _discard(target, shards, "its Writer was never closed")
        warnings.warn(
            f"the Writer of {printable(target.name)} was never closed, so nothing was saved",
            stacklevel=1,
        )
