"""Turns batches into tensors, and moves them to a device ahead of the step."""

import collections
import contextlib
import copy
import time
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from ...codec.arrays import holds_arrays, is_bfloat16
from ...codec.specs import STORED, EncodedMask, FeatureList, Features, Spec, Window, is_fixed
from ...pipeline.compute_loop.delivery import Delivery, Run

Converter = Callable[[Any], Any]


def converter_for(features: Features) -> Converter:
    """Makes tensors with no copy. Columns that torch has no type for, such as bytes, stay.

    Object columns and bfloat16 are converted only where a spec gives them, since programs rely on
    getting a transform's own as they are.
    """
    unusual = [name for name, spec in features.items() if _gives_arrays_or_bfloat16(spec)]

    def as_tensors(batch: Any) -> Any:
        batch = _map_leaves(_as_tensor, batch)
        if isinstance(batch, Mapping) and (names := [name for name in unusual if name in batch]):
            return _with_items(batch, {name: _unusual_as_tensors(batch[name]) for name in names})
        return batch

    return as_tensors


def can_pin() -> bool:
    """MPS shares the host's memory, and torch's own DataLoader does not pin there either."""
    accelerator = torch.accelerator
    return bool(accelerator.is_available() and accelerator.current_accelerator().type != "mps")


def _gives_arrays_or_bfloat16(spec: Spec) -> bool:
    step = spec.spec if isinstance(spec, FeatureList | Window) else spec
    return (
        isinstance(step, EncodedMask)  # whose size may be that of another column
        or getattr(step, "size", None) == STORED
        or not is_fixed(getattr(step, "shape", ()))
        or getattr(step, "dtype", None) == "bfloat16"
    )


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    # A transform's flipped view has a negative stride, which no tensor can have.
    return torch.from_numpy(value if min(value.strides, default=0) >= 0 else value.copy())


def _unusual_as_tensors(value: Any) -> Any:
    """A column with an array of numbers for each row becomes a list of tensors."""
    if not isinstance(value, np.ndarray):
        return value
    if holds_arrays(value) and _has_torch_type(value.flat[0]):
        return _map_leaves(_unusual_as_tensors, value.tolist())
    if is_bfloat16(value.dtype):
        return _as_tensor(value.view(np.int16)).view(torch.bfloat16)
    return _as_tensor(value)


def _has_torch_type(array: Any) -> bool:
    return array.dtype.kind in "biufc" or is_bfloat16(array.dtype)


class TensorRun(Run):
    """Another run's batches, converted one at a time as they are asked for.

    `compute_loop/delivery.py` says why a batch moves on in plain statements, after all the calls.
    """

    def __init__(self, inner: Run, as_tensors: Converter, pins: bool) -> None:
        super().__init__(inner.meter)
        self._inner = inner
        self._as_tensors = as_tensors
        self._pins = pins
        self._converting_seconds = 0.0

    def collect(self) -> bool:
        is_over = self._inner.collect()
        if not self.ready:
            self._convert_next(self.ready)
        return is_over and not self._inner.ready

    def wait(self) -> None:
        if not self._inner.ready:
            self._inner.wait()

    async def wait_async(self) -> None:
        if not self._inner.ready:
            await self._inner.wait_async()

    def end(self) -> None:
        self._inner.end()

    def stop(self) -> None:
        self._inner.stop()
        self.ready.clear()

    def _filled(self, asked_at: float, is_over: bool) -> bool:
        """Converting is the compute loop's own work, and no wait for the pipeline."""
        seconds, self._converting_seconds = self._converting_seconds, 0.0
        return super()._filled(min(asked_at + seconds, time.perf_counter()), is_over)

    def _convert_next(self, converted: collections.deque[Delivery]) -> None:
        if waiting := self._inner.ready:
            first, started = waiting[0], time.perf_counter()
            delivery = first._replace(batch=self._converted(first.batch))
            self._converting_seconds += time.perf_counter() - started
            if waiting and waiting[0] is first:  # or it was stopped, or another thread took it
                converted += (delivery,)
                del waiting[0]

    def _converted(self, batch: Any) -> Any:
        batch = self._as_tensors(batch)
        return _map_tensors(_pinned, batch) if self._pins else batch


class DeviceRun(TensorRun):
    """Starts the copy of the next batch, if that is ready, before it hands over this one."""

    def __init__(self, inner: Run, as_tensors: Converter, device: Any) -> None:
        super().__init__(inner, as_tensors, pins=device.type == "cuda")
        self._device = device
        self._cuda_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._copying: collections.deque[Delivery] = collections.deque()
        self._error_ahead: Exception | None = None

    def collect(self) -> bool:
        if self.ready:
            return False
        if self._error_ahead:
            try:
                raise self._error_ahead
            finally:
                self._error_ahead = None
        if not self._copying:
            is_over = self._start_copy()
            if not self._copying:
                return is_over
        first = self._copying[0]
        if self._cuda_stream:
            current = torch.cuda.current_stream(self._device)
            current.wait_stream(self._cuda_stream)
            # Or the copying stream could reuse the memory while the step still reads it.
            _map_tensors(lambda tensor: tensor.record_stream(current) or tensor, first.batch)
        if self._copying and self._copying[0] is first:
            self.ready += (first,)
            del self._copying[0]
        try:
            self._start_copy()
        except Exception as error:  # raised in its turn, after the batch before it
            self._error_ahead = error
        return False

    def wait(self) -> None:
        if not self._copying:
            super().wait()

    def stop(self) -> None:
        self._inner.stop()
        self._copying.clear()
        self.ready.clear()
        self._error_ahead = None

    def _start_copy(self) -> bool:
        """True if no more will come."""
        is_over = self._inner.collect()
        self._convert_next(self._copying)
        return is_over and not self._inner.ready

    def _converted(self, batch: Any) -> Any:
        batch = super()._converted(batch)
        stream = self._cuda_stream
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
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
    if not isinstance(value, np.ndarray) and isinstance(value, Mapping):
        return _with_items(value, {name: _map_leaves(function, value[name]) for name in value})
    return function(value)


def _with_items(mapping: Any, items: dict[Any, Any]) -> Any:
    """A mapping of the same type if one can be made, as in torch's `default_convert`."""
    if all(mapping[name] is item for name, item in items.items()):
        return mapping
    try:
        if not isinstance(mapping, MutableMapping):
            return type(mapping)({**mapping, **items})
        clone = copy.copy(mapping)
        for name, item in items.items():
            clone[name] = item
        return clone
    except TypeError:
        return {**mapping, **items}
