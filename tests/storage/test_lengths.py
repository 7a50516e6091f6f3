"""The length index: what it counts, and what it believes of the cache."""

import os
from pathlib import Path

import numpy as np
import pytest

from prefetchd import DataError, Slices, Subset
from prefetchd.storage.index import length_scan, scan
from prefetchd.storage.sources import lengths as lengths_module
from prefetchd.storage.sources.lengths import open_lengths
from prefetchd.storage.sources.opening import SourceOpener
from tests.support import example, flipped, floats, ints, offsets_of, steps, strings, write_file


def opened(source, key="tokens", memory=None):
    return open_lengths(SourceOpener("auto", None, memory), source, key)


def documents(sizes):
    return [example(tokens=ints(*range(120, 120 + size)), id=ints(1)) for size in sizes]


def write_files(folder, sizes, compression=None):
    paths = [str(folder / f"part-{number}.tfrecord") for number in range(len(sizes))]
    for path, some in zip(paths, sizes, strict=True):
        write_file(Path(path), documents(some), compression)
    return paths


def listed(lengths):
    return [lengths.of_file(file).tolist() for file in range(len(lengths.records))]


@pytest.fixture
def scans(monkeypatch):
    """The name of each file that is scanned, for lengths or for offsets."""
    names, whole_reader = [], scan.whole_reader

    def noting(shard, options):
        names.append(shard.file.basename)
        return whole_reader(shard, options)

    for module in (scan, length_scan):
        monkeypatch.setattr(module, "whole_reader", noting)
    return names


@pytest.fixture
def unkept(monkeypatch):
    """Lengths are treated like those of a large source."""
    monkeypatch.setattr(lengths_module, "_MOST_KEPT_RECORDS", 0)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_one_scan_gives_lengths_counts_and_offsets(tmp_path, path_kind, compression, scans):
    sizes = [[3, 0, 200], [], [1]]
    paths = write_files(tmp_path, sizes, compression)
    for _ in range(2):
        lengths = opened(paths)
        assert listed(lengths) == sizes
        assert lengths.totals.tolist() == [203, 0, 1]
        assert lengths.longest.tolist() == [200, 0, 1]
        assert lengths.source.counts().tolist() == lengths.records.tolist() == [3, 0, 1]
        assert list(lengths.source.stored_offsets(0)) == list(offsets_of(documents(sizes[0])))
        assert not lengths.in_lists
    assert sorted(scans) == [os.path.basename(path) for path in paths]


def test_a_feature_list_counts_its_steps_and_any_kind_its_values(tmp_path, path_kind):
    payloads = [
        example({"x": steps(ints(1, 2), ints(3), ints())}, x=ints(7)),
        example(x=floats(1, 2)),
        example(x=strings(b"", b"a", b"b", b"c")),
        example(x=b""),
        example({"x": steps()}),
    ]
    write_file(tmp_path / "a", payloads)
    lengths = opened(tmp_path / "a", "x")
    assert listed(lengths) == [[3, 2, 4, 0, 0]]
    assert lengths.in_lists


def test_records_without_rows_are_marked_and_explained(tmp_path, path_kind):
    payloads = [*documents([2, 5]), b"\xff\xff", example(token=ints(1)), *documents([3, 9])]
    path, offsets = tmp_path / "a", offsets_of(payloads)
    write_file(path, payloads)
    path.write_bytes(flipped(path.read_bytes(), offsets[1] + 14)[:-3])
    for _ in range(2):
        lengths = opened(path)
        assert lengths.of_file(0).clip(-1).tolist() == [2, -1, -1, -1, 3, -1]
        assert (lengths.totals[0], lengths.faults[0]) == (5, 4)
        causes = {1: "CRC", 2: "not an Example", 3: "did you mean 'token'", 5: "truncated"}
        for record, cause in causes.items():
            error = lengths.fault(0, record)
            assert (error.path, error.record, error.offset) == (str(path), record, offsets[record])
            assert cause in error.cause


def test_a_misspelt_key_is_refused_without_a_scan(tmp_path, scans):
    paths = write_files(tmp_path, [[1, 2]] * 3)
    with pytest.raises(DataError, match=r"part-0.*'tokenz'.*did you mean 'tokens'"):
        opened(paths, "tokenz")
    assert not scans
    with pytest.raises(DataError, match=r"part-1.*record 1.*did you mean 'tokens'"):
        opened(Subset(paths, [3]), "tokenz")


def test_other_sources_are_refused():
    for source in (Slices({"tokens": np.ones((3, 2))}), Subset(Slices({"a": np.ones(3)}), [])):
        with pytest.raises(TypeError, match="must be TFRecord files"):
            opened(source)


@pytest.mark.parametrize("seed", range(4))
def test_subsets_have_the_lengths_of_their_records(tmp_path, seed, unkept, scans):
    rng = np.random.default_rng(seed)
    sizes = [rng.integers(0, 4, count) for count in (2500, 0, 7, 1100)]
    paths, every = write_files(tmp_path, sizes), np.concatenate(sizes)
    numbers = np.sort(rng.integers(0, len(every), 3000))
    source, expected = [
        (Subset(paths, numbers), every[numbers]),
        (Subset(paths, "100:"), every[100:]),
        (Subset(Subset(paths, numbers), slice(5, None, 2)), every[numbers][5::2]),
        (paths, every),
    ][seed]
    for _ in range(2):
        lengths = opened(source)
        found = listed(lengths)
        assert [size for some in found for size in some] == expected.tolist()
        assert lengths.totals.tolist() == list(map(sum, found))
        assert lengths.records.tolist() == lengths.source.counts().tolist()
        for file, some in enumerate(found):
            places = [(record, at) for record, size in enumerate(some) for at in range(size)]
            wanted = rng.permutation(len(places))
            located = np.transpose(lengths.locate(file, wanted)).tolist()
            assert list(map(tuple, located)) == [places[position] for position in wanted]
    assert len(scans) == len(paths)


def test_derived_values_are_cached_for_their_name_and_selection(tmp_path):
    paths, calls = write_files(tmp_path, [[1, 2, 3], [4]]), []

    def squares(file, lengths):
        calls.append(file)
        return int((lengths**2).sum())

    for _ in range(2):
        assert opened(paths).derived("squares", squares) == [14, 16]
        assert opened(Subset(paths, [0, 2, 3])).derived("squares", squares) == [10, 16]
        assert opened(paths).derived("first", lambda _, some: [int(some[0])]) == [[1], [4]]
    assert sorted(calls) == [0, 0, 1]
    write_files(tmp_path, [[3, 3]])
    assert opened(paths).derived("squares", squares) == [18, 16]
