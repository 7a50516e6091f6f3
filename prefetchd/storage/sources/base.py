"""The one interface of an opened source. It counts and reads records, and knows no order."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ...codec.arrays import Allocator, Array
from ...codec.decoder import Decoder
from ...codec.example import StoredName
from ...codec.records import Records
from ...codec.specs import Features
from ...codec.summary import Summary
from ...order.numbers import Numbers
from ...order.spans import Span
from ..filesystems.base import REMOTE_THREADS, StorageOptions
from ..tfrecord.reader import ReadOptions

T = TypeVar("T")


class Sample(NamedTuple):
    """A little of the data, chosen by the data alone."""

    payload_bytes: int  # the mean
    least_records: int  # that the whole source seems to have
    stored_bytes: int  # of the whole source
    stored_names: list[StoredName]  # that were seen, if they were asked for
    # Of the largest record that was too large for `memory` when features were inferred. If there
    # is one, the features are only good enough to word the refusal.
    unheld_bytes: int = 0
    # Where rows are cut from records, the rest is about rows, and this is the mean record's size.
    whole_record_bytes: int = 0
    # Of the records that a file's reader holds until their rows are complete.
    unfinished_bytes: int = 0


class ReadCosts(NamedTuple):
    """What reading takes, which is all that the pipeline knows of where a source lies."""

    requests_at_once: int = 0  # that should be under way because they only wait
    most_numbers_a_read: int = sys.maxsize
    inflates: bool = False
    reads_once: bool = False

    @classmethod
    def worst_of(cls, costs: Sequence["ReadCosts"]) -> "ReadCosts":
        requests, numbers, inflates, reads_once = zip(*costs, strict=True)
        return cls(max(requests), min(numbers), any(inflates), any(reads_once))


# Each record that is read by number is a request, and a read of many cannot be interrupted.
REMOTE_COSTS = ReadCosts(REMOTE_THREADS, most_numbers_a_read=64)


class BlockReader(Protocol):
    """Reads a span. A damaged record keeps its place, so `read` raises only if it cannot go on."""

    is_done: bool
    record: int  # the next one's number in its file

    @property
    def offset(self) -> int: ...
    @property
    def expected_bytes(self) -> int: ...

    def read(self) -> Records:
        """The next block's records. There may be none."""

    def interrupt(self) -> None:
        """From another thread: makes a long `read` return soon, with nothing of use."""

    def close(self) -> None: ...


class RowMaker(Protocol):
    """A source whose rows are not records. It has the say in how they become batches."""

    def default_features(self, find: Callable[[], tuple[Features, bool]]) -> tuple[Features, bool]:
        """For `features=None`. `find` gives the records' own, and whether they were inferred."""

    def decoder(
        self,
        sources: Sequence["RecordSource"],
        features: Features,
        pad_to: int | None,
        inferred: bool,
    ) -> Decoder:
        """For batches from `sources`. Their rows are of its own kind, or else plain records."""

    def warn_of_rowless_faults(self) -> None:
        """Logs the records that were damaged when counted, so that no sound row reports them."""


class RecordSource(ABC):
    # Of files whose spans can be read in sequence. With none, records are only read by number.
    file_count = 0
    # Whether a span can start from a bookmark, so that one rank can resume without counts.
    has_bookmarks = True
    # Whether its stored features promise decoded values, which inferred ones would not give.
    promises_features = False
    _provided: Features | None = None

    @abstractmethod
    def fingerprint(self) -> str:
        """Sizes and sampled content, readably. It does not depend on where the data is."""

    @abstractmethod
    def counts(self) -> Array:
        """The records of each file, or one number if it has none. It may take a scan."""

    def leading_counts(self, records: int) -> Array:
        """Those of `counts` that reach so many records, and perhaps more of them."""
        return self.counts()

    def total(self) -> int:
        return int(self.counts().sum())

    def quick_total(self) -> int | None:
        """The total, if that is at hand."""
        return self.total()

    def costs(self) -> ReadCosts:
        return ReadCosts()

    def read_span(self, span: Span, options: ReadOptions, ahead_bytes: int) -> BlockReader:
        """It does not block. The reader may fetch `ahead_bytes` in advance."""
        raise NotImplementedError

    def read_rows(
        self, file: int, rows: Numbers, options: ReadOptions, ahead_bytes: int
    ) -> BlockReader:
        """Like `read_span`, for any records of a counted file. They ascend, and may repeat."""
        raise NotImplementedError

    def prepare_numbers(self) -> None:  # noqa: B027
        """Does the slow part of `read_numbers`, and raises if records cannot be read by number."""

    @abstractmethod
    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records: ...

    def locate(self, numbers: Array) -> tuple["RecordSource", Array]:
        """The innermost source that gives these same records, and their numbers in it."""
        return self, numbers

    def read_outlines(
        self, numbers: Array, allocator: Allocator
    ) -> tuple[Records, dict[StoredName, Array]]:
        """Records to weigh. A string that is costly to read may be cut short by so many bytes."""
        return self.read_numbers(numbers, allocator), {}

    def stored_offsets(self, file: int) -> Array | None:
        """Where each of a file's records starts and the last one ends, if that takes no scan."""
        return None

    def list_numbers(self, numbers: Array) -> Records | None:
        """The same records unread, if it is quicker for a direct decoder to read them itself."""
        return None

    @abstractmethod
    def sample(self, with_keys: bool = False) -> Sample: ...

    def row_maker(self) -> RowMaker | None:
        """None if its rows are records."""
        return None

    def feature_source(self) -> "RecordSource":
        """The source that declares this one's features, or from which they are inferred."""
        return self

    @abstractmethod
    def stored_features(self) -> Features | None:
        """The features that the source itself declares."""

    def summarise(self, summary: Summary) -> None:  # noqa: B027
        """Adds the records from which features are inferred."""

    def provide(self, features: Features) -> None:  # noqa: B027
        """Hears which features will be read from its records."""

    # For the sources that stand on this one, of which there may be a thousand.

    @functools.cached_property
    def kept_fingerprint(self) -> str:
        return self.fingerprint()

    def provide_once(self, features: Features) -> None:
        if features is not self._provided:
            self.provide(features)
            self._provided = features


class Opener(Protocol):
    """A loader's arguments for opening, and the sources that it has opened with them."""

    compression: Any
    storage_options: StorageOptions
    memory: int | None

    def shared(self, source: Any) -> RecordSource:
        """Opens a source once, however many others stand on it."""


class SourceRecipe(ABC):
    """A source as a user gives it, if it knows how to open itself. It can be pickled."""

    @abstractmethod
    def _open(self, opener: Opener) -> RecordSource: ...


def spread_over(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` items at even steps, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]
