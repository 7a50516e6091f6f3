"""The C extension, and the choice between it and the portable path."""

import functools
import importlib
import os
import warnings
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["enabled", "ext", "load_failure"]

load_failure = ""  # why `ext` is None


def _load() -> ModuleType | None:
    global load_failure
    try:
        return importlib.import_module("._ext", __name__)
    except ModuleNotFoundError:
        load_failure = "it was not built"
    except ImportError as error:
        load_failure = f"it cannot be loaded: {error}"
    return None


if TYPE_CHECKING:
    from . import _ext as ext
else:
    ext = _load()


def enabled() -> bool:
    """Whether to use `ext`. Both paths give the same results, so the answer may change at will."""
    if ext is not None:
        return not ext.is_switched_off()  # far quicker than `os.environ`
    if os.environ.get("PREFETCHD_NATIVE") != "0":
        _warn_once()
    return False


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "prefetchd's C extension is not built, so the much slower portable path is in use. "
        "Reinstall with a C compiler, or set PREFETCHD_NATIVE=0 to choose this path.",
        RuntimeWarning,
        stacklevel=3,
    )
