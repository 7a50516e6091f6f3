"""A data-parallel job that can be killed at any step, and resumed on any number of processes.

usage: torchrun --standalone --nproc-per-node 2 examples/torchrun_job.py FOLDER

It writes a small data set of uneven shards to FOLDER, unless one is there.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import prefetchd
from prefetchd.integrations.torch import TorchDataset


def write_data(folder: Path) -> None:
    rng, first = np.random.default_rng(0), 0
    for shard, count in enumerate((100, 60, 37)):
        with prefetchd.Writer(folder / f"part-{shard}.tfrecord") as writer:
            for number, x in enumerate(rng.normal(size=(count, 8)).astype(np.float32), first):
                writer.write({"id": number, "x": x, "label": int(x.sum() > 0)})
        first += count


def add_noise(batch: dict, rng: np.random.Generator) -> dict:
    """`rng` follows the seed, epoch, rank and step, so a resume repeats the noise too."""
    batch["x"] += 0.1 * rng.standard_normal(batch["x"].shape, np.float32)
    return batch


def main(folder: Path, epochs: int, pause: float) -> None:
    dist.init_process_group("gloo")
    is_first, checkpoint = dist.get_rank() == 0, folder / "checkpoint.pt"
    if is_first and not (folder / "data").exists():
        write_data(folder / "data")
    dist.barrier()

    torch.manual_seed(0)
    model = torch.nn.Linear(8, 2)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    # "pad" suits any world size: it fills the last batches, and marks the real rows as `valid`.
    loader = prefetchd.Loader(
        folder / "data",
        8,
        epochs=epochs,
        shuffle=True,
        remainder="pad",
        transform=add_noise,
        rank="env",
    )
    with TorchDataset(loader) as data:
        parts = {"model": model, "optimiser": optimiser, "data": data}
        if checkpoint.exists():
            for name, state in torch.load(checkpoint).items():
                parts[name].load_state_dict(state)
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        for batch in data:
            scores = parallel(batch["x"])
            losses = torch.nn.functional.cross_entropy(scores, batch["label"], reduction="none")
            loss = (losses * batch["valid"]).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if is_first:  # the data's state is the same on every rank
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states, folder / "checkpoint.tmp")
                os.replace(folder / "checkpoint.tmp", checkpoint)
            ids = batch["id"][batch["valid"]].tolist()
            line = f"rank {dist.get_rank()} epoch {data.epoch} loss {loss.item():.3f} ids {ids}\n"
            print(line, end="", flush=True)
            time.sleep(pause)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--pause", type=float, default=0, help="seconds a step, to kill it in")
    main(**vars(parser.parse_args()))
