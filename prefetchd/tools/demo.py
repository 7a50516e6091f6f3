"""A tour that needs no data: writes pictures of shapes, and trains a small model on them."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..codec.arrays import Array, Batch
from ..codec.specs import Fixed, Raw
from ..pipeline.base_loader import BaseLoader
from ..pipeline.loader import Loader
from ..storage.tfrecord.writer import Writer

SHAPES = ("disc", "ring", "square", "cross")
RECORDS, SIDE, BATCH_SIZE, EPOCHS = 8192, 48, 128, 5
DATA_FOLDER, STREAM = "shapes", "train"

_HIDDEN = 64
_POOL = 3
_LEARNING_RATE = 0.15
_FEATURES = {"image": Raw("uint8", (SIDE, SIDE)), "label": Fixed("int64")}
_CONFIG = f"""\
socket = "train.sock"

[streams.{STREAM}]
source = "{DATA_FOLDER}"
batch_size = {BATCH_SIZE}
shuffle = true
transform = "{__name__}:shrink"

[streams.{STREAM}.features]
image = {{ type = "raw", dtype = "uint8", shape = [{SIDE}, {SIDE}] }}
label = {{ type = "fixed", dtype = "int64" }}
"""


class EpochResult(NamedTuple):
    epoch: int
    loss: float
    accuracy: float


def write_shapes(folder: str) -> list[str]:
    """Noisy shapes of many sizes and positions. Returns the shards' paths."""
    rng, (rows, columns) = np.random.default_rng(0), np.indices((SIDE, SIDE))
    path = Path(folder, DATA_FOLDER, "train.tfrecord")
    with Writer(path, features=_FEATURES, shard_bytes="2.5MB") as writer:
        for label in rng.integers(len(SHAPES), size=RECORDS):
            radius, (top, left) = rng.uniform(9, 16), rng.uniform(20, SIDE - 20, 2)
            y, x = abs(rows - top) / radius, abs(columns - left) / radius
            disc, square = x * x + y * y < 1, np.maximum(x, y) < 1
            masks = disc, disc & (x * x + y * y > 0.4), square, square & (np.minimum(x, y) < 0.3)
            pixels = masks[label] * 140 + rng.integers(0, 110, (SIDE, SIDE))
            writer.write({"image": pixels.astype(np.uint8), "label": label})
    return writer.paths


class Model:
    """One hidden layer, trained by gradient descent."""

    def __init__(self) -> None:
        rng, inputs = np.random.default_rng(0), (SIDE // _POOL) ** 2
        self._first = rng.normal(0, inputs**-0.5, (inputs, _HIDDEN))
        self._second = rng.normal(0, _HIDDEN**-0.5, (_HIDDEN, len(SHAPES)))

    def step(self, inputs: Array, labels: Array) -> tuple[float, float]:
        """Returns the loss and the accuracy before the update."""
        hidden = np.maximum(_product(inputs, self._first), 0)
        scores = _product(hidden, self._second)
        chances = np.exp(scores - scores.max(1, keepdims=True))
        chances /= chances.sum(1, keepdims=True)
        truth = np.eye(len(SHAPES))[labels]
        error = (chances - truth) * _LEARNING_RATE / len(labels)
        self._first -= _product(inputs.T, _product(error, self._second.T) * (hidden > 0))
        self._second -= _product(hidden.T, error)
        loss = -np.log((chances * truth).sum(1)).mean()
        return float(loss), float((scores.argmax(1) == labels).mean())


def _product(left: Array, right: Array) -> Array:
    """Not `@`, whose BLAS threads spin, and make the demo crawl on a busy machine."""
    product: Array = np.einsum("ij,jk->ik", left, right)
    return product


def shrink(batch: Batch, rng: np.random.Generator) -> Batch:
    side = SIDE // _POOL
    pooled = batch["image"].reshape(-1, side, _POOL, side, _POOL).mean((2, 4))
    return {"inputs": pooled.reshape(-1, side * side) / 128 - 0.7, "label": batch["label"]}


def loader(paths: list[str]) -> Loader:
    return Loader(paths, BATCH_SIZE, shuffle=True, transform=shrink, rank=0, world_size=1)


def write_config(folder: str) -> str:
    """The same pipeline as `loader`, for a sidecar. Returns the file's path."""
    path = Path(folder, "sidecar.toml")
    path.write_text(_CONFIG)
    return str(path)


async def train(batches: BaseLoader, on_epoch: Callable[[EpochResult], None]) -> None:
    """`batches` is a Loader, or a sidecar's client."""
    model = Model()
    async with batches:
        for epoch in range(EPOCHS):
            results = [
                await asyncio.to_thread(model.step, batch["inputs"], batch["label"])
                async for batch in batches
            ]
            on_epoch(EpochResult(epoch + 1, *np.mean(results, axis=0).tolist()))
