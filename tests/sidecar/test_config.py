import asyncio
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import prefetchd
from prefetchd.sidecar import config
from tests.sidecar import harness
from tests.sidecar.harness import Sidecar, cli, stream

ROOT = Path(__file__).resolve().parents[2]

GOOD = """\
socket = "run/é.sock"  # a comment
[streams.train]
source = ["data/a", "/b", "s3://bucket/c"]
batch_size = 32
epochs = "endless"
compression = "none"
memory = "1GiB"
storage_options = { cache_dir = "cache", region = "eu-west-1" }
[streams.train.features]
label = { type = "fixed", dtype = "int64" }
"""


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_works_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "c.toml"
    path.write_text(GOOD, encoding, newline=newline)
    loaded = config.load(str(path))
    assert (loaded.socket, loaded.group, loaded.metrics) == (f"{tmp_path}/run/é.sock", None, None)
    options = loaded.streams["train"].options
    assert options.source == [f"{tmp_path}/data/a", "/b", "s3://bucket/c"]
    assert (options.epochs, options.compression, options.memory) == (None, None, 1 << 30)
    assert options.storage_options == {"cache_dir": f"{tmp_path}/cache", "region": "eu-west-1"}
    assert options.features == {"label": prefetchd.Fixed("int64")}


def test_subsets_are_served(start, tmp_path):
    np.save(tmp_path / "odd.npy", np.arange(harness.RECORDS) % 2 == 1)
    everything = range(harness.RECORDS)
    choices = {
        "text": ("10:30", everything[10:30]),
        "slice": ({"start": -20, "step": 3}, everything[-20::3]),
        "numbers": ([7, 2, 7], [2, 7, 7]),
        "file": ("odd.npy", everything[1::2]),
    }
    subset = {"type": "subset", "source": stream()["source"]}
    streams = {name: stream(source=subset | {"records": it}) for name, (it, _) in choices.items()}
    sidecar = start(streams).ready()
    for name, (_, expected) in choices.items():
        with prefetchd.connect(sidecar.socket, name) as client:
            assert [each for batch in client for each in batch["id"].tolist()] == list(expected)


def test_packed_rows_are_served(start, tmp_path):
    options = {"key": "tokens", "length": 5, "whole": True, "truncate": True}
    source = {"type": "packed", "source": stream()["source"], **options}
    sidecar = start({"train": {"source": source, "batch_size": 8, "shuffle": True}}).ready()
    packed = prefetchd.Packed(tmp_path / stream()["source"], **options)
    with sidecar.connect() as client, prefetchd.Loader(packed, 8, shuffle=True) as loader:
        harness.assert_same(client, loader)
        assert client.features == loader.features and client.state_dict() == loader.state_dict()


