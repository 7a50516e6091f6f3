"""One TFRecord file of a data set, and what is learnt about it."""

import contextlib
from typing import Literal

from ...codec import framing
from ...codec.arrays import Array
from ...errors import DataError
from ..filesystems.base import File
from ..index.catalog import Catalog, Known
from ..index.index_file import BadIndex, StoredOffsets
from . import compression as compressions
from .compression import Compression

_UNUSABLE = (BadIndex, DataError, FileNotFoundError)


class Shard:
    def __init__(
        self,
        file: File,
        compression: Compression | Literal["auto"],
        catalog: Catalog,
        probe: bool = True,
        look: bool = True,
    ) -> None:
        self.file = file
        self.compression = compression  # "auto" until it is judged
        self.catalog = catalog
        self.probe = probe
        self.known: Known | None = None
        self._looked = not look

    def look_up(self) -> Known | None:
        """What is stored about the file. It never scans."""
        if not self._looked and self.known is None:
            self.learn(self.catalog.look_up(self.file, self.probe))
            self._looked = True
        return self.known

    def look_up_if_counted(self) -> None:
        """Before streaming. Only TFDS's count is not tied to the file's size, so only it can show
        that records are missing, and it costs one read for a whole folder."""
        if not self._looked and self.catalog.from_tfds(self.file):
            self.look_up()

    def learn(self, known: Known | None) -> None:
        if known is None:
            return
        if known.offsets is not None:
            if self.compression not in ("auto", known.compression):
                return  # the user's word stands, and reading will show who is right
            self.compression = known.compression
        if self.known and self.known.records != known.records:
            raise self.contradicts(f"it holds {known.records} records")
        self.known = known

    def judge_compression(self) -> Compression:
        if self.compression == "auto":
            self.compression = compressions.detect(self.file.read(0, compressions.HEAD_BYTES))
        return self.compression

    def offsets(self, check: bool = True) -> Array | None:
        """Where each record starts and the last one ends, if that is known."""
        if (known := self.known) is None:
            return None
        try:
            return _load(known, check)
        except _UNUSABLE as reason:
            failure = reason.with_traceback(None)
        # Another process may have written the cache's entry anew.
        with contextlib.suppress(*_UNUSABLE):
            if (cached := self.catalog.cached(self.file, True)) and cached.records == known.records:
                offsets = _load(cached, check=True)
                self.known = cached
                return offsets
        self.catalog.doubt(known.authority, failure)
        self.known = known._replace(offsets=None)
        return None

    def offset_of(self, record: int) -> int | None:
        """One of `offsets`. Of a long remote table, it fetches no more than it needs."""
        stored = self.known.offsets if self.known else None
        if isinstance(stored, StoredOffsets) and not self.compression:
            with contextlib.suppress(*_UNUSABLE):
                # No CRC covers two entries, but the header that they point to vouches for them.
                if extent := stored.peek(record):
                    length = framing.checked_length(self.file.read(extent[0], framing.HEADER_BYTES))
                    if length == extent[1] - extent[0] - framing.FRAME_BYTES:
                        return extent[0]
        offsets = self.offsets()
        return None if offsets is None else int(offsets[record])

    def contradicts(
        self, finding: str, record: int | None = None, at: int | None = None
    ) -> DataError:
        assert self.known
        return DataError(
            f"{finding}, which contradicts {self.known.authority} ({self.known.records} records); "
            "remove that, and the file will be scanned",
            self.file.name,
            record,
            at,
        )


def _load(known: Known, check: bool) -> Array | None:
    return known.offsets.load(check) if isinstance(known.offsets, StoredOffsets) else known.offsets
