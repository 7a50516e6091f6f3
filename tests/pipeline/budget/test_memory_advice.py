"""The size that a refusal advises works, is near what is needed, and promises what is known."""

import random
import threading

import numpy as np
import pytest

from prefetchd import EncodedImage, Files, Fixed, Loader, Padded, Ragged, Slices
from prefetchd.pipeline import opened_source
from prefetchd.pipeline.budget import survey
from tests.pictures import encoded
from tests.pipeline.budget.advice_trial import Case, advice, make_case
from tests.pipeline.helpers import flat, ids_of, loader
from tests.support import on_path, write

BYTES = {"id": Fixed("int64"), "data": Fixed("bytes")}


def sized(path, sizes, **options):
    rows = ({"id": n, "data": bytes(size), "labels": [1, 2]} for n, size in enumerate(sizes))
    return write(path / "a.tfrecord", rows, **options).paths


def followed(source, batch_size, **options):
    case = Case("", source, batch_size, options)
    advised = advice(case, "100kB")
    assert advised and advice(case, f"{advised}MB") is None
    return advised


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(opened_source, "_SURVEY_SECONDS", 600)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_following_the_advice_once_is_enough(tmp_path, seed):
    case = make_case(seed, tmp_path, 3_000_000)
    with on_path("portable" if seed % 10 == 9 else "native"):
        advised = advice(case, "30kB")
        assert advised and advice(case, f"{advised}MB") is None, case.name


def test_a_short_list_beside_a_large_string_is_not_taken_to_expand(tmp_path):
    paths = sized(tmp_path, [100_000] * 200)
    features = {**BYTES, "labels": Ragged("int64")}
    assert followed(paths, 100, features=features) < 60  # two batches of 20 MB with their records


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_one_large_first_record_does_not_stand_for_all(tmp_path, compression):
    paths = sized(tmp_path, [1_000_000] + [10] * 999, compression=compression)
    options = {"features": BYTES, "shuffle": True, "memory": "20MB", "world_size": 2, "rank": 0}
    assert len(flat([ids_of(batch) for batch in loader(paths, 100, **options)])) == 500


def test_a_record_too_large_to_infer_from_gets_advice_that_works(tmp_path):
    paths = sized(tmp_path, [10, 2_000_000])
    for metadata in tmp_path.glob("*.prefetchd"):
        metadata.unlink()
    assert followed(paths, 2) < 20


def test_an_images_header_gives_its_size(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(np.zeros((1000, 1000, 3), np.uint8)))
    features = {"data": EncodedImage()}
    assert 24 < followed(Files([tmp_path / "a.png"] * 4), 4, features=features) < 40


def test_ragged_slices_are_surveyed():
    rows = np.array([np.ones(50_000 if n == 700 else 3, np.int64) for n in range(1000)], object)
    assert 16 < followed(Slices({"x": rows}), 20, features={"x": Padded("int64")}) < 30


def test_of_very_many_records_the_heaviest_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_KEPT_RECORDS", 256)
    monkeypatch.setattr(survey, "_STRETCH_RECORDS", 16)
    sizes = [random.Random(n).randrange(100) for n in range(5000)]
    sizes[1234:1237] = [1_000_000] * 3
    assert followed(sized(tmp_path, sizes), 8, features=BYTES) < 25


def test_data_that_is_not_read_in_time_gets_no_promise(tmp_path, monkeypatch):
    paths = sized(tmp_path, [100] * 6000 + [3_000_000])
    with pytest.raises(ValueError, match=r"would work, or lower"):
        list(Loader(paths, 8, features=BYTES, memory="5MB"))

    def time_runs_out(self, span, weigh=survey.Survey._weigh_span):
        yield next(weigh(self, span))
        raise survey._TimeUp

    monkeypatch.setattr(survey.Survey, "_weigh_span", time_runs_out)
    with pytest.raises(ValueError, match="larger ones may follow"):
        list(Loader(paths, 8, features=BYTES, memory="5MB"))
    assert 15 < followed(paths, 8, features=BYTES) < 25  # the stored offsets show the last record


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_survey_in_mid_epoch_is_left_to_a_worker(tmp_path, monkeypatch, shuffle):
    paths, threads = sized(tmp_path, [100] * 4000 + [10_000] * 400), []

    def noted(*args):
        threads.append(threading.current_thread().name)
        return survey.Survey(*args)

    monkeypatch.setattr(opened_source, "Survey", noted)
    options = {"features": BYTES, "memory": "1MB", "shuffle": shuffle, "shuffle_buffer": 200}
    with loader(paths, 4 if shuffle else 200, **options) as opened:
        assert not threads
        with pytest.raises(ValueError, match="memory is too small"):
            list(opened)
    assert threads == ["prefetchd-worker"]
