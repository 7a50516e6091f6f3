import multiprocessing
import os
import pickle

import numpy as np
import pytest

from prefetchd import DataError, Fixed, Key, Mix, RandomAccess, read_examples, read_records
from tests.support import (
    example,
    flipped,
    floats,
    ints,
    numbered,
    offsets_of,
    strings,
    write_file,
)


@pytest.fixture
def folder(tmp_path):
    for name, count, first in (("a", 5, 0), ("b", 0, 5), ("c", 7, 5)):
        write_file(tmp_path / f"{name}.tfrecord", numbered(count, first))
    return tmp_path


def test_read_examples(tmp_path, path_kind):
    rows = [example(i=ints(1, -2), f=floats(0.5), s=strings(b"x"), n=b""), b"\xff"]
    examples = read_examples(write_file(tmp_path / "f", rows))
    row = next(examples)
    assert (row["i"].dtype, row["i"].tolist()) == (np.int64, [1, -2])
    assert (row["f"].dtype, row["f"].tolist()) == (np.float32, [0.5])
    assert (row["s"], row["n"]) == ([b"x"], [])
    with pytest.raises(DataError, match=f"record 1, offset {len(rows[0]) + 16}: .*not an Example"):
        next(examples)


def test_a_missing_file_is_raised_at_the_call(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_records(tmp_path / "absent")


def test_an_abandoned_reader_closes_its_file(tmp_path):
    path, before = write_file(tmp_path / "f", [bytes(1 << 20)] * 3), len(os.listdir("/dev/fd"))
    next(read_records(path))
    assert len(os.listdir("/dev/fd")) <= before


def test_records_by_number(folder, path_kind):
    data = RandomAccess(folder)
    assert len(data) == 12
    assert [row["id"] for row in data] == list(range(12))
    assert data[np.int32(-11)] == {"id": 1, "text": b"x" * 7}
    assert [row["id"] for row in data.__getitems__([9, 0, 9, 4])] == [9, 0, 9, 4]
    assert data.__getitems__([]) == []
    for index, error in ((12, IndexError), (-13, IndexError), (1.0, TypeError)):
        with pytest.raises(error):
            data[index]


def test_key_is_path_and_offset(folder):
    key = RandomAccess(folder, features={"at": Key()})[7]["at"]
    assert key == f"{folder}/c.tfrecord:{offsets_of(numbered(2, 5))[-1]}"


def test_damage_costs_only_its_record(folder, path_kind):
    path = folder / "c.tfrecord"
    path.write_bytes(flipped(path.read_bytes(), 14))
    data = RandomAccess(folder, features={"id": Fixed("int64")})
    with pytest.raises(DataError, match="c.tfrecord, record 0, offset 0"):
        data[5]
    assert data[6] == {"id": 6}


def test_compressed_files_are_refused_with_the_command_to_convert(tmp_path):
    with pytest.raises(ValueError, match="prefetchd convert"):
        RandomAccess(write_file(tmp_path / "f", numbered(3), "gzip"))
    with pytest.raises(TypeError, match="only a Loader"):
        RandomAccess(Mix([tmp_path / "f"], [1]))


def test_pickling_survives_another_working_folder_but_not_other_data(folder, monkeypatch):
    monkeypatch.chdir(folder)
    data = RandomAccess("*.tfrecord")
    stored = pickle.dumps(data)
    monkeypatch.chdir("/")
    assert (pickle.loads(stored)[8], repr(pickle.loads(stored))) == (data[8], repr(data))
    write_file(folder / "b.tfrecord", numbered(1))
    with pytest.raises(ValueError, match="the data was"):
        pickle.loads(stored)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_parent_and_child_read_at_once_after_fork(folder):
    data = RandomAccess(folder)

    def read_all():
        assert [data[n % 12]["id"] for n in range(120)] == list(range(12)) * 10

    read_all()
    child = multiprocessing.get_context("fork").Process(target=read_all)
    child.start()
    read_all()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "payload",
    [b"\x08\x01", b"\x1a\x03abc", b"\x12\x03abc", b"\x0a\x02\x10\x01", b"\x0a\x00\x18\x01"],
)
def test_another_proto_is_not_an_empty_example(tmp_path, payload):
    examples = read_examples(write_file(tmp_path / "a", [b"", b"\x0a\x00\x12\x00", payload]))
    assert [next(examples), next(examples)] == [{}, {}]
    with pytest.raises(DataError, match=r"record 2.*not an Example"):
        next(examples)
