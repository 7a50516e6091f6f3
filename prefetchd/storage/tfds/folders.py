"""From a data set's name or folder to the folder of one version."""

import errno
import fnmatch
import os
import re

from ...errors import NothingMatches, printable
from ..filesystems.base import StorageOptions, Store
from ..filesystems.locating import locate
from ..filesystems.no_match import first_names, nothing_matches
from .info import INFO_NAME
from .json_files import blamed_on, field, parse_object, read_text

_VERSION = re.compile(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}")
_VERSIONED = re.compile(r"(.+):((?:[0-9]+|\*)(?:\.(?:[0-9]+|\*)){2})", re.DOTALL)
_MOST_CONFIGS_TRIED = 32


def default_data_dir() -> str:
    return os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"


def find_folder(name: str, data_dir: str | None, options: StorageOptions) -> tuple[Store, str]:
    """With no `data_dir`, a name is first tried as a path."""
    name, version = match.groups() if (match := _VERSIONED.fullmatch(name)) else (name, None)
    store, path = locate(name, options)
    is_path = store.is_remote or os.path.isabs(path) or path.split("/")[0] in (".", "..")
    if (is_path or data_dir is None) and (found := version_folder(store, path, version)):
        return store, found
    if not is_path:
        store, root = locate(data_dir or default_data_dir(), options)
        if found := version_folder(store, path := store.join(root, name), version):
            return store, found
    raise nothing_matches(f"No prepared TFDS data set, with a {INFO_NAME}, is at", store, path)


def version_folder(store: Store, folder: str, version: str | None = None) -> str | None:
    """At or below `folder`. It raises if there is a data set, but not the one that is meant."""
    if version is None and is_prepared(store, folder):
        return folder
    default = _default_config(store, folder)
    if default and (found := _highest(store, store.join(folder, default), version)):
        return found
    if found := _highest(store, folder, version):
        return found
    configs = [name for name in _folders_in(store, folder) if not name.startswith(".")]
    tried = configs[:_MOST_CONFIGS_TRIED]
    if not (default or any(_versions(store, store.join(folder, name)) for name in tried)):
        return None
    if len(configs) == 1 and not default:
        return _highest(store, store.join(folder, configs[0]), version)
    lack = (
        f"lacks its default config, {default!r}"
        if default
        else "holds no version, and has no default config"
    )
    raise _not_found(store, folder, f"{lack}; add one of these to the name", configs)


def _highest(store: Store, folder: str, pattern: str | None) -> str | None:
    # A web server may list nothing.
    if pattern and "*" not in pattern and is_prepared(store, store.join(folder, pattern)):
        return store.join(folder, pattern)
    versions = _versions(store, folder)
    for version in reversed(versions):
        path = store.join(folder, version)
        if fnmatch.fnmatchcase(version, pattern or "*") and is_prepared(store, path):
            return path
    if pattern and versions:
        raise _not_found(store, folder, f"has no prepared version {pattern}; it holds", versions)
    return None


def _versions(store: Store, folder: str) -> list[str]:
    names = filter(_VERSION.fullmatch, _folders_in(store, folder))
    return sorted(names, key=lambda name: [*map(int, name.split("."))])


def _folders_in(store: Store, folder: str) -> list[str]:
    return [name[:-1] for name in store.names_in(folder) if name.endswith("/")]


def is_prepared(store: Store, folder: str) -> bool:
    return store.find(store.join(folder, INFO_NAME)) is not None


def _default_config(store: Store, folder: str) -> str:
    if not (file := store.find(store.join(folder, ".config/metadata.json"))):
        return ""
    with blamed_on(file):
        name = field(parse_object(read_text(file)), "defaultConfigName", str)
        if "\0" in name or ".." in name.split("/"):
            raise ValueError(f"{name!r:.200} is not the name of a config")
        return name


def _not_found(store: Store, folder: str, cause: str, names: list[str]) -> NothingMatches:
    shown = store.shown(folder)
    message = f"{printable(shown)} {cause}: {first_names(names) or 'none'}"
    return NothingMatches(errno.ENOENT, message, shown)
