import collections
import errno
import itertools
import os
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd import DataError, Writer, convert, pack, read_records, verify
from prefetchd.storage.tfrecord import spool
from prefetchd.storage.tfrecord.compression import detect
from tests.commands import files_in, inspect
from tests.pictures import write_pets
from tests.support import (
    COMPRESSIONS,
    failing,
    flipped,
    framed,
    numbered,
    offsets_of,
    open_files,
    packed,
    write_file,
)

PAYLOADS = numbered(300)
OFFSETS = offsets_of(PAYLOADS)
LAYOUTS = [{}, {"shards": 4}, {"shard_bytes": 3000}, {"shuffle": True, "shards": 3}]


def by_shard(result):
    return [list(read_records(path)) for path in result.paths]


@pytest.mark.slow
@settings(max_examples=60)
@given(
    inputs=st.lists(
        st.tuples(st.integers(0, 25), st.sampled_from(COMPRESSIONS)), min_size=1, max_size=5
    ),
    shards=st.integers(1, 12),
    shard_bytes=st.none() | st.integers(1, 900),
    shuffle=st.booleans(),
    compression=st.sampled_from(COMPRESSIONS),
)
def test_every_record_is_copied_once(inputs, shards, shard_bytes, shuffle, compression):
    with tempfile.TemporaryDirectory() as folder:
        paths, payloads, heard = [], [], []
        for number, (count, packing) in enumerate(inputs):
            rows = numbered(count, len(payloads))
            paths.append(write_file(Path(folder, f"in{number}"), rows, packing))
            payloads += rows
        shard_bytes = shard_bytes and max(shard_bytes, 60)
        result = convert(
            paths,
            out := Path(folder, "out", "x.tfrecord"),
            **({"shard_bytes": shard_bytes} if shard_bytes else {"shards": shards}),
            shuffle=shuffle,
            compression=compression,
            progress=lambda *pair: heard.append(pair),
        )
        made = by_shard(result)
        copied, counts = sum(made, []), list(map(len, made))
        assert sorted(copied) == sorted(payloads) if shuffle else copied == payloads
        assert result.records == len(payloads) and verify(out.parent).ok
        assert len(files_in(out.parent)) == len(made) + 1
        assert detect(Path(result.paths[0]).read_bytes()) == compression
        assert heard == sorted(heard) and heard[-1][0] == heard[-1][1]
        if not shard_bytes:
            assert len(made) == shards and max(counts) - min(counts) <= 1
        elif not shuffle:
            assert all(len(framed(*rows)) <= shard_bytes or len(rows) == 1 for rows in made)
            assert all(len(framed(*a, b[0])) > shard_bytes for a, b in itertools.pairwise(made))


@pytest.mark.parametrize(("name", "expected"), [("a.GZ", "gzip"), ("a.zlib", "zlib"), ("a", None)])
def test_the_targets_name_sets_its_compression(tmp_path, name, expected):
    result = convert(write_file(tmp_path / "in", PAYLOADS, "gzip"), tmp_path / name)
    assert result.compression == detect((tmp_path / name).read_bytes()) == expected
    assert by_shard(result) == [PAYLOADS]


def test_a_shuffle_depends_only_on_the_seed(tmp_path, path_kind):
    rows = [number.to_bytes(2) * 500 for number in range(3000)]
    one = write_file(tmp_path / "one", rows, "gzip")
    two = [write_file(tmp_path / "a", rows[:1100]), write_file(tmp_path / "b", rows[1100:])]

    def order(source, **options):
        result = convert(source, tmp_path / "out", shuffle=True, overwrite=True, **options)
        return [int.from_bytes(row[:2]) for row in sum(by_shard(result), [])]

    first = order(one)
    assert first[:6] == [592, 2115, 1678, 2328, 1671, 2730] and sorted(first) == list(range(3000))
    assert order(one, memory="1MB") == order(two, memory="1MB", shards=7, workers=3) == first
    assert order(one, seed=1) != first


