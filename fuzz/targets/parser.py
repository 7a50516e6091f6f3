"""The C parser against protobuf: the same batches, faults and inferred features.

An input is a byte that picks the features, a byte of flags, and payloads between separators.
"""

import contextlib
import functools

from prefetchd import FeatureList, Fixed, Padded, Ragged, Raw, SerializedTensor
from prefetchd.codec import framing
from prefetchd.codec.arrays import BufferPool
from prefetchd.codec.decoder import Decoder
from prefetchd.codec.records import Block, Origin, Records
from prefetchd.codec.summary import Summary
from prefetchd.storage.filesystems.local import LOCAL, Descriptor
from tests.support import comparable, framed, in_block, on_path

from .. import is_sampled
from ..scratch import put, scratch
from ..wire import Builder

SEPARATOR = b"\xfe\xfd\xfc"
SPARE_BYTES, FROM_FILE, INFER = 1, 2, 4
_POOL = BufferPool()

MENU = [
    {"a": Fixed("int64", default=7), "b": Fixed("float32", default=2), "c": Fixed("int64")},
    {dtype: Fixed(dtype, default=1) for dtype in ("int8", "uint16", "int32", "uint64")},
    {"k" * 8 + middle + "k" * 8: Fixed("int64", default=0) for middle in ("", "a", "b", "c" * 93)},
    {"": Fixed("int64", default=3), "a": Fixed("int64", 70), "b": Fixed("float32", (2, 2), 0)},
    {"a": Fixed("uint8", 40, default=1), "b": Fixed("int32", 9, default=1)},
    {"a": Ragged("int64"), "b": Ragged("float32"), "c": Ragged("bytes")},
    {"a": Padded("int16", [4, 33], -1, truncate=True), "b": Padded("float16"), "c": Fixed("bytes")},
    {"a": Raw("uint16", 3), "b": SerializedTensor("int32", 2)},
    {"n": Fixed("int64", default=0), "a": Raw("uint8", 2100), "z": Fixed("float32", default=0)},
    {
        "a": Ragged("uint32"),
        "s": FeatureList(Ragged("int64"), allow_missing=True),
        "t": FeatureList(Fixed("bytes", default=b"")),
    },
    {"a": Fixed("int16", (None, 2)), "b": Fixed("bool", 2), "c": Ragged("uint64", wrap=True)},
    {"a": Raw("uint16", ("h", None, "w")), "b": SerializedTensor("int32", None)},
    {"a": Raw("uint8", "shape", compression="zlib"), "b": Raw("int8", 40, compression="zlib")},
    {
        "a": FeatureList(Fixed("int64", 3)),
        "b": FeatureList(Fixed("float32", 2), steps=2, stride=2, start="random"),
        "c": FeatureList(Fixed("bytes", 2), steps=1, start="center"),
    },
    {"a": FeatureList(Raw("uint8", "shape")), "b": FeatureList(SerializedTensor("int8"), steps=2)},
]


def seeds(rng):
    for number, features in enumerate(MENU):
        for flags in (SPARE_BYTES, 0, SPARE_BYTES | FROM_FILE, SPARE_BYTES | INFER):
            for oddness in (0, 0.01, 0.05):
                payloads = [Builder(rng, oddness).example(features) for _ in range(3)]
                yield bytes([number, flags]) + SEPARATOR.join(payloads)


def check(data):
    if len(data) < 2:
        return
    number, flags, payloads = data[0] % len(MENU), data[1], data[2:].split(SEPARATOR, 4)
    records = in_block(payloads, 200 * (flags & SPARE_BYTES))
    # What the C declines goes to protobuf on both paths, so a sample of it is enough.
    if not is_sampled(data, 64) and _is_declined(number, records):
        return
    expected = _outcome("portable", number, records, flags)
    assert _outcome("native", number, records, flags) == expected
    if flags & FROM_FILE and _decoder("native", number).is_direct:
        with _left_in_file(payloads) as unread:
            assert _outcome("native", number, unread, 0)[:2] == expected[:2]


@functools.cache
def _decoder(kind, number):
    with on_path(kind):
        return Decoder(MENU[number])


class _FastRouteOnly(Decoder):
    def _decode_carefully(self, *_):
        return None


@functools.cache
def _fast_decoder(number):
    with on_path("native"):
        return _FastRouteOnly(MENU[number])


def _is_declined(number, records):
    return next(_fast_decoder(number).decode(records, [len(records)], _POOL)) is None


def _outcome(kind, number, records, flags):
    with on_path(kind):
        batch, faults = next(_decoder(kind, number).decode(records, [len(records)], _POOL))
        summary = Summary()
        others = len(summary.add_records(records)) if flags & INFER else 0
    return comparable(batch), list(map(str, faults)), others, summary.tallies


@contextlib.contextmanager
def _left_in_file(payloads):
    content = framed(*payloads)
    file = LOCAL.file(str(put(scratch("parser") / "records", content)))
    refs, _ = framing.scan(memoryview(content))

    class Unread(Descriptor):
        def _read_record(self, origin, size):
            return super()._read_record(origin._replace(offset=refs[origin.record, 1] - 12), size)

    with contextlib.closing(Unread(file)) as unread:
        block = Block(memoryview(b""), lambda row, _: Origin("f", row, None), unread=unread)
        yield Records([block], refs)
