import hashlib

import numpy as np
import pytest

from prefetchd.codec.hashing import below
from prefetchd.order.packing import NO_ROW, arranged, group_values
from tests.support import on_path


def drawn(count, longest, key=0):
    """Mostly short lengths, from arithmetic that no library's version can change."""
    first, second = (
        below(key + turn, np.arange(count, dtype=np.uint64), longest + 1).astype(np.int64)
        for turn in (1, 2)
    )
    return first * second // longest


def test_a_small_arrangement_is_frozen(path_kind):
    # The rows are 7 + 3, 6 + 4, the first 5 with the second, and 3 + 2.
    found = arranged(np.array([3, 5, 0, 7, 2, 6, 5, 4, 3]), 10)
    assert found.rows.tolist() == [0, 1, NO_ROW, 0, 2, 3, 1, 3, 2]
    assert found.group_records.tolist() == [0, 9] and found.group_rows.tolist() == [0, 4]


def test_a_group_takes_the_records_after_it_while_they_fit(path_kind):
    found = arranged(np.array([6] * 213 + [7, 3, 4, 0, 5, 1]), 10)
    assert found.rows[213:].tolist() == [213, 213, 0, NO_ROW, 214, 214]
    assert found.group_records.tolist() == [0, 217, 219]


def test_the_groups_sizes_are_frozen():
    rows = {length: group_values(length) / length for length in (1, 8192, 8193, 20_000, 1 << 20)}
    assert rows == {1: 128, 8192: 128, 8193: 127, 20_000: 52, 1 << 20: 32}


@pytest.mark.parametrize(
    ("count", "longest", "row_length", "digest"),
    [
        (5000, 2048, 2048, "d3b72b50a8c74fbe"),
        (5000, 7, 7, "b43ad5e499aef766"),
        (20_000, 1000, 20_000, "88a877ee14e7e18a"),
        (2000, 100_000, 131_072, "18aa75f3663de864"),
    ],
)
def test_large_arrangements_are_frozen(path_kind, count, longest, row_length, digest):
    found = np.concatenate(arranged(drawn(count, longest), row_length)).astype("<i8")
    assert hashlib.blake2b(found.tobytes(), digest_size=8).hexdigest() == digest


@pytest.mark.parametrize("sigma", [0.5, 0.8, 1.0, 1.2])
def test_rows_are_nearly_full_of_nearby_records(sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(300), sigma, 50_000).astype(int)
    found = arranged(lengths := lengths.clip(1, 2048), 2048)
    assert lengths.sum() / (found.group_rows[-1] * 2048) > 0.99
    assert np.diff(found.group_records).max() < 1000


@pytest.mark.parametrize("seed", range(40))
def test_both_paths_agree_and_any_group_can_be_arranged_alone(seed):
    rng = np.random.default_rng(seed)
    row_length = int(rng.choice([1, 2, 10, 64, 65, 2048, 4097, 300_000]))
    lengths = drawn(int(rng.integers(0, 2500)), int(rng.integers(1, row_length + 1)), 2 * seed)
    with on_path("portable"):
        expected = arranged(lengths, row_length)
    rows, records, firsts = found = arranged(lengths, row_length)
    assert all(map(np.array_equal, found, expected))

    assert ((rows == NO_ROW) == (lengths == 0)).all()
    filled = np.bincount(rows[lengths > 0], lengths[lengths > 0], firsts[-1])
    assert len(filled) == firsts[-1] and ((filled > 0) & (filled <= row_length)).all()
    for start, stop, first in zip(records, records[1:], firsts, strict=False):
        alone = arranged(lengths[start:stop], row_length).rows
        assert np.array_equal(np.where(alone == NO_ROW, NO_ROW, alone + first), rows[start:stop])
