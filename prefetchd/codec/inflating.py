"""Strings that hold a zlib stream, and the limit on data that expands as it is decoded."""

from typing import Any

# For one feature of one record, where the data and not the spec says how large it is.
MAX_EXPANDED_BYTES = 256 << 20
PAST_THE_LIMIT = (
    f"past the limit of {MAX_EXPANDED_BYTES >> 20} MiB for one feature of a record; "
    "a spec with a fixed shape has no such limit"
)

# Deflate's longest match is 258 bytes, and takes two bits at least.
BEST_RATIO = 1032
_CHUNK_BYTES, _TRIED_BYTES = 1 << 20, 4096


def inflated(data: bytes | memoryview, most_bytes: int, too_large: str) -> bytes:
    """Raises `ValueError` unless it is one whole stream. `too_large` is the message for more."""
    inflater, error = _inflater()
    try:
        # It takes memory for as much as it is allowed to give.
        whole: bytes = inflater.decompress(data, min(most_bytes, len(data) * BEST_RATIO) + 1)
    except error as cause:
        raise ValueError(f"it is not a sound zlib stream ({cause})") from None
    if len(whole) > most_bytes:
        raise ValueError(too_large)
    if not inflater.eof:
        raise ValueError("its zlib stream is cut short")
    if inflater.unused_data:
        raise ValueError(f"{len(inflater.unused_data)} bytes follow its zlib stream")
    return whole


def inflated_size(data: bytes | memoryview) -> int:
    """As far as the stream is sound, in little memory. 0 if it is past the limit."""
    (inflater, error), size = _inflater(), 0
    try:
        while size <= MAX_EXPANDED_BYTES:
            size += len(chunk := inflater.decompress(data, _CHUNK_BYTES))
            if inflater.eof or not chunk:
                return size
            data = b""
    except error:
        return size
    return 0


def is_zlib(data: bytes) -> bool:
    """Whether it starts as a zlib stream does, and inflates."""
    is_header = data[:1] == b"\x78" and int.from_bytes(data[:2]) % 31 == 0
    return is_header and inflated_size(data[:_TRIED_BYTES]) > 0


def _inflater() -> tuple[Any, Any]:
    from isal import igzip_lib  # slow to load, and seldom needed

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB), igzip_lib.IsalError
