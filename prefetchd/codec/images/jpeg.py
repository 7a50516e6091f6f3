"""The JPEG libraries that this process has."""

import functools
import importlib
import importlib.util
import os
from typing import Any

from ... import native

NO_CHECKER = (
    "checking for damage needs simplejpeg, or else both the C extension and Pillow's own wheel"
)


@functools.cache
def has_libjpeg() -> bool:
    """Whether the extension can use Pillow's libjpeg-turbo, as it can that of Pillow's wheels."""
    core = importlib.import_module("PIL._imaging")
    return native.ext is not None and native.ext.bind_jpeg(os.fsencode(core.__file__ or ""))


@functools.cache
def simplejpeg() -> Any:
    """The module, or None. It is not installed on a free-threaded Python."""
    return importlib.util.find_spec("simplejpeg") and importlib.import_module("simplejpeg")


def refuse_damage(data: bytes) -> None:
    """Raises what simplejpeg would. Pillow hides libjpeg's warnings, and makes pixels up."""
    if not has_libjpeg():
        raise ImportError(f"JPEG images cannot be decoded, as {NO_CHECKER}")
    if complaint := native.ext.jpeg_complaint(data):
        raise ValueError(complaint)