def test_paths_through_a_link_mean_what_the_system_means(start, tmp_path, monkeypatch):
    for name in ("deep", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    os.symlink(tmp_path / "deep", "link")
    sidecar = start({"train": stream()}, socket="elsewhere/link/../s.sock").ready()
    assert sidecar.socket.is_socket() and os.listdir() == ["link"]
    assert len(prefetchd.connect("link/../s.sock", "train", timeout=0)) == 100
    for path in ("link/../s.sock", "link/../sidecar.toml"):
        assert cli("status", path).returncode == 0
    loaded = config.load("link/../sidecar.toml")
    assert loaded.streams["train"].options.source == [f"{tmp_path}/data-*.tfrecord"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("socket", "sockte", "unknown key 'sockte'; did you mean 'socket'"),
        ("socket", "source", "'source' belongs in a stream, such as streams.train.source"),
        ("batch_size", "batchsize", "streams.train: unknown key 'batchsize'; .* 'batch_size'"),
        ("batch_size = 32", "", "streams.train: the key 'batch_size' is missing"),
        ("32", '"32"', "streams.train: batch_size must be a whole number, not '32'"),
        ("32", "32\nclients = 0", "streams.train.clients: it must be a whole number from 1"),
        ("32", '32\nremainder = "padd"', "streams.train: remainder .*'pad'"),
        ("32", '32\nshuffle = "gobal"', "streams.train: shuffle .*global"),
        ("32", "", r"Invalid value \(at line 4"),
        ("= 32", "=\xa032", r"Invalid value \(at line 4, column 13\), at '\\xa0'"),
        ('"endless"', '"forever"', 'streams.train.epochs: it must be a number or "endless"'),
        ('"fixed"', '"fixd"', "streams.train.features.label: unknown type 'fixd'; .* 'fixed'"),
        ("dtype", "dtyp", "streams.train.features.label: unknown key 'dtyp'; .* 'dtype'"),
        ("/b", "pipe", "streams.train.source: 'pipe' is a pipe"),
        ('"/b"', "3", "streams.train.source: it must be a name in quotes, not 3"),
        ('["data/a", "/b", "s3://bucket/c"]', '{ type = "file" }', ".*source: .* mean 'files'"),
        (
            '["data/a", "/b", "s3://bucket/c"]',
            '{ type = "mix", weights = [1], sources = [{ type = "image_folder", rot = "a" }] }',
            r"streams.train.source.sources\[0\]: unknown key 'rot'; did you mean 'root'",
        ),
        *(
            (
                '["data/a", "/b", "s3://bucket/c"]',
                f'{{ type = "subset", source = "a", {key} }}',
                why,
            )
            for key, why in [
                ('records = "half"', "streams.train.source.records: 'half' is not a slice"),
                ("records = { stpo = 1 }", "streams.train.source.records: .* mean 'stop'"),
                ('records = "no.npy"', "streams.train.source.records: No such file .*no.npy"),
                ('records = "junk.npy"', "streams.train.source.records: 'junk.npy' is not a saved"),
                ("records = { stop = true }", "streams.train.source.records: .* whole numbers"),
            ]
        ),
        ("32", '32\ntransform = "json"', 'streams.train.transform: .*"module:function"'),
        ("32", '32\ntransform = "json:laods"', "streams.train.transform: .* mean 'loads'"),
        ("32", '32\ntransform = "not_there:f"', "streams.train.transform: cannot import"),
        ("# a comment", '\ngroup = "no such group"', "group: there is no group"),
        ("# a comment", "\nmetrics = 9464", "metrics: it must be a table"),
        ("# a comment", "\nmetrics.port = 70000", "metrics.port: .* from 1 to 65535"),
        ("[streams.train]", "[streams]", "streams.source: it must be a table"),
        ("é", "\udce9", "line 1 is not UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    path = tmp_path / "c.toml"
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "junk.npy").write_text("1, 2, 3")
    path.write_text(GOOD.replace(old, new), "utf-8", "surrogateescape")
    with pytest.raises(ValueError, match=f"^{re.escape(str(path))}: {message}"):
        config.load(str(path))


@pytest.mark.parametrize(
    ("settings", "code", "text"),
    [
        ({}, 0, "uint8 (4, 32, 32, 3)"),
        ({"source": "nowhere"}, 2, "sidecar.toml: streams.train.source: No TFRecord file matches"),
        ({"features": {"idd": {"type": "fixed", "dtype": "int64"}}}, 1, "did you mean 'id'"),
        ({"transform": "operator:add"}, 2, "sidecar.toml: streams.train: TypeError"),
    ],
)
def test_check_tries_the_sources_and_serves_nothing(tmp_path, settings, code, text):
    folder = tmp_path / "data [old]"
    folder.mkdir()
    harness.write_data(folder)
    result = cli("serve", "--check", harness.write_config(folder, {"train": stream(**settings)}))
    assert result.returncode == code and text in (result.stderr if code else result.stdout)
    assert "Traceback" not in result.stderr and not (folder / "s.sock").exists()


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for number in range(40):
        path = folder / "photos" / ("cat", "dog")[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30, 20), (number, 0, 0)).save(path)
    prefetchd.pack(folder / "photos", folder / "data/train", size=224)
    return folder


def serving(folder, text):
    """A sidecar on an example's config, with only the socket and the data's path changed."""
    text = re.sub(r'(?m)^socket = ".*?"', 'socket = "s.sock"', text).replace('"/data"', '"data"')
    if os.geteuid():
        text = re.sub(r"(?m)^group = .*", "", text)
    (folder / "example.toml").write_text(text)
    return Sidecar(folder / "example.toml")


@pytest.mark.parametrize(
    ("name", "clients", "steps"),
    [
        ("single", [{}], 2),
        ("sweep", [{}] * 4, 2),
        ("ranks", [{"rank": rank, "world_size": 2} for rank in range(2)], 1),
    ],
)
async def test_the_example_configs_serve(packed, name, clients, steps):
    async def train(options):
        async with sidecar.connect(**options) as loader:
            return [batch["image"].shape async for batch in loader]

    sidecar = serving(packed, (ROOT / f"config/{name}.toml").read_text())
    try:
        for shapes in await asyncio.gather(*map(train, clients)):
            assert len(shapes) == steps and shapes[0] == (32, 224, 224, 3)
    finally:
        sidecar.kill()


@pytest.mark.parametrize("name", ["sidecar.toml", "pod.yaml"])
def test_the_containers_trainer_runs_on_their_configs(packed, name):
    text = (ROOT / "docker" / name).read_text().split("sidecar.toml: |\n")[-1].split("---")[0]
    sidecar = serving(packed, textwrap.dedent(text))
    try:
        command = [sys.executable, ROOT / "docker/trainer.py", sidecar.socket]
        assert "Took 2 batches." in subprocess.check_output(command, text=True, timeout=60)
    finally:
        sidecar.kill()


@pytest.mark.parametrize("rank", ["auto", "env"])
def test_a_rank_from_the_launcher_brings_its_world_size(rank, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loaded = config.from_table({"socket": "s", "streams": {"train": stream(rank=rank)}})
    assert loaded.streams["train"].fixed_ranks == {"rank": 1, "world_size": 2}


def test_none_in_a_dict_leaves_a_key_unset():
    unset = stream(rank=None, world_size=None, storage_options={"cache_dir": None})
    table = {"socket": "s", "group": None, "metrics": None, "streams": {"train": unset}}
    loaded = config.from_table(table)
    assert (loaded.group, loaded.metrics, loaded.streams["train"].fixed_ranks) == (None, None, {})
    with pytest.raises(ValueError, match="streams: a stream's name must be text, not 1"):
        config.from_table(table | {"streams": {1: unset}})
