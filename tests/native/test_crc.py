import random

import crc32c
import numpy as np
import pytest

from prefetchd.native import ext

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", 0),
        (b"123456789", 0xE3069283),
        # RFC 3720, B.4
        (bytes(32), 0x8A9136AA),
        (b"\xff" * 32, 0x62A8AB43),
        (bytes(range(32)), 0x46DD794E),
        (bytes(range(31, -1, -1)), 0x113FDB5C),
    ],
)
def test_published_vectors(data, expected):
    assert ext.crc32c(data) == expected


def test_every_size_and_start_agrees_with_another_library():
    rng = random.Random(0)
    data = np.frombuffer(rng.randbytes(300_000), np.uint8)
    for size in [*range(4000), *range(4000, 32_000, 61), 14336, 28672, 299_000]:
        chunk, start = data[size % 8 :][:size].copy(), rng.getrandbits(32)
        assert ext.crc32c(chunk, start) == crc32c.crc32c(chunk, start), size
