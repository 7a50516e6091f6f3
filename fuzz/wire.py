"""Random Examples, in the usual wire layout and in every other that protobuf allows."""

import math
import struct

from prefetchd import FeatureList, Fixed, Ragged, Raw, SerializedTensor
from prefetchd.codec.tensors import usual_prefix
from tests.support import varint

BYTES, FLOAT, INT = 1, 2, 3


class Builder:
    """`oddness` is the chance of each departure from the usual layout, or from the spec."""

    def __init__(self, rng, oddness):
        self._rng = rng
        self._oddness = oddness

    def example(self, features):
        keys = [(spec.key or name, spec) for name, spec in features.items()]
        keys += [(key, Ragged(dtype)) for key, dtype in (("u", "int64"), ("ü", "bytes"))]
        keys = [pair for pair in keys for _ in range(1 if not self._odd() else self._up_to(2))]
        if self._odd():
            self._rng.shuffle(keys)
        message = b""
        for number in (1, 2):
            wanted = [pair for pair in keys if isinstance(pair[1], FeatureList) == (number == 2)]
            entries = [self._entry(key.encode(), spec) for key, spec in wanted]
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

    def _entry(self, key, spec):
        if isinstance(spec, FeatureList):
            steps = (self._feature(spec.spec) for _ in range(self._up_to(3)))
            value = b"".join(self._field(1, step) for step in steps)
        else:
            value = self._feature(spec)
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
            prefix = usual_prefix(spec.dtype, spec.shape) * isinstance(spec, SerializedTensor)
            size = math.prod(spec.shape) * _bits(spec.dtype) // 8 + self._odd()
            return self._field(BYTES, self._field(1, prefix + rng.randbytes(size)))
        count = math.prod(spec.shape) if isinstance(spec, Fixed) else rng.choice([0, 1, 3, 20, 70])
        count += self._odd()
        if spec.dtype == "bytes":
            values = (rng.randbytes(self._up_to(12)) for _ in range(min(count, 5)))
            return self._field(BYTES, b"".join(self._field(1, value) for value in values))
        if spec.dtype.startswith("float"):
            values = [struct.pack("<f", rng.uniform(-9, 9)) for _ in range(count)]
            values = [rng.randbytes(4) if self._odd() else value for value in values]
            return self._field(FLOAT, self._list(values, b"\x0d"))
        bits = 64 if self._odd() else min(_bits(spec.dtype) - 1, rng.choice([7, 21, 28, 63]))
        signs = [1] if spec.dtype[0] == "u" else rng.choice([[1], [1], [1] * 9 + [-1]])
        numbers = [rng.getrandbits(self._up_to(bits)) * rng.choice(signs) for _ in range(count)]
        least_bytes = self._up_to(10) if self._odd() else 1
        return self._field(INT, self._list([varint(n, least_bytes) for n in numbers], b"\x08"))

    def _list(self, values, unpacked_tag):
        if not self._odd():
            return self._field(1, b"".join(values)) if values else b""
        chunks = ([unpacked_tag + value, self._field(1, value)] for value in values)
        return b"".join(self._rng.choice(forms) for forms in chunks)


def _bits(dtype):
    return int("".join(filter(str.isdigit, dtype)))
