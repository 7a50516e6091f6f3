"""PNG files of every kind: their samples, 16 bits, floats, and metadata that Pillow refuses."""

import itertools
import zlib

import numpy as np
import pytest
from PIL import PngImagePlugin

from prefetchd import DataError, EncodedImage, native
from prefetchd.codec.images.png import header_of, samples
from tests.pictures import bilinear, chunk, decode, decode_batch, encoded, gap, noise, opened, png

pytestmark = pytest.mark.filterwarnings("error")
needs_extension = pytest.mark.skipif(native.ext is None, reason="the extension is not built")

WIDE = np.random.default_rng(0).integers(0, 65_536, (11, 14, 4), np.uint16)
WIDE_PNG = png(WIDE, 16)
KINDS = [(1, 1), (1, 2), (1, 4), *itertools.product((1, 2, 3, 4), (8, 16))]
FLOATS = EncodedImage(channels=1, dtype="float32", bitcast=True)


def test_samples_are_as_stored(path_kind):
    rng = np.random.default_rng(1)
    sizes = [(1, 1), (9, 2), (3, 9), (23, 70)]
    for (count, bits), size, interlace in itertools.product(KINDS, sizes, (False, True)):
        values = rng.integers(0, 2**bits, (*size, count))
        values[2:18, 5:60], values[6:12, 31:] = values[0, 0], values[-1, -1]  # flat, as masks are
        data = png(values, bits, interlace=interlace)
        assert np.array_equal(samples(data, header_of(data)), values), (count, bits, size)
        if (count, bits) == (3, 8):
            assert np.array_equal(opened(data), values)


@pytest.mark.parametrize("interlace", [False, True])
def test_damaged_rows_are_refused(path_kind, interlace):
    whole = png(WIDE, 16, interlace=interlace)
    last_row = 1 + 14 * 8
    files = [
        png(WIDE, 16, interlace=interlace, change=change)
        for change in (lambda r: r[:-1], lambda r: r[:-last_row], lambda r: b"\5" + r[1:])
    ]
    files += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (19, 300, -18)]
    column, faults = decode_batch(EncodedImage(channels=4, dtype="uint16"), [*files, whole])
    assert [fault.record for fault in faults] == [0, 1, 2, 3, 4, 5]
    assert np.array_equal(column, WIDE[None])


def test_uint16_keeps_every_bit(path_kind):
    def read(values, channels, **options):
        pixels = decode(EncodedImage(None, channels, "uint16"), png(values, 16, **options))
        assert pixels.dtype == np.uint16
        return pixels

    for channels in (1, 3, 4):
        assert np.array_equal(read(WIDE[..., :channels], channels), WIDE[..., :channels])
    assert np.array_equal(read(WIDE[..., :2], 4), WIDE[..., [0, 0, 0, 1]])
    assert np.array_equal(read(WIDE[..., :1], 3), WIDE[..., [0, 0, 0]])
    assert gap(read(WIDE, 1), WIDE[..., :3] @ [[0.299], [0.587], [0.114]]) < 1.5
    clear = chunk(b"tRNS", WIDE[2, 3, :3].astype(">u2").tobytes())
    alpha = read(WIDE[..., :3], 4, extra=clear)[..., 3]
    assert np.argwhere(alpha != 65_535).tolist() == [[2, 3]] and alpha[2, 3] == 0


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_uint16_stretches_8_bits(path_kind, format):
    data = encoded(noise(6, 9), format)
    assert np.array_equal(decode(EncodedImage(dtype="uint16"), data), opened(data) * np.uint16(257))


def test_wide_pixels_are_resized_and_turned(path_kind):
    data = png(WIDE[..., :3], 16)
    resized = decode(EncodedImage((7, 30), dtype="uint16", channels_first=True), data)
    assert gap(resized, bilinear(WIDE[..., :3], 7, 30).transpose(2, 0, 1)) < 0.52
    halved = decode(EncodedImage((11, 7), dtype="uint16", antialias=True), data)
    assert gap(halved[:, 1], np.average(WIDE[:, 1:5, :3], 1, [1, 3, 3, 1])) < 0.52
    grey = encoded(WIDE[..., 0], orientation=6)
    upright = decode(EncodedImage(None, 1, "uint16", upright=True), grey)
    assert np.array_equal(upright, np.rot90(WIDE[..., :1], -1))


def test_bitcast_keeps_every_bit(path_kind):
    pixels = noise(40, 50, 4)  # with NaNs among them
    assert decode(FLOATS, encoded(pixels)).tobytes() == pixels.tobytes()
    with pytest.raises(DataError, match="bitcast needs a PNG image in RGBA"):
        decode(FLOATS, encoded(noise(4, 4)))


