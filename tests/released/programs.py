"""A user's programs, on public names only, so that either version of prefetchd can run them."""

import hashlib
import inspect
import itertools
import json
import os
import pickle

import click
import numpy as np

import prefetchd
from prefetchd.cli import main


class Call:
    """`prefetchd.<name>(...)`, to be made by whichever version receives it."""

    def __init__(self, name, /, *arguments, **options):
        self.name, self.arguments, self.options = name, arguments, options

    def changed(self, **options):
        return Call(self.name, *self.arguments, **self.options | options)

    def __repr__(self):
        options = (f"{name}={value!r}" for name, value in self.options.items())
        return f"{self.name}({', '.join([*map(repr, self.arguments), *options])})"


def made(value):
    if isinstance(value, Call):
        options = made(value.options)
        if "transform" in options:
            options["transform"] = globals()[options["transform"]]
        return getattr(prefetchd, value.name)(*made(list(value.arguments)), **options)
    if isinstance(value, dict):
        return {name: made(item) for name, item in value.items()}
    return list(map(made, value)) if isinstance(value, list) else value


def add_noise(batch, rng):
    return {**batch, "noise": rng.random(len(batch["id"]))}


def home():
    return os.path.dirname(os.path.dirname(prefetchd.__file__))


def write(writer, records):
    with made(writer) as opened:
        for record in records:
            opened.write(record)


def train(loader, state=None, epoch=None, steps=None, loops=1, asks_length=False):
    """All that a trainer sees, in order, as `(what, value)`. Each `for` takes up to `steps`."""
    seen = []
    try:
        with made(loader) as opened:
            if state is not None:
                opened.load_state_dict(state)
            if epoch is not None:
                opened.set_epoch(epoch)
            if asks_length:
                seen.append(("length", (len(opened), opened.steps_per_epoch)))
            seen.append(("state", _state(opened)))
            for _ in range(loops):
                for batch in itertools.islice(opened, steps):
                    seen += [("batch", _comparable(batch)), ("state", _state(opened))]
                seen.append(("end", (_state(opened), opened.epoch)))
            seen.append(("skipped", list(map(_located, opened.skipped))))
    except prefetchd.DataError as error:
        seen.append(("error", _located(error)))
    except ValueError:  # its wording is free to change
        seen.append(("error", "ValueError"))
    return seen


def watch(client):
    """What a client tells of its stream after one `for`."""
    with made(client) as opened:
        for _ in opened:
            pass
        return repr(opened.features), opened.stats(), opened.explain()


def pickled(value):
    return pickle.dumps(made(value))


def signatures():
    """Of each exported name, and of each public member of a class. A property has none."""
    found = {name: getattr(prefetchd, name) for name in prefetchd.__all__}
    for name, exported in list(found.items()):
        if inspect.isclass(exported):
            for member, value in inspect.getmembers(exported):
                is_own = inspect.isfunction(value) or isinstance(value, property)
                if is_own and (member.endswith("__") or not member.startswith("_")):
                    found[f"{name}.{member}"] = value
    return {name: _parameters(value) for name, value in found.items()}


def _parameters(value):
    if not inspect.isfunction(value):  # a class's are under its `__init__`
        return {}
    return {
        each.name: {
            "position": None if each.kind is each.KEYWORD_ONLY else position,
            "required": each.default is each.empty and "VAR" not in each.kind.name,
            "default": repr(each.default),
        }
        for position, each in enumerate(inspect.signature(value).parameters.values())
    }


def commands():
    """Each command's flags and arguments, in the form of `signatures`."""
    context = click.Context(main)
    found = {name: main.get_command(context, name) for name in main.list_commands(context)}
    return {name: _flags(command) for name, command in {"": main, **found}.items()}


def _flags(command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    flags = {}
    for each in command.params:
        about = each.to_info_dict()
        for name in [arguments.index(each)] if each in arguments else each.opts:
            flags[name] = {
                **{key: about.get(key) for key in ("required", "nargs", "multiple", "is_flag")},
                "type": about["type"]["param_type"],
                "choices": set(about["type"].get("choices", ())),
                "default": repr(about["default"]),
            }
    return flags


def _state(loader):
    return json.loads(json.dumps(loader.state_dict()))


def _comparable(batch):
    return [(name, array.dtype.str, array.shape, _values(array)) for name, array in batch.items()]


def _values(array):
    """Few enough to read in a failure, or else their digest."""
    if array.dtype.hasobject:
        return hashlib.sha1(repr(array.tolist()).encode()).hexdigest()
    return array.tolist() if array.ndim == 1 else hashlib.sha1(np.ravel(array)).hexdigest()


def _located(error):
    return error.path, error.record, error.offset
