"""A loader for Hugging Face Accelerate."""

from collections.abc import Iterator
from typing import Any

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState

from ..pipeline.base_loader import BaseLoader
from .torch import TorchDataset

__all__ = ["AccelerateLoader"]


class AccelerateLoader(TorchDataset):
    """Takes the place of `accelerator.prepare(DataLoader(...))`.

    Its batches are on the accelerator's device, `save_state` and `load_state` include its state,
    and `accumulate` steps on the last batch of each `for`.

    Args:
        loader: A `Loader`, or a client from `connect`, that reads this rank's share.
        accelerator: Make this before its `load_state`.
    """

    def __init__(self, loader: BaseLoader, accelerator: Any) -> None:
        super().__init__(
            loader, device=accelerator.device if accelerator.device_placement else None
        )
        accelerator.register_for_checkpointing(self)

    def __iter__(self) -> Iterator[Any]:
        steps = self._steps_of_next_for()
        return ActiveDataLoader().announce(super().__iter__(), steps)

    def _steps_of_next_for(self) -> int | None:
        start = self.loader._progress.upcoming()
        if (end_epoch := start.end_epoch(self.loader._opened().description.epochs)) is None:
            return None
        # This counts the files, so the description that follows knows the steps left.
        later_steps = (end_epoch - start.epoch - 1) * self.loader.steps_per_epoch
        return later_steps + (self.loader._opened().description.steps_left(start) or 0)


class ActiveDataLoader(DataLoaderStateMixin):  # type: ignore[misc, unused-ignore]
    """Tells Accelerate which batch is the last. It counts, as reading ahead would spoil a state."""

    def __init__(self) -> None:
        self.gradient_state = GradientState()

    def announce(self, batches: Iterator[Any], steps: int | None) -> Iterator[Any]:
        self.begin()
        self.remainder = 0  # no row is repeated, so `gather_for_metrics` must cut none
        try:
            for step, batch in enumerate(batches, 1):
                self.end_of_dataloader = step == steps
                yield batch
        finally:
            self.end()
