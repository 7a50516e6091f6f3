"""Byte counts as people write and read them."""

import math
import numbers
import re

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def parse_bytes(size: object, what: str) -> int:
    """A number of bytes, or text such as "512MB" (of 10^6) or "1GiB" (of 2^30)."""
    if isinstance(size, str):
        if len(size) > 40 or not (match := _SIZE.fullmatch(size)):
            raise ValueError(f'{what} must be a size such as "512MB" or "1GiB", not {size!r}')
        power = " kmgt".index((match[2] or " ").lower())
        count: float = float(match[1]) * (1024 if match[3] else 1000) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        try:
            count = float(size)
        except OverflowError:
            count = math.inf
    else:
        raise TypeError(f'{what} must be a number of bytes or a size such as "512MB", not {size!r}')
    if not 1 <= count < 2**63:
        raise ValueError(f"{what} must be at least 1 byte, and finite, not {size!r}")
    return round(count)


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
