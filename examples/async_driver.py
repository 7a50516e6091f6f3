"""An async training driver: it trains, reports and checkpoints on one event loop.

usage: python examples/async_driver.py [FOLDER]

Stop it with Ctrl-C and run it again on the same folder: it goes on from its last checkpoint.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import prefetchd

TRUE_WEIGHTS = np.linspace(-1, 1, 16)


def write_data(folder: Path) -> None:
    rng = np.random.default_rng(0)
    with prefetchd.Writer(folder / "train.tfrecord", shard_bytes="500kB") as writer:
        for x in rng.normal(size=(20_000, 16)).astype(np.float32):
            writer.write({"x": x, "y": x @ TRUE_WEIGHTS + rng.normal(0, 0.1)})


def train_step(weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    error = x @ weights - y
    return weights - 0.02 * x.T @ error / len(y), float(np.mean(error**2))


def save(path: Path, checkpoint: dict) -> None:
    path.with_suffix(".tmp").write_text(json.dumps(checkpoint))
    path.with_suffix(".tmp").replace(path)


async def train(folder: Path) -> None:
    checkpoint, weights, step = folder / "checkpoint.json", np.zeros(16), 0
    async with prefetchd.Loader(folder / "train", 128, epochs=3, shuffle=True) as loader:
        if checkpoint.exists():
            saved = json.loads(checkpoint.read_text())
            weights, step = np.array(saved["weights"]), saved["step"]
            loader.load_state_dict(saved["loader"])
        async for batch in loader:
            weights, loss = await asyncio.to_thread(train_step, weights, batch["x"], batch["y"])
            if (step := step + 1) % 100 == 0:
                print(f"epoch {loader.epoch} step {step} loss {loss:.4f}")
                saved = {"weights": weights.tolist(), "step": step, "loader": loader.state_dict()}
                await asyncio.to_thread(save, checkpoint, saved)
        print(loader.explain())
    print(f"done after {step} steps, largest weight error {abs(weights - TRUE_WEIGHTS).max():.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        if not any(folder.glob("train-*")):
            write_data(folder)
        asyncio.run(train(folder))
