"""One run of libFuzzer. Arguments: the instrumented extension, a target, and libFuzzer's own."""

import contextlib
import importlib.util
import logging
import random
import sys
from pathlib import Path

import atheris

from . import target
from .mutate import mutated_json

_C_TARGETS = ("framing", "parser", "encoder", "images")


def mutate(data, most_bytes, seed):
    rng = random.Random(seed)
    changed = mutated_json(data, rng) if rng.random() < 0.7 else None
    return (changed or atheris.Mutate(data, most_bytes))[:most_bytes]


def main():
    library, name, corpus, *flags = sys.argv[1:]
    spec = importlib.util.spec_from_file_location("prefetchd.native._ext", library)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Tracing Python is slow, and the C's own coverage guides its targets.
    tracing = atheris.instrument_imports(include=["prefetchd"], enable_loader_override=False)
    with contextlib.nullcontext() if name in _C_TARGETS else tracing:
        chosen = target(name)
        logging.disable()
        # Also loads whatever is imported on first use, so that it is instrumented.
        for number, seed in enumerate(chosen.seeds(random.Random(0))):
            Path(corpus, f"seed-{number}").write_bytes(seed)
    options = {} if name in _C_TARGETS else {"custom_mutator": mutate}
    atheris.Setup([sys.argv[0], corpus, *flags], chosen.check, **options)
    atheris.Fuzz()


main()
