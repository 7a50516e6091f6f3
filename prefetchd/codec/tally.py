"""What one feature has held, and the spec that follows from it."""

import contextlib
from dataclasses import dataclass, field

from .arrays import Array
from .example import DTYPE_OF_KIND, UNSET
from .specs import Fixed, Ragged, Spec


@dataclass
class Tally:
    """One feature over many records, or over all the steps of a feature list."""

    kind: int = UNSET  # the first seen
    records: int = 0  # that have the key
    kindless: bool = False
    fewest: int = 2**63
    most: int = 0
    # Of the NumPy arrays written, with None for any other value. Two are enough to tell.
    shapes: set[tuple[int, ...] | None] = field(default_factory=set)
    dtypes: set[str | None] = field(default_factory=set)
    written_kinds: set[int] = field(default_factory=set)

    def add(self, kind: int, count: int) -> None:
        if kind == UNSET:
            self.kindless = True
        elif self.kind == UNSET:
            self.kind = kind
        self.fewest, self.most = min(self.fewest, count), max(self.most, count)

    def add_many(self, kinds: Array, counts: Array) -> None:
        if len(kinds):
            known = kinds[kinds != UNSET]
            self.add(int(known[0]) if len(known) else UNSET, int(counts.min()))
            self.add(self.kind if len(known) == len(kinds) else UNSET, int(counts.max()))

    def add_written(
        self, kind: int, count: int, shape: tuple[int, ...] | None, dtype: str | None
    ) -> None:
        self.add(kind, count)
        self.written_kinds.add(kind)
        if len(self.shapes) < 2:
            self.shapes.add(shape)
        if kind != UNSET:
            self.dtypes.add(dtype)

    def merge(self, later: "Tally") -> None:
        self.records += later.records
        if later.fewest <= later.most:
            self.add(later.kind, later.fewest)
            self.add(later.kind, later.most)
        self.kindless |= later.kindless
        self.shapes |= set(list(later.shapes - self.shapes)[: max(0, 2 - len(self.shapes))])
        self.dtypes |= later.dtypes
        self.written_kinds |= later.written_kinds

    def spec(self, always_present: bool) -> Spec:
        dtype = (next(iter(self.dtypes)) if len(self.dtypes) == 1 else None) or DTYPE_OF_KIND.get(
            self.kind, "float32"
        )
        if not always_present or self.kindless or self.fewest != self.most:
            return Ragged(dtype)
        if len(self.shapes) == 1 and None not in self.shapes:
            with contextlib.suppress(ValueError):  # NumPy allows shapes that a spec does not
                return Fixed(dtype, next(iter(self.shapes)))
        return Fixed(dtype, () if self.most == 1 else (self.most,))
