"""TFDS's JSON, which follows protobuf's mapping, read within limits."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from ...errors import DataError
from ..filesystems.base import File

T = TypeVar("T")
Json = dict[str, Any]

MAX_METADATA_BYTES = 64 << 20

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


@contextlib.contextmanager
def blamed_on(file: File) -> Iterator[None]:
    """Makes a `ValueError` about the file's content a `DataError` that names it."""
    try:
        yield
    except ValueError as error:
        raise DataError(str(error), file.name) from None


def read_text(file: File) -> str:
    if file.is_pipe or file.size > MAX_METADATA_BYTES:
        raise ValueError(f"metadata must be a file of at most {MAX_METADATA_BYTES >> 20} MiB")
    try:
        return file.read(0, file.size).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8, at byte {error.start}") from None


def parse_object(text: str) -> Json:
    try:
        return checked(json.loads(text), dict, "its content")
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None


def checked(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        found = _KINDS.get(type(value), "null" if value is None else "a number")
        raise ValueError(f"{what} must be {_KINDS[kind]}, not {found}")
    return value


def lookup(message: Json, name: str) -> Any:
    """A field under its camelCase `name` or in snake_case, or None."""
    return message.get(name, message.get(re.sub("(?=[A-Z])", "_", name).lower()))


def field(message: Json, name: str, kind: type[T]) -> T:
    """One that is left out is empty."""
    value = lookup(message, name)
    return kind() if value is None else checked(value, kind, name)


def integer(value: Any, what: str, least: int = 0) -> int:
    """From a number or a string."""
    if isinstance(value, str | float) and re.fullmatch(r"-?[0-9]{1,19}(\.0)?", text := str(value)):
        value = int(text.removesuffix(".0"))
    if type(value) is not int or not least <= value < 1 << 62:
        shown = type(value).__name__ if isinstance(value, dict | list) else f"{value!r:.40}"
        raise ValueError(f"{what} must be a whole number from {least} up, not {shown}")
    return value
