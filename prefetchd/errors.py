"""The errors that prefetchd raises on its own account."""

import copyreg
import os
from typing import Any


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class DataError(Exception):
    """Bad data: a damaged or foreign file, or a record that does not fit its spec.

    `record` counts from 0 within `path`. `offset` is that of the record's header, in the inflated
    stream if the file is compressed. Each is None where it does not apply.
    """

    def __init__(
        self,
        cause: str,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        feature: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.record = record
        self.offset = offset
        self.feature = feature

    def __str__(self) -> str:
        place = []
        if self.path is not None:
            place.append(printable(self.path))
        if self.record is not None:
            place.append(f"record {self.record}")
        if self.offset is not None:
            place.append(f"offset {self.offset}")
        if self.feature is not None:
            place.append(f"feature {self.feature!r}")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self), self.cause), vars(self)  # type: ignore[attr-defined]


class SidecarError(ConnectionError):
    """The sidecar cannot be reached, refused the request, or died."""


class NothingMatches(FileNotFoundError):
    """Its `strerror` has the path in it, followed by what was found instead."""

    def __str__(self) -> str:
        return str(self.strerror)


def os_error_text(error: OSError) -> str:
    """The cause and the path, without Python's error number and quotes."""
    if not error.strerror or isinstance(error, NothingMatches):
        return str(error)
    has_path = isinstance(error.filename, str | bytes | os.PathLike)
    return error.strerror + (f": {printable(os.fsdecode(error.filename))}" if has_path else "")
