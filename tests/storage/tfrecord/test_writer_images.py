"""Wide images, masks and boxes, written so that their specs read them back."""

import numpy as np
import pytest

from prefetchd import Boxes, EncodedImage, EncodedMask, FeatureList, Loader, Writer

SIDES = ("ymin", "xmin", "ymax", "xmax")
RNG = np.random.default_rng(0)
WIDE = RNG.integers(0, 65_536, (5, 7, 4), np.uint16)
BOXES = RNG.random((3, 4), np.float32)
FLOATS = EncodedImage(None, 1, "float32", bitcast=True)


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (EncodedImage("stored"), [WIDE[..., :3].astype("u1"), WIDE[:2, :, :3].astype("u1")]),
        *((EncodedImage(None, n, "uint16"), [WIDE[..., :n]]) for n in (1, 3, 4)),
        (EncodedImage(None, 4, "uint16", channels_first=True), [WIDE.transpose(2, 0, 1)]),
        (FLOATS, [np.float32([[[1.5], [-np.inf], [1e-40]]])]),
        (EncodedMask("stored", "int32"), [WIDE[..., 0], WIDE[:2, :, 0] % 7]),
        (EncodedMask(dtype=bool), [WIDE[..., 0] > 30_000]),
        (FeatureList(EncodedMask(dtype="uint16")), [WIDE, WIDE[:1]]),
        (Boxes("x"), [BOXES, BOXES[:0], BOXES[:1].tolist()]),
        (Boxes(SIDES), [BOXES, BOXES[:0], BOXES[:1].tolist(), []]),
        (FeatureList(Boxes("x")), [[BOXES, BOXES], [BOXES[:1]]]),
        (FeatureList(Boxes(SIDES)), [[BOXES, BOXES], [BOXES[:1]]]),
    ],
    ids=lambda value: "" if isinstance(value, list) else repr(value),
)
def test_values_and_batches_come_back(tmp_path, spec, values):
    features = {"x": spec}
    with Writer(tmp_path / "rows", features=features) as writer:
        for value in values:
            writer.write({"x": value})
    [batch] = Loader(tmp_path / "rows", len(values), features=features)
    for found, value in zip(batch["x"], map(np.asarray, values), strict=True):
        assert found[tuple(map(slice, value.shape))].tolist() == value.tolist()
    for name, columns in (("lists", {"x": values}), ("batch", batch)):
        with Writer(tmp_path / name, features=features) as writer:
            writer.write_batch(columns)
        assert (tmp_path / name).read_bytes() == (tmp_path / "rows").read_bytes()


@pytest.mark.parametrize(
    ("spec", "value", "cause"),
    [
        (EncodedMask(), [[300]], "300 does not fit uint8"),
        (EncodedMask(dtype="int32"), [[-1]], "-1 does not fit uint16"),
        (EncodedMask(), [[0.5]], "0.5 does not fit"),
        (EncodedMask(), WIDE, r"not \(height, width\)"),
        (EncodedImage(None, 1, "uint16"), [[70_000]], "70000 does not fit"),
        (Boxes("x"), BOXES.T, r"not \(boxes, 4\)"),
        (Boxes(SIDES), BOXES.T, "four values each"),
    ],
)
def test_what_would_not_come_back_is_refused(tmp_path, spec, value, cause):
    with Writer(tmp_path / "a", features={"x": spec}) as writer:
        with pytest.raises(ValueError, match=cause):
            writer.write({"x": value})
        with pytest.raises(ValueError, match=cause):
            writer.write_batch({"x": [value]})
