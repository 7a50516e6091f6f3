"""`Writer.write` and `write_batch`, against TensorFlow's writer with messages filled in place.

Each writer gets the same rows, in the form that suits it best, and syncs its file.
"""

import functools
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import prefetchd

from .measure import parser_for, print_row, short
from .workloads import WORKLOADS, Row

RECORDS = {"tabular": 100_000, "tokens": 30_000, "cifar": 30_000}


@functools.cache
def rows_of(name: str, count: int) -> list[Row]:
    rng = np.random.default_rng(0)
    return [WORKLOADS[name].row(rng) | {"label": label} for label in range(count)]


def columns_of(rows: list[Row], features: Row) -> Row:
    """The arrays that a Loader would give."""
    columns = {}
    for name, spec in features.items():
        values = [row[name] for row in rows]
        if isinstance(spec, prefetchd.Raw):
            columns[name] = np.frombuffer(b"".join(values), spec.dtype).reshape(-1, *spec.shape)
        else:
            columns[name] = np.array(values, spec.dtype)
    return columns


def list_of(value: Any) -> str:
    return {float: "float_list", bytes: "bytes_list"}.get(type(value), "int64_list")


def with_new_messages(rows: list[Row], path: Path) -> None:
    """Each row gets a message, whose lists are filled in place."""
    import tensorflow as tf

    keys = [
        (name, list_of(value), isinstance(value, np.ndarray)) for name, value in rows[0].items()
    ]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            features = example.features.feature
            for name, kind, is_array in keys:
                if is_array:
                    getattr(features[name], kind).value.extend(row[name].tolist())
                else:
                    getattr(features[name], kind).value.append(row[name])
            writer.write(example.SerializeToString())
    sync(path)


def with_one_message(rows: list[Row], path: Path) -> None:
    """One message is used for every row, and only its values are replaced."""
    import tensorflow as tf

    example, scalars, arrays = tf.train.Example(), [], []
    for name, value in rows[0].items():
        values = getattr(example.features.feature[name], list_of(value)).value
        if isinstance(value, np.ndarray):
            arrays.append((name, values))
        else:
            values.append(value)
            scalars.append((name, values))
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            for name, values in scalars:
                values[0] = row[name]
            for name, values in arrays:
                del values[:]
                values.extend(row[name].tolist())
            writer.write(example.SerializeToString())
    sync(path)


def sync(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def with_write(rows: list[Row], path: Path) -> None:
    with prefetchd.Writer(path) as writer:
        for row in rows:
            writer.write(row)


def with_write_batch(columns: Row, features: Row, path: Path) -> None:
    with prefetchd.Writer(path, features=features) as writer:
        writer.write_batch(columns)


def plain_write(content: bytes, path: Path) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())


def seconds_of(write: Callable[[Path], None], folder: Path, columns: Row, features: Row) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "out.tfrecord")
        started = time.perf_counter()
        write(path)
        seconds = time.perf_counter() - started
        read = 0
        for batch in prefetchd.Loader(path, 2048, features=features):
            start, read = read, read + len(batch["label"])
            if not all(np.array_equal(batch[key], columns[key][start:read]) for key in columns):
                raise AssertionError(f"the file's records differ from the rows, after {start}")
        if read != len(columns["label"]):
            raise AssertionError(f"the file has only {read} records")
    return seconds


def race(name: str, count: int, folder: Path, rounds: int) -> list[float]:
    """Records a second: TensorFlow's two ways, ours, and the finished bytes in one call."""
    rows, features = rows_of(name, count), WORKLOADS[name].features()
    columns = columns_of(rows, features)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with_write_batch(columns, features, path := Path(scratch, "out.tfrecord"))
        content = path.read_bytes()
    writers: list[Callable[[Any], None]] = [
        lambda path: with_new_messages(rows, path),
        lambda path: with_one_message(rows, path),
        lambda path: with_write(rows, path),
        lambda path: with_write_batch(columns, features, path),
        lambda path: plain_write(content, path),
    ]
    times = [[seconds_of(w, folder, columns, features) for w in writers] for _ in range(rounds)]
    return [count / min(seconds) for seconds in zip(*times, strict=True)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=RECORDS, default=list(RECORDS))
    parser.add_argument(
        "--also", type=Path, nargs="+", default=[], metavar="DIR", help="write here too"
    )
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    import tensorflow  # noqa: F401  (not in the time of its first round)

    given.data.mkdir(parents=True, exist_ok=True)
    print_row(
        "records/s",
        "Written to",
        "TensorFlow, new messages",
        "TensorFlow, one message",
        "`write`",
        "`write_batch`",
        "Plain write",
        is_header=True,
    )
    for folder, name in itertools.product([given.data, *given.also], given.workloads):
        usual, tuned, *ours, disk = race(name, RECORDS[name], folder, given.rounds)
        cells = (f"{short(rate)} ({rate / usual:.1f}x, {rate / tuned:.1f}x)" for rate in ours)
        place = "Disk" if folder == given.data else f"`{folder}`"
        print_row(name, place, short(usual), short(tuned), *cells, short(disk))


if __name__ == "__main__":
    main()
