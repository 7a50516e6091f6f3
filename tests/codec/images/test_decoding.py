import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from prefetchd import DataError, EncodedImage
from prefetchd.codec.images.decoding import BadImage, decode_image
from tests.pictures import decode, decode_batch, encoded, gap, noise, opened, smooth

pytestmark = pytest.mark.filterwarnings("error")

FILES = {
    "jpeg": encoded(noise(17, 23), "JPEG"),
    "progressive": encoded(noise(17, 23), "JPEG", progressive=True),
    "grey jpeg": encoded(noise(17, 23)[..., 0], "JPEG"),
    "cmyk jpeg": encoded(Image.fromarray(noise(17, 23)).convert("CMYK"), "JPEG"),
    "png": encoded(noise(17, 23)),
    "palette png": encoded(Image.fromarray(noise(17, 23)).quantize(16), transparency=b"\0\x80"),
    "1-bit png": encoded(noise(17, 23)[..., 0] > 127),
    "gif": encoded(smooth(17, 23), "GIF", save_all=True, append_images=[Image.new("L", (9, 9))]),
    "bmp": encoded(noise(17, 23), "BMP"),
    "webp": encoded(noise(17, 23), "WebP"),
}


def claiming(kind, height, width):
    """A small file whose header states a size."""
    data = bytearray(FILES[kind])
    if kind == "png":
        struct.pack_into(">II", data, 16, width, height)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif kind == "gif":
        struct.pack_into("<HH", data, 6, width, height)
    else:
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    return bytes(data)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_each_format_in_each_number_of_channels(kind):
    colours = opened(FILES[kind], "RGBA")
    assert gap(decode_image(FILES[kind], 4), colours) == 0
    assert gap(decode_image(FILES[kind], 3), colours[..., :3]) == 0
    luma = colours[..., :3] @ [[0.299], [0.587], [0.114]]
    assert np.abs(decode_image(FILES[kind], 1) - luma).mean() < 1


def test_alpha_is_dropped_or_kept_and_never_blended():
    pixels = noise(9, 9, 4)
    assert np.array_equal(decode_image(encoded(pixels)), pixels[..., :3])
    assert np.array_equal(decode_image(encoded(pixels), 4), pixels)


def test_16_bit_grey_keeps_its_high_byte():
    wide = np.arange(0, 65_536, 1024, dtype=np.uint16).reshape(8, 8) + 255
    data = encoded(wide, transparency=int(wide[1, 2]))
    for channels in (1, 3):
        assert (decode_image(data, channels) == (wide >> 8)[..., None]).all()
    assert np.array_equal(decode_image(data, 4)[..., 3], (wide != wide[1, 2]) * 255)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WebP"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_orientation_is_obeyed_only_on_request(format, orientation):
    data = encoded(noise(6, 10), format, orientation)
    assert np.array_equal(decode(EncodedImage(), data), opened(data))
    turned = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert np.array_equal(decode(EncodedImage(upright=True), data), turned)
    assert decode(EncodedImage(channels=1, upright=True), data).shape == (*turned.shape[:2], 1)


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01"])
def test_a_broken_orientation_is_none(exif):
    data = encoded(noise(6, 10), "JPEG", exif=exif)
    assert np.array_equal(decode(EncodedImage(upright=True), data), decode_image(data))


