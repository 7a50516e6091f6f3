"""The project installs and runs outside its checkout, however it is fetched."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import prefetchd

PROJECT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel, an sdist and a git URL, all made from a copy of the files that a build needs."""
    copy = tmp_path_factory.mktemp("project")
    shutil.copytree(
        PROJECT / "prefetchd", copy / "prefetchd", ignore=shutil.ignore_patterns("*.so", "*.pyc")
    )
    for name in ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(PROJECT / name, copy)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all"):
        run("git", *step.split(), cwd=copy)
    run(sys.executable, "-m", "build", copy)
    return {
        "wheel": next(copy.glob("dist/*-abi3-*.whl")),
        "sdist": next(copy.glob("dist/*.tar.gz")),
        "git": f"git+{copy.as_uri()}",
    }


def demo_of(source, folder, **build_variables):
    install = ["pip", "install", "--no-deps", "--no-cache-dir", "--target", folder, source]
    run(sys.executable, "-m", *install, env=os.environ | build_variables)
    assert (folder / "prefetchd/py.typed").exists()
    outside = {"cwd": folder.parent, "env": os.environ | {"PYTHONPATH": str(folder)}}
    return run(folder / "bin/prefetchd", "demo", "--json", **outside)


@pytest.mark.peers
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_runs_on_the_native_path(sources, kind, tmp_path):
    done = demo_of(sources[kind], tmp_path / "site")
    assert json.loads(done.stdout)["path"] == "native" and not done.stderr


@pytest.mark.peers
def test_with_no_compiler_it_installs_warns_once_and_works(sources, tmp_path):
    done = demo_of(sources["sdist"], tmp_path / "site", CC="no-such-compiler")
    assert json.loads(done.stdout)["path"] == "portable"
    assert done.stderr.count("C extension is not built") == 1


def test_the_public_names_are_these():
    """Each one is a promise to every later release."""
    assert sorted(prefetchd.__all__) == [
        *("Boxes", "DataError", "EncodedImage", "EncodedMask", "FeatureList", "Files", "Fixed"),
        *("ImageFolder", "Key"),
        *("Loader", "Mix", "Packed", "Padded", "Payload", "Ragged", "RandomAccess", "Raw"),
        *("SerializedTensor", "SidecarError", "Slices", "Steps", "Subset", "TFDS", "Text"),
        *("Window", "Writer"),
        *("connect", "convert", "decode_images", "pack"),
        *("read_classes", "read_columns", "read_examples", "read_records", "serve", "verify"),
    ]
    assert all(callable(getattr(prefetchd, name)) for name in prefetchd.__all__)
