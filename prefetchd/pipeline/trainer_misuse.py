"""Notices a trainer that would lose or repeat the records of a loader with no adapter.

Trainers tell a data set nothing of themselves, so they are found on the call stack. None is
imported, and one whose functions have been renamed is not noticed.
"""

import inspect
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..order.batching import Batching
from ..order.state import LoaderDescription, ResumePoint

_FOR_ACCELERATE = (
    "use prefetchd.integrations.accelerate.AccelerateLoader(loader, accelerator) in place of "
    "accelerator.prepare(DataLoader(...))"
)
_FOR_LIGHTNING = "use prefetchd.integrations.lightning.LightningLoader(loader, trainer)"
_FOR_TRANSFORMERS = "give the loader to prefetchd.integrations.transformers.Trainer"


def check_accelerate(
    description: Callable[[], LoaderDescription], epoch: int, own_epoch: int
) -> None:
    """In `set_epoch`, which a prepared DataLoader calls in the main process before each `for`."""
    if (prepared := _prepared_dataloader()) is None:
        return
    is_in_trainer = (
        _caller("transformers.trainer", "Trainer.get_batch_samples", "Trainer.evaluation_loop")
        is not None
    )
    fix = _FOR_TRANSFORMERS if is_in_trainer else _FOR_ACCELERATE
    world_size = description().world_size
    sharer = getattr(prepared, "state", prepared.dataset)  # a dispatcher's, or a shard's
    if 1 < world_size == getattr(sharer, "num_processes", 1):
        raise ValueError(
            f"this loader reads one rank's share of {world_size}, and Accelerate "
            f"would share that out again and lose the other ranks' records; {fix}"
        )
    if is_in_trainer and prepared.batch_size > 1:
        _warn(f"Trainer collates {prepared.batch_size} of the loader's batches into one; {fix}")
    elif epoch < own_epoch and description().shuffle:
        _warn(
            f"Accelerate counts epochs itself, and takes the loader back from epoch {own_epoch} "
            f"to the order of epoch {epoch}; {fix}"
        )


def check_lightning(
    start: ResumePoint, epochs: int | None, is_shuffled: bool, batching: Batching | None = None
) -> None:
    """At the start of a `for`."""
    if epochs is None or (fit_loop := _lightning_fit_loop()) is None:
        return
    batches = fit_loop.epoch_loop.batch_progress
    epoch, own_epoch = fit_loop.epoch_progress.current.processed, start.first_epoch // epochs
    if start.history:
        if batches.is_last_batch and batches.current.completed < batches.current.ready:
            _warn(
                "Lightning resumes from an epoch's last batch by starting the next epoch, which "
                f"would get no batch from this loader; {_FOR_LIGHTNING}"
            )
        elif batching and start.history[-1].batching != batching:
            _warn(
                "the checkpoint was saved with another world size, batch size or remainder, and "
                f"Lightning's count of batches may end this epoch early; {_FOR_LIGHTNING}"
            )
    elif own_epoch < epoch and is_shuffled:
        _warn(
            f"Lightning is starting epoch {epoch}, but the loader is at epoch {own_epoch}, so "
            f"earlier orders would repeat; {_FOR_LIGHTNING}"
        )


def fix_for_reading_ahead(epochs: int | None) -> str | None:
    """At the start of a `for`: None, unless its caller will hold batches back from the loop."""
    if _prepared_dataloader() is not None:
        return _FOR_ACCELERATE
    if epochs is None and _lightning_fit_loop() is not None:
        return f"{_FOR_LIGHTNING} with epochs=1"
    return None


def check_state_read_ahead(fix: str) -> None:
    if _prepared_dataloader() is None:  # whose own snapshots are taken in time
        _warn(
            "the trainer reads ahead of its loop, so a resume from this state would skip a batch "
            f"or more; {fix}"
        )


def _prepared_dataloader() -> Any:
    return _caller(
        "accelerate.data_loader", "DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__"
    )


def _lightning_fit_loop() -> Any:
    """None too in `train_dataloader()` and in Lightning's trial of `iter`, which train nothing."""
    is_early = _frame_of(".data_connector", "_request_dataloader", "_check_dataloader_iterable")
    return None if is_early else _caller(".loops.fit_loop", "_FitLoop.setup_data")


def _caller(module_ending: str, *methods: str) -> Any:
    """The `self` of the nearest of these methods on the stack, or None."""
    frame = _frame_of(module_ending, *methods)
    return frame and frame.f_locals.get("self")


def _frame_of(module_ending: str, *functions: str) -> FrameType | None:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_qualname in functions and module.endswith(module_ending):
            return frame
    return None


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
