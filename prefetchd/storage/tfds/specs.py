"""The specs that decode TFDS's leaves."""

import functools
import importlib.util
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...codec.specs import EncodedImage, FeatureList, Features, Fixed, Ragged, Raw, Spec
from .leaves import Leaf

logger = logging.getLogger("prefetchd")

_DTYPE = re.compile(r"string|bool|u?int(8|16|32|64)|b?float16|float(32|64)|complex(64|128)")
_FLAT_VALUES = "ragged_flat_values"


def features_of(leaves: Sequence[Leaf], infer: Callable[[], Features]) -> Features:
    """`infer` gives the features as they are stored, for the classes that are not known."""
    features: Features = {}
    for leaf in leaves:
        try:
            for name, spec in _columns(leaf):
                if features.setdefault(name, spec) is not spec:
                    raise ValueError(f"another feature is stored as {name!r} too")
        except (ValueError, TypeError) as error:
            raise ValueError(f"feature {leaf.key!r:.200}: {error}") from None
    if unknown := [leaf.key for leaf in leaves if leaf.encoding == "unknown"]:
        features |= _stored_under(unknown, infer(), features)
    return features


def label_column(leaf: Leaf) -> str:
    return leaf.key if leaf.sequences < 2 else f"{leaf.key}/{_FLAT_VALUES}"


def _columns(leaf: Leaf) -> Iterator[tuple[str, Spec]]:
    if leaf.encoding == "unknown":
        return
    if not _DTYPE.fullmatch(leaf.dtype):
        raise ValueError(f"{leaf.dtype!r:.80} is not a dtype that TFDS stores")
    if leaf.sequences > 1:
        yield from _nested(leaf)
    elif leaf.dtype == "bfloat16" and not importlib.util.find_spec("ml_dtypes"):
        logger.warning("%r is left out, since bfloat16 needs `pip install ml_dtypes`", leaf.key)
    elif leaf.encoding == "none" and not _can_be_cut(leaf):
        yield leaf.key, _values(leaf)
    else:
        spec = {"image": _image, "none": _fixed}.get(leaf.encoding, _raw)(leaf)
        yield leaf.key, FeatureList(spec) if leaf.sequences else spec


def _can_be_cut(leaf: Leaf) -> bool:
    """Whether the number of values tells their shape."""
    unknown_axes = leaf.shape.count(None) + leaf.sequences
    return unknown_axes == 0 or (unknown_axes == 1 and 0 not in leaf.shape)


def _has_stored_shape(leaf: Leaf) -> bool:
    return leaf.encoding in ("bytes", "zlib") and leaf.shape.count(None) > 1


def _nested(leaf: Leaf) -> Iterator[tuple[str, Spec]]:
    parts: dict[str, Spec] = {leaf.key: _values(leaf)}
    if _has_stored_shape(leaf):
        parts = {f"{leaf.key}/value": _values(leaf), f"{leaf.key}/shape": Ragged("int64")}
    for key, spec in parts.items():
        yield f"{key}/{_FLAT_VALUES}", spec
        for level in range(leaf.sequences - 1):
            yield f"{key}/ragged_row_lengths_{level}", Ragged("int64")


def _values(leaf: Leaf) -> Spec:
    """End to end, as they are stored."""
    if leaf.encoding != "none":
        return Ragged("bytes")
    return Ragged(leaf.dtype, wrap=leaf.dtype == "uint64")


def _fixed(leaf: Leaf) -> Spec:
    return Fixed(leaf.dtype, leaf.shape, _filler(leaf), wrap=leaf.dtype == "uint64")


def _filler(leaf: Leaf) -> Any:
    """What tf.data gives for an absent value, or None if the value must be there."""
    if not leaf.is_optional or leaf.sequences or leaf.dtype.startswith(("bfloat", "complex")):
        return None
    if None in leaf.shape:
        return ()
    if "int" in leaf.dtype:
        return np.iinfo(leaf.dtype).min
    # A float64's least value is stored as a float32, and overflows.
    others = {"string": b"", "bool": False, "float64": -math.inf}
    return others[leaf.dtype] if leaf.dtype in others else np.finfo(leaf.dtype).min


def _raw(leaf: Leaf) -> Spec:
    compression = "zlib" if leaf.encoding == "zlib" else None
    spec = functools.partial(Raw, leaf.dtype, compression=compression, default=_filler(leaf))
    if _has_stored_shape(leaf):
        return spec(f"{leaf.key}/shape", key=f"{leaf.key}/value")
    return spec(leaf.shape)


def _image(leaf: Leaf) -> Spec:
    is_float = leaf.dtype == "float32"
    *sides, channels = leaf.shape or (None,)
    if len(sides) != 2 or channels not in ((1,) if is_float else (1, 3, 4)):
        logger.warning("%r has the shape %s, so its images come undecoded", leaf.key, leaf.shape)
        return Fixed("bytes")
    size = "stored" if None in sides else sides
    return EncodedImage(size, channels or 0, leaf.dtype, bitcast=is_float, resize=size == "stored")


def _stored_under(keys: Sequence[str], stored: Features, known: Features) -> Features:
    wanted, found = set(keys), {}
    for name, spec in stored.items():
        parts = name.split("/")
        above = {"/".join(parts[:count]) for count in range(len(parts) + 1)}
        if name not in known and (owners := above.intersection(keys)):
            found[name] = spec
            wanted -= owners
    for key in sorted(wanted)[:10]:
        logger.warning("%r is left out, since the records that were sampled lack it", key)
    return found
