"""Programs that write odd values, on public names only. `stored` runs one in either version."""

import collections
import enum
import os
import random
import types
from collections.abc import Mapping

import numpy as np

import prefetchd
from prefetchd import FeatureList, Fixed, Padded, Ragged, Raw

PAIR = Fixed("int64", (2,))
INTEGERS = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", ">i8", "<u8"]
FLOATS = ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", "g"]


class Label(enum.IntEnum):
    CAT = 3


class Text(str):
    pass


class Blob(bytes):
    pass


class Lookup(Mapping):
    """Reads every value into one buffer."""

    def __init__(self):
        self._buffer = np.zeros((1, 2), np.int64)

    def __len__(self):
        return 2

    def __iter__(self):
        return iter("ab")

    def __getitem__(self, key):
        self._buffer[:] = ord(key)
        return self._buffer


class Doubled(dict):
    def items(self):
        return [(key, 2 * np.array(value)) for key, value in super().items()]


class Message:
    def SerializeToString(self):  # noqa: N802
        return b"\n\0"


def refilled(buffer):
    for _ in range(3):
        buffer[0] += 1
        yield buffer


def forms(array):
    """Of six numbers."""
    plain = [array.reshape(2, 3), array.reshape(3, 2).T, array[::-1], np.broadcast_to(array, 6)]
    masked = [np.ma.masked_equal(array, array[1]), np.ma.array(array)]
    lists = [list(array), tuple(array), [array[:3], array[3:]], list(map(np.array, array))]
    return [array, array.view(np.recarray), *plain, *masked, *lists]


def values_and_specs():
    """Each of the specs reads what the release stores for each of the values."""
    rng = np.random.default_rng(0)
    for dtype, stored in [("int64", INTEGERS), ("float32", FLOATS)]:
        arrays = [rng.uniform(0, 120, 6).astype(each) for each in stored]
        lists = [Ragged(dtype), Padded(dtype, 6)]
        yield [f for a in arrays for f in forms(a)], [*lists, Fixed(dtype, (2, 3))]
        yield [f for a in arrays for f in (a[0], a[0, ...], a[:1])], [*lists, Fixed(dtype)]
        yield [[], (), range(0), None, arrays[0][:0]], lists
    yield [True, Label.CAT, -(2**63), range(1), [[5]]], [Fixed("int64"), Ragged("int64")]
    huge = [[2**64, 0.5], [np.array(np.inf, "f4")] * 2, [True, np.nan]]
    yield huge, [Fixed("float32", (2,)), Ragged("float32")]
    shapes = [(24,), (2, 3, 4), (6, 4), (1, 6, 4)]
    yield [np.arange(24).reshape(s) for s in shapes], [Fixed("int64", s) for s in shapes]
    texts = ["é\0", Text("abc"), np.str_("abc"), b"ab\0", Blob(b"abc"), bytearray(b"abc")]
    texts += [memoryview(b"aabbcc")[::2], np.bytes_(b"abc")]
    texts += [*([text] for text in texts), np.array("abc"), np.array([b"abc"], object)]
    yield texts, [Fixed("bytes"), Ragged("bytes"), Raw("uint8", (3,))]
    yield [[bytearray(b"a"), "b"], (b"\xff", "é"), [Blob(b"a")] * 2], [Fixed("bytes", (2,))]


def grid():
    for number, (values, specs) in enumerate(values_and_specs()):
        for spec in [None, *specs]:

            def plain(write, values=values):
                for value in values:
                    write({"a": value})

            def in_steps(write, values=values):
                for value in values:
                    write({}, {"a": [value, value]})
                    write({}, {"a": iter([value])})

            yield f"group {number} under {spec}", plain, spec and {"a": spec}
            yield f"steps {number} under {spec}", in_steps, spec and {"a": FeatureList(spec)}


def shared_buffers(write):
    for buffer in (np.zeros(2, np.int64), [0, 0]):
        write({"a": buffer}, {"s": refilled(buffer), "t": refilled(buffer)})
        write({"a": buffer}, {"s": [buffer], "t": refilled(buffer)})
    write(Lookup())
    write({}, Lookup())


def changed_afterwards(write):
    array, string = np.zeros(2, np.int64), bytearray(300_000)
    for number in range(3):
        array[:] = string[-1] = number
        write({"a": array, "string": string})
        write(memoryview(string))


def mappings(write):
    for kind in (collections.OrderedDict, collections.UserDict, types.MappingProxyType, Doubled):
        write(kind({"a": [1, 2]}), kind({"s": collections.deque([[3, 4]])}))
    write(dict.fromkeys(["", "é\0", Text("a"), np.str_("b"), "a_length", "valid"], (1, 2)))


def after_refusals(write):
    for bad in ({"a": [1, 2], "new": object()}, {"new": 2**63}, {1: 1}, "text"):
        write({"a": [3, 4]})
        write(bad)
    write({"a": [1, 2]}, {"s": [[1, 2], {}]})


def whole_records(write):
    for record in (b"", bytearray(b"ab"), Message(), {}, {"a": [1, 2]}):
        write(record)


def mixtures():
    """Short runs of values whose kind stays the same, for the features that are inferred."""
    rng = random.Random(0)
    pool = [1, None, [], [1], [1, 2], [[1, 2]], np.array(1), np.int8(1), np.int8([1])]
    pool += [np.int8([1, 2]), np.uint16([1, 2]), np.ones((2, 1), int), np.array([True])]
    for number in range(20):
        values = rng.choices(rng.sample(pool, 2), k=3)

        def mixed(write, values=values):
            for value in values:
                write({"a": value}, {"s": [value, values[0]]})

        yield f"mixture {number}", mixed, None


def cases():
    yield from grid()
    yield from mixtures()
    declared = [None, {"t": FeatureList(PAIR)}, {"a": PAIR, "s": FeatureList(PAIR)}]
    for program in (shared_buffers, changed_afterwards, mappings, after_refusals, whole_records):
        for features in declared:
            yield f"{program.__name__} under {features}", program, features


def stored(folder):
    """For each case: the calls that were refused, the records, the features and the files."""
    return {
        name: _stored(os.path.join(folder, str(number)), program, features)
        for number, (name, program, features) in enumerate(cases())
    }


def _stored(folder, program, features):
    refused = []

    def write(*arguments):
        try:
            writer.write(*arguments)
            refused.append(False)
        except (TypeError, ValueError):
            refused.append(True)

    path = os.path.join(folder, "out.tfrecord")
    with prefetchd.Writer(path, shard_bytes="1MB", features=features) as writer:
        program(write)
        program(write)  # the C takes only values like those that it has seen
    records = list(prefetchd.read_records(writer.paths))
    if not features and program not in (changed_afterwards, whole_records):
        with prefetchd.Loader(writer.paths, 1) as loader:
            features = loader.features
    return refused, records, repr(features), sorted(os.listdir(folder))
