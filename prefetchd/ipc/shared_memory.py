"""Shared memory that has no name to leak, and whose pages exist before anything touches them."""

import ctypes
import fcntl
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..codec.sizes import format_bytes
from ..machine import cgroup_folders

_F_SEAL_FUTURE_WRITE = 0x10  # in `fcntl` only from Python 3.13
_MAP_FIXED = 0x10  # on Linux and macOS alike
_ZEROS_BYTES = 1 << 20

_libc_mmap = ctypes.CDLL(None, use_errno=True).mmap
_libc_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc_mmap.restype = ctypes.c_void_p

# For each version of cgroups: the limit, the use, and the use that can be reclaimed.
_CGROUP_NAMES = (
    ("memory.max", "memory.current", "(?:in)?active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
)

# Makes the error from words such as "needs 1 GB of shared memory, but ...".
Refusal = Callable[[str], Exception]


def create(size: int, others_write: bool, refusal: Refusal) -> tuple[int, mmap.mmap]:
    """A descriptor of `size` bytes that cannot shrink, and a writable mapping of it."""
    need = f"needs {format_bytes(size)} of shared memory, but"
    # Past a container's limit, the kernel kills the process instead of refusing the pages.
    if size > (room := available_bytes()):
        raise refusal(f"{need} only {format_bytes(room)} of memory is available")
    descriptor, is_memfd = _anonymous_file()
    try:
        if not is_memfd:
            disk = os.fstatvfs(descriptor)
            if size > (room := disk.f_bavail * disk.f_frsize):
                raise refusal(f"{need} only {format_bytes(room)} is free in the temporary folder")
        try:
            _allocate(descriptor, size)
            mapping = mmap.mmap(descriptor, size)
        except OSError as error:
            cause = f"the system refused it ({error.strerror}) with {format_bytes(room)} available"
            raise refusal(f"{need} {cause}") from None
        if is_memfd:
            _seal(descriptor, others_write)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor, mapping


def copy_on_write(descriptor: int) -> mmap.mmap:
    """A private mapping of it all, which needs no descriptor to stay open.

    Before Python 3.13, every `mmap` of a file keeps a duplicate. So this one starts as anonymous
    memory, and the file takes that place.
    """
    size = os.fstat(descriptor).st_size
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    place, access = address_of(mapping), mmap.PROT_READ | mmap.PROT_WRITE
    if _libc_mmap(place, size, access, mmap.MAP_PRIVATE | _MAP_FIXED, descriptor, 0) != place:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return mapping


def address_of(buffer: Any) -> int:
    """Several times quicker than NumPy's own ways."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def routes() -> dict[str, str]:
    """As those of `codec/routes.py`."""
    descriptor, is_memfd = _anonymous_file()
    os.close(descriptor)
    in_file = "files in the temporary folder (slower if that is on a disk), as there is no memfd"
    return {"Shared memory": "memfd" if is_memfd else in_file}


def available_bytes(root: Path = Path("/")) -> int:
    """The memory that this process can still take, on the machine and within its cgroups."""
    try:
        free = re.search(r"MemAvailable:\s*(\d+) kB", (root / "proc/meminfo").read_text())
    except OSError:
        free = None
    machine = int(free[1]) << 10 if free else os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    return max(0, min([machine, *_cgroup_rooms(root)]))


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for folder in cgroup_folders("memory", root):
        for limit, used, cache in _CGROUP_NAMES:
            try:
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                stat = (folder / "memory.stat").read_text()
            except (OSError, ValueError):
                continue  # the other version, or no limit
            yield room + sum(map(int, re.findall(rf"^{cache} (\d+)$", stat, re.MULTILINE)))


def _anonymous_file() -> tuple[int, bool]:
    try:
        return os.memfd_create("prefetchd", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), True
    except (AttributeError, OSError):  # macOS, or a sandbox that forbids the call
        descriptor, path = tempfile.mkstemp(prefix="prefetchd-")
        os.unlink(path)
        return descriptor, False


def _allocate(descriptor: int, size: int) -> None:
    """A sparse file would fail only at the first write, with SIGBUS."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
        return
    while size:
        size -= os.write(descriptor, bytes(min(size, _ZEROS_BYTES)))


def _seal(descriptor: int, others_write: bool) -> None:
    assert sys.platform == "linux"
    seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
    try:
        fcntl.fcntl(
            descriptor, fcntl.F_ADD_SEALS, seals | _F_SEAL_FUTURE_WRITE * (not others_write)
        )
    except OSError:  # before Linux 5.1
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
