"""The C extension, and the choice between it and the portable path."""

import functools
import importlib.util
import os
import warnings
from types import ModuleType
from typing import TYPE_CHECKING

from ..threads import IS_FREE_THREADED

__all__ = ["enabled", "ext", "load_failure", "shareable"]

load_failure = ""  # why `ext` is None


def _load() -> ModuleType | None:
    global load_failure
    try:
        # A checkout may hold the build of a Python with the GIL, which would crash this one.
        found = importlib.util.find_spec("._ext", __name__) if IS_FREE_THREADED else None
        if found and str(found.origin).endswith(".abi3.so"):
            raise ImportError("it was built for a Python with the GIL")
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
    # C's getenv is far quicker, but only the GIL keeps another thread's setenv away from it.
    if ext is not None and not IS_FREE_THREADED:
        return not ext.is_switched_off()
    if os.environ.get("PREFETCHD_NATIVE") == "0":
        return False
    if ext is None:
        _warn_once()
    return ext is not None


def shareable(view: memoryview) -> memoryview:
    """For a new view that more than one thread will slice or drop. `module.c` says why."""
    return ext.shareable(view) if IS_FREE_THREADED and ext is not None else view


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "prefetchd's C extension is not built, so the much slower portable path is in use. "
        "Reinstall with a C compiler, or set PREFETCHD_NATIVE=0 to choose this path.",
        RuntimeWarning,
        stacklevel=3,
    )
