"""An opened source. It counts and reads records, and knows nothing of their order."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ...codec.arrays import Allocator, Array
from ...codec.example import Slot
from ...codec.records import Records
from ...codec.specs import Features
from ...codec.summary import Summary

T = TypeVar("T")


class Sample(NamedTuple):
    """A little of the data, chosen by the data alone."""

    record_bytes: int  # the mean, with what a record costs to hold
    least_total_bytes: int  # of the whole data set in memory
    slots: list[Slot]  # that were seen, if they were asked for


class Dataset(ABC):
    is_remote = False

    @abstractmethod
    def total(self) -> int:
        """The number of records. It may take a scan."""

    @abstractmethod
    def identity(self) -> str:
        """Sizes and sampled content, readably. It does not depend on where the data is."""

    @abstractmethod
    def sample(self, with_keys: bool = False) -> Sample: ...

    @abstractmethod
    def stored_features(self) -> Features | None:
        """The features that the source itself declares."""

    def summarise(self, summary: Summary) -> None:  # noqa: B027
        """Adds the records from which features are inferred."""

    def provide(self, features: Features) -> None:  # noqa: B027
        """Hears which features will be read from its records."""

    def prepare_picks(self) -> None:  # noqa: B027
        """Does the slow part of `pick`, and raises if records cannot be read by number."""

    @abstractmethod
    def pick(self, numbers: Array, allocator: Allocator) -> Records: ...


def spread_over(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` items at even steps, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]
