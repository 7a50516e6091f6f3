"""Tells that a local file is the one that was scanned, though its inode or ctime is another.

Mounted buckets number their inodes anew, and a chmod moves the ctime. But so do rewrites that
keep the size and the mtime, so the change needs such a cause, and samples must agree.
"""

import hashlib
import json
from typing import NamedTuple

from ...threads import parallel_map
from ..filesystems.base import File
from ..filesystems.local import LocalFile, Stamp
from .index_file import BadIndex, pack_header, read_header

VERSION = 1

_MAGIC = b"PFDSIGHT"
_SAMPLES, _SAMPLE_BYTES = 8, 32 << 10


class Sighting(NamedTuple):
    """A file as it was last seen."""

    file_version: str  # that its entries are stored under
    samples: str
    stamp: Stamp

    def may_be_of(self, file: LocalFile) -> bool:
        """Whether something other than a write accounts for each difference."""
        then, now = self.stamp, file.stamp
        if (then.size, then.modified_ns) != (now.size, now.modified_ns):
            return False
        if then.changed_ns == now.changed_ns:
            return True
        return then.inode == now.inode and then.access != now.access

    def serialise(self) -> list[bytes]:
        return [pack_header(_MAGIC, VERSION, self._asdict() | {"stamp": self.stamp._asdict()})]


def read_sighting(entry: File) -> Sighting:
    try:
        fields = json.loads(read_header(entry, _MAGIC, VERSION)[0])
        return Sighting(str(fields["file_version"]), fields["samples"], Stamp(**fields["stamp"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BadIndex("its header is malformed") from None


def digest_of_samples(file: LocalFile, is_warm: bool) -> str:
    """Of the whole of a small file. Unless it was read just now, each read may be a request."""
    if file.size <= _SAMPLES * _SAMPLE_BYTES:
        samples = [file.read(0, file.size)]
    else:
        starts = [(file.size - _SAMPLE_BYTES) * n // (_SAMPLES - 1) for n in range(_SAMPLES)]
        threads = 1 if is_warm else _SAMPLES
        samples = parallel_map(lambda start: file.read(start, _SAMPLE_BYTES), starts, threads)
    return hashlib.blake2b(b"".join(samples), digest_size=16).hexdigest()
