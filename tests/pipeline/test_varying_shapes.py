"""Columns with an array for each row, through the Loader's options and against `memory`."""

import math
import zlib
from unittest import mock

import numpy as np
import pytest

import prefetchd
from prefetchd import FeatureList, Files, Fixed, Loader, RandomAccess, Raw, SerializedTensor, Slices
from prefetchd.codec import tensors
from prefetchd.codec.arrays import batch_bytes
from prefetchd.codec.decoder import Decoder
from prefetchd.pipeline.budget.survey import Survey
from tests.support import decode, example, field, floats, ints, open_files, strings, write_file
from tests.varying import FEATURES, assert_is_row, rows_in, write_varying

MEGABYTE = 1_000_000
ZEROS = zlib.compress(bytes(MEGABYTE))


@pytest.mark.parametrize(
    "options",
    [{}, {"remainder": "pad"}, {"bucket_by": "frames", "shuffle": True}, {"shuffle": "global"}],
    ids=str,
)
def test_every_row_arrives_by_the_stored_specs(tmp_path, path_kind, options):
    with Loader(write_varying(tmp_path / "a.tfrecord"), 5, **options) as loader:
        rows = [row for batch in loader for row in rows_in(batch)]
        assert loader.features.items() >= FEATURES.items()
    assert sorted(row["id"] for row in rows) == list(range(12))
    for row in rows:
        assert_is_row(row)


def test_random_access(tmp_path):
    for row in RandomAccess(write_varying(tmp_path / "a.tfrecord"), features=FEATURES):
        assert_is_row(row)


def test_a_misfit_is_one_skip(tmp_path):
    path = write_file(tmp_path / "a", [example(a=strings(b"abcd"), n=ints(n)) for n in (1, 3, 2)])
    with Loader(path, 3, features={"a": Raw("uint8", ("n", None))}, max_skipped=1) as loader:
        [batch] = loader
        assert [(fault.record, fault.feature) for fault in loader.skipped] == [(1, "a")]
    assert [array.shape for array in batch["a"]] == [(1, 4), (2, 2)]


def test_slices_serve_named_axes():
    source = Slices({"a": np.arange(8, dtype=np.uint8).reshape(2, 4), "n": np.array([1, 2])})
    with Loader(source, 2, features={"a": Raw("uint8", ("n", None))}) as loader:
        assert [array.tolist() for array in next(iter(loader))["a"]] == [
            [[0, 1, 2, 3]],
            [[4, 5], [6, 7]],
        ]


def test_the_specs_of_files_are_exported(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    with Loader(Files(tmp_path / "*.txt"), 1) as loader:
        names = {type(spec).__name__ for spec in loader.features.values()}
    assert names == {"Text", "Fixed"} <= set(prefetchd.__all__)


EXPANDING = [
    (Raw("uint8", (None,), compression="zlib"), strings(ZEROS)),
    (Raw("uint8", "n", compression="zlib"), strings(ZEROS)),
    (SerializedTensor("int8"), strings(tensors.description("int8", (MEGABYTE,)) + field(7, b"\1"))),
    (FeatureList(Raw("uint8", (None,), compression="zlib")), strings(ZEROS, ZEROS)),
    (FeatureList(Raw("uint8", (None,), compression="zlib"), steps=1), strings(*[ZEROS] * 9)),
    (FeatureList(Raw("uint8", MEGABYTE, compression="zlib")), strings(ZEROS)),
]


@pytest.mark.parametrize(
    ("spec", "stored"),
    [
        *EXPANDING,
        (Fixed("int64", (None,)), ints(*[0] * 20_000)),
        (FeatureList(Fixed("float32", 1000)), floats(*[0] * 20_000)),
    ],
    ids=range(8),
)
def test_a_survey_weighs_what_is_decoded(tmp_path, path_kind, spec, stored):
    record = example(a=stored, n=ints(MEGABYTE))
    source = open_files(write_file(tmp_path / "a", [record]))
    survey = Survey(source, Decoder({"a": spec}).columns, 1 << 30, math.inf)
    weight = survey.weights.totals[1] + survey.row_bytes
    # Steps are held twice while they are padded.
    assert 0.99 < weight / batch_bytes(decode([record], {"a": spec})[0]) < 2.1


@pytest.mark.parametrize(("spec", "stored"), EXPANDING, ids=range(6))
def test_a_small_file_that_expands_past_memory_is_refused_before_any_batch(tmp_path, spec, stored):
    path = write_file(tmp_path / "a", [example(a=stored, n=ints(MEGABYTE))] * 40)
    with (
        mock.patch.object(Decoder, "decode", side_effect=AssertionError),
        pytest.raises(ValueError, match="memory is too small"),
        Loader(path, 40, features={"a": spec}, memory="30MB") as loader,
    ):
        list(loader)
    with Loader(path, 2, features={"a": spec}, memory="30MB") as loader:
        assert len(list(loader)) == 20
