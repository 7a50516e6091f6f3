"""A record that is never held is counted, judged and summarised like one that is."""

import random

import pytest

from prefetchd.codec.example import BYTES, FLOAT, INT, StoredName
from prefetchd.codec.outline import outline
from prefetchd.codec.records import SIZE
from prefetchd.codec.summary import Summary
from prefetchd.errors import DataError
from prefetchd.storage.sources import summarising
from prefetchd.storage.tfrecord import recovery
from prefetchd.storage.tfrecord.reader import ReadOptions, ShardSpan, SpanReader
from tests.support import (
    example,
    flipped,
    floats,
    framed,
    ints,
    open_files,
    packed,
    steps,
    strings,
    write_file,
)


def sizes_and_faults(path, compression, **options):
    found = []
    try:
        shard = open_files(path, compression).shards[0]
        for records in SpanReader(ShardSpan(shard), ReadOptions(**options)):
            faults, sizes = records.faults(), records.refs[:, SIZE].tolist()
            found += [
                (records.origin(row), size, str(faults.get(row))) for row, size in enumerate(sizes)
            ]
    except DataError as error:
        found.append(str(error))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_cut_and_flip_is_found_alike(tmp_path, monkeypatch, compression):
    rng, path = random.Random(0), tmp_path / "a.tfrecord"
    nested = framed(rng.randbytes(50), rng.randbytes(40))
    data = framed(b"a", rng.randbytes(90), nested, b"", rng.randbytes(70))
    places = range(1, len(data))
    files = [packed(bad, compression) for at in places for bad in (data[:at], flipped(data, at))]
    whole = packed(data, compression)
    for content in files + [whole[:at] for at in range(1, len(whole), 7)]:
        path.write_bytes(content)
        held = sizes_and_faults(path, compression)
        with monkeypatch.context() as patch:
            patch.setattr(recovery, "_LARGEST_HELD_GUESS", 0)
            assert sizes_and_faults(path, compression, block_bytes=32, most_held_bytes=0) == held


def test_an_outline_counts_values_however_the_chunks_fall():
    lists = {"frames": steps(ints(1, 2), ints(300, 4, 5))}
    record = example(lists, a=ints(1, -1, 300), b=floats(1, 2), c=strings(b"xy", b"z"))
    for size in (1, 5, 1000):
        chunks = [memoryview(record[at : at + size]) for at in range(0, len(record), size)]
        found = outline(len(record), chunks)
        assert {
            stored_name: (o.kind, o.values, o.steps, o.most_values)
            for stored_name, o in found.items()
        } == {
            StoredName("a"): (INT, 3, 1, 3),
            StoredName("b"): (FLOAT, 2, 1, 2),
            StoredName("c"): (BYTES, 2, 1, 2),
            StoredName("frames", True): (INT, 5, 2, 3),
        }
        assert found[StoredName("c")].head == b"xy"
    assert outline(len(record), [memoryview(record[:-1])]) is None
    assert outline(9, [memoryview(bytes(9))]) is None


def test_large_records_are_summarised_as_protobuf_would(tmp_path, monkeypatch):
    rng = random.Random(1)

    def record():
        choices = [ints(1), ints(1, 2), floats(3), strings(b"x"), b""]
        features = {key: rng.choice(choices) for key in rng.sample("abcd", rng.randrange(5))}
        lists = {"e": steps(*rng.sample(choices, 2))} if rng.random() < 0.3 else None
        whole = example(lists, **features)
        return flipped(whole, rng.randrange(len(whole))) if whole and rng.random() < 0.3 else whole

    for number in range(200):
        files = open_files(write_file(tmp_path / f"{number}.tfrecord", [record() for _ in "123"]))
        found = []
        for largest_parsed in (1000, 0):
            monkeypatch.setattr(summarising, "_LARGEST_PARSED_BYTES", largest_parsed)
            summary = Summary()
            try:
                files.summarise(summary)
                found.append((summary.records, summary.tallies))
            except DataError as error:
                found.append(str(error))
        assert found[0] == found[1]
