"""Imports obstore when it is first needed, and again in a forked child."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from typing import Any

_EXTENSION = "obstore._obstore"

_lock = threading.Lock()
_original_path: str | None = None
_is_inherited = False


def required(name: str) -> Any:
    """A module that the `remote` extra brings."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"remote files need {name.partition('.')[0]}, which comes with prefetchd[remote]: "
            'run `pip install ".[remote]"` in prefetchd\'s folder'
        ) from error


def obstore() -> Any:
    global _is_inherited
    with _lock:
        if _is_inherited:
            _load_a_copy()
            _is_inherited = False
        return required("obstore")


def _load_a_copy() -> None:
    """obstore starts its threads once, so after a fork every request would hang.

    A copy of its extension under another name has globals of its own, and starts them anew.
    """
    global _original_path
    _original_path = _original_path or str(sys.modules[_EXTENSION].__file__)
    with contextlib.ExitStack() as stack:
        if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
            # The temporary folder may forbid execution. Left open, so that no name comes twice.
            path = f"/proc/self/fd/{os.memfd_create('obstore')}"
        else:
            path = stack.enter_context(tempfile.NamedTemporaryFile(suffix=".so")).name
        shutil.copyfile(_original_path, path)
        for name in [name for name in sys.modules if name.partition(".")[0] == "obstore"]:
            del sys.modules[name]
        loader = importlib.machinery.ExtensionFileLoader(_EXTENSION, path)
        spec = importlib.machinery.ModuleSpec(_EXTENSION, loader, origin=path)
        sys.modules[_EXTENSION] = module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)


def _after_fork() -> None:
    global _lock, _is_inherited
    _lock, _is_inherited = threading.Lock(), _EXTENSION in sys.modules


os.register_at_fork(after_in_child=_after_fork)
