"""Arrays that are stored unencoded, but could be drawn."""

import dataclasses
import math

import numpy as np

from ...codec.arrays import Array, BufferPool
from ...codec.decoder import Decoder
from ...codec.records import Origin, Records
from ...codec.specs import FeatureList, Raw, SerializedTensor, Spec

_LEAST_SIDE = 16


def drawable(spec: Spec) -> Spec | None:
    """A spec that reads the same feature as pixels, if it may hold any."""
    if isinstance(spec, FeatureList):
        step = drawable(spec.spec)
        return step and dataclasses.replace(spec, spec=step)
    if not isinstance(spec, Raw | SerializedTensor) or spec.dtype == "bytes":
        return None
    if spec.shape is None or np.dtype(spec.dtype).kind not in "biuf":
        return None
    if isinstance(spec.shape, str) or _is_picture(spec.shape):
        return spec
    # A square is too bold a guess to train on, but whoever sees it drawn can judge it.
    if isinstance(spec, Raw) and len(spec.shape) == 1 and isinstance(count := spec.shape[0], int):
        for channels in (3, 1):
            side = math.isqrt(count // channels)
            if side >= _LEAST_SIDE and side * side * channels == count:
                return dataclasses.replace(spec, shape=(side, side, channels))
    return None


def first_picture(payload: bytes, key: str, spec: Spec) -> Array:
    """The record's array, or the first of its list. `ValueError` if that is no picture."""
    records = Records.of([payload], lambda row, _: Origin("", row, None))
    decoder = Decoder({"picture": dataclasses.replace(spec, key=key)})
    batch, faults = next(decoder.decode(records, [1], BufferPool()))
    if faults:
        raise ValueError(faults[0].cause)
    values: Array = batch["picture"][0]
    values = values[0] if isinstance(spec, FeatureList) else values
    if not _is_picture(values.shape):
        raise ValueError(f"an array of shape {values.shape} is not a picture")
    return values


def _is_picture(shape: tuple[int | str | None, ...]) -> bool:
    has_channels = all(size in (1, 3, 4) or not isinstance(size, int) for size in shape[2:])
    return len(shape) in (2, 3) and has_channels and 0 not in shape
