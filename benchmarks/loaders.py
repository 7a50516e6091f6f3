"""One loader on one workload, in a process of its own: `python -m benchmarks.loaders --help`.

Each entry of `LOADERS` gives some ways to run an epoch, and the fastest way counts. All of them
shuffle, parse every wanted feature, and hand over whole batches.
"""

import argparse
import functools
import itertools
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import prefetchd
from prefetchd.machine import usable_cores

from .measure import peak_memory
from .workloads import WORKLOADS, Workload, write

# Runs an epoch, or a part of one for a slow loader, and returns the number of records.
Epoch = Callable[[], int]

_ROUNDS = 5
_ENOUGH_SECONDS = 4.0


def of_prefetchd(paths: list[str], workload: Workload, shuffle: Any = True) -> list[Epoch]:
    loader = prefetchd.Loader(
        paths,
        workload.batch_size,
        features=workload.features(),
        shuffle=shuffle,
        shuffle_buffer=workload.shuffle_buffer,
    )

    def epoch() -> int:
        uses = np.bincount(np.concatenate([batch["label"].copy() for batch in loader]))
        if len(uses) != workload.records or (uses != 1).any():
            raise AssertionError("a record was lost or repeated")
        return len(uses)

    return [epoch]


def _tf_parsers(workload: Workload) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """One for a batch of records, which leaves JPEGs encoded, and one for a record with a JPEG."""
    import tensorflow as tf

    def described(spec: Any) -> Any:
        if isinstance(spec, prefetchd.Ragged):
            return tf.io.RaggedFeature(spec.dtype)
        if isinstance(spec, prefetchd.Fixed) and spec.dtype != "bytes":
            return tf.io.FixedLenFeature(spec.shape, spec.dtype)
        return tf.io.FixedLenFeature((), tf.string)

    specs = workload.features()
    description, image = {name: described(spec) for name, spec in specs.items()}, specs.get("image")

    def parse_batch(payloads: Any) -> Any:
        batch = tf.io.parse_example(payloads, description)
        if isinstance(image, prefetchd.Raw):
            pixels = tf.io.decode_raw(batch["image"], tf.uint8)
            batch["image"] = tf.reshape(pixels, (-1, *image.shape))
        return batch

    def decode_one(payload: Any) -> Any:
        example = tf.io.parse_single_example(payload, description)
        resized = tf.image.resize(tf.io.decode_jpeg(example["image"], channels=3), image.size)
        return example | {"image": tf.cast(resized, tf.uint8)}

    return parse_batch, decode_one


def of_tf_data(paths: list[str], workload: Workload) -> list[Epoch]:
    import tensorflow as tf

    parse_batch, decode_one = _tf_parsers(workload)
    image = workload.features().get("image")

    def tuned(**reading: int) -> Epoch:
        compression = (workload.compression or "").upper()
        data = tf.data.TFRecordDataset(paths, compression, **reading)
        data = data.shuffle(workload.shuffle_buffer)
        parallel = {"num_parallel_calls": tf.data.AUTOTUNE}
        if isinstance(image, prefetchd.EncodedImage):
            data = data.map(decode_one, **parallel).batch(workload.batch_size)
        else:
            data = data.batch(workload.batch_size).map(parse_batch, **parallel)
        data = data.prefetch(tf.data.AUTOTUNE)
        return lambda: sum(batch["label"].shape[0] for batch in data)

    return [tuned(), tuned(num_parallel_reads=usable_cores()), tuned(buffer_size=4 << 20)]


