"""Turns batches into tensors, and moves them to a device ahead of the step."""

import collections
import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..pipeline.delivery import Delivery, Run


def as_tensors(batch: Any) -> Any:
    """With no copy. Columns that torch has no type for, such as bytes, stay as they are."""

    def convert(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        # A transform's flipped view has a negative stride, which no tensor can have.
        return torch.from_numpy(value if min(value.strides, default=0) >= 0 else value.copy())

    return _map_leaves(convert, batch)


class Tensors(Run):
    """Another run's batches, converted one at a time as they are asked for."""

    def __init__(self, inner: Run, pins: bool) -> None:
        super().__init__(inner.meter)
        self._inner = inner
        self._pins = pins

    def collect(self) -> bool:
        is_over = self._inner.collect()
        if not self.ready:
            self._move(self.ready)
        return is_over

    def wait(self) -> None:
        self._inner.wait()

    async def wait_async(self) -> None:
        await self._inner.wait_async()

    def end(self) -> None:
        self._inner.end()

    def stop(self) -> None:
        self._inner.stop()
        self.ready.clear()

    def _move(self, line: collections.deque[Delivery]) -> None:
        if waiting := self._inner.ready:
            converted = waiting[0]._replace(batch=self._converted(waiting[0].batch))
            if waiting:
                line += (converted,)
                del waiting[0]

    def _converted(self, batch: Any) -> Any:
        batch = as_tensors(batch)
        return _map_tensors(_pinned, batch) if self._pins else batch


class AheadOnDevice(Tensors):
    """Starts the copy of the next batch, if that is ready, before it hands over this one."""

    def __init__(self, inner: Run, device: Any) -> None:
        super().__init__(inner, pins=device.type == "cuda")
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._copying: collections.deque[Delivery] = collections.deque()

    def collect(self) -> bool:
        is_over = self._inner.collect()
        if self.ready:
            return is_over
        if not self._copying:
            self._move(self._copying)
        if self._copying:
            if self._stream:
                stream = torch.cuda.current_stream(self._device)
                stream.wait_stream(self._stream)
                # Or the copying stream could reuse the memory while the step still reads it.
                _map_tensors(lambda tensor: tensor.record_stream(stream), self._copying[0].batch)
            self.ready += (self._copying[0],)
            del self._copying[0]
            # Whatever fails here fails again in its turn, after the batch before it.
            with contextlib.suppress(Exception):
                self._inner.collect()
                self._move(self._copying)
        return is_over

    def stop(self) -> None:
        super().stop()
        self._copying.clear()

    def _converted(self, batch: Any) -> Any:
        batch = super()._converted(batch)
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            # Only pinned memory is sure to outlive a copy that does not block.
            return _map_tensors(
                lambda tensor: tensor.to(self._device, non_blocking=self._pins), batch
            )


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
