"""Every state that a kill can leave a folder in, and what readers make of each."""

import contextlib
import os
from unittest import mock

from prefetchd import read_records
from tests.support import write

NAME = "t.tfrecord"
# The number of shards, or 0 for one file.
LAYOUTS = (0, 2, 3)
# The old layout if there is one, whether it still has its metadata, and the new layout.
PAIRINGS = [(None, True, new) for new in LAYOUTS] + [
    (old, has_metadata, new) for old in LAYOUTS for has_metadata in (True, False) for new in LAYOUTS
]
OLD = [b"old %d" % number for number in range(6)]
NEW = [b"new %d" % number for number in range(6)]
AGAIN = [b"again%d" % number for number in range(6)]


def write_layout(place, records, shards):
    size = sum(len(record) + 16 for record in records) // shards if shards else None
    assert len(write(f"{place}/{NAME}", records, shard_bytes=size).paths) == max(shards, 1)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def visible(state):
    return {name: data for name, data in state.items() if name[0] != "."}


def restore(folder, state):
    for path in folder.iterdir():
        path.unlink()
    for name, data in state.items():
        (folder / name).write_bytes(data)


def start_with(folder, old, has_metadata):
    folder.mkdir()
    if old is not None:
        write_layout(folder, OLD, old)
    if not has_metadata:
        (folder / "t_tfrecord.prefetchd").unlink()
    return contents(folder)


@contextlib.contextmanager
def before_each_change(action):
    """On disk, calls `action` before every system call that publishing changes files with."""

    def after_action(real):
        def call(*arguments):
            action()
            return real(*arguments)

        return call

    calls = {name: after_action(getattr(os, name)) for name in ("write", "replace", "unlink")}
    with mock.patch.multiple(os, fsync=lambda fd: action(), **calls):
        yield


def readings(place):
    """The records under each way of naming the data, or None where it is refused."""
    found = {}
    for name in (NAME, "t", "", "t@2.tfrecord", "t@3.tfrecord", "*", "t*.tfrecord"):
        try:
            found[name] = list(read_records(f"{place}/{name}".rstrip("/")))
        except FileNotFoundError:
            found[name] = None
    return found


def check_after_kill(place):
    for name, records in readings(place).items():
        if "*" in name:  # a glob may choose part of a set
            assert {*(records or ())} <= {*OLD} or {*records} <= {*NEW}, name
        else:
            assert records in (None, OLD, NEW), name


def check_only(place, records, shards):
    for name, found in readings(place).items():
        is_other_set = "@" in name and name != f"t@{shards}.tfrecord"
        assert found == (None if is_other_set else records), name


def check_every_kill(place, folder, states, before, rerun, shards, keeps_strangers=True):
    """`rerun` writes AGAIN in this many `shards` over each state, as `place` names `folder`."""
    strangers = [] if "t_tfrecord.prefetchd" in before else [*before.values()]
    read = []

    def is_new_to_readers():
        state = visible(contents(folder))
        read.append(state)
        return read.count(state) == 1

    for state in [state for at, state in enumerate(states) if state not in states[:at]]:
        restore(folder, state)
        if is_new_to_readers():
            check_after_kill(place)
        rerun()
        if is_new_to_readers():
            check_only(place, AGAIN, shards)
        after = contents(folder)
        assert len(visible(after)) == max(shards, 1) + 1
        aside = [data for name, data in after.items() if name.endswith(".old")]
        assert {*aside} == ({*strangers} if keeps_strangers else set())
        if any(name.endswith(".metadata.tmp") for name in state):
            assert len(after) == len(visible(after)) + len(aside)
