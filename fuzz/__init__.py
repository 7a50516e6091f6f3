"""Fuzz targets. Each has `seeds(rng)`, and a `check(data)` that raises on a finding."""

import importlib
import zlib

# Name: the minutes that it runs by default.
TARGETS = {
    "framing": 20,
    "parser": 20,
    "encoder": 10,
    "images": 10,
    "metadata": 3,
    "lengths": 3,
    "idx": 3,
    "tfds": 3,
    "tfds_features": 3,
    "tfds_splits": 3,
    "states": 3,
    "messages": 3,
}


def target(name):
    return importlib.import_module(f".targets.{name}", __name__)


# The tests set this, to give each of their few inputs every check.
thorough = False


def is_sampled(data, one_in):
    """Picks the inputs that get a slow check, so that the others run at the C's speed."""
    return thorough or zlib.crc32(data) % one_in == 0
