"""Tallies packed for the C, which takes only the values that would leave them as they are.

So the portable path sees whatever is new, and it alone keeps the tallies.
"""

import struct
import sys

import numpy as np

from ..tally import Tally

_MOST_AXES = 8
_PACKED = struct.Struct(f"=7q{_MOST_AXES}q")  # `familiar` in `native/python_values.h`
_RECORDS = struct.Struct("=q")
_DTYPES = [None, *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
_ANY_RANK, _NO_RANK = -1, _MOST_AXES + 1


def packed_tally(tally: Tally, holds_strings: bool) -> bytearray:
    kinds = sum(1 << kind for kind in tally.written_kinds)
    dtypes = sum(1 << _DTYPES.index(dtype) for dtype in tally.dtypes)
    shape = next(iter(tally.shapes), None) or ()
    rank = _ANY_RANK if len(tally.shapes) > 1 else min(len(shape), _NO_RANK)
    axes = (*shape, *[0] * _MOST_AXES)[:_MOST_AXES]
    fewest = min(tally.fewest, tally.most)
    return bytearray(_PACKED.pack(0, fewest, tally.most, kinds, dtypes, holds_strings, rank, *axes))


def take_records(packed: bytearray) -> int:
    """The records that the C has counted since this was last asked."""
    records: int = _RECORDS.unpack_from(packed)[0]
    _RECORDS.pack_into(packed, 0, 0)
    return records


def special_objects() -> tuple[object, ...]:
    pandas = sys.modules.get("pandas")
    nulls = getattr(pandas, "NA", None), getattr(pandas, "NaT", None)
    return np.ndarray, np.number, np.bool_, np.int64, np.float32, np.float64, *nulls
