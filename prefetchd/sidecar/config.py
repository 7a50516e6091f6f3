"""The sidecar's TOML file, read into checked options."""

import codecs
import contextlib
import dataclasses
import grp
import importlib
import math
import os
import re
import stat
import sys
import tomllib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arguments import nearest
from ..codec.spec_dicts import from_dict
from ..codec.specs import Spec
from ..errors import os_error_text, printable
from ..pipeline.options import Options, checked_options
from ..storage.filesystems.local import absolute
from ..storage.sources.files import Files
from ..storage.sources.image_folder import ImageFolder
from ..storage.sources.mix import Mix
from ..storage.sources.packed import Packed
from ..storage.sources.slices import Slices
from ..storage.sources.steps import Steps
from ..storage.sources.subset import Subset
from ..storage.sources.tfds import TFDS
from ..storage.tfds.folders import default_data_dir

MAX_CONFIG_BYTES = 16 << 20
MAX_CLIENTS = 1024

Table = dict[str, Any]

_STREAM_KEYS = {field.name for field in dataclasses.fields(Options)} | {"clients"}
# For each type of source: the keys that it needs, and those that it may have.
_SOURCE_KEYS = {
    "files": (("paths",), ("columns",)),
    "image_folder": (("root",), ("classes",)),
    "steps": (("source",), ("key",)),
    "subset": (("source", "records"), ()),
    "packed": (("source", "key", "length"), ("whole", "truncate")),
    "mix": (("sources", "weights"), ("epoch_size", "keys")),
    "tfds": (("name", "split"), ("data_dir",)),
}
_SOURCE_CLASSES = (Files, ImageFolder, Mix, Packed, Slices, Steps, Subset, TFDS)
# TOML has no None.
_NONE = {"epochs": ("endless", "none", math.inf), "compression": ("none",)}


class ConfigError(ValueError):
    """Says the file, the key and what is wrong."""


@dataclass(frozen=True)
class StreamConfig:
    name: str
    options: Options
    clients: int
    # `rank` and `world_size` where the file gives them, so that a client may not choose others.
    fixed_ranks: dict[str, int]


@dataclass(frozen=True)
class Config:
    path: str
    socket: str
    group: int | None
    metrics: tuple[str, int] | None
    streams: dict[str, StreamConfig]


def load(path: str) -> Config:
    """Checks every key and imports the transforms, but opens no source."""
    return from_table(_ConfigReader(path).parse(), path)


def from_table(table: Table, path: str = "config") -> Config:
    """The same from a dict. Its paths are relative to `path`'s folder, and errors name `path`."""
    reader = _ConfigReader(path)
    with reader.at(""):
        if stray := [key for key in _table(table) if key in _STREAM_KEYS]:
            raise ValueError(f"{stray[0]!r} belongs in a stream, such as streams.train.{stray[0]}")
    reader.check_keys("", table, ("socket", "streams"), ("group", "metrics"))
    with reader.at("streams"):
        if not _table(table["streams"]):
            raise ValueError("it needs at least one stream, such as [streams.train]")
        if odd := [name for name in table["streams"] if not isinstance(name, str)]:
            raise TypeError(f"a stream's name must be text, not {odd[0]!r}")
    with reader.at("group"):
        group = _group(table["group"]) if table.get("group") is not None else None
    return Config(
        path,
        reader.socket(table),
        group,
        reader.metrics(table["metrics"]) if table.get("metrics") is not None else None,
        {name: reader.stream(name, stream) for name, stream in table["streams"].items()},
    )


def socket_of(path: str) -> str:
    """The socket that a config file names, whatever else it says."""
    reader = _ConfigReader(path)
    return reader.socket(reader.parse())


