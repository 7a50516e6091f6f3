import asyncio
import errno
import fcntl
import itertools
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from prefetchd import Fixed, RandomAccess, Writer, convert, pack, read_classes, read_records
from prefetchd.storage.tfrecord import publish_lock
from prefetchd.storage.tfrecord.metadata_names import metadata_names, own_metadata_name
from prefetchd.storage.tfrecord.publish import Target
from prefetchd.threads import in_thread
from tests.pictures import write_pets
from tests.storage.tfrecord import kills
from tests.storage.tfrecord.kills import AGAIN, NAME, NEW, OLD, contents, visible, write_layout
from tests.support import failing, framed, write, write_file

MATRIX = [{"m": np.ones((2, 3), np.uint8)}]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    return tmp_path / "d"


def states_during(folder, action):
    states = []
    with kills.before_each_change(lambda: states.append(contents(folder))):
        action()
    return [*states, contents(folder)]


@pytest.mark.slow
@pytest.mark.parametrize("rerun", kills.LAYOUTS)
@pytest.mark.parametrize(("old", "has_metadata", "new"), kills.PAIRINGS)
def test_a_kill_at_every_step_of_a_writer(folder, old, has_metadata, new, rerun):
    before = kills.start_with(folder, old, has_metadata)
    states = states_during(folder, lambda: write_layout(folder, NEW, new))
    kills.check_only(folder, NEW, new)
    kills.check_every_kill(
        folder, folder, states, before, lambda: write_layout(folder, AGAIN, rerun), rerun
    )


@pytest.mark.slow
@pytest.mark.parametrize(("old", "has_metadata", "new"), kills.PAIRINGS)
def test_a_kill_at_every_step_of_convert(folder, old, has_metadata, new):
    def run(records):
        source = write_file(folder.parent / records[0].decode(), records)
        convert(source, folder / NAME, shards=new or None, overwrite=True, workers=1)

    before = kills.start_with(folder, old, has_metadata)
    states = states_during(folder, lambda: run(NEW))
    kills.check_every_kill(folder, folder, states, before, lambda: run(AGAIN), new, False)


@pytest.mark.parametrize(("old", "new"), [(1, 3), (3, 1), (3, 3)])
def test_a_kill_at_every_step_of_pack(folder, tmp_path, old, new):
    def run(name, shards):
        size = 1 if shards == 3 else "1MB"
        made = pack(tmp_path / name, folder / NAME, shard_bytes=size, overwrite=True, workers=1)
        assert len(made.paths) == shards
        return list(read_records(folder))

    for seed, name in enumerate(("old", "new")):
        write_pets(tmp_path / name, 2, 10 * seed)
        (tmp_path / name / "dog" / "0.jpg").unlink()
        (tmp_path / name / "dog").rename(tmp_path / name / name)
    packs = {"old": run("old", old)}
    states = states_during(folder, lambda: packs.update(new=run("new", new)))
    assert len(states) > 8
    for state in [state for at, state in enumerate(states) if state not in states[:at]]:
        kills.restore(folder, state)
        found = kills.readings(folder)
        assert found[NAME] in (None, *packs.values())
        assert any({*(found["*"] or ())} <= {*records} for records in packs.values())
        if "t_tfrecord.prefetchd" in state and found[NAME]:
            assert packs[read_classes(folder)[1]] == found[NAME]
        assert run("new", new) == packs["new"] and read_classes(folder) == ["cat", "new"]
        assert len(visible(contents(folder))) == new + 1


def test_a_lock_file_that_another_user_left_does_not_block(folder, monkeypatch):
    def open_others(path, mode):
        if mode != "rb" and os.path.exists(path):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return open(path, mode)

    kills.start_with(folder, 2, True)
    states = states_during(folder, lambda: write_layout(folder, NEW, 3))
    kills.restore(folder, next(s for s in states if any(n.endswith(".lock") for n in s)))
    monkeypatch.setattr(publish_lock, "open", open_others, raising=False)
    write_layout(folder, AGAIN, 0)
    kills.check_only(folder, AGAIN, 0)


@pytest.mark.parametrize(("old", "new"), [(0, 0), (2, 3), (2, 0)])
def test_a_folder_that_may_be_written_but_not_read(folder, monkeypatch, old, new):
    def refusing(real):
        def call(path, *arguments):
            if path == str(folder):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return real(path, *arguments)

        return call

    kills.start_with(folder, old, True)
    with monkeypatch.context() as patch:
        for name in ("open", "scandir"):
            patch.setattr(os, name, refusing(getattr(os, name)))
        write_layout(folder, NEW, new)
    kills.check_only(folder, NEW, new)
    assert len(contents(folder)) == max(new, 1) + 1


