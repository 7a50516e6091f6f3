from typing import Any

# Anything with the buffer protocol, C-contiguous.
_Buffer = Any
# key, in feature lists, kind (0: cells), values a row, item bytes, signed, prefix, default row
_Field = tuple[bytes, bool, int, int, int, bool, bytes, bytes | None]

def select_cpu(plain: bool, /) -> str:
    """Use the CPU's special instructions, or none if `plain`. Names the CRC's implementation."""

def crc32c(data: _Buffer, crc: int = 0, /) -> int: ...
def scan(data: _Buffer, most: int, /) -> tuple[bytes, int]:
    """The refs of the leading sound records, and where they end."""

def find_header(data: _Buffer, /) -> int:
    """Where the first sound header is, or -1."""

def compile(fields: tuple[_Field, ...], closed: bool, /) -> object: ...
def parse(schema: object, blocks: list[_Buffer], refs: _Buffer, out: list[_Buffer], /) -> list[int]:
    """Fill a column or a cell table per field, and list the irregular rows.

    A block may be an open file, as (descriptor, size, mtime).
    """

def numbers(
    blocks: list[_Buffer],
    cells: _Buffer,
    out: _Buffer,
    item_bytes: int,
    signed: bool,
    width: int,
    /,
) -> list[int]:
    """Store each cell in a row of `width`, or end to end for -1. Lists the rows that do not fit."""

def blobs(blocks: list[_Buffer], cells: _Buffer, out: _Buffer, prefix: bytes, /) -> list[int]:
    """Copy each cell's one string, less `prefix`, to its row. Lists the rows that do not fit."""

def strings(blocks: list[_Buffer], cells: _Buffer, /) -> list[bytes]: ...
def steps(blocks: list[_Buffer], cells: _Buffer, out: _Buffer, /) -> None: ...
def rebase(refs: _Buffer, out: _Buffer, at: int, first_block: int, /) -> None:
    """Copy refs to row `at` of `out`, renumbering their blocks."""

def total_size(refs: _Buffer, /) -> int: ...
def shuffle(refs: _Buffer, key: int, /) -> None: ...
def permute(positions: _Buffer, total: int, side: int, key: int, /) -> None: ...
def gather(files: tuple[tuple[bytes, int, int], ...], picks: _Buffer, out: _Buffer, /) -> list[int]:
    """Read and check records from (path, size, mtime) files. Lists the picks that failed."""

def hop(fd: int, start: int, stop: int, end: int, least: int, refs: _Buffer, /) -> tuple[int, int]:
    """List large records by their headers. Returns how many, and the offset after them."""

def resize(
    pixels: _Buffer,
    shape: tuple[int, ...],
    box: tuple[int, int, int, int],
    out: _Buffer,
    out_shape: tuple[int, int, int],
    flip: bool,
    antialias: bool,
    channels_first: bool,
    levels: _Buffer,
    /,
) -> None:
    """Resize a box (top, left, height, width) of pixels. Shapes are (height, width, channels).

    `levels` has 256 float32 for each channel, or is empty for an `out` of bytes.
    """
