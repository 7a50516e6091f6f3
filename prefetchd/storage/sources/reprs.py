"""A source's `repr`: the call that made it, with long arguments cut short and no secrets."""

import itertools
import os
import re

import numpy as np

from ..filesystems.base import File

_MOST_ITEMS = 6
_LOGIN, _QUERY = re.compile(r"(?<=://)[^/]*@"), re.compile(r"([?;#]).*", re.DOTALL)


def as_call(source: object, *arguments: object, **options: object) -> str:
    """Options that are None or False are left out."""
    given = {name: value for name, value in options.items() if value not in (None, False)}
    parts = [*map(_shown, arguments), *(f"{name}={_shown(v)}" for name, v in given.items())]
    return f"{type(source).__name__}({', '.join(parts)})"


def _shown(value: object) -> str:
    if isinstance(value, File):
        return repr(value.name)
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        return repr(_QUERY.sub(r"\1...", _LOGIN.sub("...@", text)) if "://" in text else text)
    if isinstance(value, np.ndarray):
        return f"<{value.dtype} {value.shape}>"
    if not isinstance(value, list | dict):
        return repr(value)
    first = itertools.islice(value, _MOST_ITEMS)
    items = [f"{k!r}: {_shown(value[k])}" if isinstance(value, dict) else _shown(k) for k in first]
    if len(value) > _MOST_ITEMS:
        items.append(f"<{len(value) - _MOST_ITEMS} more>")
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(items)
