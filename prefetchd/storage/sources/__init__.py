"""Everything that a Loader can read, behind one interface."""

import importlib

# The first release's pickles look for these classes here.
_HOMES = {"Files": "files", "ImageFolder": "image_folder", "Mix": "mix", "Slices": "slices"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
