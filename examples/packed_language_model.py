"""Trains a small language model on packed rows, with NumPy alone.

usage: python examples/packed_language_model.py FOLDER [--pause SECONDS]

Kill it at any moment and run it again on the same folder: it ends with the same weights.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import prefetchd

VOCABULARY, WIDTH, ROW_LENGTH, LEARNING_RATE = 32, 16, 64, 3.0

Weights = dict[str, np.ndarray]


def write_documents(folder: Path) -> None:
    """Each document counts upwards from a random token, in steps of 1 or 2."""
    rng = np.random.default_rng(0)
    with prefetchd.Writer(folder / "train.tfrecord", shard_bytes="16kB") as writer:
        for length in rng.lognormal(np.log(20), 1.0, 1500).astype(int):
            tokens = rng.integers(VOCABULARY) + rng.integers(1, 3, length).cumsum()
            writer.write({"tokens": tokens % VOCABULARY})


def train_step(weights: Weights, batch: dict[str, np.ndarray]) -> float:
    # A token is predicted only from its own document. Padding and each segment's first token both
    # have position 0, so this one mask leaves out both.
    is_target = batch["positions"][:, 1:] > 0
    inputs, targets = batch["tokens"][:, :-1][is_target], batch["tokens"][:, 1:][is_target]
    hidden = np.tanh(weights["embedding"][inputs])
    odds = np.exp(hidden @ weights["output"])
    chances = odds / odds.sum(axis=1, keepdims=True)

    errors = (chances - np.eye(VOCABULARY)[targets]) * (LEARNING_RATE / len(targets))
    np.subtract.at(weights["embedding"], inputs, errors @ weights["output"].T * (1 - hidden**2))
    weights["output"] -= hidden.T @ errors
    return float(-np.log(chances[np.arange(len(targets)), targets]).mean())


def train(folder: Path, pause: float) -> None:
    rng, step, checkpoint = np.random.default_rng(0), 0, folder / "checkpoint.npz"
    weights = {
        "embedding": rng.normal(0, 0.5, (VOCABULARY, WIDTH)),
        "output": rng.normal(0, 0.1, (WIDTH, VOCABULARY)),
    }
    rows = prefetchd.Packed(folder / "train", "tokens", ROW_LENGTH)
    with prefetchd.Loader(rows, 8, epochs=2, shuffle=True, remainder="drop") as loader:
        if checkpoint.exists():
            with np.load(checkpoint) as saved:
                weights, step = {name: saved[name] for name in weights}, int(saved["step"])
                loader.load_state_dict(json.loads(str(saved["loader"])))
        for batch in loader:
            loss = train_step(weights, batch)
            if (step := step + 1) % 20 == 0 or step == len(loader):
                # The weights and the loader's state are replaced together, or not at all.
                unfinished = checkpoint.with_name("unfinished.npz")
                np.savez(unfinished, step=step, loader=json.dumps(loader.state_dict()), **weights)
                unfinished.replace(checkpoint)
                print(f"epoch {loader.epoch} step {step} loss {loss:.4f}", flush=True)
                time.sleep(pause)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pause", type=float, default=0.0, help="after each checkpoint")
    given = parser.parse_args()
    if not any(given.folder.glob("train-*")):
        write_documents(given.folder)
    train(given.folder, given.pause)
