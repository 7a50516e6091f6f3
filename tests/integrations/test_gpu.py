"""What needs a CUDA GPU. One is enough."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import prefetchd
from tests.docs.runner import PROJECT, blocks, run_page
from tests.programs import output_of, torchrun
from tests.sidecar.harness import Sidecar, write_config

pytestmark = pytest.mark.peers

# Batches of 8 MB, whose copies take long enough to race, and whose buffers are soon used again.
RECORDS, BATCH_SIZE, WIDTH = 512, 8, 1 << 20
OPTIONS = {"batch_size": BATCH_SIZE, "shuffle": "global"}
FEATURES = {"id": prefetchd.Fixed("int64"), "image": prefetchd.Raw("uint8", (WIDTH,))}
STALL_CYCLES = 10_000_000  # about 5 ms


@pytest.fixture(scope="module", autouse=True)
def torch():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every byte of a record's image tells its id."""
    folder = tmp_path_factory.mktemp("gpu")
    with prefetchd.Writer(folder / "all.tfrecord", features=FEATURES) as writer:
        for number in range(RECORDS):
            writer.write({"id": number, "image": np.full(WIDTH, number % 251, np.uint8)})
    return folder


@pytest.fixture(params=["loader", "client"])
def source(request, folder):
    if request.param == "loader":
        yield prefetchd.Loader(folder / "all.tfrecord", **OPTIONS)
        return
    sidecar = Sidecar(write_config(folder, {"train": {"source": "all.tfrecord", **OPTIONS}}))
    try:
        yield prefetchd.connect(folder / "s.sock", "train")
    finally:
        sidecar.kill()


def assert_whole(summaries, folder):
    """Each summary has a batch's ids, and the least and the greatest byte of each image."""
    with prefetchd.Loader(folder / "all.tfrecord", **OPTIONS) as loader:
        ids = np.stack([batch["id"] for batch in loader])
    found = [[part.tolist() for part in summary] for summary in summaries]
    np.testing.assert_array_equal(found, np.stack([ids, ids % 251, ids % 251], axis=1))


def summary_of(batch):
    return batch["id"].clone(), batch["image"].amin(1), batch["image"].amax(1)


def test_batches_are_pinned(source, folder):
    from prefetchd.integrations.torch import TorchDataset

    summaries = []
    with TorchDataset(source, pin_memory=True) as data:
        for batch in data:
            assert batch["id"].is_pinned() and batch["image"].is_pinned()
            summaries.append(summary_of({k: v.cuda(non_blocking=True) for k, v in batch.items()}))
    assert_whole(summaries, folder)


@pytest.mark.parametrize("late", ["step", "step on another stream", "copy"])
def test_batches_are_whole_however_late_the_gpu_is(source, folder, torch, monkeypatch, late):
    """The host never waits here, so it drops batches that the GPU has yet to copy or to read."""
    from prefetchd.integrations.torch import TorchDataset

    def late_copy(tensor, *arguments, to=torch.Tensor.to, **options):
        torch.cuda._sleep(STALL_CYCLES)
        return to(tensor, *arguments, **options)

    if late == "copy":
        monkeypatch.setattr(torch.Tensor, "to", late_copy)
    stream = torch.cuda.Stream() if "stream" in late else None
    summaries = []
    with TorchDataset(source, device="cuda") as data, torch.cuda.stream(stream):
        for batch in data:
            if late != "copy":
                torch.cuda._sleep(STALL_CYCLES)
            assert batch["id"].is_cuda and batch["image"].is_cuda
            summaries.append(summary_of(batch))
    torch.cuda.synchronize()
    assert_whole(summaries, folder)


def test_jax_gets_whole_batches(source, folder, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    summary = jax.jit(lambda batch: (batch["id"], batch["image"].min(1), batch["image"].max(1)))
    with source:
        summaries = [summary(jax.device_put(batch)) for batch in source]
    assert_whole(summaries, folder)


def test_the_guides_job_resumes_under_nccl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    run_page("distributed.md", skip=["torchrun"])
    [script] = [code for code in blocks("distributed.md", "python") if "import torch" in code]
    Path("train.py").write_text(f"{script}print(device)")
    first, second = (output_of(*torchrun("train.py", *stop)) for stop in ([6], []))
    assert first.endswith("ended at step 6, after 300 records\ncuda:0\n")
    assert second.endswith("ended at step 40, after 2000 records\ncuda:0\n")


@pytest.mark.parametrize(
    ("section", "replace", "found"),
    [
        (
            "Lightning",
            {', devices=2, strategy="ddp"': ", devices=1"},
            "trainer.strategy.root_device.type, trainer.global_step",
        ),
        ("Accelerate", {}, "batch['x'].device.type, train.epoch * len(train)"),
        ("Hugging Face Trainer", {}, "trainer.args.device.type, trainer.state.global_step"),
    ],
    ids=["lightning", "accelerate", "transformers"],
)
def test_the_guides_trainers_run_on_the_gpu(tmp_path, section, replace, found):
    with contextlib.chdir(tmp_path):
        run_page("trainers.md", section="Sample data")
    code = (
        "from tests.docs.runner import run_page;"
        f"variables = run_page('trainers.md', True, section={section!r}, replace={replace!r});"
        f"print(); print(eval({found!r}, variables))"
    )
    paths = os.pathsep.join([str(PROJECT), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    printed = output_of(sys.executable, "-c", code, cwd=tmp_path, env=environment)
    assert printed.splitlines()[-1] == "('cuda', 24)"
