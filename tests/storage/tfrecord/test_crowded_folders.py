"""Writers of single files in a folder that is too large to list for each of them."""

import math
import os

import pytest

from prefetchd import read_records
from prefetchd.storage.filesystems.local import LocalStore
from prefetchd.storage.tfrecord import recent_listings
from tests.storage.tfrecord import kills
from tests.storage.tfrecord.kills import AGAIN, NEW, OLD, contents, visible, write_layout
from tests.support import write, write_file

SHARD = "t-00000-of-00001.tfrecord"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    monkeypatch.setattr(recent_listings, "_listings", {})
    monkeypatch.setattr(recent_listings, "LARGE_FOLDER_NAMES", 0)
    monkeypatch.setattr(recent_listings, "LIFE_FACTOR", math.inf)
    return tmp_path / "d"


def test_one_listing_serves_writing_and_rewriting(folder, monkeypatch, caplog):
    listed, names_in = [], LocalStore.names_in
    monkeypatch.setattr(LocalStore, "names_in", lambda *at: listed.append(at) or names_in(*at))
    for records in (OLD, NEW):
        for number in range(10):
            write(folder / f"t-{number:05}-of-00010.tfrecord", records)
    assert len(listed) == 1 and len(contents(folder)) == 20
    assert list(read_records(folder)) == NEW * 10 and not caplog.messages


@pytest.mark.parametrize("shards", ["were listed", "are of this process", "outlast the listing"])
def test_shards_without_the_names_metadata_are_still_moved_aside(folder, monkeypatch, shards):
    if shards == "were listed":
        write_file(folder / SHARD, OLD)
    if shards == "outlast the listing":
        monkeypatch.setattr(recent_listings, "LIFE_FACTOR", 0)
    write(folder / "other.tfrecord", [])
    if shards != "were listed":
        (write if shards == "are of this process" else write_file)(folder / SHARD, OLD)
    write_layout(folder, NEW, 0)
    assert list(read_records(folder)) == NEW and SHARD not in visible(contents(folder))


@pytest.mark.parametrize("new", kills.LAYOUTS)
@pytest.mark.parametrize("old", [None, *kills.LAYOUTS])
def test_a_kill_in_another_process_since_the_listing(folder, old, new):
    def rerun():
        recent_listings._listings[str(folder)].sharded.clear()
        write_layout(folder, AGAIN, 0)

    before, states = kills.start_with(folder, old, True), []
    with kills.before_each_change(lambda: states.append(contents(folder))):
        write_layout(folder, NEW, new)
    kills.check_every_kill(folder, folder, [*states, contents(folder)], before, rerun, 0)
