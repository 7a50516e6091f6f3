"""A transform as another process can load it, with the main script if it needs that."""

import hashlib
import io
import linecache
import os
import pickle
import runpy
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from ...codec.arrays import Allocator, Array
from .calling import Transform

# multiprocessing's name for a script that is imported again. The trainer may be such a process too.
_MAIN_AGAIN = "__mp_main__"
_GUARD = 'put the code that uses the loader under `if __name__ == "__main__":`'

_is_unpickling = False


class _UnguardedScript(BaseException):
    """No `except Exception` of the script's may let it go on."""


class MainScript(NamedTuple):
    path: str
    module: str | None  # under `python -m`
    arguments: list[str]


class PickledTransform(NamedTuple):
    data: Array
    digest: bytes
    main: MainScript | None

    def copied_to(self, allocator: Allocator) -> "PickledTransform":
        data = allocator.empty(self.data.shape, self.data.dtype)
        data[...] = self.data
        return self._replace(data=data)

    def load(self) -> Transform:
        global _is_unpickling
        _is_unpickling = True
        try:
            if self.main and sys.modules["__main__"].__name__ != _MAIN_AGAIN:
                _import_main(self.main)
            transform: Transform = pickle.loads(self.data.data)
        except _UnguardedScript as error:
            raise TypeError(*error.args) from error
        except (Exception, SystemExit) as error:
            raise TypeError(
                f"transform cannot be unpickled in its process: {type(error).__name__}: {error}. "
                "With processes=, define it at the top level of a module that can be imported, "
                'and outside `if __name__ == "__main__":`'
            ) from error
        finally:
            _is_unpickling = False
        return transform


def pickled_transform(transform: Transform) -> PickledTransform:
    """Raises `TypeError` if it is clear already that no process could load it."""
    data, main = _dumps(transform, is_for_use=True)
    return PickledTransform(np.frombuffer(data, np.uint8), hashlib.sha256(data).digest(), main)


def check_picklable(transform: Transform) -> None:
    if not _is_unpickling:  # a script may make its loader at the top level, and open it later
        _dumps(transform, is_for_use=False)


def refuse_while_unpickling() -> None:
    """Or each process would run the whole script, and start processes of its own."""
    if _is_unpickling:
        raise _UnguardedScript(
            "with processes=, each process imports the script to unpickle the transform, and "
            f"importing the script opens a loader; {_GUARD}"
        )


def _dumps(transform: Transform, is_for_use: bool) -> tuple[bytes, MainScript | None]:
    pickler = _TransformPickler(file := io.BytesIO())
    pickler.is_for_use = is_for_use
    try:
        pickler.dump(transform)
    except _UnguardedScript as error:
        raise TypeError(*error.args) from None
    except Exception as error:
        raise TypeError(
            f"processes= needs a transform that can be pickled, and this one cannot: {error}. "
            "Use a function from the top level of a module, a functools.partial of one, or an "
            "instance of such a class, and not a lambda or a nested function"
        ) from None
    return file.getvalue(), _main_script() if pickler.needs_main else None


class _TransformPickler(pickle.Pickler):
    is_for_use = False
    needs_main = False

    def reducer_override(self, value: Any) -> Any:
        module = getattr(value, "__module__", None)
        self.needs_main |= module in ("__main__", _MAIN_AGAIN)
        if self.is_for_use and isinstance(module, str):
            _refuse_if_being_imported(module)
        return NotImplemented


def _refuse_if_being_imported(module: str) -> None:
    """pickle would wait for that import to end, while the import waits for a batch."""
    while module:
        if getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False):
            raise _UnguardedScript(
                f"with processes=, each process imports {module} to unpickle the transform, and "
                "that import runs the loader; move the code that uses the loader into a function, "
                "and call it after the import"
            )
        module = module.rpartition(".")[0]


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
    sys.argv = list(script.arguments)
    if script.module in (None, "__main__"):
        names = runpy.run_path(script.path, run_name=_MAIN_AGAIN)
    else:
        names = runpy.run_module(script.module, run_name=_MAIN_AGAIN, alter_sys=True)
    main = sys.modules["__main__"] = sys.modules[_MAIN_AGAIN] = types.ModuleType(_MAIN_AGAIN)
    vars(main).update(names)
