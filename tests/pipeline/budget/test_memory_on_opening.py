"""Guarantee 4 holds for the sample, inference, counting, and the search past damage."""

import itertools
import sys

import pytest

from prefetchd import Loader
from tests.pipeline.helpers import record, run_script
from tests.support import (
    example,
    field,
    flipped,
    floats,
    framed,
    header,
    ints,
    packed,
    steps,
    strings,
    write_file,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LARGE = 40_000_000
MEASURED = """
    import re, sys, numpy, isal.isal_zlib
    from prefetchd import *
    from prefetchd.codec import example
    def status(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    def opened(source, memory="20MB", **options):
        return Loader(source, 1, memory=memory, **{"features": {"id": Fixed("int64")}, **options})
    example.parse_all(b"")
    path, before = sys.argv[1], status("VmRSS")
    for expression in sys.argv[2:]:
        try:
            outcome = eval(expression)
        except ValueError as error:
            outcome = "refused" if "memory is too small" in str(error) else error
        print(outcome, status("VmHWM") - before)
"""


def outcomes(path, content, *expressions, most_bytes=20e6):
    path.write_bytes(content)
    lines = [line.rsplit(" ", 1) for line in run_script(MEASURED, path, *expressions).splitlines()]
    assert all(int(growth) < most_bytes for _, growth in lines), lines
    return [outcome for outcome, _ in lines]


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_large_record_is_refused_without_being_held(tmp_path, compression):
    large = example(id=ints(0), data=strings(bytes(LARGE)))
    found = outcomes(
        tmp_path / "a.tfrecord",
        packed(framed(large, record(1)), compression),
        "opened(path).features",
        "opened(path, features=None).features",
        "opened(path, features={'date': Ragged('bytes')}).features",
        "opened(Mix([path, path], [1, 1])).features",
        "opened(path, rank=1, world_size=2).features",
    )
    assert found == ["refused"] * 5


def test_counting_holds_no_payload(tmp_path):
    content = packed(framed(*map(record, range(5000)), bytes(LARGE), record(1)), "gzip")
    assert outcomes(tmp_path / "a.tfrecord", content, "len(opened(path))") == ["5002"]


def test_inference_does_not_expand_a_long_list(tmp_path):
    long = example(tokens=field(3, field(1, bytes(5_000_000))))
    content = packed(framed(long), "gzip")
    found = outcomes(tmp_path / "a.tfrecord", content, "opened(path, features=None).features")
    assert found == ["refused"]


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_search_past_damage_holds_no_false_record(tmp_path, compression):
    damaged = flipped(flipped(header(5), 3, 64), 9) + b"junk" + header(LARGE) + bytes(LARGE + 4)
    content = framed(record(0)) + damaged + framed(record(1))
    found = outcomes(
        tmp_path / "a.tfrecord",
        packed(content, compression),
        "[n for batch in opened(path, max_skipped=1) for n in batch['id'].tolist()]",
    )
    assert found == ["[0, 1]"]


def test_a_large_record_is_inflated_into_one_buffer(tmp_path):
    content = packed(framed(example(id=ints(7), data=strings(bytes(LARGE)))), "gzip")
    expression = "[batch['id'].tolist() for batch in opened(path, '1GB')]"
    found = outcomes(tmp_path / "a.tfrecord", content, expression, most_bytes=1.5 * LARGE)
    assert found == ["[[7]]"]


@pytest.mark.parametrize(
    ("lists", "features", "is_refused"),
    [
        ({}, {"x": ints(1, 2)}, False),
        ({}, {"x": ints(1, 2, 3), "new": floats(0.5), "blank": b""}, False),
        ({"y": steps(ints(1), ints(2))}, {}, False),
        ({"y": steps(ints(1), ints(2, 3)), "none": steps()}, {}, False),
        ({}, {"x": ints(1) + ints(2)}, True),
        ({}, {"x": strings(*[b"a"] * 3000)}, True),
    ],
)
def test_a_large_record_stops_inference_only_if_in_doubt(tmp_path, lists, features, is_refused):
    small = [example(x=ints(1, 2), data=strings(bytes(1000)))] * 2000
    large = example(lists or None, **features, data=strings(bytes(4_000_000)))
    path = write_file(tmp_path / "a.tfrecord", [*small, large])

    def first_of_two_ranks(memory):
        with Loader(path, 1, memory=memory, rank=0, world_size=2, remainder="drop") as loader:
            return loader.features, sum(1 for _ in itertools.islice(loader, 100))

    if is_refused:
        with pytest.raises(ValueError, match="memory is too small"):
            first_of_two_ranks("10MB")
    else:
        assert first_of_two_ranks("10MB") == first_of_two_ranks("1GB")
