import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from prefetchd import EncodedImage, native
from prefetchd.codec.images.resize import Box, Resizer
from tests.pictures import bilinear, gap, noise

needs_extension = pytest.mark.skipif(native.ext is None, reason="the extension is not built")
sides = st.integers(1, 70)


def resized(pixels, spec, box=None, flip=False):
    resizer = Resizer(spec)
    out = np.empty(resizer.shape(*spec.size), spec.dtype)
    resizer.resize(pixels, box or Box(0, 0, *pixels.shape[:2]), flip, out)
    return out


@needs_extension
@given(
    spec=st.builds(
        EncodedImage,
        st.tuples(sides, sides),
        st.sampled_from([1, 3, 4]),
        st.sampled_from(["uint8", "float32"]),
        antialias=st.booleans(),
        channels_first=st.booleans(),
    ),
    box=st.builds(Box, st.integers(0, 3), st.integers(0, 3), sides, sides),
    margin=st.integers(0, 2),
    flip=st.booleans(),
)
def test_every_implementation_gives_the_same_pixels(monkeypatch, spec, box, margin, flip):
    height, width = box.top + box.height + margin, box.left + box.width + margin
    pixels = noise(height, width, 1 if spec.channels == 1 else 4)
    monkeypatch.setenv("PREFETCHD_NATIVE", "0")
    portable = resized(pixels, spec, box, flip)
    monkeypatch.setenv("PREFETCHD_NATIVE", "1")
    try:
        for plain in (True, False):
            native.ext.select_cpu(plain)
            assert np.array_equal(resized(pixels, spec, box, flip), portable)
    finally:
        native.ext.select_cpu(False)


@given(source=st.tuples(sides, sides), size=st.tuples(sides, sides))
def test_it_is_bilinear_rounded(path_kind, source, size):
    pixels = noise(*source, 4) // 128 * 255
    assert gap(resized(pixels, EncodedImage(size, 4)), bilinear(pixels, *size)) < 0.53


@given(source=st.tuples(sides, sides), size=st.tuples(sides, sides))
def test_antialias_is_a_widened_triangle(path_kind, source, size):
    pixels = noise(*source, 1)
    image = Image.fromarray(pixels[..., 0].astype(np.float32))
    expected = np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))[..., None]
    assert gap(resized(pixels, EncodedImage(size, 1, antialias=True)), expected) < 0.6


@pytest.mark.parametrize("antialias", [False, True])
def test_the_same_size_changes_nothing(path_kind, antialias):
    pixels = noise(13, 21, 4)
    assert np.array_equal(resized(pixels, EncodedImage((13, 21), 4, antialias=antialias)), pixels)


@pytest.mark.parametrize(
    ("source", "size"),
    [((1, 65_535), (3, 9)), ((65_535, 1), (9, 3)), ((2, 2), (1, 65_535)), ((2, 2), (65_535, 1))],
)
def test_extreme_scales_keep_a_flat_colour(path_kind, source, size):
    pixels = np.full((*source, 4), (255, 0, 77, 255), np.uint8)
    assert (resized(pixels, EncodedImage(size, antialias=True)) == (255, 0, 77)).all()


@needs_extension
@pytest.mark.parametrize(
    "change",
    [
        {"shape": (4, 5, 4)},
        {"shape": (4, 8, 2)},
        {"box": (1, 0, 4, 4)},
        {"box": (0, -1, 4, 4)},
        {"box": (0, 0, 0, 4)},
        {"layout": (2, 3, 3, False, False, b"")},
        {"layout": (2, 3, 2, False, False, b"")},
        {"layout": (3, 4, 1, False, False, b"")},
        {"layout": (-2, -2, 3, False, False, b"")},
        {"layout": (1, 1, 3, False, False, bytes(1024))},
    ],
)
def test_the_extension_checks_its_arguments(change):
    arguments = {
        "pixels": noise(4, 4, 4),
        "shape": (4, 4, 4),
        "box": (0, 0, 4, 4),
        "flip": False,
        "out": np.empty(12, np.uint8),
        "layout": (2, 2, 3, False, False, b""),
    }
    native.ext.resize(*arguments.values())
    with pytest.raises(ValueError, match="inconsistent"):
        native.ext.resize(*(arguments | change).values())
