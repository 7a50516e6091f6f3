import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import prefetchd
from benchmarks.local_ray import local_ray
from prefetchd import DataError, EncodedImage, Fixed, Key, Loader, Padded, Raw, Writer
from prefetchd.tools.common.progress import ProgressCounter
from prefetchd.tools.common.tasks import TaskRunner, advance
from tests.commands import files_in, spawn
from tests.docs.runner import run_page
from tests.pictures import encoded, noise, write_pets
from tests.support import flipped, framed, numbered, offsets_of, write, write_file
from tests.varying import FEATURES, assert_is_row, write_varying

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("ray")]

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFETCHD_CACHE_DIR", str(tmp_path_factory.mktemp("workers")))
        with local_ray(cpus=3) as module:
            module.data.DataContext.get_current().execution_options.preserve_order = True
            yield module


@pytest.fixture
def ours(ray, tmp_path, monkeypatch):
    """The integration, in a working directory that the workers do not share."""
    from prefetchd.integrations import ray

    monkeypatch.chdir(tmp_path)
    return ray


def dies_once(marker):
    """A function that ends its own process, the first time that any process calls it."""

    def die():
        try:
            os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return
        os._exit(1)

    return die


def ids(dataset):
    return [n for batch in dataset.iter_batches(batch_size=None) for n in batch["id"].tolist()]


