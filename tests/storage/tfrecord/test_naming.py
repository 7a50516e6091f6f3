import os
import threading

import pytest

from prefetchd import DataError, read_records
from prefetchd.storage.tfrecord.discovery import resolve
from tests.support import framed, packed, write_file


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        write_file(name, [name.encode()])
    return list(names)


def shards(prefix, total, tail=".tfrecord"):
    return [f"{prefix}-{number:05}-of-{total:05}{tail}" for number in range(total)]


def found(source):
    return [file.name for file in resolve(source)]


@pytest.mark.parametrize(
    "source", ["d", "d/", "d/*", "**/t-*", "d/t@3.tfrecord", "d/t", "d/t.tfrecord", b"d"]
)
def test_each_way_to_name_a_set(source):
    names = make(*reversed(shards("d/t", 3)))
    make("d/.hidden", "d/t-00000-of-00003.tfrecord.idx", "d/t_tfrecord.prefetchd")
    assert found(source) == sorted(names)


def test_lists_keep_their_order_and_sets_get_one(tmp_path):
    make("a", "b", "c")
    assert found(["c", tmp_path / "a", "c"]) == ["c", str(tmp_path / "a"), "c"]
    assert found({"c", "a", "b"}) == ["a", "b", "c"]


def test_a_folder_goes_by_name_and_then_by_content(tmp_path):
    make(
        "d/plain", "d/_SUCCESS", "d/a.spec", "d/events.out.1", "d/features.json", "d/in/x.tfrecord"
    )
    (tmp_path / "d/packed.bin").write_bytes(packed(b"", "gzip") + packed(framed(b"a"), "gzip"))
    (tmp_path / "d/README").write_text("Read me first.")
    (tmp_path / "d/notes.gz").write_bytes(packed(b"Read me first.", "gzip"))
    (tmp_path / "d/damaged.tfrecord").write_text("Read me first.")
    os.symlink("nowhere", "d/broken")
    assert found("d") == ["d/damaged.tfrecord", "d/packed.bin", "d/plain"]


def test_a_broken_link_named_like_data_is_an_error():
    make("d/a.tfrecord")
    os.symlink("nowhere", "d/b.tfrecord")
    with pytest.raises(FileNotFoundError, match="b.tfrecord"):
        list(read_records("d"))


def test_several_sets_are_listed_and_a_prefix_picks_one():
    train = make(*shards("d/train.tfrecord", 2, ""))
    make(*shards("d/train2", 1))
    with pytest.raises(ValueError, match="d/train.tfrecord@2, d/train2@1.tfrecord"):
        found("d")
    assert found("d/train") == found("d/train.tfrecord@2") == train


@pytest.mark.parametrize("source", ["d", "d/t", "d/t@3.tfrecord"])
def test_a_missing_shard_is_named(source):
    make(*shards("d/t", 3)[::2], "d/t-00007-of-00003.tfrecord")
    with pytest.raises(FileNotFoundError, match="t-00001-of-00003"):
        found(source)


def test_shards_counted_from_one():
    assert make("d/t-00001-of-00002", "d/t-00002-of-00002") == found("d")


def test_names_that_look_like_patterns():
    for name in make("a[1].tfrecord", "b@2", "old [x]/c.tfrecord"):
        assert found(name) == [name]
    assert found("old [x]/*.tfrecord") == ["old [x]/c.tfrecord"]


@pytest.mark.parametrize("source", ["absent", "*.none", "empty", "a@9999999", "x" * 300, "f/below"])
def test_matching_nothing(source):
    os.mkdir("empty")
    make("f")
    with pytest.raises(FileNotFoundError):
        found(source)


@pytest.mark.parametrize("source", [[], "", 3, [None], {"a": 1}, "a@0", "a@10000001"])
def test_bad_sources(source):
    with pytest.raises((TypeError, ValueError)):
        found(source)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_pipe(tmp_path, compression):
    os.mkfifo("pipe")
    content = packed(framed(b"a", bytes(200_000), b"cut")[:-1], compression)
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True)
    writer.start()
    records = read_records("pipe")
    assert (next(records), next(records)) == (b"a", bytes(200_000))
    with pytest.raises(DataError, match="truncated"):
        next(records)
    writer.join()
