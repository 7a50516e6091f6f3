"""Generated images, and a plain statement of how they should be resized."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from prefetchd.codec import encoding
from prefetchd.codec.arrays import BufferPool
from prefetchd.codec.decoder import Decoder
from prefetchd.codec.records import Origin, Records


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def smooth(height, width, seed=0):
    """Colours that JPEG keeps well."""
    corners = Image.fromarray(noise(2, 2, seed=seed) // 2 + 64)
    return np.asarray(corners.resize((width, height), Image.Resampling.BILINEAR))


def encoded(pixels, format="PNG", orientation=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def chunk(name, content, is_sound=True):
    crc = zlib.crc32(name + content) ^ (not is_sound)
    return len(content).to_bytes(4) + name + content + crc.to_bytes(4)


def png(samples, bits=8, *, palette=False, interlace=False, extra=b"", change=bytes):
    """Any kind of PNG file, with every filter in use. `change` alters the filtered rows."""
    height, width, count = samples.shape
    # The top, left and steps of each pass.
    passes = ["0088", "0488", "4084", "0244", "2042", "0122", "1021"] if interlace else ["0011"]
    parts = (samples[int(a) :: int(c), int(b) :: int(d)] for a, b, c, d in passes)
    rows = b"".join(_filtered(part, bits) for part in parts if part.size)
    colours = 3 if palette else {1: 0, 2: 4, 3: 2, 4: 6}[count]
    stream = zlib.compress(change(rows))
    return b"".join(
        [
            b"\x89PNG\r\n\x1a\n",
            chunk(b"IHDR", struct.pack(">IIBBxxB", width, height, bits, colours, interlace)),
            chunk(b"PLTE", noise(1, 2**bits).tobytes()) if palette else b"",
            extra,
            chunk(b"IDAT", stream[:9]) + chunk(b"IDAT", stream[9:]) + chunk(b"IEND", b""),
        ]
    )


def _filtered(samples, bits):
    digits = samples.reshape(len(samples), -1, 1).astype(int) >> np.arange(bits)[::-1] & 1
    rows = np.packbits(digits.reshape(len(samples), -1), axis=1).astype(int)
    step = max(1, bits * samples.shape[2] // 8)
    framed = np.pad(rows, ((1, 0), (step, 0)))
    near = left, above, corner = np.stack(
        [framed[1:, :-step], framed[:-1, step:], framed[:-1, :-step]]
    )
    paeth = np.choose(abs(left + above - corner - near).argmin(axis=0), near)
    filters = (np.arange(len(rows))[:, None] + rows.shape[1]) % 5
    guesses = np.choose(filters, [0, left, above, (left + above) // 2, paeth])
    return np.hstack([filters, rows - guesses]).astype(np.uint8).tobytes()


def opened(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def bilinear(pixels, height, width):
    """Half-pixel centres and no antialiasing, in floats."""
    values = pixels.astype(float)
    for count in (height, width):
        places = (np.arange(count) + 0.5) * len(values) / count - 0.5
        places = places.clip(0, len(values) - 1)
        before, after = values[np.floor(places).astype(int)], values[np.ceil(places).astype(int)]
        values = (before + (after - before) * (places % 1)[:, None, None]).swapaxes(0, 1)
    return values


def gap(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()


def decode_batch(spec, files, key=0):
    """The column and the faults of one batch, with a record for each of `files`."""
    payloads = [encoding.assemble(encoding.encode_features({"image": data})) for data in files]
    records = Records.of(payloads, lambda row, start: Origin("photos", row, start))
    decoder = Decoder({"image": spec})
    batch, faults = next(decoder.decode(records, [len(files)], BufferPool(), lambda _: key))
    return batch["image"], faults


def decode(spec, data):
    column, faults = decode_batch(spec, [data])
    if faults:
        raise faults[0]
    return column[0]


def write_pets(root, count, seed=0):
    """`count` reddish cats and as many bluish dogs, as JPEG files of differing sizes."""
    for name, tint in (("cat", (60, 0, 0)), ("dog", (0, 0, 60))):
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = smooth(30 + number % 7, 40 - number % 5, seed + number) // 2 + np.uint8(tint)
            (root / name / f"{number}.jpg").write_bytes(encoded(pixels, "JPEG"))
    return root
