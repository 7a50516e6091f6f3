"""Stands in for a trainer: takes an epoch of batches from the sidecar, and says what came."""

import sys

import prefetchd

socket = sys.argv[1] if len(sys.argv) > 1 else "/run/prefetchd/train.sock"

with prefetchd.connect(socket, "train", timeout=120) as loader:
    steps = 0
    for batch in loader:
        if not steps:
            for name, column in batch.items():
                print(f"{name!r}: {column.dtype} {column.shape}")
        steps += 1
print(f"Took {steps} batches.")
