"""Turns batches into tensors, and moves them to a device ahead of the step."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..pipeline.batches import Batches, Delivery, Iteration, RunLike


def as_tensors(batch: Any) -> Any:
    """With no copy. Columns that torch has no type for, such as bytes, stay as they are."""

    def convert(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        # A transform's flipped view has a negative stride, which no tensor can have.
        return torch.from_numpy(value if min(value.strides, default=0) >= 0 else value.copy())

    return _map_leaves(convert, batch)


class Tensors(Iteration):
    def __init__(self, owner: Batches, pins: bool) -> None:
        super().__init__(owner)
        self._pins = pins

    def _take(self, run: RunLike) -> Delivery | None:
        if (delivery := run.take()) is None:
            return None
        batch = as_tensors(delivery.batch)
        return delivery._replace(batch=_map_tensors(_pinned, batch) if self._pins else batch)


class AheadOnDevice(Tensors):
    """Starts the copy of the next batch before it hands over this one."""

    def __init__(self, owner: Batches, device: Any) -> None:
        super().__init__(owner, pins=device.type == "cuda")
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._ahead: list[Delivery | Exception | None] = []

    def _take(self, run: RunLike) -> Delivery | None:
        if not self._ahead:
            self._ahead.append(self._fetch(run))
        if self._stream:
            torch.cuda.current_stream(self._device).wait_stream(self._stream)
        if isinstance(self._ahead[0], Delivery):
            self._ahead.append(self._fetch(run))
        if isinstance(self._ahead[0], Exception):
            raise self._ahead.pop()  # type: ignore[misc]
        delivery = self._ahead.pop(0)
        assert not isinstance(delivery, Exception)
        if delivery and self._stream:
            # Or the copying stream could reuse the memory while the step still reads it.
            stream = torch.cuda.current_stream(self._device)
            _map_tensors(lambda tensor: tensor.record_stream(stream), delivery.batch)
        return delivery

    def _fetch(self, run: RunLike) -> Delivery | Exception | None:
        try:
            if (delivery := super()._take(run)) is None:
                return None
        except Exception as error:  # raised in its turn, after the batch before it
            return error
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            # Only pinned memory is sure to outlive a copy that does not block.
            moved = _map_tensors(
                lambda tensor: tensor.to(self._device, non_blocking=self._pins), delivery.batch
            )
        return delivery._replace(batch=moved)


def _pinned(tensor: Any) -> Any:
    return tensor.pin_memory() if tensor.device.type == "cpu" else tensor


def _map_tensors(function: Callable[[Any], Any], batch: Any) -> Any:
    return _map_leaves(lambda leaf: function(leaf) if torch.is_tensor(leaf) else leaf, batch)


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map_leaves(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_leaves(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return function(value)
