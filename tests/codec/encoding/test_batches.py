"""Batches are stored as their rows would be, or refused whole."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from fuzz.targets import encoder
from prefetchd import Fixed, Ragged, Writer
from prefetchd.codec import encoding, example
from prefetchd.codec.encoding import checking
from prefetchd.codec.summary import Summary

NAN = float("nan")

pytestmark = pytest.mark.usefixtures("path_kind")


def as_batch(*batches):
    return encoder.by_batches(map(encoding.columns_of, batches), 1 << 20)


def as_rows(**columns):
    rows = zip(*columns.values(), strict=True)
    return encoder.by_rows((dict(zip(columns, row, strict=True)), None) for row in rows)


def stored(framed):
    return [
        (kind, list(values))
        for record in framed
        for kind, values in example.parse_all(record[12:-4]).values()
    ]


def test_protobuf_reads_integers_of_every_size():
    edges = [sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    edges += [2**63 - 1, -(2**63)]
    assert stored(as_batch({"a": np.array(edges)})[0]) == [(example.INT, [n]) for n in edges]
    narrow = [number for number in edges if 0 <= number < 2**28] * 5
    for numbers in (edges, narrow, [*narrow, 2**28], [*narrow, 2**32]):
        assert stored(as_batch({"a": np.array([numbers])})[0]) == [(example.INT, numbers)]
        assert stored(as_rows(a=[numbers] * 2)[0]) == [(example.INT, numbers)] * 2


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (pd.array([None, 2**62 + 1], "Int64"), [None, 2**62 + 1]),
        (pd.array([7, None], "UInt8"), [7, None]),
        (pd.array([True, None], "boolean"), [True, None]),
        (pd.array([1.5, None], "Float64"), [1.5, None]),
        # What lies under a mask, or in an unused category, need not fit.
        (pd.arrays.FloatingArray(np.array([1e300, 1.5]), np.array([True, False])), [None, 1.5]),
        (pd.arrays.IntegerArray(np.array([2**63, 1], "u8"), np.array([True, False])), [None, 1]),
        (pd.Categorical.from_codes([-1, 1], np.array([2**63, 1, 2**63 + 1], "u8")), [None, 1]),
        (pd.array([None, "é"], "string[python]"), [None, "é"]),
        (pd.Series([None, "a"]), [None, "a"]),
        (pd.Series([NAN, pd.NA, pd.NaT, None, b"a"], dtype=object), [None] * 4 + [b"a"]),
        (pd.Series([NAN, 1.0]), [NAN, 1.0]),
        (pd.Categorical([None, "x", "y"]), [None, "x", "y"]),
        (pd.Categorical([2**62 + 1, None, 3]), [2**62 + 1, None, 3]),
        (pd.Categorical([0.5, NAN]), [0.5, NAN]),
        (pd.Categorical([None, None], ["x"]), [None, None]),
        (pd.arrays.SparseArray([NAN, 1.0]), [NAN, 1.0]),
        (pd.Series([[1, 2], None, []]), [[1, 2], None, []]),
    ],
)
def test_a_column_of_pandas(column, rows):
    assert as_batch(pd.DataFrame({"a": column})) == as_batch({"a": column}) == as_rows(a=rows)


@pytest.mark.parametrize(
    "rows", [[2**62 + 1, None], [None, 0.5], [None, "a"], [b"a\0", None], [[2**62 + 1], None, []]]
)
def test_a_column_of_arrow(rows):
    array = pytest.importorskip("pyarrow").array(rows)
    frame = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(array)})
    assert as_batch(frame) == as_batch({"a": array}) == as_rows(a=rows)


def test_a_nan_is_a_missing_string_once_its_key_has_held_strings():
    nulls = [NAN, np.float32(NAN), np.float16(NAN), pd.NA, pd.NaT] * 2
    expected = as_rows(a=["x"] + [None] * len(nulls))
    assert as_rows(a=["x", *nulls]) == expected
    assert as_batch({"a": ["x"]}, {"a": np.full(len(nulls), NAN)}) == expected
    assert expected[1] == {} and expected[2][2] == {"a": Ragged("bytes")}


def test_a_nan_among_numbers_is_a_float():
    assert as_rows(a=[1.0, NAN, NAN])[2][2] == {"a": Fixed("float32")}


def test_a_change_of_kind_is_told_with_its_first_record():
    changes = as_batch({"a": [1, 2], "b": np.ones(2)}, {"a": [None, 3, 4.5], "b": np.arange(3)})[1]
    assert changes == {"a": 4, "b": 2}


def test_offsets_make_a_column_ragged_but_not_in_a_data_frame():
    values = np.arange(3, dtype=np.int16)
    ragged = {"a_offsets": [0, 0, 3], "a": values}
    assert as_batch(ragged) == as_rows(a=[values[:0], values])
    plain = {"a": [1, 2], "a_offsets": [5, 1]}
    assert as_batch(pd.DataFrame(plain)) == as_rows(**plain)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([{"a": 1}], "a dict of columns or a DataFrame, not list"),
        ({1: [1]}, "name must be a str"),
        ({"a": 5}, "'a' must be an array or a list"),
        ({"a": "text"}, "'a' must be an array or a list"),
        ({"a": [1], "b": [1, 2]}, "'a' has 1 and 'b' has 2"),
        ({"a": [1] * 5000 + [2**63]}, "column 'a', row 5000: .* does not fit int64"),
        ({"a": np.array([[0, 0], [0, 2**63]], np.uint64)}, "row 1: .* does not fit int64"),
        ({"a": np.array([NAN, 0, -1e39]), "a_offsets": [0, 2, 2, 3]}, "row 2: -1e\\+39 does not"),
        ({"a": ["x", {}]}, "row 1: cannot store a dict"),
        ({"a": np.zeros(1, complex)}, "'a': an Example cannot hold complex128"),
        (pd.DataFrame({"a": pd.to_datetime([0], utc=True)}), "row 0: cannot store a Timestamp"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns are named 'a'"),
        ({"a": np.ma.array([1, 2], mask=[0, 1])}, "has masked values"),
        ({"a": [1, 2], "a_offsets": [0, 1]}, "must go from 0 to 2, not from 0 to 1"),
        ({"a": [1, 2], "a_offsets": np.array([0, 2, 1, 2], np.uint8)}, "go down at row 1"),
        ({"a": [1], "a_offsets": [0.0, 1.0]}, "a flat array of integers"),
        ({"a": [1], "a_offsets": None}, "a flat array of integers"),
    ],
)
def test_a_refusal_says_where(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        encoding.CheckedBatch(encoding.columns_of(given))


@pytest.mark.parametrize("dtype", ["<u8", ">u8"])
@pytest.mark.parametrize("count", [1, 100])
def test_a_uint64_past_int64_is_refused_in_either_byte_order(dtype, count):
    values = np.full((2, count), 2**63 - 1, dtype)
    values[1, -1] = 2**63
    assert f"row 1: {2**63} does not fit int64" in as_batch({"a": values})
    sound, refusal = as_rows(a=list(values))[0]
    assert stored([sound]) == [(example.INT, [2**63 - 1] * count)]
    assert f"{2**63} does not fit int64" in refusal


def test_only_a_row_that_really_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(checking, "MAX_RECORD_BYTES", 1000)
    rows = np.ones((2, 200), np.int64)
    assert encoding.CheckedBatch(encoding.columns_of({"a": rows})).rows == 2
    rows[1] = -1
    for column in (rows, list(rows)):
        with pytest.raises(ValueError, match="row 1: a record holds at most 1000 bytes"):
            encoding.CheckedBatch(encoding.columns_of({"a": column}))


def test_a_large_batch_is_never_copied_whole():
    shape = (100, 10_000)
    given = {name: np.broadcast_to(np.ones(1, name), shape) for name in ("u1", ">f2", ">f8")}
    given["strings"] = [bytes(50_000)] * 100
    tracemalloc.start()
    batch = encoding.CheckedBatch(encoding.columns_of(given))
    total = sum(len(chunk.data) for chunk in encoding.framed_chunks(batch, 1 << 18))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total > 14e6 and peak < 2e6


def test_a_refused_record_is_not_counted():
    summary = Summary()
    for value in (1, 2, 2**63, 3):
        try:
            summary.frame_and_add({"a": 0.5, "b": value})
        except ValueError:
            assert value == 2**63
    assert [summary.records, *(tally.records for tally in summary.tallies.values())] == [3, 3, 3]


def test_pandas_is_never_imported():
    script = (
        "import sys; from prefetchd.codec import encoding as e\n"
        "list(e.framed_chunks(e.CheckedBatch(e.columns_of({'a': ['x', None]}))))\n"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_nan_before_the_first_string_gets_advice(tmp_path, caplog):
    with Writer(tmp_path / "a.tfrecord") as writer:
        writer.write({"a": NAN})
        writer.write({"a": "x"})
    assert "give None for a missing one" in caplog.text
