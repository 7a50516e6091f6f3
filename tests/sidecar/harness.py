"""Real sidecars and trainers for the tests."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import prefetchd
from prefetchd.sidecar import protocol
from prefetchd.sidecar.client import connection
from tests.support import eventually

RECORDS = 400
SIDE = 32

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")

FEATURES = {"id": prefetchd.Fixed("int64"), "image": prefetchd.Raw("uint8", (SIDE, SIDE, 3))}
FEATURE_DICTS = {
    "id": {"type": "fixed", "dtype": "int64"},
    "image": {"type": "raw", "dtype": "uint8", "shape": [SIDE, SIDE, 3]},
}


def write_data(folder):
    """Two shards, in which every pixel of a record tells its id."""
    paths = [folder / f"data-{shard:05}-of-00002.tfrecord" for shard in range(2)]
    for path, ids in zip(paths, np.split(np.arange(RECORDS), 2), strict=True):
        with prefetchd.Writer(path) as writer:
            for n in ids.tolist():
                row = {
                    "id": n,
                    "image": bytes([n % 251]) * (SIDE * SIDE * 3),
                    "name": b"n\0" * (n % 5),
                    "tokens": np.arange(n % 7),
                    "words": [b"w" * (n % 3)] * (1 + n % 4),
                }
                writer.write(row)
    return paths


def stream(**settings):
    return {"source": "data-*.tfrecord", "batch_size": 4, "features": FEATURE_DICTS} | settings


def is_intact(batch):
    return bool((batch["id"] % 251 == batch["image"].T).all())


def ids_of(batches):
    ids = []
    for batch in batches:
        assert is_intact(batch)
        ids += batch["id"].tolist()
    return ids


def assert_same(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert type(mine) is dict and list(mine) == list(other)
        for name, column in mine.items():
            assert column.flags.writeable and column.flags.c_contiguous and column.flags.aligned
            np.testing.assert_array_equal(column, other[name], strict=True)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_config(folder, streams, **settings):
    path = folder / "sidecar.toml"
    table = {"socket": "s.sock", **settings, "streams": streams}
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in table.items()))
    return path


def cli(*arguments, **options):
    command = [sys.executable, "-m", "prefetchd", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


class Sidecar:
    def __init__(self, config, socket=None, **options):
        self.config = config
        self.socket = socket or config.parent / "s.sock"
        self._log = config.with_suffix(f".{time.monotonic_ns()}.log")
        environment = os.environ | {"PREFETCHD_CACHE_DIR": str(config.parent / "cache")}
        with self._log.open("w") as log:
            command = [sys.executable, "-m", "prefetchd", "serve", config]
            self.process = subprocess.Popen(command, stderr=log, env=environment, **options)

    @property
    def log(self):
        return self._log.read_text()

    def ready(self):
        eventually(lambda: "Serving" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def connect(self, name="train", **options):
        return prefetchd.connect(self.socket, name, **options)

    def status(self):
        return connection.ask(str(self.socket), protocol.Status(), 30)["answer"]

    def pipelines(self, name="train"):
        return self.status()["streams"][name]["pipelines"]

    def resources(self):
        """Its threads, descriptors and mappings of shared memory."""
        return resources(self.process.pid)

    def trainer(self, code, name="train"):
        """Another process, which runs `code` with `loader` open, and is steered through pipes."""
        start = "import os, sys, prefetchd\nloader = prefetchd.connect(*sys.argv[1:]).__enter__()\n"
        command = [sys.executable, "-u", "-c", start + textwrap.dedent(code), self.socket, name]
        return Trainer(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Trainer(subprocess.Popen):
    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)


def resources(pid):
    root = Path(f"/proc/{pid}")
    shared = len(
        re.findall(r"memfd:prefetchd|/prefetchd-\w+ \(deleted", (root / "maps").read_text())
    )
    return len(os.listdir(root / "task")), len(os.listdir(root / "fd")), shared
