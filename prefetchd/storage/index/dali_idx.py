"""DALI's `.idx` files, which list the offsets of a file's records."""

from collections.abc import Iterator

import numpy as np

from ...codec import framing
from ...codec.arrays import Array
from ..filesystems.base import File
from .index_file import BadIndex

_PROBES = 8
_CHUNK_BYTES = 4 << 20


def idx_names(basename: str) -> list[str]:
    stem = basename.rpartition(".")[0]
    return [f"{basename}.idx", f"{stem}.idx"] if stem else [f"{basename}.idx"]


def idx_text(offsets: Array) -> Iterator[bytes]:
    for at in range(0, len(offsets) - 1, 1 << 16):
        chunk = offsets[at : at + (1 << 16) + 1]
        lines = zip(chunk[:-1].tolist(), np.diff(chunk).tolist(), strict=True)
        yield "".join(f"{offset} {size}\n" for offset, size in lines).encode()


def read_idx(idx: File, data: File) -> Array:
    """The offsets, if they fit `data`. Nothing else ties an `.idx` to its file."""
    # The shortest record is 16 bytes, and no line is longer than 48.
    if idx.size > 3 * data.size + 64:
        raise BadIndex("it is too long for its file")
    numbers, rest = [np.empty(0, np.int64)], b""
    for at in range(0, idx.size, _CHUNK_BYTES):
        text, rest = rest + idx.read(at, _CHUNK_BYTES), b""
        if at + _CHUNK_BYTES < idx.size:
            text, _, rest = text.rpartition(b"\n")
        text = text.removeprefix(b"\xef\xbb\xbf")
        if text.translate(None, b"0123456789 \t\r\n") or len(rest) > 64:
            raise BadIndex("it is not lines of `offset size`")
        if text.strip():
            numbers.append(np.fromstring(text, np.int64, sep=" "))
    flat = np.concatenate(numbers)
    starts, sizes = flat[::2], flat[1::2]
    offsets = np.append(starts, data.size)
    if len(starts) != len(sizes) or offsets[0] != 0 or (np.diff(offsets) != sizes).any():
        raise BadIndex("its records do not add up to the file")
    if (sizes < framing.FRAME_BYTES).any():
        raise BadIndex("it lists a record that is too short")
    if not starts_agree(data, offsets):
        raise BadIndex("it describes another file")
    return offsets


def starts_agree(data: File, offsets: Array) -> bool:
    """Whether a plain file's records are at these offsets, by a few of its headers."""
    held = int(np.searchsorted(offsets[:-1], data.size - framing.HEADER_BYTES, "right"))
    rows = np.unique(np.linspace(0, held - 1, min(_PROBES, held)).astype(int)).tolist()
    lengths = [framing.checked_length(data.read(int(offsets[row]), 12)) for row in rows]
    sizes = [offsets[row + 1] - offsets[row] - framing.FRAME_BYTES for row in rows]
    # One header may be the file's own damage, but a sound one never disagrees with its index.
    return lengths.count(None) <= (len(rows) > 2) and all(
        length in (None, size) for length, size in zip(lengths, sizes, strict=True)
    )
