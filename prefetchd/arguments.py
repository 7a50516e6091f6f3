"""Checks of the numbers that users pass."""

import operator
from typing import Any

MAX_COUNT = 2**31 - 1


def whole_number(value: Any, name: str, least: int, most: int = MAX_COUNT) -> int:
    try:
        number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r:.80}") from None
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number
