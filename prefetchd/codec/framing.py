"""TFRecord framing: a length and its CRC, the payload and its CRC."""

import functools
import struct
import sys
from typing import Any

import numpy as np

from .. import native
from .arrays import Array

Bytes = bytes | bytearray | memoryview

HEADER_BYTES = 12
FRAME_BYTES = 16
MAX_RECORD_BYTES = 2**31 - 1

BAD_LENGTH = "the record is corrupt: its length fails its CRC"
BAD_PAYLOAD = "the record is corrupt: its payload fails its CRC"

_HEADER = struct.Struct("<QI")
_CRC = struct.Struct("<I")


def crc32c(data: Bytes, crc: int = 0) -> int:
    if native.enabled():
        return native.ext.crc32c(data, crc)
    import crc32c as portable

    return portable.crc32c(data, crc)


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: Bytes) -> int:
    return int(_masked(crc32c(data)))


def footer(crc: int) -> bytes:
    """What follows a payload that has this plain CRC."""
    return _CRC.pack(_masked(crc))


def header(length: int) -> bytes:
    return _HEADER.pack(length, masked_crc(length.to_bytes(8, "little")))


def check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"a record holds at most {MAX_RECORD_BYTES} bytes, not {size}")


def frame(payload: Bytes) -> bytes:
    check_size(len(payload))
    return b"".join((header(len(payload)), payload, _CRC.pack(masked_crc(payload))))


def checked_length(data: Bytes) -> int | None:
    """The length in the header that `data` starts with, if its CRC holds."""
    if len(data) < HEADER_BYTES:
        return None
    length: int
    length, crc = _HEADER.unpack_from(data)
    return length if masked_crc(data[:8]) == crc else None


def payload_is_sound(data: Bytes, length: int) -> bool:
    """Whether `data`, which starts at a header, holds a payload of `length` with a good CRC."""
    end = HEADER_BYTES + length
    return len(data) >= end + 4 and (masked_crc(data[HEADER_BYTES:end]),) == _CRC.unpack_from(
        data, end
    )


def mended_length(data: Bytes) -> int | None:
    """The length that a header's CRC vouches for, if only one byte of the length is damaged."""
    damaged = bytes(data[:HEADER_BYTES])
    for at in range(8):
        for value in range(256 if at < 4 else 1):
            length = checked_length(damaged[:at] + bytes([value]) + damaged[at + 1 :])
            if length is not None and length <= MAX_RECORD_BYTES:
                return length
    return None


def scan(data: memoryview, most: int = sys.maxsize) -> tuple[Array, int]:
    """The refs (see `Records`) of the sound records that `data` starts with, and their end."""
    if native.enabled():
        table, end = native.ext.scan(data, most)
        return np.frombuffer(table, np.int64).reshape(-1, 4), end
    refs: list[tuple[int, int, int, int]] = []
    end = 0
    while len(refs) < most:
        rest = data[end:]
        length = checked_length(rest)
        if length is None or length > MAX_RECORD_BYTES or not payload_is_sound(rest, length):
            break
        refs.append((0, end + HEADER_BYTES, length, len(refs)))
        end += length + FRAME_BYTES
    return np.array(refs, np.int64).reshape(-1, 4), end


def find_header(data: memoryview) -> int:
    """Where the first sound header of an allowed length is, or -1."""
    if native.enabled():
        return native.ext.find_header(data)
    places = len(data) - HEADER_BYTES + 1
    if places <= 0:
        return -1

    def words(at: int) -> Array:
        return np.ndarray(places, "<u4", data, at, (1,))

    likely = np.flatnonzero((words(0) <= MAX_RECORD_BYTES) & (words(4) == 0))
    lengths, table = words(0)[likely], _crcs_of_length_bytes()
    # A CRC is linear, but for the CRC of zeros, which cancels among an even number of terms.
    crcs = table[0, 0]
    for at in range(4):
        crcs = crcs ^ table[at][lengths >> 8 * at & 255]
    sound = likely[_masked(crcs.astype(np.int64)) == words(8)[likely]]
    return int(sound[0]) if len(sound) else -1


@functools.cache
def _crcs_of_length_bytes() -> Array:
    """For each of a length's low 4 bytes, the CRC of each length that has only that byte set."""
    lengths = ((value << 8 * at).to_bytes(8, "little") for at in range(4) for value in range(256))
    return np.array(list(map(crc32c, lengths)), np.uint32).reshape(4, 256)
