"""What the commands share: common options, and printing that no name in the data can steer."""

import codecs
import contextlib
import io
import json
import math
import os
import sys
import threading
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from ..codec.sizes import format_bytes
from ..errors import DataError, printable

_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"

_stderr_lock = threading.RLock()
_bar_is_shown = False


def _storage_options(
    ctx: click.Context, param: click.Parameter, pairs: Sequence[str]
) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("it takes KEY=VALUE")  # the text may be a secret
    return dict(pair.split("=", 1) for pair in pairs) or None


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
ray_option = click.option(
    "--ray", is_flag=True, help="Work on the Ray cluster at RAY_ADDRESS, or on this machine's."
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Tasks at a time.  [default: one for each core]"
)
files_argument = click.argument("source", metavar="FILES...", nargs=-1, required=True)
input_compression_option = click.option(
    "--compression",
    type=click.Choice(["auto", "none", "gzip", "zlib"], case_sensitive=False),
    default="auto",
    help="Of the files.  [default: judged from each one's content]",
)
storage_option = click.option(
    "--storage-option",
    "storage_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_storage_options,
    help="A setting of the object store, such as region=eu-west-1. May be repeated.",
)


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
    with _stderr_lock:
        _clear_bar()
        print(_safe(text))


def note(text: str) -> None:
    """Prints a remark, a warning or an error to stderr."""
    with _stderr_lock, contextlib.suppress(OSError):
        _clear_bar()
        print(_safe(text), file=sys.stderr, flush=True)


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


@contextlib.contextmanager
def progress(label: str, unit: str = "bytes") -> Iterator[Callable[[int, int], None]]:
    """Gives `update(done, total)`, for any thread. It draws only if stderr is a terminal."""
    is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    amount = format_bytes if unit == "bytes" else lambda count: f"{count:,.0f}"
    suffix = "" if unit == "bytes" else f" {unit}"
    started, drawn = time.monotonic(), -math.inf

    def update(done: int, total: int) -> None:
        global _bar_is_shown
        nonlocal drawn
        now = time.monotonic()
        if not is_live or now - drawn < _REDRAW_SECONDS:
            return
        drawn, line = now, f"{label}  {amount(done)}{suffix}"
        if 0 < total < sys.maxsize:
            share = min(1, done / total)
            bar = "#" * int(20 * share)
            line = f"{label} [{bar:-<20}] {share:4.0%}  {amount(done)} of {amount(total)}{suffix}"
            if done and now - started > 1:
                minutes, seconds = divmod(round((now - started) * (1 / share - 1)), 60)
                line += f"  {minutes}:{seconds:02} left"
        with _stderr_lock, contextlib.suppress(OSError):
            if is_live:
                columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                print(_CLEAR_LINE + line[: columns - 1], end="", file=sys.stderr, flush=True)
                _bar_is_shown = True

    try:
        yield update
    finally:
        with _stderr_lock:
            is_live = False
            _clear_bar()


def _clear_bar() -> None:
    global _bar_is_shown
    if _bar_is_shown:
        _bar_is_shown = False
        with contextlib.suppress(OSError):
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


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