class _ConfigReader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._folder = os.path.dirname(absolute(path))

    @contextlib.contextmanager
    def at(self, key: str) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise ConfigError(": ".join(filter(None, (self._path, key, str(error))))) from None

    def parse(self) -> Table:
        with open(self._path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        with self.at(""):
            if len(data) > MAX_CONFIG_BYTES:
                raise ValueError(f"a config may have at most {MAX_CONFIG_BYTES:,} bytes")
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            try:
                text = data.decode("utf-16" if is_wide else "utf-8-sig")
                lines = re.split(r"\r\n?|\n", text)
                return tomllib.loads("\n".join(lines))
            except tomllib.TOMLDecodeError as error:
                # The character may be invisible, or a look-alike. Its line may hold a secret.
                position = re.search(r"line (\d+), column (\d+)", str(error))
                rest = lines[int(position[1]) - 1][int(position[2]) - 1 :][:1] if position else ""
                raise ValueError(f"{error}, at {rest!a}" if rest else error) from None
            except UnicodeDecodeError as error:
                line = data.count(b"\n", 0, error.start) + 1
                raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
            except RecursionError:
                raise ValueError("its values are nested too deeply") from None

    def check_keys(
        self, key: str, table: object, needed: Collection[str], allowed: Collection[str]
    ) -> None:
        known = {*needed, *allowed}
        with self.at(key):
            for name in _table(table):
                if name not in known:
                    raise ValueError(f"unknown key {name!r}; {nearest(name, known)}")
            for name in needed:
                if name not in _table(table):
                    raise ValueError(f"the key {name!r} is missing")

    def socket(self, table: Table) -> str:
        with self.at("socket"):
            return absolute(self._located(table.get("socket")))

    def metrics(self, table: Any) -> tuple[str, int]:
        self.check_keys("metrics", table, ("port",), ("host",))
        with self.at("metrics.host"):
            host = _text(table.get("host", "127.0.0.1"))
        with self.at("metrics.port"):
            return host, _number(table["port"], 65535)

    def stream(self, name: str, table: Any) -> StreamConfig:
        key = f"streams.{printable(name)}"
        self.check_keys(key, table, ("source", "batch_size"), _STREAM_KEYS)
        ranks = [each for each in ("rank", "world_size") if table.get(each) is not None]
        arguments = table | ({} if "rank" in ranks else {"rank": 0})
        with self.at(f"{key}.clients"):
            clients = _number(arguments.pop("clients", 1), MAX_CLIENTS)
        for option, spellings in _NONE.items():
            if arguments.get(option) in spellings:
                arguments[option] = None
        with self.at(f"{key}.epochs"):
            if isinstance(arguments.get("epochs"), str):
                text = arguments["epochs"]
                raise ValueError(f'it must be a number or "endless", not the text {text!r}')
        arguments["source"] = self._source(f"{key}.source", table["source"])
        if isinstance(settings := table.get("storage_options"), dict):
            for setting in ("cache_dir", "ca_bundle"):
                if settings.get(setting) is not None:
                    with self.at(f"{key}.storage_options.{setting}"):
                        settings[setting] = self._located(settings[setting])
        if table.get("features") is not None:
            arguments["features"] = self._features(f"{key}.features", table["features"])
        if table.get("transform") is not None and not callable(table["transform"]):
            with self.at(f"{key}.transform"):
                arguments["transform"] = self._function(_text(table["transform"]))
        with self.at(key):
            options = checked_options(**arguments)
        if isinstance(table.get("rank"), str):  # "auto" and "env" find both
            ranks.append("world_size")
        return StreamConfig(name, options, clients, {key: getattr(options, key) for key in ranks})

    def _features(self, key: str, tables: object) -> Table:
        features = {}
        with self.at(key):
            for name, table in _table(tables).items():
                with self.at(f"{key}.{printable(name)}"):
                    features[name] = table if isinstance(table, Spec) else from_dict(table)
        return features

    def _source(self, key: str, source: Any) -> Any:
        with self.at(key):
            if isinstance(source, _SOURCE_CLASSES):
                return source
            if not isinstance(source, dict):
                return self._paths(source)
            arguments = dict(source)
            kind = arguments.pop("type", "")
            if not isinstance(kind, str) or kind not in _SOURCE_KEYS:
                raise ValueError(f"unknown type {kind!r}; {nearest(kind, _SOURCE_KEYS)}")
            self.check_keys(key, arguments, *_SOURCE_KEYS[kind])
            if kind == "files":
                return Files(self._paths(arguments.pop("paths")), **arguments)
            if kind == "image_folder":
                return ImageFolder(self._located(arguments.pop("root")), **arguments)
            if kind == "steps":
                return Steps(self._source(f"{key}.source", arguments.pop("source")), **arguments)
            if kind == "subset":
                inner = self._source(f"{key}.source", arguments["source"])
                with self.at(f"{key}.records"):
                    return Subset(inner, self._records(f"{key}.records", arguments["records"]))
            if kind == "packed":
                return Packed(self._source(f"{key}.source", arguments.pop("source")), **arguments)
            if kind == "tfds":
                return self._tfds(**arguments)
            for name in ("sources", "weights"):
                if not isinstance(arguments[name], list | tuple):
                    raise TypeError(f"{name} must be a list, not {arguments[name]!r}")
            parts = enumerate(arguments.pop("sources"))
            return Mix(
                [self._source(f"{key}.sources[{n}]", part) for n, part in parts], **arguments
            )

    def _records(self, key: str, records: Any) -> Any:
        """TOML has no slices, and a long selection is better kept in a file of its own."""
        if isinstance(records, dict):
            self.check_keys(key, records, (), ("start", "stop", "step"))
            return slice(*map(records.get, ("start", "stop", "step")))
        if not (isinstance(records, str) and records.endswith(".npy")):
            return records
        try:
            return np.lib.format.open_memmap(self._located(records), "r")
        except OSError as error:
            raise ValueError(os_error_text(error)) from None
        except ValueError as error:
            raise ValueError(f"{records!r} is not a saved array of numbers: {error}") from None

    def _tfds(self, name: Any, split: Any, data_dir: object = None) -> TFDS:
        # The config's folder takes the place of the working directory.
        if data_dir is not None:
            root, is_beside = self._located(data_dir), False
        else:
            root, is_beside = default_data_dir(), os.path.isdir(self._located(name).split(":")[0])
        is_path = is_beside or _text(name).startswith(".")
        return TFDS(self._located(name) if is_path else name, split, data_dir=root)

    def _paths(self, paths: object) -> str | list[str]:
        if isinstance(paths, list | tuple):
            return list(map(self._located, paths))
        return self._located(paths)

    def _located(self, path: object) -> str:
        text = _text(path)
        if "://" in text:
            return text
        located = os.path.join(self._folder, os.path.expanduser(text))
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.stat(located).st_mode):
                raise ValueError(f"{text!r} is a pipe, and the sidecar reads a source many times")
        return located

    def _function(self, name: str) -> Callable[..., Any]:
        module, _, attributes = name.partition(":")
        if not module or not attributes:
            raise ValueError(f'it must be "module:function", not {name!r}')
        if self._folder not in sys.path:
            sys.path.insert(0, self._folder)
        try:
            found: Any = importlib.import_module(module.removesuffix(".py"))
        except Exception as error:
            raise ValueError(f"cannot import {module!r}: {type(error).__name__}: {error}") from None
        for attribute in attributes.split("."):
            if not hasattr(found, attribute):
                names = [each for each in dir(found) if not each.startswith("_")]
                raise ValueError(f"{module!r} has no {attribute!r}; {nearest(attribute, names)}")
            found = getattr(found, attribute)
        function: Callable[..., Any] = found
        return function


def _table(value: object) -> Table:
    if not isinstance(value, dict):
        raise TypeError(f"it must be a table, not {value!r}")
    return value


def _text(value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value or "\0" in value:
        raise TypeError(f"it must be a name in quotes, not {value!r}")
    return value


def _number(value: object, most: int) -> int:
    if type(value) is not int or not 1 <= value <= most:
        raise ValueError(f"it must be a whole number from 1 to {most}, not {value!r}")
    return value


def _group(value: object) -> int:
    if type(value) is int and 0 <= value < (1 << 32) - 1:
        return value
    try:
        return grp.getgrnam(_text(value)).gr_gid
    except KeyError:
        names = [group.gr_name for group in grp.getgrall()]
        raise ValueError(f"there is no group {value!r}; {nearest(value, names)}") from None
