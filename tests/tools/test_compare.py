import dataclasses
import itertools
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image

from prefetchd import (
    TFDS,
    DataError,
    EncodedImage,
    FeatureList,
    Fixed,
    Loader,
    Mix,
    Packed,
    Payload,
    Steps,
    Subset,
    pack,
)
from prefetchd.tools.compare import comparison, slow_storage, trial
from prefetchd.tools.compare.comparison import compare
from prefetchd.tools.compare.notes import notes_on
from prefetchd.tools.compare.plot import typical_stretch
from prefetchd.tools.compare.trial import Trial, measure, measure_in_new_process
from prefetchd.tools.compare.workload import FilesWorkload, of_files, of_stream
from tests import pictures, tfds
from tests.commands import report, run
from tests.pipeline.helpers import shards
from tests.sidecar.harness import write_config
from tests.support import comparable, flipped, write, write_file

QUICK = ("--batches", 3, "--step-ms", 0)


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(comparison, "measure_in_new_process", measure)


@pytest.fixture
def photos(tmp_path):
    """JPEG files of several sizes, with no stored features that say so."""
    images = [pictures.encoded(pictures.smooth(8 + n, 16, n), "JPEG") for n in range(6)]
    write(tmp_path / "photos.tfrecord", [{"photo": image, "label": 1} for image in images])
    return tmp_path / "photos.tfrecord"


def unchanged(batch, rng):
    return batch


def overlaps(timeline):
    return any(a < d and c < b for a, b in timeline["read"] for c, d in timeline["compute"])


@pytest.mark.slow
def test_only_the_queued_strategies_read_during_a_step(tmp_path, in_this_process):
    workload = of_files(shards(tmp_path, [10] * 80), batch_size=10)
    found = compare(workload, batches=8, step_ms=5, latency_ms=5)
    serial, *queued = found.measurements.values()
    assert list(found.measurements) == ["serial", "memory_queue", "file_queue"]
    assert found.same_batches and {result.records for result in found.results} == {80}
    assert not overlaps(serial.timeline) and all(overlaps(each.timeline) for each in queued)
    assert found.results[0].speed_up == 1


def test_different_batches_are_noticed(tmp_path, monkeypatch):
    def measure_astray(trial):
        options = dataclasses.replace(trial.workload.options, seed=len(trial.strategy))
        return measure(trial._replace(workload=FilesWorkload(options)))

    monkeypatch.setattr(comparison, "measure_in_new_process", measure_astray)
    shards(tmp_path, [50])
    assert "DIFFERENT" in run("compare", tmp_path, "--shuffle", *QUICK, code=1).stdout


@pytest.mark.slow
def test_damage_met_during_the_race_is_a_data_error(tmp_path):
    paths = shards(tmp_path, [100])
    paths[0].write_bytes(paths[0].read_bytes()[:-1])
    with pytest.raises(DataError, match="record 99"):
        compare(of_files(paths, batch_size=10), batches=20, step_ms=0)


def test_the_start_is_left_out_of_the_figures(tmp_path, monkeypatch, in_this_process):
    """On a clock that only the transform and the step move, and whose first batches are slow."""
    now = [0.0]

    def transform(batch, rng):
        now[0] += 100 if batch["id"][0] < 2 else 3
        return batch

    def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "sleep", sleep)
    options = of_files(shards(tmp_path, [500]), batch_size=1).options
    workload = FilesWorkload(dataclasses.replace(options, transform=transform, strategy="serial"))
    found = compare(workload, batches=8, step_ms=1000)
    serial = found.results[0]
    assert (serial.first_batch_seconds, serial.seconds, serial.wait_share) == (100, 32, 0.75)
    assert found.measurements["serial"].timeline["compute"][0] == (3, 4)
    assert "75% of its time" in found.explanation and "is transform" in found.explanation
    assert "Raise --batches to time reading" in notes_on(found)[-1]
    assert "under serial" not in "".join(notes_on(found))
    assert "it waited 88% under serial" in notes_on(found._replace(step_ms=500))[0]


def test_a_tiny_run_says_why_its_figures_mislead(tmp_path, monkeypatch, in_this_process):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 1e6)
    found = compare(of_files(shards(tmp_path, [3])), batches=2, step_ms=0)
    too_short, too_small = notes_on(found)
    assert "too short to trust" in too_short and "batch size was 3, not 32" in too_small
    assert [result.wait_share for result in found.results] == [1] * 3


