"""What any file that describes a data set must do: leave its records right, or raise."""

import contextlib
import math
import shutil

from prefetchd import DataError
from prefetchd.codec.decoder import Decoder
from prefetchd.codec.specs import step_of
from prefetchd.storage.tfrecord.reader import ShardSpan
from tests.support import environment, numbered, open_files, picked, read_span, write_file

from .scratch import put, scratch

NAME = "set-train.tfrecord-00000-of-00001"
PAYLOADS = numbered(12)


def data_file(target):
    path = scratch(target) / NAME
    return path if path.exists() else write_file(path, PAYLOADS)


def check_beside(target, name, content):
    path, cache = data_file(target), scratch("cache") / "cache"
    put(path.with_name(name), content)
    with environment(PREFETCHD_CACHE_DIR=str(cache)):
        dataset = open_files(path)
        known = dataset.shards[0].look_up()
        if known is None:
            return  # it is not believed
        if features := dataset.stored_features():
            _check_usable(features)
        half = known.records // 2
        if known.records < 100:
            first, error = read_span(ShardSpan(dataset.shards[0], 0, half))
            second, later = read_span(ShardSpan(dataset.shards[0], half))
            _check_whole([*first, error, *second, later])
            with contextlib.suppress(DataError):
                if not known.compression:
                    _check_whole(picked(dataset, range(known.records)))
            shutil.rmtree(cache, ignore_errors=True)


def _check_usable(features):
    shapes = (getattr(step_of(spec), "shape", ()) for spec in features.values())
    if any(math.prod(n for n in shape or () if isinstance(n, int)) > 1 << 20 for shape in shapes):
        return  # allowed, but its default would take gigabytes
    try:
        Decoder(features)
    except ValueError as error:
        assert "two columns" in str(error)


def _check_whole(found):
    found = [item for item in found if item is not None]
    assert found == PAYLOADS or any(isinstance(item, DataError) for item in found)
