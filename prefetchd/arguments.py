"""Checks of the numbers and names that users pass."""

import difflib
import operator
from collections.abc import Iterable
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


def nearest(name: object, choices: Iterable[str]) -> str:
    """A sentence's ending that offers the closest of `choices`, or else lists them."""
    known = sorted(choices)
    if close := difflib.get_close_matches(str(name), known, 1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(map(repr, known))}"
