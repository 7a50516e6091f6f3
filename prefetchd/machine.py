"""What this process may use of its machine: cores, memory, and a folder for caches."""

import functools
import math
import os
import re
import sys
from pathlib import Path, PurePosixPath

# In mountinfo: the group that is mounted, where, the kind of file system, and its options.
_CGROUP_MOUNT = re.compile(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)
# Slurm writes "4(x2),3" for two nodes with 4 tasks each and then one with 3.
_SLURM_TASKS = re.compile(r"(\d+)(?:\(x(\d+)\))?")


def usable_cores(root: Path = Path("/")) -> int:
    """Those that this process may run on, or fewer under a container's quota."""
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    for folder in cgroup_folders("cpu", root):
        quota = _limits(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:  # so much CPU time in each period
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def usable_memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or a container's limit. Some of it may be in use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in cgroup_folders("memory", root):
        limits += _limits(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def local_ranks() -> int | None:
    """How many ranks the launcher put on this machine, if it says."""
    # The innermost launcher first: srun often starts one torchrun or mpirun on each node.
    if ranks := _local_torch_ranks() or _number_in("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return ranks
    # Only srun sets this one. SLURM_TASKS_PER_NODE is set for a lone batch script too.
    runs = _SLURM_TASKS.findall(os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    node = _number_in("SLURM_NODEID")
    for tasks, nodes in runs:
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks) or None
    return None


def cores_of_this_rank() -> int:
    """The usable cores, divided among the machine's ranks."""
    cores, ranks = usable_cores(), local_ranks() or 1
    # srun and mpirun may have pinned each rank to its own share already. torchrun never does.
    may_be_pinned = not _local_torch_ranks() and hasattr(os, "sched_getaffinity")
    if may_be_pinned and len(os.sched_getaffinity(0)) * ranks <= (os.cpu_count() or 1):
        return cores
    return math.ceil(cores / ranks)


def cache_folder() -> str:
    if chosen := os.environ.get("PREFETCHD_CACHE_DIR"):
        return os.path.join(os.getcwd(), os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "prefetchd")


@functools.cache
def cgroup_folders(controller: str, root: Path = Path("/")) -> tuple[Path, ...]:
    """This process's control groups, v1 and v2, and all that it can see above them."""
    groups = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    folders = []
    for top, place, kind, options in _CGROUP_MOUNT.findall(_text(root / "proc/self/mountinfo")):
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container may have only its own part of the tree mounted.
        group, top = groups[kind], _unescaped(top)
        if group.is_relative_to(top) and ".." not in (below := group.relative_to(top)).parts:
            mount = root / _unescaped(place).lstrip("/")
            folders += [mount / level for level in (below, *below.parents)]
    return tuple(folders)


def _local_torch_ranks() -> int:
    """Lightning's launcher gives no local count, but ranks that meet on loopback are all here."""
    is_local = os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1")
    is_lightning = is_local and "NODE_RANK" in os.environ
    return _number_in("LOCAL_WORLD_SIZE") or (_number_in("WORLD_SIZE") if is_lightning else 0)


def _limits(folder: Path, *names: str) -> list[int]:
    """The numbers in these files. "max" and -1 mean no limit."""
    words = (word for name in names for word in _text(folder / name).split())
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _number_in(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0
