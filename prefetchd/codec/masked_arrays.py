"""NumPy's masked arrays, of which every conversion gives what lies under the mask."""

import logging

import numpy as np

logger = logging.getLogger("prefetchd")

MASKED_REFUSAL = "it has masked values; fill them, or drop them with compressed()"

_CONTAINERS = (list, tuple, np.ndarray)


def has_masked(value: object) -> bool:
    """Also within lists and object arrays."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and _is_masked(value):
            return True
        return value.dtype == object and has_masked(list(value.flat))
    if not isinstance(value, list | tuple):
        return False
    is_nested = any(issubclass(each, _CONTAINERS) for each in set(map(type, value)))
    return is_nested and any(map(has_masked, value))


def _is_masked(array: object) -> bool:
    return isinstance(array, np.ma.MaskedArray) and not array.dtype.names and np.ma.is_masked(array)


def warn_of_masked(place: str) -> None:
    """For the calls that have always taken such arrays, and so cannot refuse them."""
    logger.warning(
        "%s has masked values, and what lies under the mask is used as data; "
        "choose their value with filled(), or drop them with compressed()",
        place,
    )
