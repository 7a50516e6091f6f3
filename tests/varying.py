"""A small data set whose shapes come from its records, for every place that a batch goes."""

import numpy as np

from prefetchd import FeatureList, Fixed, Padded, Raw, SerializedTensor
from tests.support import write

FEATURES = {
    "id": Fixed("int64"),
    "tokens": Padded("int32"),
    "points": Fixed("float32", (None, 2)),
    "words": Fixed("bytes", (None,)),
    "depth": Raw("uint16", ("height", "width"), compression="zlib"),
    "tensor": SerializedTensor("int8", None),
    "frames": FeatureList(Raw("uint8", "frames/shape"), steps=2, start="center"),
}


def row(n):
    return {
        "id": n,
        "tokens": np.arange(n % 5),
        "points": np.full((n % 3, 2), n, np.float32),
        "words": np.array([b"w\0" * n] * (n % 4), object),
        "depth": np.full((1 + n % 2, n % 4), n, np.uint16),
        "tensor": np.full((n % 2, 3), n, np.int8),
        "frames": [np.full((1, 1 + step), n, np.uint8) for step in range(n % 3)],
    }


def write_varying(path, count=12):
    write(path, map(row, range(count)), features=FEATURES)
    return path


def assert_is_row(found):
    """For one row's values, with or without the padding of its list."""
    expected = row(int(found["id"]))
    for name in ("points", "words", "depth", "tensor"):
        values = found[name] if isinstance(found[name], list) else found[name].tolist()
        assert values == expected[name].tolist(), name
    frames = list(found["frames"])[: int(found.get("frames_length", 2))]
    assert [np.asarray(f).tolist() for f in frames] == [f.tolist() for f in expected["frames"]]


def rows_in(batch):
    valid = batch.get("valid", [True] * len(batch["id"]))
    return [{name: batch[name][at] for name in batch} for at, keep in enumerate(valid) if keep]
