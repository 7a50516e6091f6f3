"""Segmentation, and clips out of videos, against tf.data in the same run.

segmentation: a 500x375 JPEG photo and its PNG mask, both resized to 224x224.
clips: 8 frames in a row, from a random start among 100 JPEG frames of 320x240, at 224x224.
"""

import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import prefetchd
from prefetchd import EncodedImage, EncodedMask, FeatureList, Fixed
from prefetchd.machine import usable_cores

from .measure import parser_for, print_row
from .workloads import SHARDS, photos

SIZE, CLIP_FRAMES, VIDEO_FRAMES = (224, 224), 8, 100

Epoch = Callable[[], int]


def _encoded(image: Image.Image, format: str) -> bytes:
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def segmentation_rows(rng: np.random.Generator) -> list[dict[str, Any]]:
    """Each mask has a dozen outlined shapes, as grey levels, which tf.data can read as ids."""
    rows = []
    for photo in photos():
        mask = Image.new("L", (500, 375))
        for _ in range(12):
            corners = rng.random(2) * mask.size + rng.normal(0, 60, (7, 2))
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), int(rng.integers(1, 21)), 255)
        rows.append({"image": photo, "mask": _encoded(mask, "PNG")})
    return rows


def video_rows(rng: np.random.Generator) -> list[dict[str, Any]]:
    """One bytes feature with all the frames, as TensorFlow Datasets stores a video."""
    frames = [_encoded(Image.open(io.BytesIO(p)).resize((320, 240)), "JPEG") for p in photos()]
    return [{"video": frames[at : at + VIDEO_FRAMES]} for at in rng.integers(0, 100, 20)]


def _tf_resized(jpeg: Any) -> Any:
    import tensorflow as tf

    return tf.cast(tf.image.resize(tf.io.decode_jpeg(jpeg, channels=3), SIZE), tf.uint8)


def tf_segmentation() -> list[Callable[[Any], Any]]:
    import tensorflow as tf

    string, number = (tf.io.FixedLenFeature((), dtype) for dtype in (tf.string, tf.int64))

    def parse(payload: Any) -> Any:
        row = tf.io.parse_single_example(
            payload, {"image": string, "mask": string, "label": number}
        )
        mask = tf.image.resize(tf.io.decode_png(row["mask"], channels=1), SIZE, "nearest")
        return row | {"image": _tf_resized(row["image"]), "mask": mask[..., 0]}

    return [parse]


def tf_clips() -> list[Callable[[Any], Any]]:
    """Both decode only the clip's frames: in a loop, or each with an operation of its own."""
    import tensorflow as tf

    described = {
        "video": tf.io.FixedLenSequenceFeature((), tf.string, allow_missing=True),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }

    def parser(decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def parse(payload: Any) -> Any:
            row = tf.io.parse_single_example(payload, described)
            start = tf.random.uniform((), 0, tf.size(row["video"]) - CLIP_FRAMES + 1, tf.int32)
            return row | {"video": decode(row["video"][start : start + CLIP_FRAMES])}

        return parse

    return [
        parser(lambda clip: tf.map_fn(_tf_resized, clip, fn_output_signature=tf.uint8)),
        parser(lambda clip: tf.stack(list(map(_tf_resized, tf.unstack(clip, CLIP_FRAMES))))),
    ]


class Task(NamedTuple):
    records: int
    batch_size: int
    shuffle_buffer: int
    rows: Callable[[np.random.Generator], list[dict[str, Any]]]
    features: dict[str, Any]
    tf_parsers: Callable[[], list[Callable[[Any], Any]]]


TASKS = {
    "segmentation": Task(
        1280,
        32,
        320,
        segmentation_rows,
        {"image": EncodedImage(SIZE), "mask": EncodedMask(like="image")},
        tf_segmentation,
    ),
    "clips": Task(
        256,
        8,
        32,
        video_rows,
        {"video": FeatureList(EncodedImage(SIZE), steps=CLIP_FRAMES, start="random")},
        tf_clips,
    ),
}


def write(task: Task, folder: Path) -> list[str]:
    rows = task.rows(np.random.default_rng(0))
    paths = [str(folder / f"{number}.tfrecord") for number in range(SHARDS)]
    for number, path in enumerate(paths):
        with prefetchd.Writer(path) as writer:
            for label in range(number, task.records, SHARDS):
                writer.write({**rows[label % len(rows)], "label": label})
    return paths


def of_prefetchd(task: Task, paths: list[str]) -> Epoch:
    features = {**task.features, "label": Fixed("int64")}
    loader = prefetchd.Loader(
        paths, task.batch_size, features=features, shuffle=True, shuffle_buffer=task.shuffle_buffer
    )
    return lambda: len({label for batch in loader for label in batch["label"].tolist()})


def of_tf_data(task: Task, paths: list[str]) -> list[Epoch]:
    import tensorflow as tf

    def tuned(parse: Callable[[Any], Any], reading: dict[str, int]) -> Epoch:
        data = tf.data.TFRecordDataset(paths, **reading).shuffle(task.shuffle_buffer)
        data = data.map(parse, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
        data = data.batch(task.batch_size).prefetch(tf.data.AUTOTUNE)
        return lambda: sum(batch["label"].shape[0] for batch in data)

    readings = [{}, {"num_parallel_reads": usable_cores()}, {"buffer_size": 4 << 20}]
    return [tuned(parse, reading) for parse in task.tf_parsers() for reading in readings]


def records_per_second(task: Task, epoch: Epoch) -> float:
    started = time.perf_counter()
    if epoch() != task.records:
        raise AssertionError("a record was lost")
    return task.records / (time.perf_counter() - started)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    given.data.mkdir(parents=True, exist_ok=True)
    print_row("records/s", "prefetchd", "tf.data", "x tf.data", is_header=True)
    for name in given.tasks:
        task = TASKS[name]
        with tempfile.TemporaryDirectory(dir=given.data) as folder:
            paths = write(task, Path(folder))
            epochs = [of_prefetchd(task, paths), *of_tf_data(task, paths)]
            rounds = [
                [records_per_second(task, epoch) for epoch in epochs] for _ in range(given.rounds)
            ]
        ours, theirs = np.max(rounds, axis=0)[0], np.max(rounds, axis=0)[1:].max()
        print_row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
