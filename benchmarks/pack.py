"""`pack` with a size, against a TensorFlow eager loop that decodes, resizes and writes photos."""

import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import prefetchd

from . import workloads
from .measure import parser_for, print_row

SIDE = 224
ROUNDS = 3


def write_folders(root: Path, data: Path, count: int) -> None:
    """The `jpeg` workload's photos, as files in two class folders."""
    examples = prefetchd.read_examples(workloads.write("jpeg", data))
    for number, example in enumerate(itertools.islice(examples, count)):
        path = root / ("cat", "dog")[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(example["image"][0])


def with_prefetchd(root: Path, output: Path, format: str) -> None:
    prefetchd.pack(root, output, size=SIDE, format=format)


def with_tensorflow(root: Path, output: Path, format: str) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(output)) as writer:
        for label, folder in enumerate(sorted(root.iterdir())):
            for path in sorted(folder.iterdir()):
                pixels = tf.io.decode_jpeg(tf.io.read_file(str(path)), channels=3)
                pixels = tf.cast(tf.image.resize(pixels, (SIDE, SIDE)), tf.uint8)
                is_raw = format == "raw"
                stored = pixels.numpy().tobytes() if is_raw else tf.io.encode_jpeg(pixels).numpy()
                example = tf.train.Example()
                example.features.feature["image/encoded"].bytes_list.value.append(stored)
                example.features.feature["image/class/label"].int64_list.value.append(label)
                writer.write(example.SerializeToString())


def photos_per_second(run: Callable[[Path, Path, str], None], root: Path, format: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run(root, Path(folder, "train"), format)
        seconds = time.perf_counter() - started
        return sum(1 for _ in prefetchd.read_records(folder)) / seconds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--photos", type=int, default=2000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_folders(root, arguments.data, arguments.photos)
        print_row("photos/s, stored as", "`pack`", "TensorFlow", "x TensorFlow", is_header=True)
        for format in ("jpeg", "raw"):
            rounds = [
                [photos_per_second(run, root, format) for run in (with_prefetchd, with_tensorflow)]
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(max, zip(*rounds, strict=True))
            print_row(format, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")


if __name__ == "__main__":
    main()
