"""Shuffled frames of robot episodes, against the same pipeline in tf.data.

An episode has 100 steps, each with a 256x256 JPEG frame. A row has the frames of its step and the
one before, decoded, the next 4 actions, and masks for both. The shuffle buffer holds 20,000 frames.
Each loader runs in a fresh process, and is timed over one whole buffer after its first batch.
"""

import argparse
import io
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import prefetchd
from prefetchd import EncodedImage, Fixed, Steps, Window

from .measure import in_fresh_process, parser_for, peak_memory, print_row
from .workloads import SHARDS, photos

EPISODES, STEPS, SIDE, ACTION_SIZE = 480, 100, 256, 7
HISTORY, CHUNK = [-1, 0], [0, 1, 2, 3]
BATCH_SIZE, SHUFFLE_BUFFER = 64, 20_000
IMAGE, ACTION = "steps/observation/image", "steps/action"
# The first copies each row's frames into the buffer, as dlimp and Octo do. The second puts only a
# reference to the episode there.
LOADERS = ("prefetchd", "tf.data, frames copied", "tf.data, episodes shared")

Batches = Iterator[dict[str, Any]]


def write(folder: Path) -> None:
    """An action holds its episode and its step, so that rows can be checked."""
    frames = []
    for photo in photos():
        Image.open(io.BytesIO(photo)).resize((SIDE, SIDE)).save(
            file := io.BytesIO(), "JPEG", quality=95
        )
        frames.append(file.getvalue())
    for shard in range(SHARDS):
        with prefetchd.Writer(folder / f"{shard}.tfrecord") as writer:
            for episode in range(shard, EPISODES, SHARDS):
                steps, actions = np.arange(STEPS), np.zeros((STEPS, ACTION_SIZE), np.float32)
                actions[:, 0], actions[:, 1] = episode, steps
                images = [frames[(episode + step) % len(frames)] for step in steps]
                writer.write({IMAGE: images, ACTION: actions.ravel(), "steps/is_first": steps == 0})


def of_prefetchd(paths: list[str]) -> Batches:
    features = {
        "image": Window(EncodedImage(SIDE), HISTORY, key=IMAGE),
        "action": Window(Fixed("float32", (ACTION_SIZE,)), CHUNK, key=ACTION),
    }
    with prefetchd.Loader(
        Steps(paths), BATCH_SIZE, features=features, shuffle=True, shuffle_buffer=SHUFFLE_BUFFER
    ) as loader:
        yield from loader


def of_tf_data(paths: list[str], shares_episodes: bool) -> Batches:
    import tensorflow as tf

    described = {
        IMAGE: tf.io.FixedLenSequenceFeature((), tf.string, allow_missing=True),
        ACTION: tf.io.FixedLenSequenceFeature((ACTION_SIZE,), tf.float32, allow_missing=True),
    }

    def windows(episode: dict[str, Any], steps: Any) -> dict[str, Any]:
        last, rows = tf.size(episode[IMAGE]) - 1, {}
        for name, key, offsets in (("image", IMAGE, HISTORY), ("action", ACTION, CHUNK)):
            wanted = steps[..., None] + tf.constant(offsets)
            found = tf.clip_by_value(wanted, 0, last)
            rows |= {name: tf.gather(episode[key], found), f"{name}_valid": found == wanted}
        return rows

    def frames_of(payload: Any) -> Any:
        episode = tf.io.parse_single_example(payload, described)
        steps = tf.range(tf.size(episode[IMAGE]))
        if shares_episodes:
            references = tf.data.Dataset.from_tensors(episode).repeat()
            return tf.data.Dataset.zip(references, tf.data.Dataset.from_tensor_slices(steps))
        return tf.data.Dataset.from_tensor_slices(windows(episode, steps))

    def decoded(*item: Any) -> dict[str, Any]:
        row = windows(*item) if shares_episodes else item[0]
        files = tf.unstack(row["image"], len(HISTORY))
        images = [tf.io.decode_jpeg(file, 3, dct_method="INTEGER_FAST") for file in files]
        return row | {"image": tf.stack(images)}

    data = tf.data.TFRecordDataset(paths, buffer_size=4 << 20).flat_map(frames_of)
    data = data.shuffle(SHUFFLE_BUFFER).map(decoded, tf.data.AUTOTUNE, deterministic=False)
    return iter(data.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE))


def run(loader: str, folder: Path) -> dict[str, float]:
    paths = sorted(map(str, folder.glob("*.tfrecord")))
    batches = of_prefetchd(paths) if loader == LOADERS[0] else of_tf_data(paths, "shared" in loader)
    assert tuple(next(batches)["image"].shape) == (BATCH_SIZE, len(HISTORY), SIDE, SIDE, 3)
    started = time.perf_counter()
    timed = itertools.islice(batches, SHUFFLE_BUFFER // BATCH_SIZE)
    actions = np.concatenate([np.array(batch["action"]) for batch in timed])
    seconds = time.perf_counter() - started
    steps = np.minimum(actions[:, :1, 1] + CHUNK, STEPS - 1)
    if len(np.unique(actions[:, 0], axis=0)) < len(actions) or (actions[..., 1] != steps).any():
        raise AssertionError("a frame came twice, or with the wrong actions")
    return {"rate": len(actions) / seconds, "peak_bytes": peak_memory()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--run", choices=LOADERS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    folder = given.data / "rlds"
    if given.run:
        print(json.dumps(run(given.run, folder)))
        return
    if len(list(folder.glob("*.tfrecord"))) < SHARDS:
        write(folder)
    print_row("Loader", "frames/s", "Peak MB", is_header=True)
    found = []
    for loader in LOADERS:
        found.append(in_fresh_process("benchmarks.rlds", "--run", loader, "--data", given.data))
        print_row(loader, f"{found[-1]['rate']:,.0f}", f"{found[-1]['peak_bytes'] / 1e6:,.0f}")
    ours, *theirs = found
    speed = ours["rate"] / max(each["rate"] for each in theirs)
    memory = ours["peak_bytes"] / min(each["peak_bytes"] for each in theirs)
    print_row("prefetchd, against the best of those", f"{speed:.2f}x", f"{memory:.2f}x")


if __name__ == "__main__":
    main()
