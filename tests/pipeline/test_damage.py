"""Guarantee 3: damage is raised in its turn, or skipped at the cost of one record."""

import logging

import pytest

import prefetchd
from prefetchd import DataError, Mix
from prefetchd.pipeline.options import STRATEGIES
from tests.pipeline.helpers import TOKENS, flat, ids_of, loader, record, shards, with_states
from tests.support import example, flipped, floats, offsets_of, write_file

OFFSETS = offsets_of([record(number) for number in range(50)])
LENGTH, PAYLOAD = 1, 14


def damage(path, *records, at=PAYLOAD):
    for number in records:
        path.write_bytes(flipped(path.read_bytes(), OFFSETS[number] + at))


def until_error(opened):
    found = []
    with pytest.raises(DataError) as caught:
        for batch in opened:
            found += ids_of(batch)
    return found, caught.value


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_error_comes_after_every_batch_before_it(tmp_path, strategy, path_kind):
    paths = shards(tmp_path, [50, 50])
    damage(paths[0], 23)
    stream = iter(loader(paths, 5, strategy=strategy))
    found, error = until_error(stream)
    assert found == list(range(20)) and str(until_error(stream)[1]) == str(error)
    assert (error.path, error.record, error.offset) == (str(paths[0]), 23, OFFSETS[23])


@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_cut_file_is_never_a_clean_end(tmp_path, compression, remainder):
    paths = shards(tmp_path, [50], compression)
    paths[0].write_bytes(paths[0].read_bytes()[:-3])
    found, error = until_error(loader(paths, 8, remainder=remainder))
    assert found == list(range(48)) and error.path == str(paths[0])


@pytest.mark.parametrize("shuffle", [False, True])
def test_damaged_compression_raises_whatever_max_skipped(tmp_path, shuffle):
    paths = shards(tmp_path, [50], "gzip")
    paths[0].write_bytes(paths[0].read_bytes()[:200])
    until_error(loader(paths, 8, max_skipped=1000, shuffle=shuffle))


@pytest.mark.parametrize("at", [LENGTH, PAYLOAD])
@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("world", [1, 3])
def test_a_bad_record_costs_itself_alone_and_keeps_its_place(tmp_path, at, shuffle, world):
    paths = shards(tmp_path, [50, 31])
    options = {"shuffle": shuffle, "shuffle_buffer": 16, "world_size": world, "max_skipped": 1}
    sound = [with_states(paths, 4, rank=rank, **options)[0] for rank in range(world)]
    damage(paths[0], 23, at=at)
    for rank in range(world):
        found, states = with_states(paths, 4, rank=rank, **options)
        assert found == [[number for number in batch if number != 23] for batch in sound[rank]]
        assert with_states(paths, 4, states[5], rank=rank, **options)[0] == found[5:]


def test_skips_are_logged_listed_and_counted_for_each_epoch(tmp_path, caplog):
    paths = shards(tmp_path, [50])
    damage(paths[0], 4, 5)
    with caplog.at_level(logging.WARNING), loader(paths, 2, max_skipped=2, epochs=2) as opened:
        found = [ids_of(batch) for batch in opened]
    assert len(found) == 50 and found[2] == found[27] == []
    assert [error.record for error in opened.skipped] == [4, 5, 4, 5]
    assert opened.stats()["skipped"] == caplog.text.count("skipped") == 4


def test_one_skip_too_many_raises(tmp_path):
    paths = shards(tmp_path, [50])
    damage(paths[0], 4, 21, 22)
    opened = loader(paths, 10, max_skipped=2)
    found, error = until_error(opened)
    assert len(found) == 19 and error.record == 22 and "max_skipped=2" in error.__notes__[0]
    assert [skipped.record for skipped in opened.skipped] == [4, 21]


@pytest.mark.parametrize("bucket_by", [None, "tokens"])
def test_records_that_fail_their_spec_are_skipped_or_masked(tmp_path, path_kind, bucket_by):
    payloads = [record(0), example(id=floats(1.0)), b"\xff\xff", record(3)]
    path = write_file(tmp_path / "a.tfrecord", payloads)
    options = {"features": TOKENS, "bucket_by": bucket_by, "max_skipped": 2, "remainder": "pad"}
    with loader(path, 4, **options) as opened:
        (batch,) = opened
    assert ids_of(batch) == [0, 3] and len(batch["valid"]) == 4
    assert [(error.record, error.feature) for error in opened.skipped] == [(1, "id"), (2, None)]


def test_a_transform_cannot_hide_the_data_error(tmp_path):
    paths = shards(tmp_path, [50])
    damage(paths[0], 7)
    reshaping = loader(paths, 5, transform=lambda batch, _: {"id": batch["id"].reshape(5)})
    assert until_error(reshaping)[1].record == 7


def test_a_mix_delivers_what_precedes_a_failing_source(tmp_path):
    sound, doomed = shards(tmp_path / "a", [20]), shards(tmp_path / "b", [10, 10], first=100)
    with loader(Mix([sound, doomed], [1, 1]), 4) as opened:
        doomed[1].write_bytes(b"replaced")
        found, error = until_error(opened)
    assert sorted(found) == [*range(10), *range(100, 110)] and error.path == str(doomed[1])


def test_large_records_read_straight_into_the_batch_are_checked(tmp_path):
    path = tmp_path / "a.tfrecord"
    with prefetchd.Writer(path) as writer:
        for number in range(120):
            writer.write({"id": number, "image": bytes(100_000)})
    path.write_bytes(flipped(path.read_bytes(), 5_050_000))
    features = {"id": prefetchd.Fixed("int64"), "image": prefetchd.Raw("uint8", 100_000)}
    with loader(path, 8, features=features, max_skipped=1, shuffle=True) as opened:
        assert set(range(120)) - set(flat([ids_of(batch) for batch in opened])) == {50}
    assert opened.skipped[0].record == 50
