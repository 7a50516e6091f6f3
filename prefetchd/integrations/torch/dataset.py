"""`TorchDataset`: a loader as torch's `IterableDataset`."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch

from ...pipeline.base_loader import BaseLoader
from ...pipeline.loader import Loader
from ...pipeline.trainer_misuse import check_accelerate
from .tensors import DeviceRun, TensorRun, can_pin, converter_for
from .worker_run import WorkerRun
from .workers import WorkerStarts


class TorchDataset(torch.utils.data.IterableDataset):  # type: ignore[misc, type-arg, unused-ignore]
    """Gives the batches of a `Loader`, or of `connect`, with their numeric arrays as tensors.

    The tensors share the arrays' memory. Iterate it directly, which is fastest, or under
    `DataLoader(dataset, batch_size=None)`, whose workers take turns at the same batches.

    Args:
        loader: From now on, set epochs and load states through the dataset.
        pin_memory: Copies each batch to page-locked memory, if there is an accelerator, except MPS.
        device: Moves each batch there one step ahead, on a stream of its own under CUDA.
    """

    def __init__(
        self,
        loader: BaseLoader,
        *,
        pin_memory: bool = False,
        device: torch.device | str | None = None,
    ) -> None:
        if not isinstance(loader, BaseLoader):
            raise TypeError(f"TorchDataset wraps a Loader, not a {type(loader).__name__}")
        self.loader = loader
        self._pin_memory = pin_memory
        self._device = None if device is None else torch.device(device)
        self._starts = WorkerStarts(loader) if isinstance(loader, Loader) else None
        # Only in a worker: its latest `for`, and the state loaded for its next.
        self._worker_run: WorkerRun | None = None
        self._worker_state: Mapping[str, Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        moves = self._device is not None and self._device.type != "cpu"
        if worker := torch.utils.data.get_worker_info():
            if self._starts is None:
                raise ValueError("the sidecar is already another process; use num_workers=0")
            if moves or self._pin_memory:
                raise ValueError("device and pin_memory need num_workers=0")
            state, self._worker_state = self._worker_state, None
            self._worker_run, batches = self._starts.begin(worker, state)
            return batches
        self._catch_up()
        self.loader._check_open()
        as_tensors = converter_for(self.loader.features)
        if moves:
            iteration = self.loader._begin(lambda run: DeviceRun(run, as_tensors, self._device))
        else:
            pins = self._pin_memory and can_pin()
            iteration = self.loader._begin(lambda run: TensorRun(run, as_tensors, pins))
        if self._starts:
            self._starts.publish(after_this_for=True)
        return iteration

    def __len__(self) -> int:
        return len(self.loader)

    @property
    def epoch(self) -> int:
        """The loader's, or under DataLoader's workers the first of their latest `for`."""
        return self.loader.epoch if (theirs := self._workers_epoch()) is None else theirs

    def set_epoch(self, epoch: int) -> None:
        """Starts the next `for` at `epoch`, in DataLoader's workers too."""
        check_accelerate(lambda: self.loader._opened().description, epoch, self.epoch)
        self._catch_up()
        self.loader.set_epoch(epoch)
        if self._starts:
            self._starts.publish()

    def state_dict(self) -> dict[str, Any]:
        """The loader's state. Under DataLoader's workers it is known only after `set_epoch`.

        In a worker it is that worker's part, which StatefulDataLoader collects.
        """
        if self._worker_run:
            return self._worker_run.state_dict()
        if torch.utils.data.get_worker_info() or self._workers_epoch() is not None:
            raise RuntimeError(
                "DataLoader's workers run ahead of the loop, so what it received is unknown; "
                "use num_workers=0, as the loader has threads of its own, or the state_dict() of "
                "torchdata's StatefulDataLoader"
            )
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if torch.utils.data.get_worker_info():
            self._worker_state = state
            return
        self.loader.load_state_dict(state)
        if self._starts:
            self._starts.publish()

    def close(self) -> None:
        self.loader.close()

    def __enter__(self) -> Self:
        self.loader.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The copy stands where this one does, and opens the files or connects anew."""
        self._catch_up()
        return vars(self) | {"loader": (type(self.loader), self.loader._portable_parts())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind, parts = state["loader"]
        self.__dict__.update(state, loader=kind._from_portable_parts(parts))

    def _workers_epoch(self) -> int | None:
        return self._starts.epoch_in_use() if self._starts else None

    def _catch_up(self) -> None:
        if self._starts:
            self._starts.catch_up()
