"""Transforms that a process can import, and quickly."""

import collections
import os
import random
import re
import signal
import threading
import types

import numpy as np

Pair = collections.namedtuple("Pair", "ids name")


class Refusal(Exception):
    """Unpickling calls its `__init__` with the wrong arguments."""

    def __init__(self, what, why):
        super().__init__(f"{what}: {why}")
        self.what = what


def augment(batch, rng):
    return batch | {"noise": rng.random(len(batch["id"])), "large": rng.random(10_000)}


def draw_one(function, batch, rng):
    return function(1).item()


def as_tensors(batch, rng):
    import torch

    large = torch.from_numpy(rng.random((100, 100)))
    return batch | {"tensors": (large, large.T[::2], large[0, 0], large.bfloat16())}


class Switch:
    """Runs the method that `mode` names, so that one start of the processes serves many tests."""

    def __init__(self, mode):
        self.mode = mode
        self.kept = []

    def __call__(self, batch, rng):
        return getattr(self, self.mode)(batch, rng)

    def same(self, batch, rng):
        return batch

    def identify(self, batch, rng):
        return batch | {"pid": os.getpid(), "hash": hash("text")}

    def draw(self, batch, rng):
        return random.random(), np.random.random(), rng.random()

    def anything(self, batch, rng):
        batch["id"] += 1000
        large = rng.random((200, 100))
        objects = np.fromiter([b"\0" * 50_000, "text", None, large], object)
        arrays = [large, large.T, large[::-1, ::2], large.astype(">f4"), large[:0], np.float32(1)]
        pair = Pair(batch["id"], "name")
        return types.MappingProxyType(batch), collections.UserDict(o=objects), arrays, pair, {1, 2}

    def grow(self, batch, rng):
        return {"bytes": np.full(1_000_000 + batch["id"][0] * 20_000, batch["id"][0], np.uint8)}

    def keep(self, batch, rng):
        self.kept.append((batch["tokens"], batch["tokens"].copy()))
        return {"are_intact": all((kept == copy).all() for kept, copy in self.kept)}

    def fail(self, batch, rng):
        if 16 in batch["id"]:
            raise self.error_class(*self.error_arguments)
        return batch

    def fail_with_a_lock(self, batch, rng):
        raise ValueError(threading.Lock())

    def return_a_lock(self, batch, rng):
        return threading.Lock()

    def return_none(self, batch, rng):
        return None

    def die(self, batch, rng):
        if 16 in batch["id"]:
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    def stick(self, batch, rng):
        """At one batch, and without letting go of the GIL."""
        if 8 in batch["id"]:
            with open(self.marker, "w") as marker:
                marker.write(str(os.getpid()))
            re.match("(a+)+b", "a" * 99)
        return batch
