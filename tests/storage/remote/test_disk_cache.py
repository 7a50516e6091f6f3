import random
import subprocess
import sys

import pytest

from tests.storage.remote.data import MIB, drain, file_at, is_read, write_bytes


@pytest.fixture
def cache(home):
    return home / "cache"


@pytest.fixture
def cached(web, cache):
    return lambda name, limit="1GB": file_at(f"{web}/{name}", cache_dir=cache, cache_bytes=limit)


def used_bytes(cache):
    return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())


def reads(server):
    """The reads since the last call."""
    requests, server.requests = server.requests, []
    return [request for request in requests if is_read(request)]


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_any_read_is_right_and_needs_the_server_once(cached, folder, server, takes_ranges):
    server.takes_ranges = takes_ranges
    content = write_bytes(folder / "a", 4 * MIB + 12345)
    rng, file = random.Random(0), cached("a")
    extents = [(rng.randrange(len(content)), int(2 ** rng.uniform(0, 21.5))) for _ in range(40)]
    for again in (False, True):
        reads(server)
        for offset, size in extents:
            assert file.read(offset, size) == content[offset : offset + size]
        assert drain(file.open(7, None, 2 * MIB), 300_000) == content[7:]
        assert len(reads(server)) in ((0,) if again else range(1, 6))


def test_concurrent_requests_fetch_no_block_twice(cached, folder, server):
    content = write_bytes(folder / "a", 6 * MIB)
    assert drain(cached("a").open(1000, None, 5_000_000), 70_000) == content[1000:]
    assert server.fetched_bytes() == 64 + len(content)


def test_a_replaced_file_is_fetched_again(cached, folder, server):
    for has_validators in (True, False):
        server.has_tags = server.has_dates = has_validators
        for seed in (1, 2):
            content = write_bytes(folder / "a", 1000, seed)
            assert cached("a").read(0, 1000) == content


@pytest.mark.parametrize("damage", ["flip", "cut", "zeros", "empty", "longer"])
def test_a_damaged_block_is_mended(cached, folder, server, cache, damage):
    content = write_bytes(folder / "a", 200_000)
    cached("a").read(0, 1)
    [block] = cache.glob("*/*/*")
    good = block.read_bytes()
    flipped = good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]
    spoilt = {"flip": flipped, "cut": good[:-1], "zeros": bytes(len(good)), "longer": good + b"x"}
    block.write_bytes(spoilt.get(damage, b""))
    assert cached("a").read(0, 200_000) == content
    assert block.read_bytes() == good


def test_a_data_set_larger_than_the_cache_keeps_its_share(cached, folder, server, cache):
    content = write_bytes(folder / "a", 8 * MIB)
    file = cached("a", 3.5 * MIB)
    for expected in (8 * MIB, 5 * MIB, 5 * MIB):
        server.requests.clear()
        assert drain(file.open()) == content
        assert server.fetched_bytes() == expected and used_bytes(cache) <= 3.5 * MIB
    server.requests.clear()
    assert file.read(7 * MIB, 10) == content[7 * MIB :][:10]
    assert server.fetched_bytes() == 10  # not a block that there is no room for


def test_the_least_recently_used_make_room_for_a_later_run(cached, folder, server, cache):
    for name in "abc":
        write_bytes(folder / name, MIB, name)
    for name in "abac":
        cached(name, 2.5 * MIB).read(0, 1)
    assert [request.path[-1] for request in reads(server)] == ["a", "b", "c"]
    for name in "acb":
        cached(name, 2.5 * MIB).read(0, 1)
    assert [request.path[-1] for request in reads(server)] == ["b"]


def test_a_cache_that_cannot_be_written_warns_once(cached, folder, cache, caplog):
    content = write_bytes(folder / "a", 3 * MIB)
    cache.write_text("a file is in the way")
    assert drain(cached("a").open()) == content
    assert caplog.text.count("cannot cache remote files") == 1


def test_processes_share_it_within_the_limit(web, folder, cache):
    for number in range(6):
        write_bytes(folder / str(number), 2 * MIB + number, number)
    script = f"""
import pathlib, random
from prefetchd.storage.filesystems.locating import locate
store, _ = locate({web!r}, {{"cache_dir": {str(cache)!r}, "cache_bytes": "5MB"}})
for name in random.choices("012345", k=25):
    content = pathlib.Path({str(folder)!r}, name).read_bytes()
    assert store.file(f"{web}/{{name}}").read(0, 1 << 30) == content
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert MIB < used_bytes(cache) <= 5_000_000
