"""Seeded cases that start with too little `memory`, and follow the refusal's advice once.

`python -m tests.pipeline.budget.advice_trial CASES MEGABYTES` also measures peaks, on Linux.
"""

import pickle
import random
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import prefetchd
from prefetchd import EncodedImage, FeatureList, Fixed, Loader, Padded, Payload, Ragged, Raw
from tests.pictures import encoded, noise
from tests.pipeline.helpers import run_script
from tests.support import example, field, ints, steps, strings, write_file

SPREADS = ("uniform", "log-normal", "rising", "falling", "late giants")
COLUMNS = ("Fixed", "Raw", "Ragged", "Padded", "FeatureList", "bytes", "Payload", "image", "Files")


class Case(NamedTuple):
    name: str
    source: object
    batch_size: int
    options: dict


def record_sizes(rng, spread, total_bytes):
    count = rng.choice([200, 1000, 3000])
    draws = np.random.default_rng(rng.getrandbits(32))
    sizes = (
        draws.uniform(0.5, 1.5, count) if spread == "uniform" else draws.lognormal(0, 1.2, count)
    )
    if spread in ("rising", "falling"):
        sizes = np.sort(sizes)[:: 1 if spread == "rising" else -1]
    if spread == "late giants":
        sizes[draws.integers(count * 3 // 4, count, rng.randint(1, 4))] = count / 2
    return np.maximum(1, sizes * total_bytes / sizes.sum()).astype(int).tolist()


def records_and_spec(rng, column, sizes):
    width, mean = rng.choice([1, 2, 3]), sum(sizes) // len(sizes)
    picture = encoded(noise(48, 64), "JPEG")

    def numbers(size):
        return field(3, field(1, (b"\x81" * (width - 1) + b"\x01") * (size // width)))

    def record(size):
        if column == "FeatureList":
            return example({"x": steps(numbers(96)) * (size // 100)})
        if column in ("Ragged", "Padded"):
            return example(x=numbers(size))
        if column in ("Fixed", "Raw"):  # beside a feature that is not read
            x = numbers(mean // 2) if column == "Fixed" else strings(bytes(mean // 2))
            return example(x=x, other=strings(bytes(size // 2)))
        return example(id=ints(1), x=strings(picture * (column == "image") + bytes(size)))

    spec = {
        "Fixed": Fixed("int64", (mean // 2 // width,)),
        "Raw": Raw("uint8", mean // 2),
        "Ragged": Ragged(rng.choice(["int64", "int32"])),
        "Padded": rng.choice(
            [Padded("int32"), Padded("int32"), Padded("int32", 512, truncate=True)]
        ),
        "FeatureList": FeatureList(Fixed("int64", (96 // width,))),
        "Payload": Payload(),
        "image": EncodedImage(rng.choice([None, (96, 96)])),
    }.get(column, Fixed("bytes"))
    return [record(size) for size in sizes], spec


def make_case(seed, folder, total_bytes):
    rng = random.Random(seed)
    spread, column = rng.choice(SPREADS), rng.choice(COLUMNS)
    shuffle = rng.choice([False, True, True, "global"])
    compression = None if shuffle == "global" else rng.choice([None, "gzip"])
    batch_size = rng.choice([1, 8, 32, 128])
    sizes = record_sizes(rng, spread, total_bytes)
    if column in ("Padded", "FeatureList"):  # so that padding stays within a test's means
        batch_size = max(1, min(batch_size, 2 * total_bytes // max(sizes)))
    options = {"shuffle": shuffle, "seed": seed, "epochs": rng.choice([1, 2]), "workers": 2}
    if column == "Files":
        paths = [folder / f"{number:04}.bin" for number in range(len(sizes))]
        for path, size in zip(paths, sizes, strict=True):
            path.write_bytes(bytes(size))
        parts = [prefetchd.Files(paths), prefetchd.Files(paths[: len(paths) // 10])]
    else:
        records, spec = records_and_spec(rng, column, sizes)
        if column != "bytes" or rng.random() < 0.5:
            options["features"] = {"x": spec}
        step = -(-len(records) // rng.choice([1, 3, 20]))
        paths = [
            write_file(folder / f"{at:04}.tfrecord", records[at : at + step], compression)
            for at in range(0, len(records), step)
        ]
        parts = [paths, [write_file(folder / "more.tfrecord", rng.sample(records, 30))]]
        if shuffle is True and rng.random() < 0.6:
            options["shuffle_buffer"] = rng.choice([10, 100, 500])
    if column in ("Padded", "FeatureList") and rng.random() < 0.5:
        options["bucket_by"] = "x"
    if rng.random() < 0.3:
        options |= {"world_size": 3, "rank": rng.randrange(3), "remainder": "pad"}
    is_mix = rng.random() < 0.25
    source = prefetchd.Mix(parts, [3, 1]) if is_mix else parts[0]
    shown = {name: value for name, value in options.items() if name not in ("seed", "workers")}
    name = f"{seed}: {spread} {column} {compression}{' Mix' * is_mix} {batch_size} {shown}"
    return Case(name, source, batch_size, options)


def advice(case, memory):
    """The megabytes that a refusal advises, or None if the run ends."""
    try:
        with Loader(case.source, case.batch_size, memory=memory, **case.options) as loader:
            for batch in loader:
                del batch
    except ValueError as error:
        if not (advised := re.search(r'memory="(\d+)MB" would work', str(error))):
            raise
        return int(advised[1])
    return None


def measure(case, megabytes, folder):
    """Any further advice, and how much the process grew."""
    (folder / "case").write_bytes(pickle.dumps(tuple(case)))
    code = """
        import pickle, re, sys, isal.isal_zlib, PIL.JpegImagePlugin
        from prefetchd.codec.images import jpeg
        jpeg.simplejpeg()
        from tests.pipeline.budget.advice_trial import Case, advice
        from prefetchd.codec import example
        def status(name):
            return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        example.parse_all(b"")
        case, before = Case(*pickle.load(open(sys.argv[1], "rb"))), status("VmRSS")
        print(advice(case, sys.argv[2]) or 0, status("VmHWM") - before)
    """
    again, growth = map(int, run_script(code, folder / "case", f"{megabytes}MB").split())
    return again, growth / 1e6


def main(cases, megabytes):
    ratios, refused_again = [], 0
    for seed in range(cases):
        with tempfile.TemporaryDirectory() as folder:
            case = make_case(seed, Path(folder), megabytes * 10**6)
            if advised := advice(case, "200kB"):
                again, peak = measure(case, advised, Path(folder))
                refused_again += bool(again)
                ratios += [] if again else [advised / peak]
                print(f"{advised}MB, peak {peak:.0f}MB, then {again}MB; {case.name}", flush=True)
    print(f"{refused_again} of {refused_again + len(ratios)} were refused again")
    print("advice over peak, at 0, 50, 90 and 100%:", np.percentile(ratios, [0, 50, 90, 100]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