def test_a_shuffle_is_uniform(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    source, seen = write_file(tmp_path / "in", [b"a", b"b", b"c"]), collections.Counter()
    for seed in range(180):
        convert(source, tmp_path / "out", shuffle=True, seed=seed, overwrite=True)
        seen[b"".join(read_records(tmp_path / "out"))] += 1
    assert len(seen) == 6 and sum((count - 30) ** 2 / 30 for count in seen.values()) < 20.5


@pytest.mark.slow
def test_a_shuffle_holds_only_a_little_of_its_input(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_WAITING_BYTES", 1 << 20)  # reached only on a busy machine
    source = write_file(tmp_path / "in", [n.to_bytes(4) * 1000 for n in range(16_000)], "gzip")
    tracemalloc.start()
    try:
        result = convert(source, tmp_path / "out", shuffle=True, memory="4MB", workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.size > 64e6 and peak < 10e6


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_damage_stops_it_unless_it_salvages(tmp_path, layout, compression):
    data = flipped(flipped(framed(*PAYLOADS), OFFSETS[75] + 20), OFFSETS[200] + 2)[:-5]
    (source := tmp_path / "in").write_bytes(packed(data, compression))
    before = files_in(tmp_path)
    with pytest.raises(DataError, match="record 75") as caught:
        convert(source, tmp_path / "out", **layout)
    assert "--salvage" in caught.value.__notes__[0] and files_in(tmp_path) == before
    result = convert(source, tmp_path / "out", salvage=True, **layout)
    assert [(f.record, f.offset) for f in result.faults] == [
        (n, OFFSETS[n]) for n in (75, 200, 299)
    ]
    kept = [row for number, row in enumerate(PAYLOADS) if number not in (75, 200, 299)]
    assert sorted(sum(by_shard(result), [])) == sorted(kept)
    assert source.read_bytes() == before["in"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cut_stream_gives_what_inflates_and_the_next_file(tmp_path, layout):
    stream = packed(framed(*PAYLOADS), "gzip")
    (tmp_path / "a").write_bytes(stream[: len(stream) // 2])
    (tmp_path / "b").write_text("version https://git-lfs.github.com/spec/v1")
    last = write_file(tmp_path / "c", [b"last"])
    result = convert(
        [tmp_path / "a", tmp_path / "b", last], tmp_path / "out", salvage=True, **layout
    )
    cut, foreign = result.faults
    assert cut.record > 100 and "cut short" in cut.cause and "LFS" in foreign.cause
    assert sorted(sum(by_shard(result), [])) == sorted([*PAYLOADS[: cut.record], b"last"])


def test_a_salvage_of_nothing_is_an_error(tmp_path):
    (tmp_path / "in").write_text("<html>Sign in</html>")
    with pytest.raises(DataError, match="HTML"):
        convert(tmp_path / "in", tmp_path / "out", salvage=True)
    assert list(files_in(tmp_path)) == ["in"]


def test_a_bad_gzip_checksum_is_met_though_the_records_are_counted(tmp_path):
    with Writer(source := tmp_path / "in.gz", "gzip") as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    source.write_bytes(flipped(source.read_bytes(), source.stat().st_size - 6))
    with pytest.raises(DataError, match="GZIP"):
        convert(source, tmp_path / "out", shards=2)


@pytest.mark.parametrize("target", ["d/in.tfrecord", "link/in.tfrecord"])
@pytest.mark.parametrize("source", ["d", "link/in", "first"])
@pytest.mark.parametrize("shards", [None, 2])
def test_it_never_writes_over_its_input(tmp_path, source, target, shards):
    with Writer(tmp_path / "d/in.tfrecord", shard_bytes=5000) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    (tmp_path / "link").symlink_to("d")
    (tmp_path / "first").symlink_to(writer.paths[0])
    before = files_in(tmp_path / "d")
    with pytest.raises(ValueError, match="would replace the input"):
        convert(tmp_path / source, tmp_path / target, shards=shards, overwrite=True)
    assert files_in(tmp_path / "d") == before


def test_it_overwrites_only_when_told_and_leaves_nothing_stale(tmp_path):
    source, out = write_file(tmp_path / "in", PAYLOADS), tmp_path / "out"
    for name in ("x-00000-of-00003.tfrecord", "x-00000-of-00003.tfrecord.idx", "x2.tfrecord"):
        write_file(out / name, [b"old"])
    with pytest.raises(FileExistsError, match="overwrite"):
        convert(source, out / "x.tfrecord", shards=1)
    convert(source, out / "x.tfrecord", shards=1, overwrite=True)
    assert set(files_in(out)) == {
        "x-00000-of-00001.tfrecord",
        "x_tfrecord.prefetchd",
        "x2.tfrecord",
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_full_disk_leaves_the_old_output(tmp_path, layout):
    source = write_file(tmp_path / "in", PAYLOADS)
    convert(source, tmp_path / "out", shards=2)
    before = files_in(tmp_path)
    with failing("fsync", errno.ENOSPC, after=1), pytest.raises(OSError, match="space"):
        convert(source, tmp_path / "out", overwrite=True, **layout)
    assert files_in(tmp_path) == before


def test_a_packs_features_and_classes_are_kept(tmp_path):
    def header(name):
        return open_files(tmp_path / name).shards[0].look_up().header

    write_pets(tmp_path / "pets", 4)
    (shard,) = pack(tmp_path / "pets", tmp_path / "pack", size=16).paths
    convert(shard, tmp_path / "copy.gz", shuffle=True, shards=2)
    original = header("pack")
    assert header("copy") == original and original["about"]["class_counts"] == [4, 4]
    os.truncate(shard, os.path.getsize(shard) - 9)
    assert convert(shard, tmp_path / "mended", salvage=True).records == 7
    assert header("mended") == {**original, "about": {"classes": ["cat", "dog"]}}
    convert([tmp_path / "mended", write_file(tmp_path / "other", PAYLOADS)], tmp_path / "mixed")
    assert inspect(tmp_path / "mixed").classes is None and not header("mixed")["features"]


@pytest.mark.parametrize(
    "options",
    [{"shards": 0}, {"shards": 2, "shard_bytes": 9}, {"memory": 10}, {"compression": "xz"}],
)
def test_bad_options_write_nothing(tmp_path, options):
    with pytest.raises(ValueError):
        convert(write_file(tmp_path / "in", PAYLOADS), tmp_path / "out", **options)
    assert list(files_in(tmp_path)) == ["in"]
