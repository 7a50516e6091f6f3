"""A progress bar on stderr, which is drawn only on a terminal and goes at the end."""

import contextlib
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from ..codec.sizes import format_bytes
from .output import CLEAR_LINE, is_terminal, stderr_lock

_REDRAW_SECONDS = 0.1
_LINE_UP = "\x1b[A"


@contextlib.contextmanager
def progress_bar(label: str, unit: str = "") -> Iterator[Callable[[int, int], None] | None]:
    """Gives a tool's `progress` callback. With no `unit`, the amounts are bytes."""
    amount: Callable[[int], str] = "{:,}".format if unit else format_bytes
    bar: Any = None
    drawn_at = -math.inf

    def update(done: int, total: int) -> None:
        nonlocal bar, drawn_at
        with stderr_lock, contextlib.suppress(OSError):
            if time.monotonic() - drawn_at >= _REDRAW_SECONDS:
                drawn_at, is_known = time.monotonic(), 0 < total < sys.maxsize  # not of a pipe
                bar = bar or click.progressbar(
                    itertools.repeat(""),
                    total if is_known else None,
                    label,
                    item_show_func=lambda text: text,
                    bar_template="%(label)s [%(bar)s] %(info)s",
                    width=20,
                    file=sys.stderr,
                )
                of_total = f" of {amount(total)}" if is_known else ""
                bar.update(done - bar.pos, f"{amount(done)}{of_total} {unit}")

    try:
        yield update if is_terminal() else None
    finally:
        with stderr_lock, contextlib.suppress(OSError):
            drawn_at = math.inf  # a task may end late
            if bar:
                bar.render_finish()  # which shows the cursor again, on a new line
                print(_LINE_UP + CLEAR_LINE, end="", file=sys.stderr, flush=True)
