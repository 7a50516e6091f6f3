"""The C encoder: it agrees with the portable path, is really used, and trusts nothing."""

import gc
import random
import sys
import threading
import tracemalloc
from unittest import mock

import numpy as np
import pytest

from fuzz.targets import encoder
from prefetchd.codec import encoding
from prefetchd.codec.encoding import values as portable
from prefetchd.codec.encoding.familiar import special_objects
from prefetchd.codec.example import FLOAT, INT
from prefetchd.codec.summary import Summary
from prefetchd.native import ext

ORDINARY = [
    *(300, True, 0.5, b"bytes", "téxt", bytearray(b"b"), memoryview(b"m"), None),
    *([1, 2], (1, 2.5), [b"a", "b"], [], [np.int32(1)], [np.float32(1)]),
    *(np.dtype(code).type(1) for code in "?bBhHiIlLefd"),
    *(np.ones((2, 3), code).T for code in "?bBhHiIlLefdSU"),
    np.array(["a"], object),
]


def chunks(given, most_bytes=1 << 20):
    batch = encoding.CheckedBatch(encoding.columns_of(given))
    return list(encoding.framed_chunks(batch, most_bytes))


def encode_rows(arrays, room, rows=2, in_lists=False):
    columns, ends = ((b"a", in_lists, arrays),), np.zeros(rows, np.int64)
    return ext.encode_rows(columns, np.empty(room, np.uint8), ends, special_objects()), ends[-1]


@pytest.mark.parametrize("seed", range(4))
def test_batches_and_rows_agree_on_both_paths(seed):
    rng = random.Random(seed)
    for _ in range(60):
        encoder.check(rng.randbytes(1000))


def test_ordinary_values_reach_the_portable_path_only_once():
    record = {str(number): value for number, value in enumerate(ORDINARY)}
    lists = {"ragged": [[1], [], None, [2, 3]], "array": np.ones((2, 2)), "empty": []}
    summary = Summary()
    expected = summary.frame_and_add(record, lists)[0]
    with mock.patch.object(portable, "encode_value", wraps=portable.encode_value) as slow:
        assert summary.frame_and_add(record, lists)[0] == expected
        assert slow.call_count == 0
        chunks({key: [value] * 10 for key, value in record.items()})
        assert slow.call_count == len(record)


def test_an_iterator_of_steps_is_read_once():
    summary = Summary()
    framed = [summary.frame_and_add({}, {"a": iter([1, 2])})[0] for _ in range(2)]
    assert framed == [summary.frame_and_add({}, {"a": [1, 2]})[0]] * 2


@pytest.mark.parametrize(
    "arrays",
    [
        (INT, np.zeros(1, np.int64), 1, None, None, None),
        (INT, np.zeros(2, np.int64), -1, None, None, None),
        (INT, np.zeros(0, np.int64), 2**62, None, None, None),
        (9, np.zeros(2, np.int64), 1, None, None, None),
        (INT, np.zeros(2, np.int64), 1, np.array([0, 2]), None, None),
        (INT, np.zeros(2, np.int64), 1, np.array([0, 9, 2]), None, None),
        (INT, np.zeros(2, np.int64), 1, np.array([-1, 0, 2]), None, None),
        (INT, np.zeros(2, np.int64), 1, None, np.array([0, 1, 2]), None),
        (INT, np.zeros(2, np.int64), 1, None, None, np.zeros(1, bool)),
        ([1], False, None),
        ([1, {}], False, str),
    ],
)
def test_an_impossible_column(arrays):
    with pytest.raises(ValueError, match="inconsistent"):
        encode_rows(arrays, 1000)


@pytest.mark.parametrize(
    "arrays",
    [
        (INT, np.array([-1, 5]), 1, None, None, None),
        (FLOAT, np.ones(2, np.float32), 1, None, None, None),
        (INT, np.arange(300), 150, None, None, None),
        (INT, np.arange(-40, 0), 1, None, np.array([0, 1, 40]), None),
    ],
)
def test_too_little_room_is_never_overrun(arrays):
    in_lists = arrays[4] is not None
    is_whole, size = encode_rows(arrays, 2000, in_lists=in_lists)
    assert is_whole and encode_rows(arrays, size, in_lists=in_lists) == (True, size)
    assert not any(encode_rows(arrays, room, in_lists=in_lists)[0] for room in range(size))


def test_other_threads_run_while_it_encodes():
    arrays, go, seen = (INT, np.arange(1 << 20), 1, None, None, None), threading.Event(), []
    room, ends = np.empty(48 << 20, np.uint8), np.zeros(1 << 20, np.int64)
    arguments = ((b"a", False, arrays),), room, ends, special_objects()
    other = threading.Thread(target=lambda: go.wait() and seen.append(ends[-1]))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so that the other thread runs only if the GIL is let go
    try:
        other.start()
        go.set()
        for _ in range(50):
            if not seen:
                assert ext.encode_rows(*arguments)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_calls_keep_no_references_or_memory():
    values = [2**40, 0.25, b"some bytes", "téxt", [2**41, 0.5], ["é", b"ab"], range(2)]
    values += [np.ones((9, 2), code).T for code in ("i4", "f2", "U1")] + [np.float32(1)]
    record = {f"key {number}": value for number, value in enumerate(values)}
    usual = {key: value for key, value in record.items() if not isinstance(value, range)}
    steps, numbers, summary = [[2**42], []], np.arange(3), Summary()
    given = {key: [value] * 3 for key, value in record.items()} | {"numbers": numbers}

    def work():
        for each in (usual, record):
            summary.frame_and_add(each, {"steps": steps})
        chunks(given)
        with pytest.raises(ValueError):
            summary.frame_and_add(usual | {"key 5": ["a", "\ud800"]})
        with pytest.raises(ZeroDivisionError):
            encode_rows(([values[4], values[6]], False, lambda value: 1 / 0), 1000)

    def counts():
        gc.collect()
        watched = [*values, *record, *values[4], *values[5], steps, *steps, numbers]
        return [sys.getrefcount(item) for item in watched]

    work()
    before = counts()
    tracemalloc.start()
    work()
    counts()
    early, _ = tracemalloc.get_traced_memory()
    for _ in range(100):
        work()
    assert counts() == before
    late, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert late - early < 20_000
    only_in_a_dict = {sys.getrefcount(packed) for packed in {0: bytearray()}.values()}
    assert {sys.getrefcount(packed) for packed in summary._packed[0].values()} == only_in_a_dict
