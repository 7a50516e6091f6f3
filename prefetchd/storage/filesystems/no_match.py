"""The error for a path that matches nothing, with the names that are there instead."""

import contextlib
import errno
from collections.abc import Sequence

from ...errors import NothingMatches, printable
from .base import Store

_NAMES_SHOWN = 10
_SUBFOLDER_ADVICE = (
    "; a pattern with ** reads subfolders, ImageFolder reads folders of images, "
    "and TFDS reads a TensorFlow data set"
)


def first_names(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return printable(", ".join(names[:_NAMES_SHOWN])) + f" and {more} more" * (more > 0)


def nothing_matches(
    cause: str, store: Store, path: str, passed_over: Sequence[str] = ()
) -> FileNotFoundError:
    """Says what was passed over, or else what is in the folder that was searched."""
    message = f"{cause}: {printable(store.shown(path))}"
    if passed_over:
        message += f"; passed over {first_names(passed_over)}"
        if all(name.endswith("/") for name in passed_over):
            message += _SUBFOLDER_ADVICE
    elif there := _names_near(store, path):
        message += f"; {there}"
    elif store.has_wildcards(path):
        message += store.glob_advice
    return NothingMatches(errno.ENOENT, message, store.shown(path))


def _names_near(store: Store, path: str) -> str | None:
    folder = store.split(path)[0]
    while store.has_wildcards(folder):
        folder = store.split(folder)[0]
    for near in dict.fromkeys((path, store.split(path)[0], folder)):
        with contextlib.suppress(OSError):
            if names := store.names_in(near):
                names.sort(key=lambda name: name.startswith("."))
                where = printable(store.shown(near)) if near else "the current folder"
                return f"{where} holds {first_names(names)}"
    return None
