import errno
import gc
import os
import zlib

import numpy as np
import pytest

from prefetchd import Fixed, Loader, RandomAccess, Raw, Writer, read_examples, read_records
from prefetchd.codec import framing
from tests.support import (
    COMPRESSIONS,
    example,
    failing,
    floats,
    framed,
    ints,
    steps,
    strings,
    write,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tfrecord"


def names(folder):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize(
    ("value", "feature"),
    [
        (3, ints(3)),
        (True, ints(1)),
        (np.bool_(True), ints(1)),
        (np.int8(-3), ints(-3)),
        ([-(2**63), 2**63 - 1], ints(-(2**63), 2**63 - 1)),
        (range(-5, 200), ints(*range(-5, 200))),
        ([np.int64(1), 2], ints(1, 2)),
        ([[1, 2], [3, 4]], ints(1, 2, 3, 4)),
        (np.arange(100, dtype=">u2")[::-1], ints(*range(99, -1, -1))),
        (np.array([[1, 2], [3, 4]]).T, ints(1, 3, 2, 4)),
        (np.array([1, 2], object), ints(1, 2)),
        (np.zeros(0, np.int32), ints()),
        (0.5, floats(0.5)),
        (float("-inf"), floats(float("-inf"))),
        ((1, 2.5), floats(1, 2.5)),
        ([1e30, 2**70], floats(1e30, 2**70)),
        (np.float16([1.5]), floats(1.5)),
        ("é", strings("é".encode())),
        (bytearray(b"a\0"), strings(b"a\0")),
        (memoryview(np.uint16([1])), strings(b"\1\0")),
        (["a", b"\xff"], strings(b"a", b"\xff")),
        ([[b"a\0"], [b""]], strings(b"a\0", b"")),
        (np.array(["a", "bc"]), strings(b"a", b"bc")),
        (None, b""),
        ([], b""),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_written_in_the_usual_layout(out, value, feature):
    write(out, [{"a": value}])
    assert out.read_bytes() == framed(example(a=feature))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2**63, "does not fit int64"),
        (10**400, "does not fit int64"),
        ([[2**63], [-1]], "does not fit int64"),
        (np.full(40, 2**63, np.uint64), "does not fit int64"),
        (1e40, "does not fit float32"),
        ([1, "a"], "all numbers, or all text"),
        ([1, None], "all numbers, or all text"),
        ([[1], [2, 3]], "feature_lists="),
        ({"b": 1}, "cannot store a dict"),
        (np.complex64([1]), "cannot hold complex64"),
    ],
    ids=range(10),
)
def test_a_bad_value_is_named_and_costs_nothing_else(out, value, message):
    with Writer(out) as writer:
        writer.write({"a": 1})
        with pytest.raises((TypeError, ValueError), match=f"feature 'a': .*{message}"):
            writer.write({"a": value})
        writer.write({"a": 2})
    assert [row["a"] for row in RandomAccess(out)] == [1, 2]


def test_sequence_examples(out):
    with Writer(out) as writer:
        writer.write({"a": 1}, {"a": [[1, 2], []], "s": np.float32([[1], [2]])})
    lists = {"a": steps(ints(1, 2), ints()), "s": steps(floats(1), floats(2))}
    assert out.read_bytes() == framed(example(lists, a=ints(1)))
    (row,) = read_examples(out)
    assert [step.tolist() for step in row["a_steps"]] == [[1, 2], []]
    assert RandomAccess(out)[0]["s"].tolist() == [[1], [2]]


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("payloads", [[], [b"", b"abc", bytes(3 << 20)]], ids=["none", "some"])
def test_raw_records_and_compression(out, compression, payloads):
    write(out, payloads, compression=compression)
    stored = out.read_bytes()
    if compression:
        stored = zlib.decompress(stored, {"gzip": 31, "zlib": 15}[compression])
    assert stored == framed(*payloads)
    assert list(read_records(out)) == payloads


def test_arrays_come_back_with_their_shape_and_integer_type(out):
    image, weights = np.arange(24, dtype=np.uint8).reshape(2, 4, 3), np.ones((1, 2))
    write(out, [{"image": image, "weights": weights, "label": n} for n in range(3)])
    with Loader(out, 3) as loader:
        (batch,) = loader
    assert (batch["image"].dtype, batch["image"][2].tolist()) == (np.uint8, image.tolist())
    assert (batch["weights"].shape, batch["label"].shape) == ((3, 1, 2), (3,))


def test_a_shape_that_no_spec_allows_is_stored_flat(out):
    write(out, [{"a": np.zeros((1,) * 31 + (2,), np.int64)}])
    assert RandomAccess(out).features == {"a": Fixed("int64", 2)}


def test_a_feature_that_changes_its_type_is_reported_once(out, caplog):
    write(out, [{"price": price} for price in (None, 0, 0.5, 1.5)])
    (message,) = caplog.messages
    assert message.startswith("feature 'price' changes its type in record 2")


def test_given_features_are_stored(out):
    features = {"pixels": Raw("uint8", (2, 2), key="a")}
    write(out, [{"a": b"\1\2\3\4"}], features=features)
    assert RandomAccess(out).features == features


