"""The extension trusts no index or size that Python gives it."""

import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from prefetchd import Fixed, Ragged
from prefetchd.codec.columns.cells import native_field
from prefetchd.codec.example import INT, StoredName
from prefetchd.native import ext
from tests.support import decode, example, framed, in_block, ints, numbered

PAYLOAD = example(a=ints(1, 2))


def table(*row):
    return np.array([row], np.int64)


def parse(ref, out):
    return ext.parse(ext.compile((native_field(StoredName("a")),), False), [PAYLOAD], ref, [out])


@pytest.mark.parametrize(
    "ref",
    [(1, 0, 1), (-1, 0, 1), (0, -1, 1), (0, 1, len(PAYLOAD)), (0, 2**63 - 1, 1), (0, 0, 2**62)],
)
@pytest.mark.parametrize("count", [1, 5000])
def test_a_ref_outside_its_block(ref, count):
    refs = table(0, 0, len(PAYLOAD), 0).repeat(count, axis=0)
    assert parse(refs, out := np.empty((count, 5), np.int64)) == []
    refs[-1] = *ref, 0
    with pytest.raises(ValueError, match="inconsistent"):
        parse(refs, out)


@pytest.mark.parametrize(
    ("block", "start", "size", "room"),
    [(0, 1, 4, 4), (0, -1, 1, 1), (0, 0, 4, 3), (0, 0, 3, 4), (0, 0, -1, 0), (1, 0, 4, 4)],
)
def test_payloads_that_do_not_fill_their_copy(block, start, size, room):
    with pytest.raises(ValueError, match="inconsistent"):
        ext.compact([b"abcd"], table(block, start, size, 0), bytearray(room))


def test_payloads_of_several_blocks_are_copied_in_order():
    refs = np.array([[1, 1, 2, 0], [0, 4, 0, 0], [0, 0, 3, 0]])
    ext.compact([b"abcd", b"xyz"], refs, out := bytearray(5))
    assert out == b"yzabc"


def test_a_split_past_the_end_of_a_column():
    with pytest.raises(IndexError):
        ext.split({"a": np.zeros((3, 2)), "b": np.zeros((2, 2))}, 3)


def test_a_column_of_the_wrong_size():
    with pytest.raises(ValueError, match="inconsistent column"):
        parse(table(0, 0, len(PAYLOAD), 0), np.empty(4, np.int64))


@pytest.mark.parametrize("cell", [(1, 0, 1, 1), (0, 0, 99, 1), (0, -1, 1, 1), (0, 0, 1, 9)])
def test_a_cell_outside_its_block(cell):
    cells, out = table(*cell, INT), np.empty(cell[3], np.int64)
    calls = [
        lambda: ext.numbers([PAYLOAD], cells, out, 8, True, -1),
        lambda: ext.blobs([PAYLOAD], cells, out, b""),
        lambda: ext.strings([PAYLOAD], cells),
        lambda: ext.steps([PAYLOAD], cells, np.ones(len(cells), np.int64), out),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="inconsistent"):
            call()


@pytest.mark.parametrize(
    "layout",
    [(9, 1, 8, None), (INT, -1, 8, None), (INT, 1, 3, None), (2, 1, 8, None), (INT, 1, 8, b"x")],
)
def test_an_impossible_field(layout):
    kind, count, item_bytes, default = layout
    with pytest.raises(ValueError, match="inconsistent schema"):
        ext.compile(((b"a", False, kind, count, item_bytes, True, b"", default),), False)


def test_a_pick_outside_its_block():
    with pytest.raises(ValueError, match="inconsistent pick"):
        ext.gather(((b"f", 0, 0),), table(0, 0, 16, 1), bytearray(16))


def refer(file=0, start=0, stop=16, file_size=2**40, rows=1):
    refs = np.empty((rows, 4), np.int64)
    return ext.refer(table(file_size), table(file), table(0), table(start), table(stop), refs)


@pytest.mark.parametrize("wrong", [{"file": 1}, {"file": -1}, {"rows": 0}])
def test_extents_that_do_not_fit_their_tables(wrong):
    with pytest.raises(ValueError, match="inconsistent extents"):
        refer(**wrong)


@pytest.mark.parametrize(
    "extent",
    [{"start": -1}, {"stop": 15}, {"stop": -(2**63)}, {"stop": 2**31 + 16}, {"file_size": 15}],
)
def test_an_extent_that_cannot_be_a_record(extent):
    assert refer() == table(0).tobytes()
    assert refer(**extent) is None


@pytest.mark.parametrize("ref", [(1, 12, 1), (-1, 12, 1), (0, -1, 1), (0, 2**63 - 1, 1)])
def test_advice_on_a_record_outside_its_files(ref):
    with pytest.raises(ValueError, match="inconsistent ref"):
        ext.advise(((b"f", 0, 0),), table(*ref, 0))


def test_calls_keep_no_references_or_memory():
    payloads, content = numbered(20), framed(*numbered(20))
    features = {"id": Fixed("int64"), "text": Ragged("bytes")}
    records, schema = in_block(payloads), ext.compile((native_field(StoredName("id")),), False)
    block, out = records.blocks[0].data, np.empty((20, 5), np.int64)

    def work():
        decode(payloads, features)
        ext.scan(content, 100)
        ext.split({"out": out}, 20)
        ext.parse(schema, [block], records.refs, [out])
        with pytest.raises(ValueError):
            ext.parse(schema, [block], records.refs, [out[1:]])

    def counts():
        return [sys.getrefcount(item) for item in (block, out, content, records.refs, schema)]

    work()
    before = counts()
    tracemalloc.start()
    for _ in range(300):
        work()
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts() == before
    assert kept < 50_000


def test_without_the_extension_it_warns_once_and_works(tmp_path):
    script = (
        "import sys; sys.modules['prefetchd.native._ext'] = None\n"
        "import prefetchd\n"
        "with prefetchd.Writer(sys.argv[1]) as writer: writer.write({'a': 5})\n"
        "print(prefetchd.RandomAccess(sys.argv[1])[0]['a'])"
    )
    command = [sys.executable, "-W", "always", "-c", script, tmp_path / "a.tfrecord"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert run.stdout == "5\n"
    assert run.stderr.count("C extension is not built") == 1


@pytest.mark.parametrize("kind", [1, 2, INT])
@pytest.mark.parametrize(("widths", "steps"), [([], 3), ([-1], 0), ([1], 2), ([1], 3)])
def test_steps_that_a_cell_does_not_hold(kind, widths, steps):
    cells, out = table(0, 0, 2, 3, kind), np.empty((steps, 5), np.int64)
    with pytest.raises(ValueError, match="inconsistent steps"):
        ext.steps([b"\x0a\x00"], cells, np.array(widths, np.int64), out)
