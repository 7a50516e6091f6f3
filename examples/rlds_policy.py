"""Trains a small policy on robot episodes, from two steps of history to the next four actions.

The episodes are generated, in the layout of RLDS. For a data set such as Open X-Embodiment's, use
prefetchd.TFDS(folder, "train") as `episodes`, and add a camera to FEATURES:

    "image": Window(EncodedImage(224), [-1, 0], key="steps/observation/image")

Kill it and run it again on the same folder: it goes on from its last checkpoint, and ends with the
weights of a run that was never stopped.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import prefetchd
from prefetchd import Fixed, Steps, Subset, Window

HISTORY, CHUNK = [-1, 0], range(4)
STATE = Fixed("float32", (4,), key="steps/observation/state")
ACTION = Fixed("float32", (2,), key="steps/action")
FEATURES = {"state": Window(STATE, HISTORY), "action": Window(ACTION, CHUNK)}


def write_episodes(path: Path) -> None:
    """A demonstrator pushes a puck to a goal. In one episode of five, it pushes at random."""
    rng = np.random.default_rng(0)
    with prefetchd.Writer(path, shard_bytes="40kB") as writer:
        for number in range(200):
            (position, goal), velocity = rng.uniform(-50, 50, (2, 2)), np.zeros(2)
            succeeds, states, actions = number % 5 > 0, [], []
            for _ in range(rng.integers(10, 30)):
                push = 0.05 * (goal - position) - 0.3 * velocity
                states.append([*position, *goal])
                actions.append(push if succeeds else rng.normal(0, 2, 2))
                velocity = velocity + actions[-1]
                position = position + velocity
            writer.write(
                {
                    "steps/observation/state": np.ravel(states),
                    "steps/action": np.ravel(actions),
                    "steps/is_first": np.arange(len(states)) == 0,
                    "episode_metadata/success": succeeds,
                }
            )


def successful_frames(episodes: Path) -> Steps:
    success = Fixed("bool", key="episode_metadata/success")
    return Steps(Subset(episodes, prefetchd.read_columns(episodes, {"ok": success})["ok"]))


def statistics(frames: Steps) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The mean and the deviation of each dimension, over every step."""
    columns = prefetchd.read_columns(frames, {"state": Window(STATE), "action": Window(ACTION)})
    return {name: (values.mean(axis=0), values.std(axis=0)) for name, values in columns.items()}


def train_step(weights: np.ndarray, batch: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    """A linear policy. It sees the latest state, and how that has changed since the step before."""
    before, now = batch["state"][:, 0], batch["state"][:, 1]
    inputs = np.column_stack([now, 8 * (now - before), np.ones(len(now))])
    error = np.einsum("bi,ica->bca", inputs, weights) - batch["action"]
    error *= batch["action_valid"][..., None]  # there is nothing to learn past an episode's end
    gradient = np.einsum("bi,bca->ica", inputs, error) / len(inputs)
    return weights - 0.3 * gradient, float(np.mean(error**2))


def train(folder: Path, pause: float) -> None:
    frames = successful_frames(folder / "episodes")
    moments = statistics(frames)

    def normalise(batch: dict[str, np.ndarray], _: np.random.Generator) -> dict[str, np.ndarray]:
        return batch | {name: (batch[name] - mean) / std for name, (mean, std) in moments.items()}

    checkpoint, weights, step = folder / "checkpoint.json", np.zeros((9, len(CHUNK), 2)), 0
    with prefetchd.Loader(
        frames, 64, features=FEATURES, epochs=4, shuffle=True, transform=normalise
    ) as loader:
        if checkpoint.exists():
            saved = json.loads(checkpoint.read_text())
            weights, step = np.array(saved["weights"]), saved["step"]
            loader.load_state_dict(saved["loader"])
        for batch in loader:
            weights, loss = train_step(weights, batch)
            if (step := step + 1) % 20 == 0:
                saved = {"weights": weights.tolist(), "step": step, "loader": loader.state_dict()}
                checkpoint.with_suffix(".tmp").write_text(json.dumps(saved))
                checkpoint.with_suffix(".tmp").replace(checkpoint)
                print(f"epoch {loader.epoch} step {step} loss {loss:.4f}", flush=True)
                time.sleep(pause)
    np.save(folder / "policy.npy", weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="for the episodes and the checkpoint")
    parser.add_argument("--pause", type=float, default=0, help="seconds after each checkpoint")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.folder or Path(scratch)
        if not any(folder.glob("episodes-*")):
            write_episodes(folder / "episodes.tfrecord")
        train(folder, given.pause)
