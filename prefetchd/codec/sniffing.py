"""What some bytes seem to be, for messages that help."""

_SIGNATURES = {
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG\r\n\x1a\n": "a PNG image",
    b"GIF87a": "a GIF image",
    b"GIF89a": "a GIF image",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the real file)",
    b"PK\x03\x04": "a ZIP archive",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF document",
    b"\x93NUMPY": "a NumPy array file",
    b"\x28\xb5\x2f\xfd": "Zstandard data",
    b"\xfd7zXZ\x00": "XZ data",
    b"BZh91AY": "bzip2 data",
    b"\x1f\x8b\x08": "GZIP data",
}


def recognise(data: bytes) -> str | None:
    """A phrase such as "a JPEG image", judged from the first bytes."""
    for signature, phrase in _SIGNATURES.items():
        if data.startswith(signature):
            return phrase
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "a WebP image"
    if data[257:262] == b"ustar":
        return "a tar archive"
    start = data[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        return "an HTML page"
    if len(start) >= 8 and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start):
        return "text"
    return None
