"""TensorFlow reads what prefetchd writes, and the reverse."""

import subprocess
import sys

import numpy as np
import pytest

from prefetchd import (
    EncodedImage,
    FeatureList,
    Loader,
    Padded,
    Raw,
    SerializedTensor,
    Writer,
    read_records,
)
from tests.support import COMPRESSIONS

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tensorflow_reads_ours(tf, tmp_path, compression):
    with Writer(tmp_path / "a.tfrecord", compression, shard_bytes=2000) as writer:
        for n in range(50):
            context = {"id": -n, "x": np.float32([n, 0.5]), "name": f"é{n}", "r": list(range(n))}
            writer.write(context, {"s": [[n, 1]] * (n % 3)})
    paths = sorted(tf.io.gfile.glob(f"{tmp_path}/a*.tfrecord*"))
    assert paths == writer.paths
    payloads = list(tf.data.TFRecordDataset(paths, (compression or "").upper()))
    fixed = {"id": ([], tf.int64), "x": ([2], tf.float32), "name": ([], tf.string)}
    specs = {name: tf.io.FixedLenFeature(*spec) for name, spec in fixed.items()}
    specs["r"] = tf.io.RaggedFeature(tf.int64)
    lists = {"s": tf.io.FixedLenSequenceFeature([2], tf.int64)}
    context, steps, lengths = tf.io.parse_sequence_example(payloads, specs, lists)
    assert context["r"].to_list() == [list(range(n)) for n in range(50)]
    with Loader(paths, 50) as loader:
        (batch,) = loader
    assert batch["id"].tolist() == [-n for n in range(50)]
    for name, theirs in {
        **{k: context[k] for k in fixed},
        **steps,
        "s_length": lengths["s"],
    }.items():
        assert batch[name].tolist() == theirs.numpy().tolist()


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_we_read_tensorflows(tf, tmp_path, path_kind, compression):
    train, path = tf.train, str(tmp_path / "a")
    payloads = []
    for n in range(50):
        features = {
            "id": train.Feature(int64_list=train.Int64List(value=[n - 2**40])),
            "x": train.Feature(float_list=train.FloatList(value=[n] * (n % 4))),
            "name": train.Feature(bytes_list=train.BytesList(value=[b"\0" * n])),
        }
        payloads.append(
            train.Example(features=train.Features(feature=features)).SerializeToString()
        )
    with tf.io.TFRecordWriter(path, (compression or "").upper()) as writer:
        for payload in payloads:
            writer.write(payload)
    assert list(read_records(path)) == payloads
    with Loader(path, 50) as loader:
        (batch,) = loader
    assert batch["id"].tolist() == [n - 2**40 for n in range(50)]
    assert batch["x"].tolist() == [n for n in range(50) for _ in range(n % 4)]
    assert batch["name"].tolist() == [b"\0" * n for n in range(50)]


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
def test_serialized_tensors_of_every_type(tf, tmp_path, path_kind, shape):
    dtypes = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    dtypes += ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    numbers = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    arrays = {dtype: numbers.astype(dtype) for dtype in dtypes} | {"bytes": numbers.astype("S")}
    with Writer(tmp_path / "a") as writer:
        writer.write({name: tf.io.serialize_tensor(a).numpy() for name, a in arrays.items()})
    features = {name: SerializedTensor(name, shape) for name in arrays}
    with Loader(tmp_path / "a", 1, features=features) as loader:
        (batch,) = loader
    for name, array in arrays.items():
        assert batch[name].tolist() == [array.tolist()]


