"""The C framing against the portable one, and reading past damage on both.

A fuzzer cannot guess a CRC, so an input is a recipe: a byte that picks the container and the
block size, then chunks between separators, each with a byte that says how to frame it.
"""

import contextlib
import os
import zlib

import crc32c
import numpy as np

from prefetchd.codec import framing
from prefetchd.native import ext
from prefetchd.storage.filesystems.local import LOCAL, Descriptor
from prefetchd.storage.index.catalog import Catalog
from prefetchd.storage.tfrecord.compression import WINDOW_BITS
from prefetchd.storage.tfrecord.reader import ShardSpan
from prefetchd.storage.tfrecord.shard import Shard
from tests.support import COMPRESSIONS, flipped, framed, header, on_path, packed, read_span

from .. import is_sampled
from ..scratch import put, scratch

SEPARATOR = b"\xfe\xfd"
_MOST_BYTES = 40_000


def _damaged(data, recipe):
    at = int.from_bytes(recipe[:2], "little") % len(data)
    return flipped(data, at, (recipe[2:3] or b"\x01")[0])


_FORMS = [
    framed,
    bytes,
    lambda chunk: _damaged(framed(chunk), chunk),
    lambda chunk: header(int.from_bytes(chunk[:8], "little")),
    lambda chunk: framed(chunk)[: -1 - sum(chunk[:1])],
    lambda chunk: framed((chunk * 40 * sum(chunk[:1]))[:_MOST_BYTES]),
    lambda chunk: _damaged(framed(framed(chunk, chunk)), chunk),
]


def seeds(rng):
    for mode in range(0, 256, 5):
        forms = rng.choices(range(len(_FORMS)), [6] + [1] * (len(_FORMS) - 1), k=rng.randint(1, 5))
        chunks = (bytes([form]) + rng.randbytes(rng.randrange(20)) for form in forms)
        yield bytes([mode]) + SEPARATOR.join(chunks)


def content_of(data):
    chunks = filter(None, data[1:].split(SEPARATOR, 6))
    return b"".join(_FORMS[chunk[0] % len(_FORMS)](chunk[1:]) for chunk in chunks)


def check(data):
    if not data:
        return
    content, mode = content_of(data), data[0]
    block = np.frombuffer(content, np.uint8).copy().data  # exactly as long, for ASan
    assert ext.crc32c(block, mode) == crc32c.crc32c(content, mode)
    found = []
    for kind in ("native", "portable"):
        with on_path(kind):
            refs, end = framing.scan(block, 1 + mode % 8)
            found.append((refs.tolist(), end, framing.find_header(block[end + 1 :])))
    assert found[0] == found[1]
    if is_sampled(data, 8):
        _check_single_reads(content, *found[0][:2])
    if is_sampled(data, 64):
        _check_reader(content, COMPRESSIONS[mode % 3], 16 + mode, data[-3:])


def _check_single_reads(content, refs, end):
    file = LOCAL.file(str(put(scratch("framing") / "records", content)))
    listed = np.empty((len(refs), 4), np.int64)
    with contextlib.closing(Descriptor(file)) as opened:
        assert ext.hop(opened.fd, 0, file.size, file.size, 0, listed) == (len(refs), end)
        assert listed.tolist() == refs
        ext.hop(opened.fd, end, file.size, file.size, 0, listed)
    # The sound records, and then all that is left as if it were one.
    extents = [(start - 12, size + 16) for _, start, size, _ in refs] + [(end, file.size - end)]
    picks = np.array([(0, start, size, start) for start, size in extents], np.int64)
    out = np.empty(file.size, np.uint8)
    failed = ext.gather(((os.fsencode(file.path), file.size, file.modified_ns),), picks, out)
    assert out.tobytes() == content
    assert failed == ([] if content[end:] == framed(content[end + 12 : -4]) else [len(refs)])


def _check_reader(content, compression, block_bytes, recipe):
    stored = packed(content, compression)
    is_spoilt = compression and sum(recipe) % 2
    if is_spoilt:
        stored = _damaged(stored, recipe)
    file = LOCAL.file(str(put(scratch("framing") / "records", stored)))
    outcomes, failures = [], 0
    for kind, size in (("native", block_bytes + len(content) // 20), ("portable", 1 << 16)):
        shard = Shard(file, "auto" if is_spoilt else compression, Catalog(), look=False)
        with on_path(kind):
            found, error = read_span(ShardSpan(shard), block_bytes=size)
        outcomes.append((list(map(repr, found)), error and error.record))
        failures += error is not None
        payloads = [item for item in found if isinstance(item, bytes)]
        # A spoilt stream can happen to mend a damaged record, before its own checksum fails.
        mended = _inflated(stored, compression) if is_spoilt and error else b""
        assert all(framed(payload) in content or framed(payload) in mended for payload in payloads)
        if error is None and len(payloads) == len(found):
            assert framed(*payloads) == content
    if is_spoilt and failures == 2 and _zlib_refuses_a_code(stored, compression):
        # isal inflates on past such a code, so the block size decides when the error comes.
        fewer, more = sorted((found for found, _ in outcomes), key=len)
        assert more[: len(fewer)] == fewer
    else:
        assert outcomes[0] == outcomes[1]


def _inflated(stored, compression):
    """As far as zlib gets."""
    inflater, parts = zlib.decompressobj(WINDOW_BITS[compression]), []
    with contextlib.suppress(zlib.error):
        for at in range(len(stored)):
            parts.append(inflater.decompress(stored[at : at + 1]))
    return b"".join(parts)


def _zlib_refuses_a_code(stored, compression):
    try:
        zlib.decompress(stored, WINDOW_BITS[compression])
    except zlib.error as error:
        return "invalid" in str(error)
    return False