@pytest.mark.parametrize("kind", FILES)
def test_every_cut_is_refused_whatever_pillow_is_told(kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = FILES[kind]
    cuts = [data[:length] for length in range(len(data))]
    column, faults = decode_batch(EncodedImage(4), [data, *cuts])
    assert len(column) == 1
    assert [fault.record for fault in faults] == list(range(1, len(data) + 1))
    assert all("cut short" in fault.cause for fault in faults[18:])


def test_a_jpeg_that_lacks_its_middle_is_refused():
    data = encoded(noise(64, 64), "JPEG")
    with pytest.raises(BadImage, match="premature end"):
        decode_image(data[: len(data) // 2] + b"\xff\xd9")


def test_a_thumbnails_end_does_not_hide_a_cut():
    data = encoded(noise(64, 64), "JPEG", comment=FILES["jpeg"])
    with pytest.raises(BadImage, match="cut short"):
        decode_image(data[:-100])


@pytest.mark.parametrize(
    "quirk",
    [
        lambda data: data + b"trailing bytes",
        lambda data: data.replace(b"\xff\xdb", b"\x01\x02\x03\xff\xdb", 1),
        lambda data: data[:-2] + bytes(40) + data[-2:],
        lambda data: data.replace(b"JFIF\0\x01", b"JFIF\0\x03"),
    ],
)
def test_harmless_jpeg_quirks_are_accepted(quirk):
    plain, odd = FILES["jpeg"], quirk(FILES["jpeg"])
    column, faults = decode_batch(EncodedImage(), [odd, plain, odd, odd[: len(plain) - 50]])
    assert (column == opened(plain)).all()
    assert [fault.record for fault in faults] == [3]


def test_a_jpeg_with_unusual_subsampling():
    data = bytearray(encoded(np.full((8, 24, 3), 128, np.uint8), "JPEG", subsampling=0))
    data[data.index(b"\xff\xc0") + 11] = 0x31
    # Three luma blocks and two of colour, each with no difference and no detail.
    scan = int("001010" * 3 + "0000" * 2 + "111111", 2).to_bytes(4)
    data[data.index(b"\xff\xda") + 14 :] = scan + b"\xff\xd9"
    assert (decode_image(bytes(data)) == 128).all()


@pytest.mark.parametrize("kind", ["jpeg", "cmyk jpeg", "png", "gif"])
@pytest.mark.parametrize("side", [11_586, 46_341, 65_500])
def test_the_pixel_limit(kind, side):
    _, faults = decode_batch(EncodedImage(4), [FILES["jpeg"], claiming(kind, side, side)])
    assert [fault.record for fault in faults] == [1]
    assert "134,217,728 pixels" in faults[0].cause


def test_a_size_whose_bytes_overflow_32_bits_is_past_the_limit():
    _, faults = decode_batch(EncodedImage(4), [FILES["jpeg"], claiming("jpeg", 32_768, 32_768)])
    assert "134,217,728 pixels" in faults[0].cause


def test_the_side_limit():
    assert decode_image(encoded(np.zeros((1, 65_535), np.uint8))).shape == (1, 65_535, 3)
    with pytest.raises(BadImage, match="65,535 on a side"):
        decode_image(encoded(np.zeros((1, 65_536), np.uint8)))


@given(st.sampled_from(sorted(FILES)), st.integers(0, 700), st.binary(min_size=1, max_size=3))
def test_changed_bytes_give_pixels_or_a_data_error(kind, at, patch):
    data = FILES[kind][:at] + patch + FILES[kind][at + len(patch) :]
    column, faults = decode_batch(EncodedImage(4, upright=True), [data])
    assert len(column) + len(faults) == 1


@pytest.mark.parametrize(
    ("size", "data", "advice"),
    [
        (224, noise(224, 224).tobytes(), 'Raw("uint8", (224, 224, 3))'),
        ((20, 30), noise(20, 30).tobytes(), 'Raw("uint8", (20, 30, 3))'),
        ((20, 30), noise(20, 30, 1).tobytes(), 'Raw("uint8", (20, 30, 1))'),
        (229, np.ones((299, 299, 3), "f4").tobytes(), 'Raw("float32", (299, 299, 3))'),
        (None, noise(32, 32).tobytes(), 'Raw("uint8", (32, 32, 3))'),
        (None, noise(28, 28, 1).tobytes(), 'Raw("uint8", (28, 28, 1))'),
        (None, b"d" * 32 * 32 * 3, 'Raw("uint8", (32, 32, 3))'),
        (None, noise(20, 31).tobytes(), 'Raw("uint8", (height, width, 3))'),
        (224, b"<!DOCTYPE html><p>Not found", "an HTML page"),
        (224, b"", "0 bytes"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_other_bytes_are_explained(size, data, advice):
    with pytest.raises(DataError) as caught:
        decode(EncodedImage(size), data)
    assert advice in str(caught.value)
    assert (caught.value.record, caught.value.feature) == (0, "image")


def awkward_images(shared):
    paths = sorted(path for path in (shared / "awkward-images").iterdir() if path.suffix != ".md")
    assert len(paths) == 25
    return {path.name: path.read_bytes() for path in paths}


def test_awkward_images_have_the_right_colours(shared):
    for name, data in awkward_images(shared).items():
        expected = opened(data, "RGBA")
        if name == "basn0g16.png":
            expected = np.asarray(Image.open(io.BytesIO(data)))[..., None].repeat(3, 2) >> 8
        assert gap(decode(EncodedImage(), data), expected[..., :3]) == 0, name
        for channels in (1, 4):
            assert decode(EncodedImage((5, 7), channels), data).shape == (5, 7, channels)


def test_awkward_orientations_show_the_same_view(shared):
    files = awkward_images(shared)
    spec = EncodedImage((40, 60), antialias=True, upright=True)
    five, six = (decode(spec, files[f"Landscape_{number}.jpg"]) for number in (5, 6))
    assert np.abs(five.astype(int) - six).mean() < 2


@pytest.mark.peers
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("antialias", [False, True])
def test_within_2_of_tensorflow(shared, antialias):
    import tensorflow as tf

    files = awkward_images(shared)
    # TensorFlow ignores a BMP's bit fields, and paints a GIF's transparent pixels black.
    del files["rgb32bf-rgba.bmp"], files["transparent.gif"]
    files |= {path.name: path.read_bytes() for path in (shared / "photos").glob("v*/*/*.jpg")}
    for name, data in files.items():
        if data.startswith(b"\xff\xd8"):
            pixels = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")
        else:
            pixels = tf.io.decode_image(data, 3, expand_animations=False)
        for size in ((224, 224), (64, 97), (600, 900)):
            expected = tf.image.resize(pixels, size, antialias=antialias).numpy()
            assert gap(decode(EncodedImage(size, antialias=antialias), data), expected) <= 2, name