@pytest.mark.parametrize("name", ["t.spec", "t.index", "t.md", "t.log", "t.tmp"])
def test_shards_with_a_companions_ending_keep_their_metadata(folder, name):
    paths = write(folder / name, MATRIX * 2, shard_bytes=1).paths
    assert RandomAccess(paths).features == {"m": Fixed("uint8", (2, 3))}


def test_a_real_kill_leaves_no_lock_held(folder, caplog):
    kills.start_with(folder, 3, True)
    code = f"""
import os, prefetchd
with prefetchd.Writer({str(folder / NAME)!r}, shard_bytes=1) as writer:
    writer.write(b"new 0"), writer.write(b"new 1")
    os.replace = lambda *names: (os.rename(*names), os.kill(os.getpid(), 9))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert kills.readings(folder)["*"] == NEW[:1] and "missing" in caplog.text
    write_layout(folder, AGAIN, 0)
    assert sorted(contents(folder)) == [NAME, "t_tfrecord.prefetchd"]


def test_one_file_replaces_another_with_no_gap(folder):
    kills.start_with(folder, 0, True)
    states = states_during(folder, lambda: write_layout(folder, NEW, 0))
    assert {state[NAME] for state in states} == {framed(*OLD), framed(*NEW)}


@pytest.mark.parametrize("after", [0, 1])
def test_a_failed_swap_leaves_the_old_file_its_metadata(folder, after, monkeypatch):
    before, replace, calls = kills.start_with(folder, 0, True), os.replace, itertools.count()

    def replace_or_fail(source, target):
        if next(calls) == after:
            raise OSError(errno.EIO, "failed")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(OSError, match="failed"):
        write_layout(folder, NEW, 0)
    assert contents(folder) == before


@pytest.mark.parametrize("has_locks", [True, False])
@pytest.mark.parametrize(("first", "second"), [(3, 3), (3, 2), (0, 2), (2, 0), (0, 0)])
def test_a_second_writer_waits_at_every_step_of_the_first(
    folder, monkeypatch, caplog, first, second, has_locks
):
    flock, main, arrived = fcntl.flock, threading.get_ident(), threading.Event()

    def flock_or_refuse(file, operation):
        if not has_locks:
            raise OSError(errno.ENOSYS, "no locks")
        arrived.set()
        flock(file, operation)

    def start_second_at(step):
        steps, started = itertools.count(), []

        def action():
            if threading.get_ident() == main and next(steps) == step:
                arrived.clear()
                started.append(in_thread(write_layout, folder, AGAIN, second))
                started[0].add_done_callback(lambda _: arrived.set())
                assert arrived.wait(30)

        with kills.before_each_change(action):
            write_layout(folder, NEW, first)
            return [future.result(30) for future in started]

    monkeypatch.setattr(fcntl, "flock", flock_or_refuse)
    monkeypatch.setattr(publish_lock._jitter, "uniform", lambda *_: arrived.set() or 0.001)
    kills.start_with(folder, 3, True)
    for step in itertools.count():
        if not start_second_at(step):
            break
        records = list(read_records(folder))
        kills.check_only(folder, *((NEW, first) if records == NEW else (AGAIN, second)))
        assert contents(folder) == visible(contents(folder))
    assert step > 5 and "aside" not in caplog.text


def test_a_tool_does_not_replace_what_appeared_while_it_worked(folder):
    target = Target(folder / NAME, overwrite=False)
    target.check_replaceable(numbered=True)
    shard = target.new_shard(None).finish()
    write_layout(folder, OLD, 2)
    with pytest.raises(FileExistsError, match="overwrite"):
        target.publish([shard], True, None)
    kills.check_only(folder, OLD, 2)


def test_files_of_another_making_are_moved_aside_with_one_warning(folder, caplog):
    write_layout(folder, OLD, 2)
    strangers = [NAME, "t-00001-of-00002.tfrecord", "t-00004-of-00009.tfrecord"]
    neighbours = ["t2.tfrecord", "t-00000-of-00001.parquet", "t-a-00000-of-00001.tfrecord"]
    for name in strangers + neighbours:
        write_file(folder / name, [name.encode()])
    write_layout(folder, NEW, 3)
    after = contents(folder)
    aside = {name[1:].rsplit(".", 2)[0]: after[name] for name in after.keys() - visible(after)}
    assert aside == {name: framed(name.encode()) for name in strangers}
    assert after.keys() >= {*neighbours}
    (message,) = caplog.messages
    assert "moving 3 files aside" in message and f"{folder}/{strangers[1]}" in message


def test_an_empty_file_that_reserves_the_name_is_replaced_quietly(folder, caplog):
    write_file(folder / NAME, [])
    write_layout(folder, NEW, 0)
    assert len(contents(folder)) == 2 and not caplog.messages


def test_a_foreign_file_with_the_metadatas_name_is_kept(folder):
    write_file(folder / "t_tfrecord.prefetchd", [b"mine"])
    write_layout(folder, NEW, 0)
    assert framed(b"mine") in contents(folder).values()


def test_shards_that_each_had_a_writer_go_aside_with_their_metadata(folder):
    for number in range(2):
        write(folder / f"t-0000{number}-of-00002.tfrecord", OLD)
    before = contents(folder)
    write_layout(folder, NEW, 2)
    after = contents(folder)
    assert len(visible(after)) == 3 and {*before.values()} < {*after.values()}


def test_a_path_through_a_link_is_published_where_the_system_puts_it(folder, tmp_path):
    (folder / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(folder / "deep")
    write_layout(tmp_path, OLD, 0)
    write_layout(f"{tmp_path}/link/..", NEW, 2)
    assert [list(read_records(place / NAME)) for place in (tmp_path, folder)] == [OLD, NEW]


def test_no_two_names_share_metadata():
    parts = ["a", "b", "tfrecord", "gz"]
    names = {
        "".join(itertools.chain(*zip(marks, chosen, strict=True)))[1:]
        for count in range(1, 5)
        for chosen in itertools.product(parts, repeat=count)
        for marks in itertools.product("._", repeat=count)
    } | {"a" * 250 + end for end in ("", ".a", ".b")}
    metadata = {own_metadata_name(name) for name in names}
    assert len(metadata) == len(names) and max(map(len, metadata)) == 255


def test_the_names_of_metadata_are_frozen():
    assert metadata_names("a_b.tfrecord.gz") == ["a_b_tfrecord_gz.prefetchd"]
    assert metadata_names("a.b-00000-of-00001.tfrecord")[:2] == [
        "a_b_tfrecord.27453391c178.prefetchd",
        "a_b_tfrecord.prefetchd",
    ]


@pytest.mark.parametrize("shard_bytes", [None, 1])
@pytest.mark.parametrize("next_name", ["en.v1.tfrecord", "en_v1.tfrecord", "en_v1_tfrecord"])
def test_metadata_under_the_flat_name_opens_and_outlives_other_names(
    folder, caplog, next_name, shard_bytes
):
    paths = write(folder / "en.v1.tfrecord", MATRIX * 2, shard_bytes=shard_bytes).paths
    (metadata,) = folder.glob("*.prefetchd")
    metadata.rename(folder / "en_v1_tfrecord.prefetchd")
    expected = {"m": Fixed("uint8", (2, 3))}
    assert RandomAccess(paths).features == expected
    write(folder / next_name, MATRIX * 2, shard_bytes=shard_bytes)
    assert RandomAccess(paths).features == RandomAccess(folder / next_name).features == expected
    assert len(list(folder.glob("*.prefetchd"))) == len({"en.v1.tfrecord", next_name})
    assert not caplog.messages


def test_packs_that_differ_by_a_dot_keep_their_classes(folder, tmp_path):
    write_pets(tmp_path / "pets", 1)
    packs = {"set_0.5": ["cat", "dog"], "set_0_5": ["dog", "cat"]}
    for name, classes in packs.items():
        pack(tmp_path / "pets", folder / name, classes=classes, workers=1)
    assert {name: read_classes(folder / name) for name in packs} == packs


def test_a_cancelled_writer_logs_how_many_records_it_discards(folder, caplog):
    async def work():
        with Writer(folder / NAME, shard_bytes=50) as writer:
            for record in NEW:
                writer.write(record)
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(work())
    assert caplog.messages == [
        f"discarded the 6 records written to {folder / NAME}, because of CancelledError"
    ]


@pytest.mark.parametrize(("after", "message"), [(0, "discarded the 6"), (2, "has its 6 records")])
def test_a_failed_close_says_what_became_of_the_records(folder, caplog, after, message):
    with failing("fsync", errno.EIO, after), pytest.raises(OSError):
        write_layout(folder, NEW, 0)
    assert message in caplog.text and (folder / NAME).exists() == bool(after)


def test_a_forgotten_writer_logs_its_count(folder, caplog):
    with pytest.warns(UserWarning, match="never closed"):
        Writer(folder / NAME).write(b"a")
    assert "discarded the 1 record written" in caplog.text
