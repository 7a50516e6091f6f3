"""Small generated fixtures. Their framing and wire format share no code with prefetchd."""

import contextlib
import os
import struct
import time
import zlib
from pathlib import Path
from unittest import mock

import crc32c
import numpy as np

from prefetchd import DataError, Writer, native
from prefetchd.codec.arrays import BufferPool, holds_arrays
from prefetchd.codec.decoder import Decoder
from prefetchd.codec.records import Origin, Records
from prefetchd.storage.sources.tfrecords import TFRecords
from prefetchd.storage.tfrecord.discovery import resolve
from prefetchd.storage.tfrecord.reader import ReadOptions, ShardSpan, SpanReader

COMPRESSIONS = (None, "gzip", "zlib")


def masked_crc(data):
    crc = crc32c.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def framed(*payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def offsets_of(payloads):
    """Where each record starts, and where the last one ends."""
    return np.cumsum([0, *(len(payload) + 16 for payload in payloads)]).tolist()


def packed(data, compression):
    if compression is None:
        return data
    return zlib.compress(data, wbits={"gzip": 31, "zlib": 15}[compression])


def flipped(data, at, bits=1):
    changed = bytearray(data)
    changed[at] ^= bits
    return bytes(changed)


def write_file(path, payloads, compression=None):
    """A TFRecord file as another tool would write it, with no metadata."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(packed(framed(*payloads), compression))
    return path


def write(path, records, **options):
    """Through a Writer, which it returns closed."""
    with Writer(path, **options) as writer:
        for record in records:
            writer.write(record)
    return writer


def varint(value, least_bytes=1):
    value %= 2**64
    digits = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    digits += [0] * (least_bytes - len(digits))
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def ints(*values):
    return field(3, field(1, b"".join(map(varint, values))) if values else b"")


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)) if values else b"")


def strings(*values):
    return field(1, b"".join(field(1, value) for value in values))


def steps(*features):
    return b"".join(field(1, feature) for feature in features)


def example(lists=None, /, **features):
    """An Example of `ints`, `floats` and `strings`, or with `steps` in `lists` a sequence."""

    def entries(named):
        return b"".join(field(1, field(1, k.encode()) + field(2, v)) for k, v in named.items())

    return field(1, entries(features)) + (field(2, entries(lists)) if lists else b"")


def numbered(count, first=0):
    """Examples of differing sizes, whose `id` counts up."""
    numbers = range(first, first + count)
    return [example(id=ints(n), text=strings(b"x" * (n * 7 % 23))) for n in numbers]


def on_path(kind):
    """A context in which prefetchd takes the "native" or the "portable" path."""
    return environment(PREFETCHD_NATIVE=str(int(kind == "native")))


@contextlib.contextmanager
def environment(**values):
    # Far quicker than `mock.patch.dict`, which copies every variable.
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def in_block(payloads, spare_bytes=200):
    """Records in a block of its own allocation. The C's quickest route needs bytes to spare."""
    records = Records.of([*payloads, bytes(spare_bytes)], lambda row, _: Origin("f", row, None))
    records.blocks[0].data = np.array(records.blocks[0].data).data
    return records[:-1]


def decode(payloads, features, **options):
    """The batch, and the faults of the records that are left out of it."""
    records = in_block(payloads)
    return next(Decoder(features, **options).decode(records, [len(records)], BufferPool()))


def comparable(batch):
    """A batch as plain values that are equal only if every bit is."""

    def values(a):
        if holds_arrays(a):
            return comparable(dict(enumerate(a.flat)))
        return a.tolist() if a.dtype.hasobject else a.tobytes()

    return [(name, a.dtype.str, a.shape, values(a)) for name, a in batch.items()]


def open_files(source, compression="auto"):
    return TFRecords(resolve(source), compression)


def unpacked(records):
    """Each record's bytes, or its fault."""
    records = records.in_memory()
    faults = records.faults()
    return [faults.get(row) or next(records[[row]].payloads()) for row in range(len(records))]


def read_span(span, **options):
    """Each record's bytes or fault, and the error that stopped the reading, if one did."""
    found = []
    try:
        for records in SpanReader(span, ReadOptions(**options)):
            found += unpacked(records)
    except DataError as error:
        return found, error
    return found, None


def read_past_damage(path, **options):
    return read_span(ShardSpan(open_files(path).shards[0]), **options)


def picked(dataset, numbers):
    dataset.prepare_numbers()
    return unpacked(dataset.read_numbers(np.array(numbers, np.int64), BufferPool()))


@contextlib.contextmanager
def failing(name, number, after=0):
    """Makes `os.<name>` fail with this errno, once it has worked `after` times."""
    real, calls = getattr(os, name), []

    def call(*args, **kwargs):
        calls.append(args)
        if len(calls) > after:
            raise OSError(number, os.strerror(number))
        return real(*args, **kwargs)

    with mock.patch.object(os, name, call), reads_in_python():
        yield


def reads_in_python():
    """A context in which the C's block reads find nothing, as when they fail."""
    return mock.patch.object(native.ext, "read_block", lambda *_: (b"", 0))


def before_each_read(monkeypatch, function):
    """Of a block of a local file, in the C or in Python."""
    for module, name in ((os, "preadv"), (native.ext, "read_block")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, real=real: (function(), real(*args))[1])


def eventually(condition, seconds=30):
    """The condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)
    return result
