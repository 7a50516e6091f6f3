"""Shapes from the data, from a config to a client."""

import numpy as np
import pytest

from prefetchd import EncodedImage, FeatureList, Fixed, Loader, Padded, Raw, SerializedTensor
from prefetchd.codec.spec_dicts import from_dicts, to_dicts
from prefetchd.sidecar import opened_features
from tests.support import comparable, example, strings, write_file
from tests.varying import FEATURES, write_varying

HALVES = {"fixed": Raw("uint16", 2, key="a"), "varying": Raw("uint16", (None,), key="a")}


def streams(folder):
    write_varying(folder / "varying.tfrecord")
    write_file(folder / "halves.tfrecord", [example(a=strings(b"\x80\x3f\x20\xc0"))] * 2)
    halves = {name: table | {"dtype": "bfloat16"} for name, table in to_dicts(HALVES).items()}
    varying = {"source": "varying.tfrecord", "features": to_dicts(FEATURES), "remainder": "pad"}
    return {
        "varying": {"batch_size": 5, **varying},
        "halves": {"source": "halves.tfrecord", "batch_size": 2, "features": halves},
    }


@pytest.mark.slow
def test_a_client_gets_the_loaders_batches(sidecar, tmp_path):
    with Loader(write_varying(tmp_path / "a"), 5, features=FEATURES, remainder="pad") as loader:
        expected = list(map(comparable, loader))
    with sidecar.connect("varying") as client:
        assert list(map(comparable, client)) == expected
        assert client.features == FEATURES


def test_bfloat16_keeps_its_type(sidecar):
    with sidecar.connect("halves") as client:
        [batch] = client
    for column in (batch["fixed"], np.stack(batch["varying"])):
        assert (column.dtype.name, column.tolist()) == ("bfloat16", [[1, -2.5]] * 2)


@pytest.mark.parametrize(
    "spec",
    [
        Fixed("bool"),
        Padded("uint64", wrap=True),
        Raw("uint8", "shape"),
        SerializedTensor("int8"),
        EncodedImage("stored"),
        EncodedImage(dtype="uint16"),
        FeatureList(Fixed("int8", (None,))),
        FeatureList(Fixed("int8"), steps=2),
    ],
    ids=repr,
)
def test_a_later_spec_is_kept_from_the_first_clients(spec):
    fields = opened_features.to_fields({"a": spec})
    assert opened_features.from_fields(fields) == {"a": spec}
    with pytest.raises(ValueError, match="need a newer prefetchd"):
        from_dicts(fields["features"])
