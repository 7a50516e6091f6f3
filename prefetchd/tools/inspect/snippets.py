"""Python and TOML, ready to paste, that load a data set."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ...codec import spec_dicts
from ...codec.specs import FeatureList, Features, as_source
from ...storage.filesystems.base import File, StorageOptions
from ...storage.filesystems.locating import locate
from ...storage.tfrecord.names import parse_shard

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def python_features(features: Features) -> str:
    """An import, and then `features={...}`, which is both a statement and an argument."""
    specs = [*features.values(), *(s.spec for s in features.values() if isinstance(s, FeatureList))]
    names = sorted({type(spec).__name__ for spec in specs})
    lines = [f"    {as_source(name)}: {spec!r}," for name, spec in features.items()]
    return "\n".join([f"from prefetchd import {', '.join(names)}", "features={", *lines, "}"])


def sidecar_config(sources: Sequence[object], features: Features, compression: str = "auto") -> str:
    settings: dict[str, Any] = {"source": sources[0] if len(sources) == 1 else list(sources)}
    if compression != "auto":
        settings["compression"] = compression
    lines = ['socket = "train.sock"', "[streams.train]"]
    lines += _assignments({**settings, "batch_size": 32, "shuffle": True}.items())
    lines.append("[streams.train.features]")
    return "\n".join([*lines, *_assignments(spec_dicts.to_dicts(features).items())])


def config_sources(
    given: Sequence[str], files: Sequence[File], options: StorageOptions
) -> list[str]:
    """What was typed, made absolute. A whole set of shards, as from a shell's `*`, is `name@N`."""
    store, first = files[0].store, parse_shard(files[0].basename)
    if len(given) > 1 and first and first[0].total == len(files):
        folder = store.split(files[0].path)[0]
        whole = [store.join(folder, first[0].name(number)) for number in range(len(files))]
        if [file.path for file in files] == whole and first[0].tail[:1] in ("", "."):
            return [store.shown(store.join(folder, str(first[0])))]
    located = (locate(path, options) for path in given)
    return [store.shown(store.absolute(path)) for store, path in located]


def _assignments(items: Iterable[tuple[str, Any]]) -> list[str]:
    return [f"{key if _BARE_KEY.fullmatch(key) else _toml(key)} = {_toml(v)}" for key, v in items]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_assignments(value.items()))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str):
        return f'"{"".join(map(_escaped, value))}"'
    return str(value).lower()


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
