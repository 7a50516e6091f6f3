"""Ray Train with one Loader in each worker, and a resume on any number of workers.

    python examples/ray_train.py /shared/run --workers 2 --stop-after 15
    python examples/ray_train.py /shared/run --workers 3

The first command makes a small data set and stops in the middle of an epoch. The second goes on
from the last checkpoint, and the epoch's remaining records each come once. Every node must be able
to read and write the folder. It needs torch and `ray[train]`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device, prepare_model

import prefetchd
from prefetchd import Fixed

RECORDS, WIDTH = 1000, 8
FEATURES = {"id": Fixed("int64"), "x": Fixed("float32", (WIDTH,)), "y": Fixed("float32")}


def make_data(path: Path) -> None:
    rng = np.random.default_rng(0)
    with prefetchd.Writer(path, shard_bytes="20kB") as writer:
        for number in range(RECORDS):
            x = rng.normal(size=WIDTH)
            writer.write({"id": number, "x": x, "y": float(x @ np.arange(WIDTH))})


def train(config: dict) -> None:
    context, device = ray.train.get_context(), get_device()
    torch.manual_seed(0)
    model = torch.nn.Linear(WIDTH, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    loader = prefetchd.Loader(
        config["data"],
        batch_size=16,
        features=FEATURES,
        epochs=config["epochs"],
        shuffle=True,
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
    step = 0
    with loader:
        # Ray Train gives the last checkpoint after a worker's death, and in a new run of this name.
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                saved = torch.load(Path(folder, "state.pt"), map_location=device)
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            loader.load_state_dict(saved["loader"])
            step = saved["step"]
        parallel, seen, loss = prepare_model(model), [], torch.tensor(np.nan)

        def save() -> None:
            everyone = [None] * context.get_world_size()
            torch.distributed.all_gather_object(everyone, seen)
            seen.clear()
            with tempfile.TemporaryDirectory() as folder:
                checkpoint = None
                # The Loader's state is the same on every rank, so one copy serves any later number.
                if context.get_world_rank() == 0:
                    parts = {"model": model, "optimizer": optimizer, "loader": loader}
                    state = {name: part.state_dict() for name, part in parts.items()}
                    torch.save({**state, "step": step}, Path(folder, "state.pt"))
                    checkpoint = ray.train.Checkpoint.from_directory(folder)
                    with open(config["log"], "a") as log:
                        print(json.dumps({"step": step, "seen": sum(everyone, [])}), file=log)
                ray.train.report({"step": step, "loss": loss.item()}, checkpoint=checkpoint)

        for batch in loader:
            x, y = (torch.from_numpy(batch[name]).to(device) for name in ("x", "y"))
            loss = torch.nn.functional.mse_loss(parallel(x)[:, 0], y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            seen += [(loader.epoch, number) for number in batch["id"].tolist()]
            if step % config["save_every"] == 0 or step == config["stop_after"]:
                save()
            if step == config["stop_after"]:
                return
        if seen:
            save()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the data, the checkpoints and seen.jsonl")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--save-every", type=int, default=25, help="steps")
    parser.add_argument("--stop-after", type=int, help="steps")
    parser.add_argument("--gpu", action="store_true")
    args = parser.parse_args()
    folder = args.folder.resolve()  # the workers have working directories of their own
    if not (folder / "data").exists():
        make_data(folder / "data" / "train.tfrecord")
    paths = {"data": str(folder / "data"), "log": str(folder / "seen.jsonl")}
    result = TorchTrainer(
        train,
        train_loop_config={**vars(args), **paths},
        scaling_config=ray.train.ScalingConfig(num_workers=args.workers, use_gpu=args.gpu),
        run_config=ray.train.RunConfig(
            name="checkpoints",
            storage_path=str(folder),
            failure_config=ray.train.FailureConfig(max_failures=3),
        ),
    ).fit()
    print(f"step {result.metrics['step']}, loss {result.metrics['loss']:.6f}")


if __name__ == "__main__":
    main()
