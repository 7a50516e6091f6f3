"""The native route for JPEG must give what the portable path gives, pixels and faults alike."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd import EncodedImage, native
from prefetchd.codec.images import jpeg
from prefetchd.codec.images.decoding import BadImage, ImageDecoder, decode_image
from prefetchd.codec.images.encoding import jpeg_of
from prefetchd.codec.images.jpeg import has_libjpeg, simplejpeg
from prefetchd.codec.images.resize import Box
from tests.pictures import decode_batch, encoded, noise

pytestmark = pytest.mark.skipif(
    native.ext is None or not has_libjpeg(), reason="needs the extension and a Pillow wheel"
)


@st.composite
def jpegs(draw):
    pixels = noise(draw(st.integers(1, 200)), draw(st.integers(1, 150)))
    if simplejpeg() and (sampling := draw(st.sampled_from([None, None, "440", "411", "Gray"]))):
        return simplejpeg().encode_jpeg(pixels, colorsubsampling=sampling)
    options = {
        "subsampling": draw(st.sampled_from([2, 1, 0])),
        "progressive": draw(st.booleans()),
        "restart_marker_blocks": draw(st.sampled_from([0, 0, 3])),
    }
    return encoded(pixels, "JPEG", **options)


specs = st.builds(
    EncodedImage,
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.sampled_from([3, 1, 4]),
    st.sampled_from(["uint8", "float32"]),
    crop=st.sampled_from(["random", "center", None]),
    flip=st.booleans(),
    antialias=st.booleans(),
    channels_first=st.booleans(),
)


def on_both_paths(monkeypatch, spec, files):
    results = []
    for setting in "01":
        monkeypatch.setenv("PREFETCHD_NATIVE", setting)
        column, faults = decode_batch(spec, files)
        results.append((column.shape, column.tobytes(), list(map(str, faults))))
    return results


@given(specs, jpegs())
def test_the_same_pixels(monkeypatch, spec, data):
    portable, fast = on_both_paths(monkeypatch, spec, [data] * 6)
    assert portable == fast and not fast[2]


@settings(max_examples=300)
@given(specs, jpegs(), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_the_same_outcome_for_damage(monkeypatch, spec, data, where, patch, is_cut):
    at = int(where**3 * len(data))
    damaged = data[:at] + patch + (b"" if is_cut else data[at + 1 :])
    portable, fast = on_both_paths(monkeypatch, spec, [damaged, data, damaged])
    assert portable == fast


@given(jpegs())
def test_a_part_is_cut_exactly(data):
    pixels, rng = decode_image(data), np.random.default_rng(len(data))
    for _ in range(20):
        rows, columns = (sorted(rng.choice(n + 1, 2, replace=False)) for n in pixels.shape[:2])
        part = pixels[slice(*rows), slice(*columns)]
        job, out = (0, data, Box(rows[0], columns[0], *part.shape[:2]), False), part.copy()
        out[:] = 0
        assert native.ext.jpegs((job,), out, (*part.shape, False, False, b"")) == []
        assert np.array_equal(out, part)


@pytest.mark.parametrize("spec", [EncodedImage(), EncodedImage(9, crop="random", upright=True)])
def test_ordinary_files_take_the_native_route(monkeypatch, spec):
    monkeypatch.setenv("PREFETCHD_NATIVE", "1")
    monkeypatch.delattr(ImageDecoder, "decode")
    pixels = noise(90, 70)
    files = [encoded(pixels, "JPEG", 1), encoded(pixels[..., 0], "JPEG", progressive=True)]
    assert len(decode_batch(spec, files)[0]) == 2


def test_jobs_are_checked():
    data, out = encoded(noise(8, 8), "JPEG"), np.empty(12, np.uint8)
    layout = (2, 2, 3, False, False, b"")
    outside = [(0, data, box, False) for box in (Box(1, 0, 8, 8), Box(0, 0, 8, 9))]
    assert native.ext.jpegs((*outside, (0, b"", Box(0, 0, 1, 1), False)), out, layout) == [0, 1, 2]
    for job in ((1, data, Box(0, 0, 8, 8), False), (0, data, Box(-1, 0, 8, 8), False)):
        with pytest.raises(ValueError, match="inconsistent"):
            native.ext.jpegs((job,), out, layout)


@pytest.mark.skipif(not simplejpeg(), reason="it compares with simplejpeg")
@settings(max_examples=150)
@given(jpegs(), st.sampled_from([1, 3]), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_the_same_pixels_and_refusals_without_simplejpeg(data, channels, where, patch, is_cut):
    def outcome(file):
        try:
            return decode_image(file, channels).tobytes()
        except BadImage:
            return None

    scan = data.index(b"\xff\xda")
    at = scan + int(where * (len(data) - scan))
    files = data, data[:at] + patch + (b"" if is_cut else data[at + 1 :])
    expected = list(map(outcome, files))
    with mock.patch.object(jpeg, "simplejpeg", lambda: None):
        assert list(map(outcome, files)) == expected


def test_an_image_that_nothing_can_check_is_not_decoded_or_called_damaged(monkeypatch):
    monkeypatch.setattr(jpeg, "simplejpeg", lambda: None)
    monkeypatch.setattr(jpeg, "has_libjpeg", lambda: False)
    with pytest.raises(ImportError, match="needs simplejpeg"):
        decode_image(encoded(noise(8, 8), "JPEG"))


@pytest.mark.parametrize("channels", [1, 3])
def test_pillow_encodes_as_well_as_simplejpeg(monkeypatch, channels):
    def size_and_error():
        data = jpeg_of(pixels, 90)
        return len(data), np.abs(decode_image(data, channels) - pixels.astype(int)).mean()

    pixels = np.ascontiguousarray(noise(60, 81)[..., :channels])
    expected = size_and_error()
    monkeypatch.setattr(jpeg, "simplejpeg", lambda: None)
    size, error = size_and_error()
    assert size == pytest.approx(expected[0], rel=0.02) and error < 1.02 * expected[1]
