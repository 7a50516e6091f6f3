"""Masks and boxes, from a config to a client."""

import numpy as np

from prefetchd import Boxes, EncodedImage, EncodedMask, Loader, Writer
from prefetchd.codec.spec_dicts import to_dicts
from tests.pictures import noise
from tests.support import comparable

FEATURES = {
    "image": EncodedImage(8, dtype="uint16", crop="random", flip=True, view=1),
    "whole": EncodedImage("stored", key="image", flip=True),
    "mask": EncodedMask(like="image", dtype="int32", fill=-1),
    "whole_mask": EncodedMask(like="whole", key="mask"),
    "boxes": Boxes(["ymin", "xmin", "ymax", "xmax"], like="image"),
}


def streams(folder):
    with Writer(folder / "scenes.tfrecord", features=FEATURES) as writer:
        for count in range(3):
            pixels, boxes = noise(9 + count, 12), np.tile([0.1, 0.2, 0.7, 0.9], (count, 1))
            writer.write({"image": pixels, "mask": pixels[..., 0], "boxes": boxes})
    stream = {"source": "scenes.tfrecord", "batch_size": 2, "remainder": "pad"}
    return {"scenes": stream | {"features": to_dicts(FEATURES)}}


def test_a_client_gets_the_loaders_batches(sidecar, tmp_path):
    streams(tmp_path)
    with Loader(tmp_path / "scenes.tfrecord", 2, remainder="pad") as loader:
        expected = list(map(comparable, loader))
    with sidecar.connect("scenes") as client:
        assert list(map(comparable, client)) == expected
        assert client.features == FEATURES
