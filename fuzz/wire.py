"""Random Examples, in the usual wire layout and in every other that protobuf allows."""

import math
import struct
import zlib

from prefetchd import FeatureList, Fixed, Ragged, Raw, SerializedTensor
from prefetchd.codec.example import BYTES, FLOAT, INT
from prefetchd.codec.tensors import usual_prefix
from tests.support import varint

_ODD_SIZES = [-1, 0, 2**31, 2**62, -(2**63)]


class Builder:
    """`oddness` is the chance of each departure from the usual layout, or from the spec."""

    def __init__(self, rng, oddness):
        self._rng = rng
        self._oddness = oddness
        self._axes = {}

    def example(self, features):
        keys = [(spec.key or name, spec) for name, spec in features.items()]
        keys += [(key, Ragged(dtype)) for key, dtype in (("u", "int64"), ("ü", "bytes"))]
        keys = [pair for pair in keys for _ in range(1 if not self._odd() else self._up_to(2))]
        if self._odd():
            self._rng.shuffle(keys)
        self._axes = {}
        maps = {1: [], 2: []}
        for key, spec in keys:
            number, value = self._value(spec)
            maps[number].append(self._entry(key.encode(), value))
        for key, sizes in self._axes.items():
            stated = [self._rng.choice(_ODD_SIZES) if self._odd() else size for size in sizes]
            value = self._field(INT, self._list(list(map(varint, stated)), b"\x08"))
            maps[1].append(self._entry(key.encode(), value))
        message = b""
        for number, entries in maps.items():
            cut = self._up_to(len(entries)) if self._odd() else 0
            for part in filter(None, (entries[:cut], entries[cut:])):
                message += self._field(number, b"".join(part))
        return message

    def _odd(self):
        return self._rng.random() < self._oddness

    def _up_to(self, most):
        return self._rng.randint(0, most)

    def _field(self, number, content):
        length = varint(len(content), self._up_to(5) if self._odd() else 1)
        unknown = self._rng.choice([b"\x28\x01", b"\x2a\x01x", b"\x2b\x2c"]) if self._odd() else b""
        return bytes([number << 3 | 2]) + length + content + unknown

    def _value(self, spec):
        """The field that it goes in, 1 for features or 2 for feature lists, and its message."""
        if not isinstance(spec, FeatureList):
            return 1, self._feature(spec)
        step, count = spec.spec, self._up_to(3 if spec.steps is None else 6)
        if spec.allow_missing or getattr(step, "default", None) is not None or self._up_to(1):
            return 2, b"".join(self._field(1, self._feature(step)) for _ in range(count))
        if isinstance(step, Fixed):
            return 1, self._feature(Fixed(step.dtype, count * math.prod(step.shape)))
        strings = (self._field(1, self._string(step)) for _ in range(count))
        return 1, self._field(BYTES, b"".join(strings))

    def _shape(self, shape):
        """With sizes for the open axes. Those that have a key are noted under it."""
        axes = shape if isinstance(shape, tuple) else (None, None)
        sizes = tuple(axis if isinstance(axis, int) else self._up_to(3) for axis in axes)
        keys = [shape] * len(sizes) if isinstance(shape, str) else axes
        for key, size in zip(keys, sizes, strict=True):
            if isinstance(key, str):
                self._axes.setdefault(key, []).append(size)
        return sizes

    def _string(self, spec):
        shape = self._shape(spec.shape)
        data = self._rng.randbytes(math.prod(shape) * _bits(spec.dtype) // 8 + self._odd())
        if isinstance(spec, SerializedTensor):
            return usual_prefix(spec.dtype, shape) + data
        return zlib.compress(data) if spec.compression else data

    def _entry(self, key, value):
        parts = [self._field(1, key), self._field(2, value)]
        if self._odd():
            parts = self._rng.choices(parts, k=self._up_to(3))
        return self._field(1, b"".join(parts))

    def _feature(self, spec):
        rng = self._rng
        if self._odd():
            other = Ragged(rng.choice(["int64", "float32", "bytes"]))
            return rng.choice([b"", self._feature(other), self._feature(spec) * 2])
        if isinstance(spec, Raw | SerializedTensor):
            return self._field(BYTES, self._field(1, self._string(spec)))
        is_fixed = isinstance(spec, Fixed)
        count = math.prod(self._shape(spec.shape)) if is_fixed else rng.choice([0, 1, 3, 20, 70])
        count += self._odd()
        if spec.dtype == "bytes":
            values = (
                rng.randbytes(self._up_to(12)) for _ in range(count if is_fixed else min(count, 5))
            )
            return self._field(BYTES, b"".join(self._field(1, value) for value in values))
        if spec.dtype.startswith("float"):
            values = [struct.pack("<f", rng.uniform(-9, 9)) for _ in range(count)]
            values = [rng.randbytes(4) if self._odd() else value for value in values]
            return self._field(FLOAT, self._list(values, b"\x0d"))
        bits = 64 if self._odd() else min(_bits(spec.dtype) - 1, rng.choice([7, 21, 28, 63]))
        signs = (
            [1]
            if spec.dtype[0] in "ub" and not spec.wrap
            else rng.choice([[1], [1], [1] * 9 + [-1]])
        )
        numbers = [rng.getrandbits(self._up_to(bits)) * rng.choice(signs) for _ in range(count)]
        least_bytes = self._up_to(10) if self._odd() else 1
        return self._field(INT, self._list([varint(n, least_bytes) for n in numbers], b"\x08"))

    def _list(self, values, unpacked_tag):
        if not self._odd():
            return self._field(1, b"".join(values)) if values else b""
        chunks = ([unpacked_tag + value, self._field(1, value)] for value in values)
        return b"".join(self._rng.choice(forms) for forms in chunks)


def _bits(dtype):
    return 2 if dtype == "bool" else int("".join(filter(str.isdigit, dtype)))
