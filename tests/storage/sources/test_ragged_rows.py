"""Columns that come as lists of rows of one length, which NumPy alone would change."""

import numpy as np
import pytest

from prefetchd import Loader, Slices


def column(rows):
    with Loader(Slices({"x": rows}), len(rows)) as loader:
        return next(iter(loader))["x"]


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([2**63 + 1, 1], "uint64"),
        ([[2**64 - 1], [1]], "uint64"),
        ([2**53, 0.5], "float64"),
        ([1e300, float("inf")], "float64"),
        ([[b"a\0"], [b"b"]], "object"),
        ([[b"ab"], [b"b"]], "S2"),
    ],
)
def test_values_are_kept(rows, dtype):
    found = column(rows)
    assert (found.tolist(), found.dtype) == (rows, dtype)


@pytest.mark.parametrize(
    "rows", [[2**53 + 1, 0.5], [2**63 + 1, -1], [np.array([2**53 + 1]), np.array([0.5])]]
)
def test_values_that_no_dtype_holds_are_refused(rows):
    with pytest.raises(ValueError, match="no one dtype holds the rows of 'x'"):
        Slices({"x": rows})