def test_the_cluster_is_on_loopback_without_its_reporting_process(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes


def test_the_runner_retries_a_dead_worker_and_keeps_an_errors_type(tmp_path):
    die, heard = dies_once(tmp_path / "died"), []

    def work(number):
        advance(1)
        if number == 2:
            die()
        if number == 5:
            raise DataError("bad", "file", number)
        return number, os.getpid()

    progress = ProgressCounter(lambda done, total: heard.append(done))
    results = TaskRunner(ray=True, progress=progress).map(work, range(40))
    numbers, processes = zip(*(next(results) for _ in range(5)), strict=True)
    assert numbers == (0, 1, 2, 3, 4) and os.getpid() not in processes and heard[-1] == 5
    with pytest.raises(DataError) as caught:
        next(results)
    assert (type(caught.value), caught.value.record) == (DataError, 5)
    assert (tmp_path / "died").exists()


def test_pack_convert_and_verify_give_the_same_result(ours, tmp_path):
    write_pets(tmp_path / "pets", 12)
    write_file("in/a.tfrecord", numbered(900), "gzip")
    Path("in/b.tfrecord").write_bytes(flipped(framed(*numbered(900)), 5000))
    results = []
    for folder, ray in (("ray", True), ("local", False)):
        prefetchd.pack("pets", f"{folder}/pack", size=16, shard_bytes=6000, ray=ray)
        options = {"salvage": True, "shards": 5, "ray": ray}
        made = prefetchd.convert("in", f"{folder}/copy.gz", **options)
        prefetchd.convert("in", f"{folder}/mixed", shuffle=True, **options)
        checked = prefetchd.verify(["in", f"{folder}/pack"], images=True, ray=ray)
        results.append((repr(made.faults), repr(checked), files_in(tmp_path / folder)))
    assert results[0] == results[1] and checked.images == 24
    assert checked.faults[0].path == "in/b.tfrecord"


def test_the_command_line_finds_the_cluster(ours):
    write_file("a.tfrecord", numbered(9))
    result = spawn("verify", "--ray", "a.tfrecord", "--json")
    assert result.returncode == 0 and json.loads(result.stdout)["records"] == 9


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_large_plain_file_is_split_across_tasks(ours, is_indexed):
    with Writer("d/a.tfrecord") as writer:
        for payload in numbered(3000):
            writer.write(payload)
    if not is_indexed:
        os.remove("d/a_tfrecord.prefetchd")
    write_file("d/b.tfrecord", numbered(3000, 3000), "gzip")
    write_file("d/c.tfrecord", [])

    def with_task(batch):
        import ray

        task = ray.get_runtime_context().get_task_id()
        return {"id": batch["id"], "task": [task] * len(batch["id"])}

    dataset = ours.read_tfrecords("d", split_bytes=20_000, override_num_blocks=6)
    rows = dataset.map_batches(with_task, batch_size=None).take_all()
    assert [row["id"] for row in rows] == list(range(6000)) and dataset.count() == 6000
    assert len({row["task"] for row in rows[:3000]}) >= 4


def test_each_spec_becomes_a_column_of_rows(ours):
    pixels = noise(4, 5)
    with Writer("a.tfrecord") as writer:
        for n in range(3):
            row = {"n": n, "few": [0.5] * n, "words": ["a", "b"], "png": encoded(pixels)}
            lists = {"steps": [[7] * k for k in range(n + 1)], "pairs": [[n, n]] * n}
            writer.write({**row, "raw": pixels.tobytes()}, lists)
    rows = ours.read_tfrecords("a.tfrecord").take_all()
    assert [list(row["few"]) for row in rows] == [[], [0.5], [0.5, 0.5]]
    assert list(map(list, rows[2]["steps"])) == [[], [7], [7, 7]]
    assert [np.size(row["pairs"]) for row in rows] == [0, 2, 4]
    assert list(rows[0]["words"]) == [b"a", b"b"]
    features = {
        "png": EncodedImage(),
        "raw": Raw("uint8", (4, 5, 3)),
        "few": Padded("float32", 3),
        "where": Key(),
    }
    row = ours.read_tfrecords("a.tfrecord", features=features).take(2)[1]
    assert (row["png"] == pixels).all() and (row["raw"] == pixels).all()
    assert (row["few"].tolist(), row["few_length"]) == ([0.5, 0, 0], 1)
    assert row["where"].startswith("a.tfrecord:")
    with pytest.raises(ValueError, match="Ragged"):
        ours.read_tfrecords("a.tfrecord", features={"few": Padded("float32")})


def test_bad_data_names_its_record(ours):
    offset = offsets_of(rows := numbered(50))[30]
    Path("a").write_bytes(flipped(framed(*rows), offset + 14))
    with pytest.raises(DataError, match=f"a, record 30, offset {offset}"):
        ours.read_tfrecords("a").take_all()
    with pytest.raises(DataError, match="record 0, offset 0, feature 'id'"):
        ours.read_tfrecords(write_file("b", rows), features={"id": Fixed("bytes")}).take_all()


@pytest.mark.parametrize("left", [0, 50])
@pytest.mark.parametrize("split_bytes", [500, "64MB"])
def test_a_cut_shard_is_an_error_in_every_reader(ours, left, split_bytes):
    with Writer("d/t.tfrecord", shard_bytes=len(framed(*numbered(100)))) as writer:
        for payload in numbered(100) * 3:
            writer.write(payload)
    os.truncate(writer.paths[1], offsets_of(numbered(100))[left])
    cut = f"t-00001-of-00003.tfrecord, record {left}, .*was cut"
    for use in ("take_all", "count"):
        with pytest.raises(DataError, match=cut):
            getattr(ours.read_tfrecords("d", split_bytes=split_bytes), use)()
    with pytest.raises(DataError, match=cut):
        prefetchd.convert("d", "out/t", shards=2, ray=True)
    assert [fault.record for fault in prefetchd.verify("d", ray=True).faults] == [left]
    assert prefetchd.convert("d", "out/t", shards=2, salvage=True, ray=True).records == 200 + left


def test_a_read_that_dies_midway_neither_loses_nor_repeats(ray, ours, tmp_path, monkeypatch):
    with Writer("a.gz", "gzip") as writer:
        for number in range(600):
            writer.write({"id": number, "data": bytes(100_000)})
    die = dies_once(tmp_path / "died")

    def fail_late(batch):
        if batch["id"][-1] == 599:
            die()
        return batch

    monkeypatch.setattr(ray.data.DataContext.get_current(), "target_max_block_size", 4 << 20)
    dataset = ours.read_tfrecords("a.gz", override_num_blocks=1)
    assert ids(dataset.map_batches(fail_late, batch_size=None)) == list(range(600))
    assert (tmp_path / "died").exists()


def test_rows_survive_a_write_and_a_read(ray, ours):
    def row(source):
        n = int(source["id"])
        values = {"name": "é" * n, "grid": np.full((2, 3), n, "uint8"), "few": [0.5] * (n % 3)}
        return {"id": n, **values, "odd": n if n % 2 else None, "steps": [[n], [n, n]]}

    dataset = ray.data.range(12, override_num_blocks=3).map(row)
    paths = ours.write_tfrecords(
        dataset, "d/x.tfrecord", compression="gzip", feature_lists=["steps"]
    )
    assert len(paths) == 3 and prefetchd.verify("d").records == 12
    with Loader("d", 12) as loader:
        batch = next(iter(loader))
    assert batch["id"].tolist() == list(range(12)) and batch["name"][2] == "éé".encode()
    assert (batch["grid"].dtype, batch["grid"].shape) == ("uint8", (12, 2, 3))
    assert batch["odd"].tolist() == [1, 3, 5, 7, 9, 11] and len(batch["few"]) == 12
    assert batch["steps"][5].tolist() == [[5, 0], [5, 5]]
    ours.write_tfrecords(ours.read_tfrecords("d"), "e/x.tfrecord", feature_lists=["steps"])
    with Loader("e", 12) as loader:
        again = next(iter(loader))
    assert all(np.array_equal(again[name], batch[name]) for name in batch)
    with pytest.raises(FileExistsError):
        ours.write_tfrecords(dataset, "d/x.tfrecord")
    ours.write_tfrecords(dataset.filter(lambda row: False), "d/x.tfrecord", overwrite=True)
    assert sorted(os.listdir("d")) == ["x-00000-of-00001.tfrecord", "x_tfrecord.prefetchd"]


def test_whole_columns_and_features_are_written_as_a_writer_writes_them(ray, ours):
    rows = [{"n": n, "text": "é" * n, "e": np.full((2, 2), n / 4, np.float32)} for n in range(5)]
    for name, features in {"a": None, "b": {"e": prefetchd.Raw("float16", (2, 2))}}.items():
        dataset = ray.data.from_items(rows, override_num_blocks=1)
        paths = ours.write_tfrecords(dataset, f"{name}/x", features=features)
        expected = write(f"{name}.tfrecord", rows, features=features).paths
        assert list(prefetchd.read_records(paths)) == list(prefetchd.read_records(expected))
        assert prefetchd.RandomAccess(paths).features == prefetchd.RandomAccess(expected).features


def test_a_write_that_dies_is_retried_and_one_that_fails_leaves_nothing(
    ray, ours, tmp_path, monkeypatch
):
    die = dies_once(tmp_path / "died")

    class Dying(ours.TFRecordDatasink):
        def write(self, blocks, ctx):
            written = super().write(blocks, ctx)
            die()
            return written

    monkeypatch.setattr(ours, "TFRecordDatasink", Dying)
    ours.write_tfrecords(dataset := ray.data.range(100, override_num_blocks=4), "d/x")
    assert [row["id"][0] for row in prefetchd.read_examples("d")] == list(range(100))
    assert len(before := files_in(tmp_path / "d")) == 5 and (tmp_path / "died").exists()
    with pytest.raises(Exception, match="column 'id'"):
        ours.write_tfrecords(dataset.map(lambda row: {"id": {"a": 1}}), "d/x", overwrite=True)
    assert files_in(tmp_path / "d") == before


def test_the_page_about_ray_runs(ours):
    written = prefetchd.read_examples(run_page("ray.md")["paths"])
    assert [row["twice"][0] for row in written] == list(range(0, 200, 2))


def test_the_training_example_resumes_on_more_workers(tmp_path):
    launcher = Path(__file__).with_name("train_on_loopback.py")
    command = [sys.executable, launcher, ROOT / "examples/ray_train.py", tmp_path]
    subprocess.run([*command, "--workers=2", "--stop-after=15"], check=True, timeout=140)
    shown = subprocess.check_output([*command, "--workers=3"], text=True, timeout=140)
    saves = [json.loads(line) for line in (tmp_path / "seen.jsonl").read_text().splitlines()]
    seen = sorted(pair for save in saves for pair in save["seen"])
    assert seen == [[epoch, number] for epoch in range(2) for number in range(1000)]
    assert len(saves[0]["seen"]) == 15 * 2 * 16 and float(shown.split()[-1]) < 0.1


def test_shapes_from_the_data(ours, tmp_path):
    path = write_varying(tmp_path / "varying.tfrecord")
    features = {name: spec for name, spec in FEATURES.items() if name != "tokens"}
    rows = ours.read_tfrecords(path, features=features).take_all()
    assert len(rows) == 12
    for row in rows:
        assert_is_row(row)
    ours.write_tfrecords(ours.read_tfrecords(path, features=features), "again", features=features)
    for row in prefetchd.RandomAccess("again"):
        assert_is_row(row)