@pytest.mark.parametrize("tensorflow_first", [True, False])
def test_either_import_order(tmp_path, tensorflow_first):
    ours = "import prefetchd; print(next(prefetchd.read_examples(path))['a'][0])"
    theirs = (
        "import tensorflow as tf; (data,) = tf.data.TFRecordDataset(path); "
        "print(tf.train.Example.FromString(data.numpy()).features.feature['a'].int64_list.value[0])"
    )
    with Writer(tmp_path / "a") as writer:
        writer.write({"a": 5})
    lines = [
        f"path = {writer.paths[0]!r}",
        *((theirs, ours) if tensorflow_first else (ours, theirs, ours)),
    ]
    run = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert run.stdout.split() == ["5"] * (len(lines) - 1), run.stderr


def test_tensorflow_reads_every_kind_of_column(tf, tmp_path, path_kind):
    import pandas as pd

    rng, io = np.random.default_rng(0), tf.io
    arrays = {
        "int": np.array([-(2**63), 0, 2**63 - 1]),
        "bool": np.array([True, False, True]),
        "matrix": rng.random((3, 2, 2), np.float32),
        "raw": rng.random((3, 4)).astype(np.float16),
        "tensor": rng.random((3, 2)) + 1j,
        "words": np.array([[b"a", b"\0"]] * 3, object),
        "image": rng.integers(256, size=(3, 4, 5, 3), dtype=np.uint8),
        "frames": rng.integers(256, size=(3, 2, 4), dtype=np.uint8),
    }
    features = {
        "raw": Raw("float16", 4),
        "tensor": SerializedTensor("complex128", 2),
        "words": SerializedTensor("bytes", 2),
        "image": EncodedImage(),
        "padded": Padded("int32"),
        "frames": FeatureList(Raw("uint8", 4)),
        "steps": FeatureList(Padded("float32")),
    }
    others = {
        "text": pd.Series(["é", None, ""], dtype="string"),
        "nullable": pd.Series([1, None, 3], dtype="Int64"),
        "lists": [[1], [], [2, 3]],
        "ragged": np.float32([1, 2, 3]),
        "ragged_offsets": [0, 0, 2, 3],
        "padded": np.arange(6).reshape(3, 2),
        "padded_length": [2, 0, 1],
        "steps": np.ones((3, 2, 2), np.float32),
        "steps_length": [0, 1, 2],
        "steps_step_length": [[0, 0], [2, 0], [0, 1]],
    }
    with Writer(tmp_path / "a", features=features) as writer:
        writer.write_batch(arrays | others)
    ragged = {
        "text": (tf.string, [["é".encode()], [], [b""]]),
        "nullable": (tf.int64, [[1], [], [3]]),
        "lists": (tf.int64, [[1], [], [2, 3]]),
        "ragged": (tf.float32, [[], [1, 2], [3]]),
        "padded": (tf.int64, [[0, 1], [], [4]]),
    }
    context, lists, _ = io.parse_sequence_example(
        list(tf.data.TFRecordDataset(writer.paths)),
        dict.fromkeys(["int", "bool"], io.FixedLenFeature([], tf.int64))
        | dict.fromkeys(["raw", "tensor", "words", "image"], io.FixedLenFeature([], tf.string))
        | {"matrix": io.FixedLenFeature([2, 2], tf.float32)}
        | {name: io.RaggedFeature(dtype) for name, (dtype, _) in ragged.items()},
        {
            "frames": io.FixedLenSequenceFeature([], tf.string),
            "steps": io.RaggedFeature(tf.float32),
        },
    )
    read = context | {
        "raw": io.decode_raw(context["raw"], tf.float16),
        "tensor": [io.parse_tensor(data, tf.complex128) for data in context["tensor"]],
        "words": [io.parse_tensor(data, tf.string) for data in context["words"]],
        "image": list(map(io.decode_png, context["image"])),
        "frames": io.decode_raw(lists["frames"], tf.uint8),
    }
    for name, array in arrays.items():
        assert tf.convert_to_tensor(read[name]).numpy().tolist() == array.tolist()
    for name, (_, rows) in ragged.items():
        assert context[name].to_list() == rows
    assert lists["steps"].to_list() == [[], [[1, 1]], [[], [1]]]
