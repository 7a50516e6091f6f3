"""What some bytes seem to be, for messages that help."""

_SIGNATURES = {
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG\r\n\x1a\n": "a PNG image",
    b"GIF87a": "a GIF image",
    b"GIF89a": "a GIF image",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the real file)",
    b"PK\x03\x04": "a ZIP archive",
    b"fLaC\x00": "FLAC audio",
    b"OggS\x00": "Ogg audio or video",
    b"ID3\x03\x00": "MP3 audio",
    b"ID3\x04\x00": "MP3 audio",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF document",
    b"\x93NUMPY": "a NumPy array file",
    b"\x28\xb5\x2f\xfd": "Zstandard data",
    b"\xfd7zXZ\x00": "XZ data",
    b"BZh91AY": "bzip2 data",
    b"\x1f\x8b\x08": "GZIP data",
    b"\xff\x06\x00\x00sNaPpY": "Snappy data",
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "an ArrayRecord or Riegeli file",
}
_RIFF_FORMS = {b"WEBP": "a WebP image", b"WAVE": "WAV audio", b"AVI ": "an AVI video"}


def recognise(data: bytes) -> str | None:
    """A phrase such as "a JPEG image", judged from the first bytes."""
    for signature, phrase in _SIGNATURES.items():
        if data.startswith(signature):
            return phrase
    if data[:4] == b"RIFF" and data[8:12] in _RIFF_FORMS:
        return _RIFF_FORMS[data[8:12]]
    if data[:2] == b"\0\0" and data[4:8] == b"ftyp":
        return "an MP4, HEIF or AVIF file"
    if data[257:262] == b"ustar":
        return "a tar archive"
    if _is_hadoop_snappy(data):
        return "Hadoop Snappy data"
    start = data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        return "an HTML page"
    if len(start) >= 8 and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start):
        return "text"
    return None


def _is_hadoop_snappy(data: bytes) -> bool:
    """It has no signature. It starts with a block's inflated size and its first chunk's stored
    size, both big-endian, and the chunk with its own inflated size, as a varint, and a literal."""
    block_bytes, stored_bytes = int.from_bytes(data[:4]), int.from_bytes(data[4:8])
    chunk_bytes = 0
    for at, byte in enumerate(data[8:13]):
        chunk_bytes |= (byte & 127) << 7 * at
        if byte < 128:
            is_literal = any(tag & 3 == 0 for tag in data[9 + at : 10 + at])
            fills_block = chunk_bytes == block_bytes or 4096 <= chunk_bytes < block_bytes
            return is_literal and fills_block and 2 < stored_bytes <= 32 + chunk_bytes * 7 // 6
    return False
