"""`Writer`: TFRecord files that appear whole or not at all."""

import logging
import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ...codec import encoding, framing
from ...codec.arrays import Array, BufferPool
from ...codec.encoding.by_features import FeatureEncoder
from ...codec.encoding.payloads import payloads_of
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

_POOL_BYTES = 32 << 20

_CLOSED = "the Writer is closed"
_OVERTAKEN = "the Writer was closed during this write, which may not have been stored"
_FAILED = "a write failed, so the Writer's files were discarded"
_FORKED = "the Writer belongs to the process that made it; after a fork, make another"
_NAN_ADVICE = ". A NaN before its first string is a float, so give None for a missing one"


class Writer:
    """Writes plain TFRecord files, and metadata with their counts, offsets and features.

    The files get their names on `close`, and an exception inside `with` discards them. With
    `shard_bytes`, `out.tfrecord` becomes `out-00000-of-0000N.tfrecord` and so on, each with at
    most that many bytes before compression. Arrays are encoded as `features` will read them,
    and those are stored for a Loader to use by default. Any thread may use a Writer.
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
        self._by_features = FeatureEncoder(self._features) if self._features else None
        self._target = Target(path, storage_options)
        self._target.check_file_system()
        self._summary = Summary()
        self._has_only_examples = True
        self._pool = BufferPool(_POOL_BYTES)
        self._mixed: set[str] = set()
        self._shards = RollingShards(self._target, packing, self._shard_bytes)
        self._shards.start_shard()  # a place that cannot be written to is refused now
        # Reentrant, so that a signal handler can close the Writer.
        self._lock = threading.RLock()
        self._refusal: str | None = None  # why it takes no more records
        self._is_leaving = False  # tells a batch in another thread to stop
        self._forgotten = weakref.finalize(self, _discard_forgotten, self._target, self._shards)
        _writers.add(self)
        self.paths: list[str] = []
        """The files written, once the Writer has closed."""

    def write(self, record: Any, feature_lists: Mapping[str, Iterable[Any]] | None = None) -> None:
        """Adds a dict of values as an Example, or bytes or a protobuf message as they are.

        With `feature_lists`, whose values hold one value for each step, it is a SequenceExample.
        """
        with self._lock:
            if self._refusal:
                raise ValueError(self._refusal)
            if type(record) is dict or isinstance(record, Mapping):
                if self._by_features:
                    record, feature_lists = self._by_features.record(record, feature_lists)
                framed, changed = self._summary.frame_and_add(record, feature_lists)
                for key in changed:
                    self._warn_of_kind(key, self._shards.records)
            else:
                framed = framing.frame(_payload_of(record, feature_lists))
                self._has_only_examples = False
            try:
                self._shards.write(framed)
            except BaseException as error:
                self._fail_unless_intact(error)
                raise
            if self._refusal:
                raise self._overtaken()

    def write_batch(self, columns: Any) -> None:
        """Adds a record for each row of a dict of columns or a DataFrame, or refuses them all.

        A column is an array whose first axis is the rows, or a list. `<name>_offsets` beside
        `<name>` makes it ragged. Other threads run while it encodes, and its rows stay together.
        It is encoded a few megabytes at a time, but its images' PNG files are all held at once.
        """
        with self._lock:
            if self._refusal:
                raise ValueError(self._refusal)
            if not self._by_features:
                self._write_columns(encoding.columns_of(columns))
            elif (payloads := payloads_of(columns, self._by_features)) is None:
                self._write_columns(self._by_features.columns(columns))
            else:
                self._write_payloads(payloads)

    def close(self) -> None:
        """Waits for a write in another thread, and gives the files their names."""
        with self._lock:
            if self._refusal == _CLOSED:
                return
            if self._refusal:
                raise ValueError(self._refusal)
            try:
                self._refusal = _CLOSED
                self._pool.close()
                shards, numbered = self._shards.finish(), self._shard_bytes is not None
                self.paths = self._target.publish(shards, numbered, self._stored_features())
            except BaseException as error:
                self._discard(type(error), _FAILED)
                raise
            self._forgotten.detach()
            self._warn_of_column_names()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
            return
        self._is_leaving = True
        with self._lock:
            self._discard(error_type, self._refusal or _CLOSED)

    def _write_columns(self, columns: Sequence[encoding.InputColumn]) -> None:
        batch = encoding.CheckedBatch(columns, self._summary.string_keys)
        # First, so that the stored features fit the rows of a batch that is interrupted.
        raw_records = self._shards.records - self._summary.records
        for key, record in self._summary.add_batch(batch):
            self._warn_of_kind(key, raw_records + record)
        chunks = encoding.framed_chunks(batch, allocator=self._pool)
        self._write_runs(((chunk.data, chunk.offsets[1:]) for chunk in chunks), batch.rows)

    def _write_payloads(self, payloads: Sequence[bytes]) -> None:
        framing.check_size(max(map(len, payloads), default=0))
        self._has_only_examples = False
        framed = map(framing.frame, payloads)
        self._write_runs(((each, np.array([len(each)])) for each in framed), len(payloads))

    def _write_runs(self, runs: Iterable[tuple[framing.Bytes, Array]], rows: int) -> None:
        before = self._shards.records
        try:
            for framed, ends in runs:
                if self._is_leaving:
                    raise ValueError("the Writer was left by an error during this batch")
                self._shards.write_run(framed, ends)
        except BaseException as error:
            self._fail_unless_intact(error)
            if not (self._refusal or self._is_leaving) and self._shards.records > before:
                logger.warning(
                    "the Writer has the first %d of a batch's %d rows, because of %s",
                    self._shards.records - before,
                    rows,
                    type(error).__name__,
                )
            raise
        if self._refusal:
            raise self._overtaken()

    def _warn_of_kind(self, key: str, record: int) -> None:
        if key not in self._mixed:
            self._mixed.add(key)
            logger.warning(
                "feature %r changes its type in record %d, so no spec will read all of it; "
                "write it always as ints, always as floats, or always as text%s",
                key,
                record,
                _NAN_ADVICE if key in self._summary.string_keys else "",
            )

    def _warn_of_column_names(self) -> None:
        written = {stored_name.key for stored_name in self._summary.tallies}
        for name, spec in (self._features or {}).items():
            if name in written and spec.key is not None and spec.key not in written:
                logger.warning(
                    "the records have %r, but its spec reads %r; write takes stored names",
                    name,
                    spec.key,
                )

    def _stored_features(self) -> Features | None:
        is_known = self._has_only_examples and len(self._summary.tallies) <= MAX_FEATURES
        return self._features or (self._summary.features() if is_known else None)

    def _fail_unless_intact(self, error: BaseException) -> None:
        if self._refusal and isinstance(error, RuntimeError | BufferError | AttributeError):
            raise self._overtaken() from error
        if not self._refusal and not self._shards.is_intact:
            self._discard(type(error), _FAILED)

    def _overtaken(self) -> ValueError:
        """For a write inside which a signal handler ended the Writer."""
        return ValueError(_OVERTAKEN if self._refusal == _CLOSED else self._refusal)

    def _discard(self, error_type: type[BaseException], refusal: str) -> None:
        self._refusal = refusal
        self._pool.close()
        if self._forgotten.detach():
            _discard(self._target, self._shards, f"of {error_type.__name__}")

    def _leave_to_parent(self) -> None:
        self._lock = threading.RLock()
        if self._forgotten.detach():
            self._refusal = _FORKED


def _payload_of(record: Any, feature_lists: object) -> bytes:
    if feature_lists is not None:
        raise TypeError("feature_lists go with a dict of context values")
    if isinstance(record, bytes | bytearray | memoryview):
        return bytes(record)
    if not hasattr(record, "SerializeToString"):
        raise TypeError(f"a record must be a dict or bytes, not {type(record).__name__}")
    payload: bytes = record.SerializeToString()
    return payload


def _discard(target: Target, shards: RollingShards, cause: str) -> None:
    shown = printable(target.store.shown(target.path_of(target.name)))
    records = f"{shards.records} record{'s' * (shards.records != 1)}"
    if target.has_named_shards:
        logger.warning("%s has its %s, but may lack metadata because %s", shown, records, cause)
    else:
        logger.warning("discarded the %s written to %s, because %s", records, shown, cause)
    shards.abort()
    target.discard()


def _discard_forgotten(target: Target, shards: RollingShards) -> None:
    _discard(target, shards, "its Writer was never closed")
    warnings.warn(
        f"the Writer of {printable(target.name)} was never closed, so nothing was saved",
        stacklevel=1,
    )


def _leave_all_to_parent() -> None:
    for writer in _writers:
        writer._leave_to_parent()


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
os.register_at_fork(after_in_child=_leave_all_to_parent)
