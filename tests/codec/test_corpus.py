"""Real files from public repositories, against what TensorFlow reads from them."""

import hashlib
import json

import numpy as np
import pytest

from prefetchd import FeatureList, Loader, Ragged, read_examples, read_records

DTYPES = {"bytes": "bytes", "int64": "int64", "float": "float32", None: "float32"}


@pytest.fixture(scope="module")
def manifest(shared):
    entries = json.loads((shared / "corpus" / "manifest.json").read_text())
    assert entries
    return [(shared / "corpus" / entry["path"], entry) for entry in entries]


def digest(lists):
    """Of several lists of values, end to end."""
    total = hashlib.sha256()
    for values in lists:
        if isinstance(values, np.ndarray) and not values.dtype.hasobject:
            total.update(values.tobytes())
            continue
        for value in np.ravel(values) if isinstance(values, np.ndarray) else values:
            total.update(len(value).to_bytes(8, "little") + value)
    return total.hexdigest()


def test_payloads(manifest, path_kind):
    for path, entry in manifest:
        payloads = list(read_records(path))
        assert (len(payloads), digest([payloads])) == (entry["records"], entry["payload_sha256"])


def test_read_examples(manifest):
    for path, entry in manifest:
        rows = list(read_examples(path)) if entry["kind"] != "other" else []
        for name, facts in entry.get("features", {}).items():
            lists = [row[name] for row in rows if name in row]
            assert (len(lists), digest(lists)) == (facts["present"], facts["sha256"]), path
        for name, facts in entry.get("feature_lists", {}).items():
            steps = [step for row in rows for step in row.get(f"{name}_steps", row.get(name, []))]
            assert (len(steps), digest(steps)) == (facts["steps"], facts["sha256"]), path


@pytest.mark.slow
def test_every_example_file_loads_undescribed(manifest, path_kind):
    for path, entry in manifest:
        if entry["kind"] == "other":
            continue
        with Loader(path, 100) as loader:
            batches = list(loader)
        for name, facts in entry.get("features", {}).items():
            assert digest(batch[name] for batch in batches) == facts["sha256"], (path, name)


def test_feature_lists_through_specs(manifest, path_kind):
    for path, entry in manifest:
        for name, facts in entry.get("feature_lists", {}).items():
            spec = FeatureList(Ragged(DTYPES[facts["kind"]]), key=name)
            with Loader(path, 100, features={"s": spec}, strategy="serial") as loader:
                values = [
                    batch["s"][np.arange(batch["s"].shape[2]) < batch["s_step_length"][..., None]]
                    for batch in loader
                ]
            assert digest(values) == facts["sha256"], (path, name)
