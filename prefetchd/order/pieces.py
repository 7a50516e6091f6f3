"""Rows as pieces of records. A step is one piece. A packed row has one for each record in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..codec.arrays import Array


class Pieces(NamedTuple):
    """Row `n` has the pieces from `edges[n]` to `edges[n + 1]`, and the rest is for each piece."""

    edges: Array
    records: Array
    starts: Array  # among the record's steps or values
    counts: Array
    lengths: Array  # of the whole record, as it was counted

    @classmethod
    def join(cls, parts: Sequence["Pieces"]) -> "Pieces":
        edges = np.concatenate([[0], *(np.diff(part.edges) for part in parts)]).cumsum()
        return cls(edges, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))

    def of_rows(self, start: int, stop: int) -> "Pieces":
        first, last = self.edges[start], self.edges[stop]
        return Pieces(
            self.edges[start : stop + 1] - first, *(each[first:last] for each in self[1:])
        )

    def first_records(self) -> Array:
        return np.minimum.reduceat(self.records, self.edges[:-1])

    def last_records(self) -> Array:
        return np.maximum.reduceat(self.records, self.edges[:-1])

    def renumbered(self) -> tuple[Array, "Pieces"]:
        """The records that have a piece, in order, and the pieces with their places among those."""
        records, places = np.unique(self.records, return_inverse=True)
        return records, self._replace(records=places)

    def lengths_of_records(self, count: int) -> Array:
        lengths = np.zeros(count, np.int64)
        lengths[self.records] = self.lengths
        return lengths
