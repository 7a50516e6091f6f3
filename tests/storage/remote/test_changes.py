"""Files that are not what their metadata describes, on disk and in stores."""

import os
import shutil
from pathlib import Path

import pytest

from prefetchd import DataError, Fixed, Loader, Payload, RandomAccess, convert, read_records, verify
from tests.commands import report, run
from tests.storage.remote.data import is_read
from tests.support import write, write_file

ID = {"id": Fixed("int64")}
RECORD_BYTES = 32
# Of 40 shards, counting probes 16, and not this one.
UNPROBED = 3


def write_set(folder, shards=40, **options):
    """Shards of 10 records."""
    rows = ({"id": 1000 + number} for number in range(10 * shards))
    writer = write(folder / "t.tfrecord", rows, shard_bytes=10 * RECORD_BYTES, **options)
    return [Path(path) for path in writer.paths]


def ids(source, **options):
    with Loader(source, 16, features=ID, **options) as loader:
        return [number - 1000 for batch in loader for number in batch["id"].tolist()]


def ids_of_ranks(source, world_size, **options):
    ranks = (ids(source, rank=rank, world_size=world_size, **options) for rank in range(world_size))
    return sorted(number for numbers in ranks for number in numbers)


def all_but(missing, total=400):
    return [number for number in range(total) if number not in missing]


@pytest.mark.slow
@pytest.mark.parametrize("left", [0, 5, 4 * RECORD_BYTES, 4 * RECORD_BYTES + 20])
def test_a_cut_is_an_error_for_every_reader(place, left):
    os.truncate(write_set(place.folder, 20)[UNPROBED], left)
    source, first = f"{place.url}/t", left // RECORD_BYTES
    readers = [
        lambda: ids(source),
        lambda: ids(f"{source}@20.tfrecord"),
        lambda: list(read_records(f"{source}-*")),
        lambda: RandomAccess(source)[30 + first],
    ]
    for reader in readers:
        with pytest.raises(DataError, match=f"00003.*record {first},.*was meant, remove t"):
            reader()