def test_floats_are_resized_as_floats(path_kind):
    depths = np.random.default_rng(0).normal(0, 1e4, (9, 9, 1)).astype("<f4")
    expected = bilinear(depths, 3, 20)
    depths[2] = np.inf  # a row that has no weight
    spec = EncodedImage((3, 20), 1, "float32", bitcast=True)
    assert gap(decode(spec, encoded(depths.view(np.uint8))), expected) < 0.01


@needs_extension
def test_both_paths_give_the_same_wide_pixels(monkeypatch):
    rng = np.random.default_rng(2)
    floats = encoded(rng.normal(0, 9, (11, 14, 1)).astype("<f4").view(np.uint8))
    for number in range(40):
        options = {"crop": ("random", "pad")[number % 2], "flip": True, "antialias": number % 3 > 0}
        size = rng.integers(1, 20, 2)
        for spec, data in [
            (EncodedImage(size, rng.choice([1, 3, 4]), "uint16", **options), WIDE_PNG),
            (EncodedImage(size, 1, "float32", bitcast=True, **options), floats),
        ]:
            found = set()
            for path in "01":
                monkeypatch.setenv("PREFETCHD_NATIVE", path)
                found.add(decode_batch(spec, [data], number)[0][0].tobytes())
            assert len(found) == 1, spec


@needs_extension
def test_both_paths_take_changed_rows_alike(monkeypatch):
    rng = np.random.default_rng(3)

    def changed(rows):
        rows = bytearray(rows + bytes(2))
        rows[rng.integers(len(rows))] = rng.integers(7)
        return rows[: len(rows) - rng.integers(4)]

    spec = EncodedImage("stored", 4, "uint16")
    files = [png(WIDE[:4, :3, :count], 16, change=changed) for count in (1, 2, 3, 4) * 25]
    found = []
    for path in "01":
        monkeypatch.setenv("PREFETCHD_NATIVE", path)
        column, faults = decode_batch(spec, files)
        found.append(([image.tobytes() for image in column], list(map(str, faults))))
    assert found[0] == found[1] and min(map(len, found[0])) > 10


AWKWARD_CHUNKS = {
    "profile": chunk(b"iCCP", b"big\0\0" + zlib.compress(bytes(3 << 20))),
    "text": chunk(b"zTXt", b"big\0\0" + zlib.compress(bytes(3 << 20))),
    "crc": chunk(b"tEXt", b"a\0b", is_sound=False),
    "transparency's crc": chunk(b"tRNS", bytes(6), is_sound=False),
    "short": chunk(b"pHYs", b"\0"),
}


@pytest.mark.parametrize("name", AWKWARD_CHUNKS)
def test_metadata_does_not_stand_in_the_way(name):
    pixels, extra = noise(5, 6) // 128, AWKWARD_CHUNKS[name]
    plain = png(pixels)
    for data in (png(pixels, extra=extra), plain[:-12] + extra + plain[-12:]):
        assert np.array_equal(decode(EncodedImage(channels=4), data), opened(plain, "RGBA"))
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20


@needs_extension
@pytest.mark.parametrize(
    ("shape", "count", "place"),
    [((1, 2, 1), 1, 2), ((1, 2, 1), 1, -1), ((1, 3, 1), 1, 0), ((1, 2, 1), 2, 0)],
)
def test_blend_checks_its_sizes(shape, count, place):
    values, one = np.zeros(2, np.float32), np.ones(1, np.float32)
    with pytest.raises(ValueError, match="inconsistent"):
        native.ext.blend(values, shape, True, count, np.array([place]), one, one.copy())


@needs_extension
@pytest.mark.parametrize(("height", "step", "size"), [(0, 1, 4), (2, 0, 4), (1, 9, 9), (2, 3, 4)])
def test_unfilter_checks_its_sizes(height, step, size):
    with pytest.raises(ValueError, match="inconsistent"):
        native.ext.unfilter(bytes(99), height, step, bytearray(size))


@pytest.mark.peers
@pytest.mark.filterwarnings("default")
def test_tensorflow_reads_the_same(shared):
    import tensorflow as tf

    files = [png(noise(5, 6), extra=extra) for extra in AWKWARD_CHUNKS.values()]
    for data in files + [path.read_bytes() for path in (shared / "awkward-images").glob("*.png")]:
        expected = tf.io.decode_png(data, 3, tf.uint16).numpy()
        assert np.array_equal(decode(EncodedImage(dtype="uint16"), data), expected)
