"""Sources of every kind, and seeded choices of a Loader's options for them.

`PREFETCHD_TEST_SCALE=20` tries twenty times as many.
"""

import io
import itertools
import os
import random
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.released import programs
from tests.released.programs import Call
from tests.support import example, flipped, framed, ints, offsets_of, packed, strings

IDS = {"id": Call("Fixed", "int64")}
TOKENS = {**IDS, "tokens": Call("Padded", "int32")}
RANDOM_CROP = Call("EncodedImage", 8, crop="random", flip=True)


class Source(NamedTuple):
    argument: object
    records: int
    features: dict
    is_plain: bool = True
    is_damaged: bool = False


def seeds(count):
    return range(count * int(os.environ.get("PREFETCHD_TEST_SCALE", "1")))


def write_sources(folder, release):
    """By name. What a Writer stores is the release's own."""
    rng, numbers = random.Random(0), itertools.count()

    def rows(count, most_bytes):
        for number in itertools.islice(numbers, count):
            tokens = list(range(rng.randint(1, 20)))
            filler = bytes(rng.randint(most_bytes // 2, most_bytes))
            yield {"id": number, "tokens": tokens, "filler": filler}

    def shards(name, sizes, compressions=(None,), by_writer=(False,), damaged=0, most_bytes=30):
        (folder / name).mkdir()
        kinds = zip(sizes, itertools.cycle(compressions), itertools.cycle(by_writer))
        for number, (size, compression, has_metadata) in enumerate(kinds):
            path = folder / name / f"part-{number:05}-of-{len(sizes):05}.tfrecord"
            records = list(rows(size, most_bytes))
            if has_metadata:
                release.run(programs.write, Call("Writer", str(path), compression), records)
            else:
                path.write_bytes(packed(_framed(records, damaged, rng), compression))
        return Source(str(folder / name), sum(sizes), TOKENS, not any(compressions), damaged > 0)

    def uneven(count, most):
        return [rng.randint(1, most) * (number % 5 != 1) for number in range(count)]

    def slices(count):
        return Source(Call("Slices", {"id": range(-count, 0)}), count, IDS)

    pictures = _write_pictures(folder / "pictures", 60)
    labelled = [{"id": n, "image": path.read_bytes()} for n, path in enumerate(pictures)]
    release.run(programs.write, Call("Writer", str(folder / "images"), shard_bytes=9000), labelled)
    return {
        "one": shards("one", [150]),
        "tiny": shards("tiny", [2, 1]),
        "single": shards("single", [1], by_writer=[True]),
        "uneven": shards("uneven", [0, *uneven(11, 50), 0]),
        "written": shards("written", uneven(10, 60), by_writer=[True]),
        "many": shards("many", uneven(70, 6)),
        "gzip": shards("gzip", uneven(9, 50), ["gzip"]),
        "written gzip": shards("written-gzip", uneven(4, 90), ["gzip"], [True]),
        "assorted": shards("assorted", uneven(18, 25), [None, "gzip", "zlib"], [True, False]),
        "damaged": shards("damaged", uneven(6, 70), damaged=2),
        "damaged gzip": shards("damaged-gzip", uneven(3, 70), ["gzip"], damaged=1),
        # Enough records for a permutation that is no table, and for several bucket windows.
        "long": shards("long", [2500, 0, 1900, 700], by_writer=[True, False]),
        # Enough bytes for an unshuffled state's mark to move, and for two default shuffle buffers.
        "heavy": shards("heavy", [700, 30, 900], most_bytes=8000),
        "huge records": shards("huge", [150, 40, 170], most_bytes=200_000),
        "slices": slices(90),
        "tiny slices": slices(4),
        "long slices": slices(5000),
        "images": Source(str(folder / "images"), 60, {**IDS, "image": RANDOM_CROP}),
        "files": Source(
            Call("Files", list(map(str, pictures)), {"id": range(60)}),
            60,
            {**IDS, "path": Call("Fixed", "bytes"), "data": RANDOM_CROP},
        ),
        "image folder": Source(
            Call("ImageFolder", str(folder / "pictures")),
            60,
            {"id": Call("Fixed", "int64", key="label"), "image": RANDOM_CROP},
        ),
    }


def _framed(records, damaged, rng):
    """As another tool would write them, with a bit flipped in `damaged` of the payloads."""
    payloads = [
        example(id=ints(row["id"]), tokens=ints(*row["tokens"]), filler=strings(row["filler"]))
        for row in records
    ]
    data = framed(*payloads)
    for offset in rng.sample(offsets_of(payloads)[:-1], min(damaged, len(payloads))):
        data = flipped(data, offset + 15)
    return data


def _write_pictures(folder, count):
    rng, paths = np.random.default_rng(0), []
    for number in range(count):
        pixels = rng.integers(0, 256, (*rng.integers(10, 24, 2), 3), np.uint8)
        Image.fromarray(pixels).save(encoded := io.BytesIO(), kind := ("png", "jpeg")[number % 2])
        paths.append(folder / f"class-{number % 7}" / f"{number:03}.{kind}")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_bytes(encoded.getvalue())
    return paths


LARGE = ["long", "heavy", "huge records", "long slices"]
PICTURES = ["images", "files", "image folder"]


def any_source(rng, sources):
    """Any but a large one."""
    if rng.random() < 0.3:
        return any_mix(rng, sources)
    return sources[rng.choice([name for name in sources if name not in LARGE])]


def any_mix(rng, sources):
    usable = [source for name, source in sources.items() if name not in LARGE + PICTURES]
    if rng.random() < 0.5:
        usable = [source for source in usable if source.is_plain]
    parts = rng.choices(usable, k=rng.choice([1, 2, 2, 2, 3, 3, 5, 18]))
    weights = [rng.choice([1, 1, 3, 0.1, 2 / 7, rng.random()]) for _ in parts]
    if len(parts) > 2 and rng.random() < 0.3:
        weights[1] = 0
    total = sum(part.records for part in parts)
    size = rng.randint(20, 400) if total > 600 or rng.random() < 0.5 else None
    return Source(
        Call("Mix", [part.argument for part in parts], weights, epoch_size=size),
        size or total,
        TOKENS if all(part.features is TOKENS for part in parts) else IDS,
        all(part.is_plain for part in parts),
        any(part.is_damaged for part in parts),
    )


def any_loader(rng, source):
    options = {
        "features": source.features,
        "shuffle": rng.choice([False, True, True, "global" if source.is_plain else True]),
        "shuffle_buffer": rng.choice([None, rng.randint(1, 12), rng.randint(1, source.records)]),
        "seed": rng.choice([0, rng.randrange(100), rng.randrange(-(2**63), 2**64)]),
        "epochs": rng.choice([1, 1, 2, 3 if source.records < 1000 else 1]),
        **any_layout(rng, source),
    }
    if "tokens" in source.features and rng.random() < 0.3:
        options["bucket_by"] = "tokens"
    if rng.random() < 0.3:
        options["transform"] = "add_noise"
    if source.is_damaged:
        options["max_skipped"] = rng.choice([0, 3, 1000, 1000, 1000])
    return Call("Loader", source.argument, **options)


def any_layout(rng, source):
    world_size = rng.choice([1, 1, 1, 2, 3, 7])
    least = 1 + source.records // 200
    return {
        "batch_size": least * rng.choice([1, 2, 3, rng.randint(4, 40)]),
        "remainder": rng.choice(["keep", "drop", "pad"]),
        "world_size": world_size,
        "rank": rng.randrange(world_size),
    }


def any_speed(rng, source):
    """Options that must change no batch and no state."""
    return {
        "strategy": rng.choice(["file_queue", "file_queue", "memory_queue", "serial"]),
        "workers": rng.choice([None, 1, 3, 8]),
        "memory": rng.choice([None, "4GB", "24MB" if source.records < 300 else None]),
    }


def assert_same(ours, theirs, case):
    for step, (our, their) in enumerate(zip(ours, theirs, strict=False)):
        assert our == their, f"at {step} of {case}:\n  today    {our}\n  released {their}"
    assert len(ours) == len(theirs), case
