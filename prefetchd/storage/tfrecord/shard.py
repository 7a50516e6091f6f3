"""One TFRecord file of a data set, and what is learnt about it."""

import contextlib
from typing import Literal

from ...codec import framing
from ...codec.arrays import Array
from ...errors import DataError, printable
from ..filesystems.base import File
from ..index.cache import ADVICE_ON_REWRITE
from ..index.catalog import ADVICE_ON_TFDS_COUNT, Catalog, FileChange, KnownCount, advice_on_change
from ..index.dali_idx import starts_agree
from ..index.index_file import BadIndex, StoredOffsets
from ..tfds.info import INFO_NAME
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
        compare: bool = True,
    ) -> None:
        self.file = file
        self.compression = compression  # "auto" until it is judged
        self.catalog = catalog
        # Whether its fingerprint has a say in its count. Every rank probes the same few files.
        self.probe = probe
        self.known: KnownCount | None = None
        self._looked = not look
        self._is_compared = not (look and compare) or file.is_pipe

    @property
    def change(self) -> FileChange | None:
        """How it differs from its metadata, as far as that has been noticed."""
        return self.catalog.changes.get(self.file.path)

    @property
    def is_cut(self) -> bool:
        return self.known is not None and self.known.is_cut

    @property
    def is_presumed(self) -> bool:
        """Whether only samples vouch for its offsets, so that each record must confirm its own."""
        return self.known is not None and self.known.is_presumed

    @property
    def advice_on_count(self) -> str | None:
        """A TFDS data set is lost without its metadata, even if a plain path led to this file."""
        is_from_tfds = self.known is not None and self.known.authority == INFO_NAME
        return ADVICE_ON_TFDS_COUNT if is_from_tfds else self.catalog.advice_on_count

    def look_up(self) -> KnownCount | None:
        """What is stored about the file. It never scans."""
        if not self._looked and self.known is None:
            self.learn(self.catalog.look_up(self.file, self.probe))
            self._looked = True
            if self.change:
                self._doubt_offsets()
        return self.known

    def compare_size(self) -> bool:
        """Learns any count that the file may fall short of, at one read for a whole set.

        Returns whether `compare_content` has anything left to do.
        """
        if self._is_compared:
            return False
        file, catalog = self.file, self.catalog
        written = self.known if self.known and self.known.header is not None else None
        if written is None and not self._looked and catalog.may_be_written(file, self.probe):
            written = catalog.written(file, probe=False)
        if written.is_cut if written else not self._looked and catalog.from_tfds(file):
            self.look_up()
        self._is_compared = written is None or written.is_cut
        return not self._is_compared

    def compare_content(self) -> None:
        """Warns if the fingerprint is not the Writer's. The count stays, since other ranks, which
        do not read this file, rely on it."""
        if self.compare_size():
            written = self.catalog.written(self.file, probe=True)
            if written is None or (self.known and self.known.authority != written.authority):
                self._doubt_offsets()
            self._is_compared = True

    def _doubt_offsets(self) -> None:
        known = self.known
        if known is None or known.header is None or known.is_cut:
            return
        offsets = None if known.compression else self.offsets()
        if offsets is None or not starts_agree(self.file, offsets):
            self.known = known._replace(offsets=None)

    def learn(self, known: KnownCount | None) -> None:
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

    def confirm_sizes(self, first: int, sizes: Array) -> None:
        """Of the payloads from record `first` on. A damaged one's is negative, and says nothing."""
        if (offsets := self.offsets()) is None:
            return
        starts = offsets[first : first + len(sizes) + 1]
        if (is_other := starts[1:] - starts[:-1] != sizes + framing.FRAME_BYTES).any():
            for row in (is_other & (sizes >= 0)).nonzero()[0].tolist():
                finding = f"this record's payload has {sizes[row]} bytes"
                raise self.contradicts(finding, first + row, starts.item(row))

    def lacks(self, record: int, at: int) -> DataError:
        """For a counted record that is not there, or not whole."""
        assert self.known
        counter, records = self.known.authority, self.known.records
        cause = f"the file ends before this record, which {printable(counter)} counts"
        if self.known.is_cut:
            cause = (
                f"the file was cut: it had {records} records according to {printable(counter)}, "
                "and ends before this one is whole"
            )
        advice = self.advice_on_count or advice_on_change(counter)
        return DataError(f"{cause}; {advice}", self.file.name, record, at)

    def cut_error(self) -> DataError:
        """For the first record that a cut took."""
        if self.compression or (offsets := self.offsets()) is None:
            return self.lacks(0, 0)
        record = int(offsets.searchsorted(self.file.size, "right")) - 1
        return self.lacks(record, int(offsets[record]))

    def contradicts(
        self, finding: str, record: int | None = None, at: int | None = None
    ) -> DataError:
        assert self.known
        advice = self.advice_on_count or "remove that, and the file will be scanned"
        if self.is_presumed:
            advice = ADVICE_ON_REWRITE
        return DataError(
            f"{finding}, which contradicts {self.known.authority} ({self.known.records} records); "
            + advice,
            self.file.name,
            record,
            at,
        )


def _load(known: KnownCount, check: bool) -> Array | None:
    return known.offsets.load(check) if isinstance(known.offsets, StoredOffsets) else known.offsets