def test_shards(out, tmp_path):
    payloads = [bytes(34)] * 5 + [bytes(500)]
    writer = write(out, payloads, shard_bytes=100)
    shards = [f"out-0000{n}-of-00004.tfrecord" for n in range(4)]
    assert names(tmp_path) == [*shards, "out_tfrecord.prefetchd"]
    assert [os.path.getsize(path) for path in writer.paths] == [100, 100, 50, 516]
    assert list(read_records(out)) == payloads


def test_writers_of_one_shard_each_keep_their_own_metadata(tmp_path):
    for number in range(3):
        write(tmp_path / f"a-0000{number}-of-00003.tfrecord", [{"a": np.zeros((2, 3), np.int16)}])
    assert RandomAccess(tmp_path).features == {"a": Fixed("int16", (2, 3))}


@pytest.mark.parametrize("name", ["a" * 246 + ".tfrecord", "語" * 82 + ".tfrecord", "a [1].b c"])
def test_awkward_names(tmp_path, name):
    path = tmp_path / "new" / name
    write(path, [{"a": np.zeros((1, 1), np.int8)}])
    assert RandomAccess(path).features == {"a": Fixed("int8", (1, 1))}
    (metadata,) = path.parent.glob("*.prefetchd")
    metadata.unlink()
    assert len(RandomAccess(path)) == 1


def test_a_rewrite_removes_the_shards_that_it_supersedes(out, tmp_path):
    write(out, [b"old"] * 3, shard_bytes=1)
    write(out, [b"new"] * 2, shard_bytes=1)
    assert list(read_records(tmp_path)) == [b"new"] * 2
    write(out, [b"one"])
    assert names(tmp_path) == ["out.tfrecord", "out_tfrecord.prefetchd"]


def test_nothing_shows_before_close_and_an_exception_keeps_the_old(out, tmp_path):
    write(out, [b"old"])
    before = names(tmp_path)
    with pytest.raises(KeyboardInterrupt), Writer(out, shard_bytes=1) as writer:
        writer.write(b"new")
        writer.write(b"new")
        assert [name for name in names(tmp_path) if name[0] != "."] == before
        raise KeyboardInterrupt
    assert (names(tmp_path), list(read_records(out))) == (before, [b"old"])


def test_data_is_synced_before_it_is_named_and_the_metadata_is_last(out, monkeypatch):
    calls, replace, writer = [], os.replace, Writer(out)
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append("sync"))
    monkeypatch.setattr(os, "replace", lambda a, b: (calls.append(b[-9:]), replace(a, b)))
    with writer:
        writer.write(b"a")
    assert calls == ["sync", "sync", ".tfrecord", "sync", "prefetchd", "sync"]


@pytest.mark.parametrize(
    ("call", "after"),
    [("write", n) for n in range(4)]
    + [("fsync", n) for n in range(4)]
    + [("replace", 0), ("replace", 2)],
)
def test_a_full_disk_leaves_nothing(out, tmp_path, call, after):
    writer = Writer(out, shard_bytes=1)
    with failing(call, errno.ENOSPC, after), pytest.raises(OSError) as raised:
        for _ in range(3):
            writer.write(b"a")
        writer.close()
    assert raised.value.errno == errno.ENOSPC
    assert names(tmp_path) == []
    with pytest.raises(ValueError, match="discarded"):
        writer.close()


def test_short_writes(out, monkeypatch):
    real = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda fd, data: real(fd, data[:7]))
        write(out, [{"a": n} for n in range(9)])
    assert [row["a"] for row in RandomAccess(out)] == list(range(9))


def test_a_crash_between_renames_never_leaves_a_whole_set_of_old_and_new(out, monkeypatch):
    write(out, [b"old"] * 3, shard_bytes=1)
    replace, seen = os.replace, []

    def replace_and_read(source, target):
        replace(source, target)
        try:
            seen.append(list(read_records(out)))
        except FileNotFoundError:
            seen.append("incomplete")

    with Writer(out, shard_bytes=1) as writer:
        monkeypatch.setattr(os, "replace", replace_and_read)
        for _ in range(3):
            writer.write(b"new")
    assert seen == ["incomplete", "incomplete", [b"new"] * 3, [b"new"] * 3]


def test_a_forgotten_writer_warns_and_leaves_nothing(out, tmp_path):
    with pytest.warns(UserWarning, match="never closed"):
        Writer(out).write(b"a")
        gc.collect()
    assert names(tmp_path) == []


def test_misuse(out, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe or a device"):
        Writer(tmp_path / "pipe")
    for folder in (tmp_path, f"{tmp_path}/new/", ""):
        with pytest.raises(IsADirectoryError):
            Writer(folder)
    with pytest.raises(ValueError, match="compression must be"):
        Writer(out, "auto")
    with Writer(out) as writer:
        for arguments in [("text",), ({1: 2},), (b"a", {"s": []}), ({}, {"s": 3})]:
            with pytest.raises(TypeError):
                writer.write(*arguments)
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"a")


def test_a_record_over_the_limit_is_refused(out, monkeypatch):
    monkeypatch.setattr(framing, "MAX_RECORD_BYTES", 10)
    with Writer(out) as writer, pytest.raises(ValueError, match="at most 10 bytes"):
        writer.write(bytes(11))
