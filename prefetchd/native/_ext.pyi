from collections.abc import Callable
from typing import Any

# Anything with the buffer protocol, C-contiguous.
_Buffer = Any
# key, in feature lists, kind (0: cells), values a row, item bytes, signed, prefix, default row
_Field = tuple[bytes, bool, int, int, int, bool, bytes, bytes | None]
# a path, and the size and modification time that the file must have
_Identity = tuple[bytes, int, int]
# top, left, height, width
_Box = tuple[int, int, int, int]
# height, width, channels, antialias, channels first, 256 float32 a channel (none for bytes)
_Layout = tuple[int, int, int, bool, bool, bytes]
# kind, values, their width, offsets, steps, missing rows
_Arrays = tuple[int, _Buffer, int, _Buffer | None, _Buffer | None, _Buffer | None]
# each row's value, whether a NaN is a missing string, what gives an unusual value's message
_Objects = tuple[list[Any], bool, Callable[[Any], bytes]]
# NumPy's ndarray, number, bool, int64, float32 and float64, and pandas' NA and NaT
_Specials = tuple[object, ...]

def select_cpu(plain: bool, /) -> str:
    """Use the CPU's special instructions, or none if `plain`. Names the CRC's implementation."""

def instructions() -> tuple[str, str | None]:
    """The CRC's implementation, and the vector instructions for varints and resizing, if any."""

def shareable(view: memoryview, /) -> memoryview:
    """The same view, whose buffer is now released only when all views of it have been freed."""

def is_switched_off() -> bool:
    """Whether PREFETCHD_NATIVE is 0."""

def crc32c(data: _Buffer, crc: int = 0, /) -> int: ...
def scan(data: _Buffer, most: int, /) -> tuple[bytes, int]:
    """The refs of the leading sound records, and where they end."""

def read_block(
    fd: int, size: int, modified_ns: int, offset: int, out: _Buffer, most: int, /
) -> tuple[bytes, int]:
    """Read into `out` and `scan` it. It finds nothing if the file is no longer as described."""

def find_header(data: _Buffer, /) -> int:
    """Where the first sound header is, or -1."""

def compile(fields: tuple[_Field, ...], closed: bool, /) -> object: ...
def parse(schema: object, blocks: list[_Buffer], refs: _Buffer, out: list[_Buffer], /) -> list[int]:
    """Fill a column or a cell table per field, and list the irregular rows.

    A block may be a file, as (descriptor or path, size, mtime).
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
def steps(blocks: list[_Buffer], cells: _Buffer, widths: _Buffer, out: _Buffer, /) -> None:
    """A cell for each step. A plain feature is cut into steps of its width, or not cut for 0."""

def rebase(refs: _Buffer, out: _Buffer, at: int, first_block: int, /) -> None:
    """Copy refs to row `at` of `out`, renumbering their blocks."""

def compact(blocks: list[_Buffer], refs: _Buffer, out: _Buffer, /) -> None:
    """Copy the bytes that the refs point at end to end, to fill `out`."""

def split(columns: dict[str, Any], count: int, /) -> list[dict[str, Any]]:
    """For each `i` below `count`, a dict of every column's item `i`."""

def total_size(refs: _Buffer, /) -> int: ...
def shuffle(refs: _Buffer, key: int, /) -> None: ...
def permute(positions: _Buffer, total: int, side: int, key: int, /) -> None: ...
def arrange(lengths: _Buffer, row_length: int, group_values: int, rows: _Buffer, /) -> bytes:
    """Note each whole record's row. Gives the records and the rows before each group's edge."""

def misfits(blocks: list[_Buffer], cells: _Buffer, item_bytes: int, signed: bool, /) -> list[int]:
    """The cells with an int that does not fit the type."""

def cut(blocks: list[_Buffer], cells: _Buffer, pieces: _Buffer, out: _Buffer, /) -> None:
    """Write a cell for each (record, start, count)."""

def pack_rows(
    blocks: list[_Buffer],
    features: tuple[tuple[bytes, int], ...],
    cells: list[_Buffer],
    pieces: _Buffer,
    row_edges: _Buffer,
    row_length: int,
    out: _Buffer,
    refs: _Buffer,
    /,
) -> None:
    """Write an Example for each row. Each (key, kind) beyond `cells` lists the row's segments."""

def gather(files: tuple[_Identity, ...], picks: _Buffer, out: _Buffer, /) -> list[int]:
    """Read and check records. Lists the picks that failed."""

def refer(
    file_sizes: _Buffer,
    files: _Buffer,
    rows: _Buffer,
    starts: _Buffer,
    stops: _Buffer,
    refs: _Buffer,
    /,
) -> bytes | None:
    """Fill `refs` for unread records. Gives each block's file, or None for an impossible extent."""

def advise(files: tuple[_Identity, ...], refs: _Buffer, /) -> None:
    """Have the system start to fetch unread records, whose blocks are `files`."""

def hop(fd: int, start: int, stop: int, end: int, least: int, refs: _Buffer, /) -> tuple[int, int]:
    """List large records by their headers. Returns how many, and the offset after them."""

def resize(
    pixels: _Buffer, shape: tuple[int, ...], box: _Box, flip: bool, out: _Buffer, layout: _Layout, /
) -> None:
    """Resize part of `(height, width, 1 or 4)` pixels into one row of a batch."""

def blend(
    values: _Buffer,
    shape: tuple[int, ...],
    are_floats: bool,
    count: int,
    places: _Buffer,
    weights: _Buffer,
    sums: _Buffer,
    /,
) -> None:
    """Resize the middle of three axes of uint16 or float32 to `count` places, in float32."""

def bind_jpeg(path: bytes, /) -> bool:
    """Use the libjpeg-turbo that a loaded shared object links to, if it has a suitable one."""

def jpeg_size(file: _Buffer, /) -> tuple[int, int] | None:
    """The height and width, if the header is that of an ordinary JPEG image."""

def jpeg_complaint(file: _Buffer, /) -> str:
    """libjpeg's first error or warning about a whole image, or "". It must have been bound."""

def jpegs(jobs: tuple[tuple[object, ...], ...], out: _Buffer, layout: _Layout, /) -> list[int]:
    """Decode and resize each (row, file, box, flip[, place]). Lists the jobs that failed."""

def unfilter(filtered: _Buffer, height: int, pixel_bytes: int, out: _Buffer, /) -> bool:
    """Undo the filters of a PNG image's rows. False if one is missing or has an unknown filter."""

def encode_record(
    features: object,
    feature_lists: object,
    tallies: dict[str, bytearray],
    list_tallies: dict[str, bytearray],
    specials: _Specials,
    /,
) -> bytes | None:
    """The framed record, counted in its packed tallies. None if a value is unusual or new."""

def measure_values(
    values: list[Any],
    start: int,
    in_lists: bool,
    tally: bytearray,
    sizes: _Buffer,
    specials: _Specials,
    /,
) -> int:
    """Note the most that each message takes. Returns the first row that is unusual or new."""

def encode_rows(
    columns: tuple[tuple[bytes, bool, _Arrays | _Objects], ...],
    out: _Buffer,
    ends: _Buffer,
    specials: _Specials,
    /,
) -> bool:
    """Frame a record for each of `ends`. False if they do not fit, or change meanwhile."""
