"""The encoder. An input is a recipe for some batches, which every route must store alike."""

import collections
import os
import struct
from unittest import mock

import numpy as np

from prefetchd.codec import encoding, framing
from prefetchd.codec.example import BYTES, StoredName
from prefetchd.codec.summary import Summary

INTS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4", ">u8"]
FLOATS = ["f2", "f4", "f8", ">f4", ">f8", "g"]
STRINGS = ["S3", "U2", "O", *["T"] * hasattr(np.dtypes, "StringDType")]
KEYS = ["a", "", "é", "k" * 22, "k" * 23, "k" * 26, "k" * 86, "k" * 87, "k" * 130]
EDGES = [0.0, -0.0, float("inf"), 3.4028234663852886e38, 3.4028235e38, 1e-46, 2.0**63]
ODD = [
    1e39,
    2**63,
    -(2**63) - 1,
    "\ud800",
    1j,
    {},
    [1, "a"],
    ["a", None],
    [[1], [2, 3]],
    [[1, 2], [3, 4]],
    range(3),
    [np.uint64(1), np.int64(2)],
    np.timedelta64(1, "s"),
    np.datetime64(1, "s"),
    np.zeros(1, "M8[s]"),
    np.array([1, 2.5], object),
    np.zeros((1,) * 9),
    np.array("text"),
    np.array(7, "i2"),
]


