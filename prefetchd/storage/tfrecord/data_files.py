"""The rule that says which files are data. `docs/reference/files.md` states it."""

import enum
import re
from collections.abc import Collection
from typing import NamedTuple

from ...codec.sniffing import recognise
from ..filesystems.base import File
from ..index import index_file
from ..tfds.info import INFO_NAME
from ..tfds.leaves import FEATURES_NAME
from . import compression, names
from .metadata_names import metadata_names

_INDEXES = (".idx", ".index", ".tfindex", index_file.SUFFIX)
_METADATA = (INFO_NAME, FEATURES_NAME)
# `_stats.pb`, which lies beside Spotify's shards, is framed as a TFRecord.
_MARKER = re.compile(
    r"_(SUCCESS(\..*)?|DONE|(started|committed)_.*|(common_)?metadata|.*\.pb)|.*_\$folder\$",
    re.DOTALL,
)
_NOTE = re.compile(
    r"(README|LICEN[CS]E|NOTICE|(MD5|SHA\d+)SUMS)|.*\.(txt|md|rst|log|json|ya?ml|crc|md5|sha\d*)",
    re.DOTALL | re.IGNORECASE,
)


class FileKind(enum.Enum):
    DATA = enum.auto()
    QUIET = enum.auto()  # expected beside data, so passed over without a word
    OTHER = enum.auto()  # passed over with a warning


class FileVerdict(NamedTuple):
    kind: FileKind
    seems: str | None = None


COPY = FileVerdict(FileKind.OTHER, "a copy")


def is_bookkeeping(name: str) -> bool:
    """Hidden files, indexes and metadata, which no glob takes."""
    return name.startswith(".") or name.endswith(_INDEXES) or name in _METADATA


def judge_name(name: str, is_asked_for: bool) -> FileVerdict | None:
    """None if the content must tell. `is_asked_for`: a glob spells out a part of the name."""
    if is_bookkeeping(name) or name.endswith(".spec"):
        return FileVerdict(FileKind.QUIET)
    if names.original_of(name) != name:
        return COPY
    if names.is_named_like_records(name) or names.is_hadoop_part(name):
        return FileVerdict(FileKind.DATA)
    if name.startswith("events.out.") or _MARKER.fullmatch(name):
        return FileVerdict(FileKind.QUIET)
    if is_asked_for and not names.is_companion(name) and not _NOTE.fullmatch(name):
        return FileVerdict(FileKind.DATA)
    return None


def judge_content(file: File, beside: Collection[str] = ()) -> FileVerdict:
    """`beside` has the names in its folder: what a Writer made is data, however it starts now."""
    try:
        head = b"" if file.is_pipe else file.read(0, compression.HEAD_BYTES)
    except FileNotFoundError:
        return FileVerdict(FileKind.OTHER, "a broken link")
    is_written = any(name in beside for name in metadata_names(file.basename))
    if is_written or compression.starts_like_tfrecord(head, compression.detect(head)):
        return FileVerdict(FileKind.DATA)
    if _NOTE.fullmatch(file.basename):
        return FileVerdict(FileKind.QUIET)
    return FileVerdict(
        FileKind.OTHER, "a pipe" if file.is_pipe else recognise(head) if head else "empty"
    )
