"""Runs a Ray Train script with its workers meeting through a file.

torch's usual meeting place listens on every interface, and asks DNS for its clients' names.
"""

import functools
import runpy
import sys
import tempfile

import ray.train.torch
from ray.train.backend import Backend


def join(url, rank, size):
    import torch.distributed

    torch.distributed.init_process_group("gloo", url, rank=rank, world_size=size)


with tempfile.TemporaryDirectory() as folder:

    class FileBackend(Backend):
        def on_start(self, workers, config):
            url, size = f"file://{folder}/meeting", len(workers)
            ray.get([workers.execute_single_async(n, join, url, n, size) for n in range(size)])

    class FileConfig(ray.train.torch.TorchConfig):
        backend_cls = FileBackend

    ray.train.torch.TorchTrainer = functools.partial(
        ray.train.torch.TorchTrainer, torch_config=FileConfig()
    )
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
