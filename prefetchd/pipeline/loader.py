"""`Loader`: the pipeline in this process."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from ..codec.specs import Spec
from ..order.state import ResumePoint
from ..storage.sources.mix import Source
from .base_loader import BaseLoader, is_on_event_loop
from .options import checked_options
from .pipeline import Pipeline
from .ranks import RankChoice
from .transform.calling import Transform


class Loader(BaseLoader):
    """Batches of checked records, as dicts of NumPy arrays, under `for` or `async for`.

    Making one only checks its arguments. Files are opened at `with`, `async with` or first use.

    Args:
        source: TFRecord files (a path, folder, glob, `name@N`, URL or a list of them), or a
            `Files`, `ImageFolder`, `Slices`, `TFDS`, `Subset`, `Steps`, `Packed` or `Mix`.
        batch_size: Records in a batch, on this rank.
        features: Each column's spec. None means the stored schema, or else an inferred one.
        compression: "auto" judges each file by its content; None, "gzip" or "zlib" overrides it.
        epochs: Whole epochs in one `for`. None is endless.
        shuffle: True mixes files and a buffer of records; "global" permutes all records.
        shuffle_buffer: Records to mix among. None is about 32 MiB, and at least 5 batches.
        seed: Decides the order, and every other random choice.
        remainder: For the last short batch: "keep", "drop", or "pad", which adds `valid`.
        transform: `transform(batch, rng) -> batch`, run in several threads at once.
        max_skipped: Damaged records to skip in each epoch, on this rank, before raising.
        rank: This process's share. "auto" finds it and `world_size` on opening, from the
            framework or the launcher. "env" takes both from torchrun's variables.
        world_size: The number of ranks.
        bucket_by: A `Padded` column, whose records of like length are batched together.
        strategy: How far reading runs ahead. It never changes a batch; nor do the next three.
        workers: Threads that decode. None suits the usable cores.
        processes: Processes that run `transform`, for one that holds the GIL. 0 uses the threads.
        memory: A bound on buffers, such as "512MB". None is 256 MB, or more if that is needed.
        storage_options: Credentials, endpoints and caching for remote files.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        features: Mapping[str, Spec] | None = None,
        compression: str | None = "auto",
        epochs: int | None = 1,
        shuffle: bool | Literal["global"] = False,
        shuffle_buffer: int | None = None,
        seed: int = 0,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        transform: Transform | None = None,
        max_skipped: int = 0,
        rank: int | Literal["auto", "env"] | None = None,
        world_size: int | None = None,
        bucket_by: str | None = None,
        strategy: Literal["serial", "memory_queue", "file_queue"] = "file_queue",
        workers: int | None = None,
        processes: int = 0,
        memory: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(RankChoice(rank, world_size))
        self._ranks.warn_if_unshared(stacklevel=3)
        self._options = checked_options(
            source,
            batch_size,
            features=features,
            compression=compression,
            epochs=epochs,
            shuffle=shuffle,
            shuffle_buffer=shuffle_buffer,
            seed=seed,
            remainder=remainder,
            transform=transform,
            max_skipped=max_skipped,
            rank=self._ranks.rank,
            world_size=self._ranks.world_size,
            bucket_by=bucket_by,
            strategy=strategy,
            workers=workers,
            processes=processes,
            memory=memory,
            storage_options=storage_options,
        )

    def _open(self) -> Pipeline:
        rank, world_size = self._ranks.settle()
        self._options = dataclasses.replace(self._options, rank=rank, world_size=world_size)
        return Pipeline(self._options)

    def _ends_its_epoch(self, point: ResumePoint) -> bool:
        """Without counts it looks for one more batch, which costs far less than a scan."""
        pipeline = self._opened()
        if pipeline.description.records is not None or is_on_event_loop():
            return super()._ends_its_epoch(point)
        with contextlib.suppress(Exception):  # a batch that fails is one more batch
            run = pipeline.start(point)
            try:
                if not run.fill():
                    return True
                first = run.ready[0]
                return bool(first.resume_points) and first.resume_point().epoch > point.epoch
            finally:
                run.stop()
        return False
