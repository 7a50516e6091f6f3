"""Runs the command line, in this process or as a user would."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner

from prefetchd.cli import main
from prefetchd.tools.common.inputs import Inputs
from prefetchd.tools.inspect.inspection import examine

PROGRAM = [sys.executable, "-m", "prefetchd"]


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def report(*arguments, code=0):
    return strict_json(run(*arguments, "--json", code=code).stdout)


def strict_json(text):
    def refuse(name):
        raise AssertionError(f"{name} is not JSON")

    return json.loads(text, parse_constant=refuse)


def spawn(*arguments, input=None, stdout=subprocess.PIPE, **environment):
    return subprocess.run(
        [*PROGRAM, *arguments],
        input=input,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env={**os.environ, **environment},
        timeout=120,
    )


def pasted(text):
    """The features and the config in what `inspect` printed."""
    python, config = text.split("\n# For prefetchd.Loader\n")[1].split("\n# For prefetchd serve\n")
    names = {}
    exec(python, names)
    return names["features"], config


def files_in(folder):
    """Every file's content, hidden ones too."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def inspect(source):
    """What `prefetchd inspect` finds in plain files, before it is printed."""
    return examine(Inputs(source, "auto", None))
