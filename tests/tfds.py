"""Generated data sets, laid out as TensorFlow Datasets does it. It shares no code with prefetchd.

A feature is a node of `features.json`, or a dict of them. A record is what `example` takes.
"""

import json
import zlib
from pathlib import Path

import numpy as np

from tests.pictures import encoded, noise
from tests.support import example, floats, ints, strings, write_file

USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def node(class_name, key, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", key: content}


def as_node(feature):
    if "pythonClassName" in feature or "content" in feature:
        return feature
    children = {name: as_node(child) for name, child in feature.items()}
    return node("FeaturesDict", "featuresDict", features=children)


def dimensions(shape):
    return {"dimensions": [str(-1 if size is None else size) for size in shape]} if shape else {}


def tensor(dtype, shape=(), encoding="none", **more):
    return node("Tensor", "tensor", dtype=dtype, shape=dimensions(shape), encoding=encoding, **more)


def text():
    return node("Text", "text")


def label(classes):
    return node("ClassLabel", "classLabel", numClasses=str(classes))


def image(shape, dtype="uint8"):
    return node("Image", "image", dtype=dtype, shape=dimensions(shape))


def sequence(feature, class_name="Sequence"):
    return node(class_name, "sequence", feature=as_node(feature), length="-1")


def write_dataset(folder, features, splits, *, name="set", labels=None, template=None, **info):
    """`folder` is the version's. `splits` maps each name to its shards, which list records."""
    folder, described = Path(folder), []
    folder.mkdir(parents=True, exist_ok=True)
    for split, shards in splits.items():
        payloads = [[example(**record) for record in shard] for shard in shards]
        for number, some in enumerate(payloads):
            index, count = f"{number:05}", f"{len(shards):05}"
            path = (template or USUAL_TEMPLATE).format(
                DATASET=name,
                SPLIT=split,
                FILEFORMAT="tfrecord",
                SHARD_INDEX=index,
                NUM_SHARDS=count,
                SHARD_X_OF_Y=f"{index}-of-{count}",
            )
            write_file(folder / path, some)
        size = sum(len(payload) for some in payloads for payload in some)
        lengths = [str(len(shard)) for shard in shards]
        described.append({"name": split, "shardLengths": lengths, "numBytes": str(size)})
        described[-1] |= {"filepathTemplate": template} if template else {}
    info = {"name": name, "version": folder.name, "splits": described, **info}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    if features is not None:
        (folder / "features.json").write_text(json.dumps(as_node(features)))
    for stem, names in (labels or {}).items():
        (folder / f"{stem}.labels.txt").write_text("".join(f"{name}\n" for name in names))
    return folder


def edit_split(folder, number=0, **changes):
    """Changes a split's entry in `dataset_info.json`."""
    path = Path(folder) / "dataset_info.json"
    info = json.loads(path.read_text())
    info["splits"][number] |= changes
    path.write_text(json.dumps(info))


def sharded(records, lengths):
    """Consecutive records, in shards of these lengths."""
    records = iter(records)
    return [[next(records) for _ in range(length)] for length in lengths]


PETS = ["cat", "dog", "fish"]


def write_pets(folder, train=(12, 13, 12, 13), test=(4, 6), first=0, **options):
    """`id` counts up through both splits, `label` is `id % 3`, and `image` is `pet_image(id)`."""
    records = (
        {"id": ints(n), "label": ints(n % 3), "image": strings(encoded(pet_image(n)))}
        for n in range(first, first + sum(train) + sum(test))
    )
    splits = {"train": sharded(records, train), "test": sharded(records, test)}
    features = {"id": tensor("int64"), "image": image((4, 6, 3)), "label": label(3)}
    return write_dataset(folder, features, splits, name="pets", labels={"label": PETS}, **options)


def pet_image(number):
    return noise(4, 6, seed=number)


def episode(number, steps):
    """The decoded values of an RLDS episode, by their paths."""
    rng, at = np.random.default_rng(number), np.arange(steps)
    return {
        "episode_metadata/id": np.int64(number),
        "steps/action": rng.random((steps, 7), np.float32),
        "steps/is_first": at == 0,
        "steps/is_last": at == steps - 1,
        "steps/language_instruction": np.array([b"task %d" % number] * steps, object),
        "steps/observation/image": rng.integers(0, 256, (steps, 8, 8, 3), np.uint8),
        "steps/observation/touch": rng.integers(-99, 99, (steps, 2, 2), np.int16),
        "steps/reward": (100 * number + at).astype(np.float32),
    }


def write_episodes(folder, train=((3, 1, 5), (4, 2)), val=((2,),), **options):
    """An RLDS data set. A split lists each shard's episodes' steps, and holds `episode`s."""
    step = {
        "action": tensor("float32", (7,)),
        "is_first": tensor("bool"),
        "is_last": tensor("bool"),
        "language_instruction": text(),
        "observation": {"image": image((8, 8, 3)), "touch": tensor("int16", (2, 2), "zlib")},
        "reward": tensor("float32"),
    }
    features = {"episode_metadata": {"id": tensor("int64")}, "steps": sequence(step, "Dataset")}
    lengths = [steps for shard in (*train, *val) for steps in shard]
    records = (_stored_episode(episode(*numbered)) for numbered in enumerate(lengths))
    splits = {"train": sharded(records, map(len, train)), "val": sharded(records, map(len, val))}
    return write_dataset(folder, features, splits, name="robot", **options)


def _stored_episode(values):
    def stored(key, array):
        if key.endswith("image"):
            return strings(*map(encoded, array))
        if key.endswith("touch"):
            return strings(*(zlib.compress(step.tobytes()) for step in array))
        return {"f": floats, "O": strings}.get(array.dtype.kind, ints)(*array.ravel().tolist())

    return {key: stored(key, array) for key, array in values.items()}
