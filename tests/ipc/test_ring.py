import mmap
import os
import random

import numpy as np
import pytest

from prefetchd import SidecarError
from prefetchd.ipc import shared_memory
from prefetchd.ipc.ring import Ring
from prefetchd.sidecar.server.ring_batch import ring_refusal
from tests.pipeline.helpers import descriptors

UINT8 = np.dtype(np.uint8)
needs_memfd = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memfd")


@pytest.fixture(params=["memfd", "temporary file"])
def ring(request, monkeypatch):
    if request.param != "memfd":
        monkeypatch.delattr(os, "memfd_create", raising=False)
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    ring = Ring(others_write=True, refusal=ring_refusal)
    ring.reserve(1 << 20)
    yield ring
    ring.close()


def test_live_buffers_never_overlap_and_freed_ones_join_up(ring):
    rng, live = random.Random(0), {}
    for step in range(2000):
        if len(live) > rng.randrange(40):
            step_made = rng.choice(list(live))
            assert (live.pop(step_made) == step_made % 251).all()
        else:
            # Only a view is kept.
            live[step] = ring.empty((rng.randrange(2, 100_000),), UINT8)[1:]
            live[step][:] = step % 251
    live.clear()
    used, size = ring.usage()
    assert used == 0 and size < 4 << 20
    whole = [ring.empty((segment.size,), UINT8) for segment in ring.segments]
    assert ring.usage() == (size, size) and len(whole) > 1


def test_another_mapping_sees_a_buffer_where_locate_says(ring):
    ring.empty((10,), UINT8)
    array = ring.empty((5 << 20,), np.dtype("f4"))
    array[:] = np.arange(len(array))
    segment, offset = ring.locate(array[7:])
    other = mmap.mmap(segment.descriptor, 0)
    assert np.frombuffer(other, "f4", 2, offset).tolist() == [7, 8]
    assert ring.locate(array[::2]) is None and ring.locate(np.zeros(3)) is None


def test_a_retired_segment_is_never_written_again_and_is_closed(ring):
    array = ring.empty((100,), UINT8)
    array[:] = 7
    descriptor = ring.segments[0].descriptor
    other = mmap.mmap(descriptor, 0)
    ring.retire(ring.segments)
    ring.empty((100,), UINT8)[:] = 8
    del array
    ring.empty((100,), UINT8)[:] = 9
    assert other[:200] == b"\7" * 100 + bytes(100)
    assert [segment.number for segment in ring.segments] == [1]
    with pytest.raises(OSError):
        os.fstat(descriptor)


def test_a_copy_on_write_mapping_keeps_its_writes_and_no_descriptor(ring):
    array = ring.empty((2,), UINT8)
    array[:] = 7
    before = descriptors()
    mapping = shared_memory.copy_on_write(ring.segments[0].descriptor)
    assert descriptors() <= before and len(mapping) == 1 << 20
    array[1] = 8
    mapping[0] = 9
    assert (mapping[:2], array.tolist()) == (b"\x09\x08", [7, 8])


def test_a_file_that_cannot_be_mapped_is_an_error(tmp_path):
    with open(tmp_path / "write-only", "wb", buffering=0) as file:
        file.write(b"x")
        with pytest.raises(PermissionError):
            shared_memory.copy_on_write(file.fileno())


def test_too_large_a_ring_is_refused_with_both_sizes(ring):
    with pytest.raises(SidecarError, match=r"needs 1,000.0 TB .* only [\d.]+ [MGT]B of memory"):
        ring.reserve(10**15)


def test_shared_memory_without_memfd_is_named(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert "temporary folder" in shared_memory.routes()["Shared memory"]


@needs_memfd
def test_a_client_can_neither_resize_a_shared_segment_nor_write_to_it():
    descriptor, mapping = shared_memory.create(8192, others_write=False, refusal=ring_refusal)
    with open(descriptor, "r+b", buffering=0) as file:
        assert os.fstat(descriptor).st_blocks * 512 == 8192
        for change in (
            file.truncate,
            lambda _: file.write(b"x"),
            lambda _: mmap.mmap(descriptor, 0),
        ):
            with pytest.raises(PermissionError):
                change(0)
        mapping[0] = 1
        assert file.read(1) == b"\1"


@pytest.mark.parametrize(
    ("line", "folder", "names", "stat"),
    [
        ("0::/pod/box", "pod", ("memory.max", "memory.current"), "anon 9\ninactive_file 50\n"),
        (
            "4:memory:/not/mounted",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "inactive_file 7\ntotal_inactive_file 20\ntotal_active_file 30\n",
        ),
    ],
)
def test_a_containers_limit_counts(tmp_path, line, folder, names, stat):
    group = tmp_path / "sys/fs/cgroup" / folder
    group.mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/meminfo").write_text("MemTotal: 9 kB\nMemAvailable:    4 kB\n")
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / "proc/self/mountinfo").write_text(
        "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        "31 1 0:27 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
    )
    (group / names[1]).write_text("700\n")
    (group / "memory.stat").write_text(stat)
    (group / names[0]).write_text("max\n")
    assert shared_memory.available_bytes(tmp_path) == 4096
    (group / names[0]).write_text("1000\n")
    assert shared_memory.available_bytes(tmp_path) == 350
