"""Two real ranks, which meet through a file, and what each framework's scenarios share."""

import contextlib
import datetime
import gc
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import prefetchd
from tests.docs.runner import run_page

PROJECT = Path(__file__).parents[3]
# With batches of 4, the ranks' sixth and last batches have 3 and 2 records.
RECORDS, STEPS, EPOCHS = 45, 6, 3
VALIDATION_RECORDS = 13
ACCUMULATION = 4  # which leaves 2 batches for each epoch's second update


def write_data(folder):
    """`numbered` is the guide's `data`, with an `id` for each record."""
    with contextlib.chdir(folder):
        run_page("trainers.md", section="Sample data")
    for name in ("train", "validation"):
        columns = prefetchd.read_columns(folder / "data" / name)
        with prefetchd.Writer(folder / "numbered" / name / "all.tfrecord") as writer:
            writer.write_batch(columns | {"id": np.arange(len(columns["x"]))})


def run_on_two_ranks(module, folder):
    """Runs the module's `check_` functions, in order, in `folder`."""
    code = f"import {module} as scenarios, {__name__} as ranks; ranks.run_checks(scenarios)"
    environment = os.environ | {
        "PYTHONPATH": str(PROJECT),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "CUDA_VISIBLE_DEVICES": "",
        "ACCELERATE_USE_CPU": "true",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "MASTER_ADDR": "127.0.0.1",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    logs, ranks = [folder / f"rank{rank}.log" for rank in range(2)], []
    try:
        for rank, path in enumerate(logs):
            own = environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            with path.open("w") as log:
                command = [sys.executable, "-c", code]
                ranks.append(subprocess.Popen(command, cwd=folder, env=own, stdout=log, stderr=log))
        codes = [rank.wait() for rank in ranks]  # one that fails ends the other's next exchange
    finally:
        for rank in ranks:
            rank.kill()
    assert codes == [0, 0], "\n".join(path.read_text()[-4000:] for path in logs)


def run_checks(module):
    import torch.distributed

    torch.distributed.init_process_group(
        "gloo",
        f"file://{Path.cwd()}/meeting",
        datetime.timedelta(seconds=120),
        world_size=2,
        rank=int(os.environ["RANK"]),
    )
    warnings.filterwarnings(
        "error", ".*(prefetchd|was resumed|rank is unset|counts (batches|that))"
    )
    gc.freeze()  # the frameworks collect often, and would walk all their modules each time
    checks = [check for name, check in vars(module).items() if name.startswith("check_")]
    assert checks
    for check in checks:
        check()
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    # A live DDP model keeps gloo's threads. One that frees a tensor while Python exits aborts it.
    time.sleep(0.5)


def run_guide(heading):
    """The variables that the guide's opening and this section of it leave."""
    return run_page("trainers.md", with_torch=True, section=heading)


def training(batch_size=4, **options):
    options = {"shuffle": True, "rank": "auto"} | options
    return prefetchd.Loader("numbered/train", batch_size, **options)


def validation(**options):
    return prefetchd.Loader("numbered/validation", 4, rank="auto", **options)


def client():
    return prefetchd.connect("s.sock", "train", rank="auto")


def own_batches(epochs=EPOCHS):
    """This rank's, with no trainer."""
    return [batch["id"].tolist() for batch in training(epochs=epochs)]


def from_both(value):
    import torch.distributed

    values = [None, None]
    torch.distributed.all_gather_object(values, value)
    return values


def assert_each_record_once_in_new_orders(seen):
    both = from_both(seen)
    assert [len(batches) for batches in both] == [EPOCHS * STEPS] * 2
    orders = [
        tuple(number for rank in both for batch in rank[at : at + STEPS] for number in batch)
        for at in range(0, EPOCHS * STEPS, STEPS)
    ]
    assert [sorted(order) for order in orders] == [list(range(RECORDS))] * EPOCHS
    assert len(set(orders)) == EPOCHS and seen == own_batches()


def assert_each_record_once(*epochs):
    """Each is this rank's batches of one epoch."""
    for batches in epochs:
        assert sorted(sum(sum(from_both(batches), []), [])) == list(range(RECORDS))


def assert_resumes(resumed, whole, batches_before):
    assert resumed.seen == whole.seen[batches_before:], (resumed.seen, whole.seen, batches_before)
    assert resumed.weights() == whole.weights()
