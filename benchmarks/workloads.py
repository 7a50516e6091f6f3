"""The data sets that the benchmarks read. Every record has a unique int64 `label`."""

import functools
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import prefetchd
from prefetchd import Fixed, Ragged, Raw

SHARDS = 8
DEFAULT_ROOT = Path(__file__).resolve().parent / "data"

Row = dict[str, Any]
Rng = np.random.Generator

_FLOATS = [f"dense_{number}" for number in range(13)]
_INTS = [f"cat_{number}" for number in range(26)]
_WIDE = [f"column_{number}" for number in range(200)]


class Workload(NamedTuple):
    records: int
    batch_size: int
    shuffle_buffer: int
    row: Callable[[Rng], Row]
    specs: Callable[[], Row]
    compression: str | None = None
    shuffles_keys: bool = False

    def features(self) -> Row:
        return {"label": Fixed("int64"), **self.specs()}


def _log_uniform(rng: Rng, limit: int, count: int) -> Any:
    return np.power(float(limit), rng.random(count)).astype(np.int64)


def _tabular(rng: Rng) -> Row:
    values = rng.random(len(_FLOATS)).tolist() + _log_uniform(rng, 2**24, len(_INTS)).tolist()
    return dict(zip(_FLOATS + _INTS, values, strict=True))


def _tabular_specs() -> Row:
    return dict.fromkeys(_FLOATS, Fixed("float32")) | dict.fromkeys(_INTS, Fixed("int64"))


@functools.cache
def photos() -> list[bytes]:
    """Crops of scikit-image's sample photographs, at 500x375 and quality 90."""
    from PIL import Image
    from skimage import data

    files = []
    for pixels in (data.chelsea(), data.coffee(), data.rocket(), data.astronaut()):
        for margin in range(50):
            jpeg, cropped = io.BytesIO(), Image.fromarray(pixels[margin:, margin:])
            cropped.resize((500, 375)).save(jpeg, "JPEG", quality=90)
            files.append(jpeg.getvalue())
    return files


def _pixels(side: int, records: int, batch_size: int, shuffle_buffer: int) -> Workload:
    return Workload(
        records,
        batch_size,
        shuffle_buffer,
        lambda rng: {"image": rng.bytes(side * side * 3)},
        lambda: {"image": Raw("uint8", (side, side, 3))},
    )


_TABULAR = Workload(400_000, 1024, 10_000, _tabular, _tabular_specs)

WORKLOADS = {
    "tabular": _TABULAR,
    "tokens": Workload(
        200_000,
        64,
        10_000,
        lambda rng: {"ids": _log_uniform(rng, 50_000, 512)},
        lambda: {"ids": Fixed("int64", (512,))},
    ),
    "cifar": _pixels(32, 160_000, 128, 10_000),
    "raw": _pixels(224, 6_400, 32, 320),
    "jpeg": Workload(
        4_000,
        32,
        320,
        lambda rng: {"image": photos()[rng.integers(len(photos()))]},
        lambda: {"image": prefetchd.EncodedImage((224, 224))},
    ),
    "gzip": _TABULAR._replace(compression="gzip"),
    # Less tidy data, to show that the speed is not special to the six above.
    "shuffled-keys": _TABULAR._replace(records=200_000, shuffles_keys=True),
    "ragged": Workload(
        200_000,
        256,
        10_000,
        lambda rng: {
            "ids": _log_uniform(rng, 50_000, int(rng.integers(1, 513))),
            "text": rng.bytes(int(rng.integers(20, 200))),
        },
        lambda: {"ids": Ragged("int64"), "text": Fixed("bytes")},
    ),
    "2-of-200": Workload(
        80_000,
        1024,
        10_000,
        lambda rng: dict(zip(_WIDE, _log_uniform(rng, 2**24, 200).tolist(), strict=True)),
        lambda: {_WIDE[100]: Fixed("int64")},
    ),
}


def write(name: str, root: str | Path = DEFAULT_ROOT) -> list[str]:
    """The workload's shards under `root`, written first if they are not there."""
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    paths = [f"{root}/{name}/{name}-{n:05}-of-{SHARDS:05}.tfrecord" for n in range(SHARDS)]
    if all(Path(path).exists() for path in paths):
        return paths
    for path, labels in zip(paths, np.split(np.arange(workload.records), SHARDS), strict=True):
        with prefetchd.Writer(path, workload.compression) as writer:
            for label in labels.tolist():
                items = [*workload.row(rng).items(), ("label", label)]
                if workload.shuffles_keys:
                    items = [items[at] for at in rng.permutation(len(items))]
                writer.write(dict(items))
    return paths


def write_shards(folder: Path, shards: int, records: int, padding: int = 0) -> Path:
    """Plain files of one record over and over, with no metadata."""
    with tempfile.TemporaryDirectory() as scratch:
        with prefetchd.Writer(one := Path(scratch, "one.tfrecord")) as writer:
            writer.write({"label": 1, "padding": bytes(padding)} if padding else {"label": 1})
        content = one.read_bytes() * records
    folder.mkdir()
    for number in range(shards):
        (folder / f"{number:05}.tfrecord").write_bytes(content)
    return folder
