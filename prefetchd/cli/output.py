"""Printing that no name in the data can steer."""

import codecs
import contextlib
import io
import json
import math
import os
import sys
import threading
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import DataError, printable

CLEAR_LINE = "\r\x1b[K"

stderr_lock = threading.RLock()


def prepare_streams() -> None:
    """Makes stdout and stderr escape what their encoding lacks, as Python and TOML both read it."""

    def escape(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        code = ord(error.object[error.start])
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}", error.start + 1

    codecs.register_error("prefetchd.escape", escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="prefetchd.escape")


def show(text: str = "") -> None:
    """Prints a result. Control characters other than newlines are escaped."""
    print(_safe(text))


def note(text: str) -> None:
    """Prints a remark, a warning or an error to stderr, over any progress bar."""
    with stderr_lock, contextlib.suppress(OSError):
        print(CLEAR_LINE * is_terminal() + _safe(text), file=sys.stderr, flush=True)


def is_terminal() -> bool:
    """Whether stderr is one, on which a line can be redrawn."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def show_json(value: Any, *, one_line: bool = False) -> None:
    """Prints strict JSON: a float that is not finite becomes "NaN", "Infinity" or "-Infinity"."""
    show(json.dumps(_strict(value), indent=None if one_line else 2, allow_nan=False))


def show_table(
    header: Sequence[str] | None, rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> None:
    """Prints aligned columns. Those whose numbers are in `right` are aligned to the right."""
    lines = [[printable(str(cell)) for cell in row] for row in rows]
    if header:
        lines.insert(0, list(header))
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gaps[at] + c if at in right else c + gaps[at] for at, c in enumerate(line)]
        show("  ".join(cells).rstrip())


def fault_fields(fault: DataError) -> dict[str, Any]:
    """A fault as it stands in JSON."""
    return {name: getattr(fault, name) for name in ("path", "record", "offset", "feature", "cause")}


def show_faults(faults: Sequence[DataError], count: int) -> None:
    for fault in faults:
        show(printable(str(fault)))
    if count > len(faults):
        show(f"... and {count - len(faults):,} more")


def counted(count: int, noun: str) -> str:
    """Such as "1 file" or "1,024 records"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "3: cat, dog, ..."."""
    return f"{len(names):,}: {', '.join(names[:most])}" + ", ..." * (len(names) > most)


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in spacing)


def _strict(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return value
