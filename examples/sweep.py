"""Three learning rates on one read and one decode. Kill it at any time, and run it again.

usage: python examples/sweep.py FOLDER

It writes a small data set to FOLDER, unless one is there, and keeps its checkpoints there too.
"""

import argparse
import json
import multiprocessing
import time
from pathlib import Path

import numpy as np

import prefetchd

RATES = (0.001, 0.01, 0.1)
SAVE_EVERY = 5


def write_data(path: Path) -> None:
    x = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)
    with prefetchd.Writer(path) as writer:
        writer.write_batch({"x": x, "y": x.sum(axis=1)})


def latest_common_step(folder: Path) -> int:
    """Trainers run some steps apart, so their own latest checkpoints may differ."""
    saved = [{int(path.stem) for path in folder.glob(f"{rate}/*.json")} for rate in RATES]
    return max(set.intersection(*saved), default=0)


def train(socket: str, folder: Path, rate: float, step: int, pause: float) -> None:
    folder.mkdir(exist_ok=True)
    weights = np.zeros(8)
    with prefetchd.connect(socket, "train") as loader:
        if step:
            checkpoint = json.loads((folder / f"{step}.json").read_text())
            weights = np.array(checkpoint["weights"])
            loader.load_state_dict(checkpoint["data"])
        for batch in loader:
            errors = batch["x"] @ weights - batch["y"]
            weights -= rate * errors @ batch["x"] / len(errors)
            step += 1
            if step % SAVE_EVERY == 0:
                checkpoint = {"weights": weights.tolist(), "data": loader.state_dict()}
                (folder / "unfinished").write_text(json.dumps(checkpoint))
                (folder / "unfinished").replace(folder / f"{step}.json")
            time.sleep(pause)
    print(f"rate {rate}: {step} steps, error {np.abs(weights - 1).max()}\n", end="", flush=True)


def main(folder: Path, pause: float) -> None:
    data = folder / "data.tfrecord"
    if not data.exists():
        write_data(data)
    stream = {"source": data, "batch_size": 8, "shuffle": True, "epochs": 3, "clients": len(RATES)}
    step = latest_common_step(folder)
    print(f"from step {step}", flush=True)
    with prefetchd.serve({"streams": {"train": stream}}) as sidecar:
        trainers = []
        for rate in RATES:
            arguments = sidecar.socket, folder / str(rate), rate, step, pause
            trainers.append(multiprocessing.Process(target=train, args=arguments))
            trainers[-1].start()
        for trainer in trainers:
            trainer.join()
    if any(trainer.exitcode for trainer in trainers):
        raise SystemExit("a trainer failed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pause", type=float, default=0, help="seconds a step, to kill it in")
    main(**vars(parser.parse_args()))