class Recipe:
    """Makes choices from bytes, and goes round when they run out."""

    def __init__(self, data):
        self._data, self._at = data or b"\0", 0

    def take(self, count):
        start, self._at = self._at % len(self._data), self._at + count
        return (self._data * (2 + count // len(self._data)))[start : start + count]

    def below(self, limit):
        return self.take(1)[0] % limit

    def pick(self, items):
        return items[self.below(len(items))]

    def int(self):
        return int.from_bytes(self.take(8), "little", signed=True) >> self.below(64)

    def float(self):
        return self.pick([struct.unpack("<f", self.take(4))[0] * 0.999, self.pick(EDGES)])

    def length(self):
        return self.pick([0, 1, 1, 2, 3, 5, 33, 130])

    def string(self):
        data = self.take(self.pick([0, 1, 3, 120, 127, 128, 16_370]))
        return self.pick([data, data, data.decode(errors="surrogateescape"), bytearray(data)])

    def array(self, dtype, shape):
        dtype, count = np.dtype(dtype), 2 * int(np.prod(shape))
        if dtype.kind in "SUTO":
            flat = np.array([self.pick(["", "a", "a\0b", "xyz"]) for _ in range(count)], dtype)
        elif dtype.kind == "f":
            with np.errstate(all="ignore"):
                flat = np.frombuffer(self.take(4 * count), "f4").astype(dtype)
                flat *= 1 if self.below(16) else 1000
        else:
            wide = np.frombuffer(self.take(8 * count), "i8") >> self.below(64)
            flat = (wide if self.below(16) == 0 or dtype.kind != "u" else abs(wide)).astype(dtype)
        plain = flat[: count // 2].reshape(shape)
        return self.pick([plain, plain, flat[::-2].reshape(shape), plain.copy("F")])

    def maker(self):
        """Gives values of one sort."""
        dtype, shape = self.pick(INTS + FLOATS + STRINGS), self.pick([(), (), (2,), (0,)])
        return self.pick(
            [
                self.int,
                self.float,
                self.string,
                lambda: self.array(dtype, (1,))[0],
                lambda: self.array(dtype, (self.length(), *shape)),
                lambda: self.array(dtype, (2, *shape)),
                lambda: [self.int() for _ in range(self.length())],
                lambda: tuple(self.pick([self.int, self.float])() for _ in range(self.below(4))),
                lambda: [self.string() for _ in range(self.below(3))],
                lambda: list(self.array(dtype, (self.below(4),))),
            ]
        )

    def objects(self, count):
        usual, other = self.maker(), self.maker()
        rare = [lambda: None, lambda: None, list, other, lambda: self.pick(ODD)]
        return [(usual if self.below(6) else self.pick(rare))() for _ in range(count)]

    def edges(self, count):
        return np.cumsum([0, *(self.pick([0, 1, 2, 15]) for _ in range(count))])

    def column(self, name, rows):
        """A column, and what `write` would be given for each of its rows."""
        if self.below(3) == 0:
            values = self.objects(rows)
            if name.in_lists:
                values = [self.objects(self.below(4)) for _ in values]
            return encoding.column_of(name.key, values)._replace(name=name), values
        steps = self.edges(rows) if name.in_lists else None
        cells = rows if steps is None else steps[-1]
        offsets = self.edges(cells) if self.below(3) == 0 else None
        shape = cells if offsets is None else offsets[-1], *self.pick([(), (), (), (3,), (2, 0)])
        array = self.array(self.pick(INTS + FLOATS + STRINGS), shape)
        column = encoding.column_of(name.key, array, offsets)._replace(name=name, steps=steps)
        is_raw = column.kind != encoding.OBJECTS and array.dtype != "g" and not self.below(5)
        if offsets is not None:
            values = cut(array, offsets)
        else:
            values = cut(array, range(cells + 1)) if is_raw else list(array)
        if is_raw:
            column, values = column._replace(kind=BYTES), [value.tobytes() for value in values]
        if steps is not None:
            return column, cut(values, steps)
        if column.kind != encoding.OBJECTS and not self.below(4):
            column = column._replace(missing=np.frombuffer(self.take(rows), "u1") % 3 == 0)
            # As `InputColumn` asks, what stands in for a missing value could itself be stored.
            array[np.repeat(column.missing, 1 if offsets is None else np.diff(offsets))] = 1
            values = [None if gone else v for gone, v in zip(column.missing, values, strict=True)]
        return column, values


def cut(values, edges):
    return [values[start:stop] for start, stop in zip(edges[:-1], edges[1:], strict=True)]


def seeds(rng):
    return (rng.randbytes(rng.choice([40, 400, 2000])) for _ in range(40))


def by_rows(records):
    """The framed records, the first record in which each key changed its kind, and the summary."""
    summary, framed, changes = Summary(), [], {}
    for number, (features, lists) in enumerate(records):
        try:
            record, changed = summary.frame_and_add(features, lists)
        except (TypeError, ValueError) as error:
            framed.append(repr(error))
        else:
            framed.append(record)
            changes = dict.fromkeys(changed, number) | changes
    return framed, changes, comparable(summary)


def by_batches(batches, chunk_bytes):
    summary, framed, changes = Summary(), [], {}
    for columns in batches:
        try:
            batch = encoding.CheckedBatch(columns, summary.string_keys)
        except (TypeError, ValueError) as error:
            return repr(error)
        for data, offsets in encoding.framed_chunks(batch, chunk_bytes):
            assert len(data) == offsets[-1] and (len(data) <= chunk_bytes or len(offsets) == 2)
            framed += map(bytes, cut(data, offsets))
        changes = dict(summary.add_batch(batch)) | changes
    return framed, changes, comparable(summary)


def comparable(summary):
    tallies = {
        name: vars(tally) | {"shapes": tally.shapes if len(tally.shapes) < 2 else "several"}
        for name, tally in summary.tallies.items()
    }
    return summary.records, tallies, summary.features(), summary.string_keys


def has_nan_before_strings(records):
    """Only a batch can see that such a NaN is a missing string."""
    kinds = collections.defaultdict(list)
    for features, _ in records:
        for key, value in features.items():
            is_nan = isinstance(value, float | np.floating) and value != value
            kinds[key].append("nan" if is_nan else encoding.encode_value(value).kind)
    return any(BYTES in seen and "nan" in seen[: seen.index(BYTES)] for seen in kinds.values())


def check(data):
    recipe, batches, records = Recipe(data), [], []
    names = [StoredName(recipe.pick(KEYS)) for _ in range(1 + recipe.below(3))]
    names = list(dict.fromkeys(names)) + [StoredName("steps", True)] * (recipe.below(3) == 0)
    for _ in range(1 + recipe.below(2)):
        rows = recipe.pick([0, 1, 4, 9])
        made = [recipe.column(name, rows) for name in names]
        batches.append([column for column, _ in made])
        for row in range(rows):
            records.append(({}, {}))
            for column, values in made:
                records[-1][column.name.in_lists][column.name.key] = values[row]
    chunk_bytes, results = recipe.pick([1, 700, 1 << 20]), []
    for switch in "01":
        with mock.patch.dict(os.environ, PREFETCHD_NATIVE=switch), np.errstate(invalid="ignore"):
            # The C takes only what it has met before, so the rows go round again.
            results.append((by_batches(batches, chunk_bytes), by_rows(records * 2)))
    assert results[0] == results[1]
    with np.errstate(invalid="ignore"):
        batched, single = results[1][0], by_rows(records)
        assert isinstance(batched, str) == any(isinstance(record, str) for record in single[0])
        if not isinstance(batched, str) and not has_nan_before_strings(records):
            assert batched == single
            assert len(framing.scan(memoryview(b"".join(single[0])))[0]) == len(records)