def test_records_that_are_not_examples_are_read_as_payloads(tmp_path):
    path = write_file(tmp_path / "text", [b"not an Example"] * 3)
    assert of_files([path]).options.features == {"data": Payload()}
    path.write_bytes(flipped(path.read_bytes(), 14))
    assert "CRC" in run("compare", path, *QUICK, code=1).stderr


def test_ctrl_c_ends_a_trial_in_silence_even_while_it_imports(tmp_path):
    (tmp_path / "prefetchd.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = subprocess.run([sys.executable, "-c", trial._PROGRAM], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


@pytest.mark.slow
def test_the_warm_up_covers_what_processes_make_at_once(tmp_path, monkeypatch):
    options = of_files(shards(tmp_path, [9]), batch_size=1).options
    plain = FilesWorkload(options)  # for the trials, which would each start processes
    monkeypatch.setattr(
        comparison, "measure_in_new_process", lambda each: measure(each._replace(workload=plain))
    )
    options = dataclasses.replace(options, transform=unchanged, workers=1, processes=2)
    found = compare(FilesWorkload(options), batches=2, step_ms=0)
    assert found.warm_up_batches == 5
    assert "leaves out the transform's processes" in notes_on(found)[-1]


def test_the_plot_shows_steps_at_the_usual_pace():
    ends = [9, 10, 11, 12, 15, 18]
    assert typical_stretch([(end - 1, end) for end in ends], 2) == (12, 18)


@pytest.mark.parametrize(
    ("flags", "spec"),
    [
        ([], {"type": "encoded_image", "size": "stored"}),
        (["--image-size", 4], {"type": "encoded_image", "size": [4, 4]}),
        (["--no-decode"], {"type": "fixed", "dtype": "bytes"}),
    ],
)
def test_images_are_decoded_or_else_it_says_so(photos, in_this_process, flags, spec):
    found = report("compare", photos, *flags, *QUICK)
    assert found["features"] == {"photo": spec, "label": {"type": "fixed", "dtype": "int64"}}
    assert any("'photo' were not decoded" in note for note in found["notes"]) == ("dtype" in spec)
    assert found["same_batches"]


@pytest.mark.parametrize(("size", "expected"), [(None, "stored"), (6, 6)])
def test_the_images_of_a_pack_keep_their_column(tmp_path, size, expected):
    pictures.write_pets(tmp_path / "pets", 2)
    pack(tmp_path / "pets", tmp_path / "out", size=size)
    decoded, kept = (of_files([tmp_path / "out"], decode=d).options.features for d in (True, False))
    assert decoded["image"] == EncodedImage(expected, key="image/encoded")
    assert kept == decoded | {"image": Fixed("bytes", key="image/encoded")}


def test_a_tfds_folder_is_read_by_its_split_and_features(tmp_path, in_this_process):
    tfds.write_episodes(tmp_path)
    options = of_files([tmp_path], split="val").options
    with Loader(TFDS(tmp_path, "val"), 1) as loader:
        assert (options.source.split, options.features) == ("val", loader.features)
    features = of_files([tmp_path], decode=False).options.features
    assert features["steps/observation/image"] == FeatureList(Fixed("bytes"))
    assert report("compare", tmp_path, "--batch-size", 2, *QUICK)["same_batches"]


def test_any_source_of_tfrecord_files_can_be_slowed(tmp_path, monkeypatch):
    tfds.write_episodes(tmp_path / "robot")
    paths, pauses = shards(tmp_path, [9]), []
    monkeypatch.setattr(time, "sleep", pauses.append)
    for source in (
        Steps(TFDS(tmp_path / "robot", "train[1:]")),
        Mix([Packed(Subset(paths, "2:"), "tokens", 8)], [1]),
    ):
        storage = slow_storage.SlowStorage(None)
        with Loader(storage.holding(source), 2) as slow, Loader(source, 2) as usual:
            storage.latency_seconds = 7
            assert list(map(comparable, slow)) == list(map(comparable, usual))
        assert 7 in pauses
        pauses.clear()


def test_a_stream_keeps_its_options_unless_a_flag_is_given(tmp_path, in_this_process):
    [path] = shards(tmp_path, [6])
    path.write_bytes(flipped(path.read_bytes(), -1))
    features = {"n": {"type": "fixed", "dtype": "int32", "key": "id"}}
    stream = {"source": path.name, "batch_size": 2, "max_skipped": 1, "features": features}
    config = write_config(tmp_path, {"only": stream})
    found = report("compare", config, *QUICK)
    assert (found["features"], found["batch_size"]) == (features, 2)
    assert "max_skipped" in found["notes"][-1]
    found = report("compare", config, "--batch-size", 6, *QUICK)
    assert {(each["batches"], each["records"]) for each in found["strategies"]} == {(3, 15)}


@pytest.mark.slow
def test_a_transform_may_print_draw_its_own_numbers_and_not_pickle(tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(tmp_path)  # so that it is taken off again
    tfds.write_episodes(tmp_path / "robot")
    (tmp_path / "noisy.py").write_text(
        "import numpy\nprint('imported')\n"
        "add = lambda batch, rng: print('called') or {'x': numpy.random.rand(2)}\n"
    )
    steps = {"type": "steps", "source": {"type": "tfds", "name": "./robot", "split": "train"}}
    mix = {"type": "mix", "sources": [steps, steps], "weights": [1, 2]}
    stream = {"source": mix, "batch_size": 2, "shuffle": True, "transform": "noisy:add"}
    config = write_config(tmp_path, {"other": stream | {"batch_size": 9}, "train": stream})
    monkeypatch.setattr(comparison, "measure_in_new_process", measure)
    found = report("compare", config, "--stream", "train", *QUICK)
    assert found["transform"] == "noisy:<lambda>" and found["same_batches"]
    assert found["features"]["steps/action"]["type"] == "window"
    assert [each["records"] for each in found["strategies"]] == [6] * 3
    apart = measure_in_new_process(
        Trial(of_stream(str(config), "train"), "serial", 0, found["warm_up_batches"], 3)
    )
    assert apart.digest == found["strategies"][0]["digest"]
    assert capfd.readouterr().err.count("called") > 3


def test_the_released_json_keys_stay(tmp_path, in_this_process):
    found = report("compare", *shards(tmp_path, [9]), *QUICK)
    assert found.keys() >= {"batch_size", "step_ms", "latency_ms", "same_batches", "strategies"}
    assert found["strategies"][0].keys() >= {
        *("strategy", "batches", "records", "seconds", "records_per_second", "digest"),
        *("megabytes_per_second", "wait_share", "peak_memory_bytes", "speed_up"),
    }


@pytest.mark.slow
def test_the_command_prints_the_features_a_table_and_advice_and_draws(photos, in_this_process):
    plot = photos.with_name("race.png")
    shown = run("compare", photos, "--batches", 5, "--plot", plot).stdout
    assert '"photo": EncodedImage("stored"),' in shown and "gave the same batches" in shown
    assert "peak memory" in shown and shown.split("\n\n")[-1].startswith("file_queue: The compute")
    with Image.open(plot) as drawn:
        assert (0, 0x9E, 0x73) in {colour for _, colour in drawn.convert("RGB").getcolors(1 << 20)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("00000.tfrecord --step-ms nan", "--step-ms must be"),
        ("00000.tfrecord --plot race.docx", "must end in"),
        ("00000.tfrecord --plot nowhere/race.png", "No such file or directory: nowhere\n"),
        ("00000.tfrecord --stream fails", "is for a config"),
        ("00000.tfrecord sidecar.toml", "Give one config"),
        ("empty", "too few records for a batch"),
        ("missing", "missing"),
        ("00000.tfrecord --image-size 8", "none were found"),
        ("00000.tfrecord --image-size 8 --no-decode", "needs decoding"),
        ("sidecar.toml", "'absent', 'fails', 'whole'; choose one with --stream"),
        ("sidecar.toml --stream fail", "did you mean 'fails'"),
        ("sidecar.toml --stream fails", "sidecar.toml: streams.fails: KeyError"),
        ("sidecar.toml --stream absent", "sidecar.toml: streams.absent: "),
        ("sidecar.toml --stream whole --latency-ms 1", "needs TFRecord files, not Files"),
        ("sidecar.toml --no-decode", "are for files"),
        ("sidecar.toml 00000.tfrecord", "Give one config"),
    ],
)
def test_bad_usage_exits_2(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that it is taken off again
    [path] = shards(tmp_path, [5])
    write_file(tmp_path / "empty", [])
    streams = {
        "absent": {"source": "absent"},
        "fails": {"source": path.name, "transform": "operator:getitem"},
        "whole": {"source": {"type": "files", "paths": [path.name]}},
    }
    write_config(tmp_path, {name: each | {"batch_size": 1} for name, each in streams.items()})
    assert message in run("compare", *line.split(), code=2).stderr
