"""A tiny source, read once and kept."""

import contextlib

from ...codec.arrays import Allocator, Array
from ...codec.records import Records
from ...codec.specs import Features
from ...errors import DataError
from ...order.spans import Span
from ..tfrecord.reader import ReadOptions
from .base import BlockReader, RecordSource, Sample

_MOST_RECORDS, _MOST_BYTES = 4096, 1 << 20


class InMemory(RecordSource):
    def __init__(self, source: RecordSource, records: Records) -> None:
        self.file_count = source.file_count
        self.nbytes = records.nbytes
        self._source = source
        self._records = records

    @classmethod
    def of(cls, source: RecordSource, room_bytes: int) -> "InMemory | None":
        """None if it is not tiny, or has an error, which must then be met in its turn."""
        room_bytes = min(room_bytes, _MOST_BYTES)
        if not source.file_count or source.total() > _MOST_RECORDS:
            return None

        def admit(nbytes: int) -> None:
            if nbytes > room_bytes:
                raise MemoryError

        options, parts = ReadOptions(block_bytes=64 << 10, admit=admit), []
        try:
            for file in range(source.file_count):
                with contextlib.closing(source.read_span(Span(file), options, 0)) as reader:
                    admit(reader.expected_bytes)
                    while not reader.is_done:
                        parts.append(reader.read())
                        admit(parts[-1].nbytes)
                        room_bytes -= parts[-1].nbytes
        except (MemoryError, DataError, OSError):
            return None
        return cls(source, Records.join(parts))

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def counts(self) -> Array:
        return self._source.counts()

    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records:
        return self._records[numbers]

    def read_span(self, span: Span, options: ReadOptions, ahead_bytes: int) -> BlockReader:
        return self._source.read_span(span, options, ahead_bytes)

    def sample(self, with_keys: bool = False) -> Sample:
        return self._source.sample(with_keys)

    def stored_features(self) -> Features | None:
        return self._source.stored_features()