@pytest.mark.slow
@pytest.mark.parametrize("left", [0, 4 * RECORD_BYTES, 4 * RECORD_BYTES + 20])
@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_each_missing_record_is_one_skip(tmp_path, path_kind, left, shuffle):
    os.truncate(write_set(tmp_path)[UNPROBED], left)
    missing = range(30 + left // RECORD_BYTES, 40)
    options = {"shuffle": shuffle, "max_skipped": len(missing)}
    assert sorted(ids(tmp_path, **options)) == all_but(missing)
    with pytest.raises(DataError, match="00003"):
        ids(tmp_path, shuffle=shuffle, max_skipped=len(missing) - 1)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_ranks_share_a_cut_file(place, shuffle):
    os.truncate(write_set(place.folder, 2)[0], 3 * RECORD_BYTES + 20)
    assert ids_of_ranks(place.url, 10, shuffle=shuffle, max_skipped=2) == all_but(range(3, 10), 20)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_resume_among_missing_records(tmp_path, shuffle):
    write(path := tmp_path / "t.tfrecord", ({"id": 1000 + n} for n in range(1200)))
    os.truncate(path, 100 * RECORD_BYTES + 20)

    def rest(state=None):
        options = {"shuffle": True, "shuffle_buffer": 1000} if shuffle else {}
        with Loader([path, path], 600, max_skipped=2200, **options) as loader:
            if state:
                loader.load_state_dict(state)
            return [(batch["id"].tolist(), loader.state_dict()) for batch in loader]

    whole = rest()
    assert sum(len(numbers) for numbers, _ in whole) == 200
    for step, (_, state) in enumerate(whole, 1):
        assert [numbers for numbers, _ in rest(state)] == [numbers for numbers, _ in whole[step:]]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_an_emptied_file(tmp_path, compression):
    os.truncate(write_set(tmp_path, 1, compression=compression)[0], 0)
    with pytest.raises(DataError, match="was cut"):
        list(Loader(tmp_path, 4))
    assert ids_of_ranks(tmp_path, 2, max_skipped=5) == []
    assert verify(tmp_path).fault_count == 1


def test_removing_the_metadata_accepts_a_cut(tmp_path, caplog):
    os.truncate(write_set(tmp_path)[UNPROBED], 0)
    with pytest.raises(DataError) as caught:
        ids(tmp_path)
    (tmp_path / caught.value.cause.partition("remove ")[2].partition(";")[0]).unlink()
    assert ids(tmp_path) == all_but(range(30, 40)) and not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("options", [{}, {"rank": 0, "world_size": 3}, {"shuffle": "global"}])
def test_whoever_reads_a_replaced_shard_warns(place, caplog, compression, options):
    paths = write_set(place.folder, 20, compression=compression)
    shutil.copy(paths[2], paths[UNPROBED])
    if compression and "shuffle" in options:
        [fault] = verify(place.url).faults
        assert fault.path.endswith(paths[UNPROBED].name) and "was meant" in fault.cause
    else:
        assert ids(place.url, **options).count(25) == 2
    [warning] = caplog.messages
    assert f"{paths[UNPROBED].name} has changed" in warning and "was meant" in warning


@pytest.mark.parametrize("sizes", [[16] * 10, [10, 22] * 5, [0] * 14, [50] * 9], ids=range(4))
def test_ranks_agree_whichever_notices(tmp_path, caplog, sizes):
    path = write_set(tmp_path)[UNPROBED]
    payloads = list(read_records(write_file(path, [bytes([size]) * size for size in sizes])))
    expected, found, features = sorted(read_records(tmp_path)), [], {"p": Payload()}
    for rank in range(12):
        with Loader(tmp_path, 4, features=features, rank=rank, world_size=12) as loader:
            before = len(loader)
            found += [payload for batch in loader for payload in batch["p"]]
            assert before == len(loader) == -(-(390 + len(payloads)) // 48)
    assert sorted(found) == expected and "has changed" in caplog.text


def test_a_replaced_shard_is_a_fault_for_verify(place):
    paths = write_set(place.folder, 20)
    shutil.copy(paths[2], paths[UNPROBED])
    assert [Path(fault.path).name for fault in verify(place.url).faults] == [paths[UNPROBED].name]


@pytest.mark.parametrize("command", [["inspect"], ["head", "-n", 99], ["index"], ["verify"]])
@pytest.mark.parametrize("left", [0, 4 * RECORD_BYTES])
def test_the_commands_report_a_cut_once(tmp_path, command, left):
    os.truncate(write_set(tmp_path)[UNPROBED], left)
    assert run(*command, tmp_path, code=1).output.count("was cut") == 1


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"shuffle": True}, {"shard_bytes": 999}])
@pytest.mark.parametrize("left", [0, 4 * RECORD_BYTES, "others"])
def test_convert_writes_short_data_only_as_a_salvage(tmp_path, options, left):
    path = write_set(tmp_path / "in", 5)[UNPROBED]
    if left == "others":
        write_file(path, [bytes(3)] * 4)
    else:
        os.truncate(path, left)
    with pytest.raises(DataError, match="but had 10"):
        convert(tmp_path / "in", tmp_path / "out/t", **options)
    made = convert(tmp_path / "in", tmp_path / "out/t", salvage=True, **options)
    assert (made.records, made.fault_count) == (44 if left else 40, 1)
    assert report("verify", tmp_path / "out")["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["", "/t-*", "/t@30.tfrecord", "/*.tfrecord"])
@pytest.mark.parametrize("kind", ["written", "bare"])
def test_streaming_asks_nothing_more_for_each_shard(s3, folder, server, source, kind):
    write_set(folder, 30)
    if kind == "bare":
        next(folder.glob("*.prefetchd")).unlink()
    assert len(list(read_records(s3 + source))) == 300
    reads = [request for request in server.requests if is_read(request)]
    assert sum(request.path.endswith(".tfrecord") for request in reads) == 30
    assert sum(not request.path.endswith(".tfrecord") for request in server.requests) < 10


def test_files_that_are_no_shards_cost_no_request_either(s3, folder, server):
    for number in range(30):
        write_file(folder / f"{number}.tfrecord", [b"x"])
    assert len(list(read_records(s3))) == 30
    assert len(server.requests) < 33


@pytest.mark.parametrize(("left", "held"), [(160, "5"), (170, "5 whole"), (180, "5 whole")])
def test_verify_counts_only_whole_records(tmp_path, left, held):
    os.truncate(write_set(tmp_path, 1)[0], left)
    checked = verify(tmp_path)
    assert checked.records == 5 and f"has {held} records, but had 10" in checked.faults[-1].cause


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_shorter_neighbour_copied_over_a_shard_is_named(place, caplog, shuffle):
    rows = ({"id": 1000 + number} for number in range(24))
    paths = write(place.folder / "t.tfrecord", rows, shard_bytes=10 * RECORD_BYTES).paths
    os.truncate(paths[0], 4 * RECORD_BYTES)
    assert len(ids(place.url, shuffle=shuffle, max_skipped=6)) == 18
    assert "has changed" not in caplog.text
    shutil.copy(paths[2], paths[0])
    assert ids(place.url, shuffle=shuffle, max_skipped=6).count(20) == 2
    [warning] = [message for message in caplog.messages if "has changed" in message]
    assert f"a copy of {Path(paths[2]).name}" in warning
