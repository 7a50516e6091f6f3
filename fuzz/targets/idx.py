"""DALI's `.idx`."""

import numpy as np

from prefetchd.storage.index.dali_idx import idx_text
from tests.support import offsets_of

from ..beside import NAME, PAYLOADS, check_beside


def seeds(rng):
    offsets = np.array(offsets_of(PAYLOADS))
    text = b"".join(idx_text(offsets))
    yield from (text, b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), b"")
    for row in range(1, len(PAYLOADS)):
        yield b"".join(idx_text(np.delete(offsets, row)))
        yield b"".join(idx_text(np.insert(offsets, row, offsets[row] - 16)))


def check(data):
    check_beside("idx", f"{NAME}.idx", data)
