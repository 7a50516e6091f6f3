"""A transform as another process can load it, with the main script if it needs that."""

import io
import linecache
import os
import pickle
import runpy
import sys
import types
from typing import Any, NamedTuple

from .calling import Transform

# multiprocessing's name for a script that is imported again. The trainer may be such a process too.
_MAIN_AGAIN = "__mp_main__"
_GUARD = 'put the code that uses the loader under `if __name__ == "__main__":`'

_is_importing_main = False


class _UnguardedScript(BaseException):
    """No `except Exception` of the script's may let it go on."""


class MainScript(NamedTuple):
    path: str
    module: str | None  # under `python -m`
    arguments: list[str]


class PickledTransform(NamedTuple):
    data: bytes
    main: MainScript | None

    def load(self) -> Transform:
        try:
            if self.main and sys.modules["__main__"].__name__ != _MAIN_AGAIN:
                _import_main(self.main)
            transform: Transform = pickle.loads(self.data)
        except _UnguardedScript as error:
            raise TypeError(*error.args) from error
        except (Exception, SystemExit) as error:
            raise TypeError(
                f"transform cannot be unpickled in its process: {type(error).__name__}: {error}. "
                "With processes=, define it at the top level of a module that can be imported, "
                'and outside `if __name__ == "__main__":`'
            ) from error
        return transform


def pickled_transform(transform: Transform) -> PickledTransform:
    """Raises `TypeError` if it is clear already that no process could load it."""
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(transform)
    except Exception as error:
        raise TypeError(
            f"processes= needs a transform that can be pickled, and this one cannot: {error}. "
            "Use a function from the top level of a module, a functools.partial of one, or an "
            "instance of such a class, and not a lambda or a nested function"
        ) from None
    return PickledTransform(file.getvalue(), _main_script() if pickler.needs_main else None)


def check_picklable(transform: Transform) -> None:
    if not _is_importing_main:  # a script may make its loader at the top level, and open it later
        pickled_transform(transform)


def refuse_while_importing_main() -> None:
    """Or each process would run the whole script, and start processes of its own."""
    if _is_importing_main:
        raise _UnguardedScript(
            "with processes=, each process imports the script to unpickle the transform, and "
            f"importing the script opens a loader; {_GUARD}"
        )


class _Pickler(pickle.Pickler):
    needs_main = False

    def reducer_override(self, value: Any) -> Any:
        self.needs_main |= getattr(value, "__module__", None) in ("__main__", _MAIN_AGAIN)
        return NotImplemented


def _main_script() -> MainScript:
    # So that results of the script's own classes can be unpickled here.
    sys.modules.setdefault(_MAIN_AGAIN, main := sys.modules["__main__"])
    path = getattr(main, "__file__", None) or ""
    if not os.path.isfile(path):
        raise TypeError(
            "processes= needs a transform that can be pickled, and another process cannot import "
            "one that was defined in a notebook or at the prompt. Move it to a .py file, and "
            "import it from there"
        )
    # Found out here, so that a script that writes files is not run again at all.
    if (lines := linecache.getlines(path)) and not any("__main__" in line for line in lines):
        raise TypeError(
            f"with processes=, each process imports {path} to unpickle the transform, which would "
            f"run the whole script again; {_GUARD}, or move the transform to another module"
        )
    return MainScript(path, getattr(main.__spec__, "name", None), list(sys.argv))


def _import_main(script: MainScript) -> None:
    global _is_importing_main
    _is_importing_main, sys.argv = True, list(script.arguments)
    try:
        if script.module in (None, "__main__"):
            names = runpy.run_path(script.path, run_name=_MAIN_AGAIN)
        else:
            names = runpy.run_module(script.module, run_name=_MAIN_AGAIN, alter_sys=True)
    finally:
        _is_importing_main = False
    main = sys.modules["__main__"] = sys.modules[_MAIN_AGAIN] = types.ModuleType(_MAIN_AGAIN)
    vars(main).update(names)
