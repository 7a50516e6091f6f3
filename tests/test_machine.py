"""Cores, memory and ranks, from made-up /proc and /sys trees and launchers' variables."""

import os

import pytest

from prefetchd.machine import local_ranks, usable_cores, usable_memory_bytes

CORES = 64
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
NO_LIMIT = 9223372036854771712  # as v1 writes it

V2 = "30 1 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def v1(controllers, top="/"):
    return f"31 1 0:27 {top} /sys/fs/cgroup/{controllers} ro - cgroup cgroup rw,{controllers}"


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)

    def machine(groups, mounts, files):
        texts = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
        texts["proc/self/cgroup"] = "\n".join(groups) + "\n"
        texts["proc/self/mountinfo"] = "\n".join(["1 0 8:1 / / rw - ext4 /dev/sda rw", *mounts])
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return machine


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("/", {"cpu.max": "250000 100000"}, 3),
        ("/", {"cpu.max": "1000 100000"}, 1),
        ("/", {"cpu.max": "max 100000"}, CORES),
        ("/", {"cpu.max": "9900000 100000"}, CORES),
        ("/", {"cpu.max": ""}, CORES),
        ("/a/b", {"a/b/cpu.max": "200000 50000", "a/cpu.max": "800000 100000"}, 4),
        ("/a/b/c", {"a/b/cpu.max": "max 100000", "a/cpu.max": "500000 100000"}, 5),
        ("/a:b", {"a:b/cpu.max": "200000 100000", "other/cpu.max": "100000 100000"}, 2),
        ("/../outside", {"cpu.max": "100000 100000"}, CORES),
    ],
)
def test_the_tightest_quota_under_v2(machine, group, files, cores):
    assert usable_cores(machine([f"0::{group}"], [V2], files)) == cores


@pytest.mark.parametrize(
    ("top", "files", "cores"),
    [
        ("/", quota("cpu,cpuacct/pod/box", 150000), 2),
        ("/", quota("cpu,cpuacct/pod/box", -1) | quota("cpu,cpuacct/pod", 600000), 6),
        ("/", quota("cpu,cpuacct/pod/box", -1) | quota("cpuset/pod/box", 100000), CORES),
        ("/pod/box", quota("cpu,cpuacct", 300000), 3),
        ("/pod", quota("cpu,cpuacct/box", 400000), 4),
        ("/other", quota("cpu,cpuacct", 100000), CORES),
    ],
)
def test_the_tightest_quota_under_v1(machine, top, files, cores):
    groups = ["4:cpu,cpuacct:/pod/box", "3:cpuset:/elsewhere", "1:name=systemd:/", "0::/"]
    assert usable_cores(machine(groups, [v1("cpuset"), v1("cpu,cpuacct", top)], files)) == cores


def test_a_mount_whose_name_is_escaped(machine):
    root = machine(["2:cpu:/my pod"], [v1("cpu", r"/my\040pod")], quota("cpu", 200000))
    assert usable_cores(root) == 2


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"a/b/memory.max": "max", "a/b/memory.high": "max"}, MEMORY),
        ({"a/b/memory.max": 2 * MEMORY}, MEMORY),
        ({"a/b/memory.max": 5000, "a/memory.max": 7000}, 5000),
        ({"a/b/memory.max": "max", "a/memory.max": 7000}, 7000),
        ({"a/b/memory.max": 5000, "a/memory.high": 4000}, 4000),
    ],
)
def test_the_tightest_memory_limit_under_v2(machine, files, limit):
    assert usable_memory_bytes(machine(["0::/a/b"], [V2], files)) == limit


@pytest.mark.parametrize(
    ("own", "above", "limit"),
    [(NO_LIMIT, NO_LIMIT, MEMORY), (5000, NO_LIMIT, 5000), (NO_LIMIT, 7000, 7000)],
)
def test_the_tightest_memory_limit_under_v1(machine, own, above, limit):
    files = {"memory/a/b/memory.limit_in_bytes": own, "memory/a/memory.limit_in_bytes": above}
    root = machine(["5:memory:/a/b", "0::/"], [v1("memory"), V2], files)
    assert usable_memory_bytes(root) == limit


def test_a_changed_limit_is_seen(machine):
    for cores in (2, 5):
        assert usable_cores(machine(["0::/"], [V2], {"cpu.max": f"{cores}000 1000"})) == cores


def test_a_system_with_no_proc_and_no_affinity(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert usable_cores(tmp_path) == os.cpu_count()
    assert usable_memory_bytes(tmp_path) == MEMORY


def test_this_machine():
    assert 1 <= usable_cores() <= os.cpu_count()
    assert 0 < usable_memory_bytes() <= MEMORY


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ({}, None),
        ({"WORLD_SIZE": "16"}, None),
        ({"LOCAL_WORLD_SIZE": "8"}, 8),
        ({"WORLD_SIZE": "4", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1"}, 4),
        ({"WORLD_SIZE": "4", "NODE_RANK": "0", "MASTER_ADDR": "node0"}, None),
        ({"LOCAL_WORLD_SIZE": "eight"}, None),
        ({"LOCAL_WORLD_SIZE": "0"}, None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_NODEID": "0"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3,2(x9)", "SLURM_NODEID": "1"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3,2(x9)", "SLURM_NODEID": "2"}, 3),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3,2(x9)", "SLURM_NODEID": "11"}, 2),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_NODEID": "2"}, None),
        ({"SLURM_TASKS_PER_NODE": "32", "SLURM_NODEID": "0"}, None),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "LOCAL_WORLD_SIZE": "8"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "OMPI_COMM_WORLD_LOCAL_SIZE": "6"}, 6),
    ],
)
def test_the_ranks_on_this_machine(monkeypatch, variables, ranks):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert local_ranks() == ranks