def of_dali(paths: list[str], workload: Workload) -> list[Epoch]:
    """On the CPU. It checks no CRC, and leaves raw pixels as flat bytes."""
    from nvidia import dali
    from nvidia.dali import tfrecord

    specs = workload.features()
    if workload.compression or "text" in specs:
        return []  # it reads no GZIP, and makes no dense batch of ragged rows

    def described(spec: Any) -> Any:
        if not isinstance(spec, prefetchd.Fixed):
            return tfrecord.FixedLenFeature((), tfrecord.string, "")
        zero = np.zeros((), spec.dtype).item()
        return tfrecord.FixedLenFeature(list(spec.shape), getattr(tfrecord, spec.dtype), zero)

    indexes = tempfile.TemporaryDirectory()
    index_paths = [f"{indexes.name}/{number}.idx" for number in range(len(paths))]
    for path, index_path in zip(paths, index_paths, strict=True):
        sizes = np.array([len(payload) + 16 for payload in prefetchd.read_records(path)])
        np.savetxt(index_path, np.stack([sizes.cumsum() - sizes, sizes], 1), "%d")
    pipeline = dali.Pipeline(workload.batch_size, usable_cores(), device_id=None)
    with indexes, pipeline:
        columns = dali.fn.readers.tfrecord(
            path=paths,
            index_path=index_paths,
            features={name: described(spec) for name, spec in specs.items()},
            random_shuffle=True,
            initial_fill=workload.shuffle_buffer,
        )
        if isinstance(image := specs.get("image"), prefetchd.EncodedImage):
            decoded = dali.fn.decoders.image(columns["image"], device="cpu")
            columns["image"] = dali.fn.resize(decoded, size=image.size, antialias=False)
        pipeline.set_outputs(*columns.values())
        pipeline.build()

    def sizes_of_batches() -> Iterator[int]:
        for _ in range(workload.records // workload.batch_size):
            yield len([np.asarray(column.as_tensor()) for column in pipeline.run()][0])

    return [lambda: _for_a_while(sizes_of_batches())]


def of_tfrecord_torch(paths: list[str], workload: Workload) -> list[Epoch]:
    """The `tfrecord` package under a DataLoader with a worker for each core. It checks no CRC."""
    import torch
    from tfrecord.torch import TFRecordDataset

    specs, workers = workload.features(), min(len(paths), usable_cores())
    if "text" in specs:
        return []  # DataLoader does not batch ragged rows
    kinds = {"int64": "int", "float32": "float"}
    wanted = {name: kinds.get(spec.dtype, "byte") for name, spec in specs.items()}

    def with_pixels(example: Any) -> Any:
        image, stored = specs["image"], np.frombuffer(example["image"], np.uint8)
        if isinstance(image, prefetchd.Raw):
            return example | {"image": stored.reshape(image.shape)}
        return example | {"image": _resized(stored, image.size)}

    class WorkersShare(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            for path in paths[torch.utils.data.get_worker_info().id :: workers]:
                yield from TFRecordDataset(
                    path,
                    None,
                    wanted,
                    shuffle_queue_size=workload.shuffle_buffer // workers,
                    transform=with_pixels if "image" in specs else None,
                    compression_type=workload.compression,
                )

    loader = torch.utils.data.DataLoader(
        WorkersShare(), workload.batch_size, num_workers=workers, persistent_workers=True
    )
    return [lambda: _for_a_while((len(batch["label"]) for batch in loader), seconds=8)]


def of_grain(paths: list[str], workload: Workload) -> list[Epoch]:
    """Grain's own reader, which checks no CRC. It has no parser, so it borrows TensorFlow's."""
    import grain
    from absl import flags
    from grain import experimental

    if workload.compression:
        return []  # it reads no GZIP
    flags.FLAGS.mark_as_parsed()

    def tuned(processes: int) -> Epoch:
        window = workload.shuffle_buffer // max(1, processes)

        def batches_of(path: str) -> Any:
            records = experimental.TFRecordIterDataset(path)
            shuffled = experimental.WindowShuffleIterDataset(records, window_size=window, seed=0)
            return shuffled.batch(workload.batch_size, batch_fn=list)

        # Batches are interleaved, not records, since each item crosses from a thread of its own.
        files = grain.MapDataset.source(paths).repeat().map(batches_of)
        data = experimental.InterleaveIterDataset(files, cycle_length=1, iter_buffer_size=4)
        data = data.map(GrainParser(workload))
        if processes:
            data = data.mp_prefetch(grain.MultiprocessingOptions(processes, 4))
        # One endless iterator, so that only the first round pays for starting the processes.
        batches = functools.cache(lambda: iter(data))
        steps = workload.records // workload.batch_size
        return lambda: _for_a_while(
            len(batch["label"]) for batch in itertools.islice(batches(), steps)
        )

    return [tuned(0), tuned(min(len(paths), usable_cores()))]


class GrainParser:
    """From a list of records to NumPy arrays. Each of Grain's processes builds its own graph."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._image = workload.features().get("image")
        self._parse: Any = None

    def __call__(self, payloads: list[bytes]) -> Any:
        import tensorflow as tf

        if self._parse is None:
            parse_batch = tf.function(_tf_parsers(self._workload)[0], autograph=False)
            self._parse = parse_batch.get_concrete_function(tf.TensorSpec([None], tf.string))
        parsed = self._parse(tf.constant(payloads))
        batch = {
            name: [np.asarray(part) for part in (column.values, column.row_splits)]
            if isinstance(column, tf.RaggedTensor)
            else np.asarray(column)
            for name, column in parsed.items()
        }
        if isinstance(self._image, prefetchd.EncodedImage):
            batch["image"] = np.stack([_resized(jpeg, self._image.size) for jpeg in batch["image"]])
        return batch


def _resized(jpeg: Any, size: tuple[int, int]) -> Any:
    import cv2

    cv2.setNumThreads(0)
    return cv2.resize(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR), size)


LOADERS: dict[str, Callable[[list[str], Workload], list[Epoch]]] = {
    "prefetchd": of_prefetchd,
    "global": functools.partial(of_prefetchd, shuffle="global"),
    "tf.data": of_tf_data,
    "DALI": of_dali,
    "Grain": of_grain,
    "tfrecord": of_tfrecord_torch,
}


def _for_a_while(batch_sizes: Iterator[int], seconds: float = _ENOUGH_SECONDS) -> int:
    deadline, records = time.perf_counter() + seconds, 0
    for size in batch_sizes:
        records += size
        if time.perf_counter() > deadline:
            break
    return records


def _best_rate(epoch: Epoch) -> float:
    """Of several rounds, and at least two, since the first warms up."""
    best, deadline = 0.0, time.perf_counter() + _ENOUGH_SECONDS
    for done in range(_ROUNDS):
        if done >= 2 and time.perf_counter() > deadline:
            break
        start = time.perf_counter()
        best = max(best, epoch() / (time.perf_counter() - start))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", choices=LOADERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("data")
    given = parser.parse_args()
    workload = WORKLOADS[given.workload]
    is_possible = given.loader != "global" or not workload.compression
    epochs = (
        LOADERS[given.loader](write(given.workload, given.data), workload) if is_possible else []
    )
    rate = max(map(_best_rate, epochs), default=math.nan)
    print(json.dumps({"rate": rate, "peak_bytes": peak_memory()}))


if __name__ == "__main__":
    main()
