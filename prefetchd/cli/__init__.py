"""The `prefetchd` command: finds the subcommands, and turns errors into exit codes."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import click

from .. import __version__
from ..errors import DataError, os_error_text, printable
from . import output

COMMANDS = (
    "demo",
    "pack",
    "convert",
    "inspect",
    "head",
    "verify",
    "index",
    "compare",
    "serve",
    "status",
)

FAILURE, BAD_USAGE = 1, 2
_MISUSE = (
    FileExistsError,
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    TypeError,
    ValueError,
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f".{cmd_name}", __name__).command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> Any:
        output.prepare_streams()
        try:
            with _logging_to_stderr(), _unwinding_on_sigterm():
                try:
                    return super().invoke(ctx)
                finally:
                    sys.stdout.flush()
        except KeyboardInterrupt:
            output.note("Interrupted.")
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            _drop_stdout()
            ctx.exit(128 + signal.SIGPIPE)
        except (DataError, OSError, MemoryError, *_MISUSE) as error:
            if os.environ.get("PREFETCHD_TRACEBACK") == "1":
                raise
            output.note(f"Error: {_message(error)}")
            try:
                sys.stdout.flush()
            except OSError:
                _drop_stdout()
            ctx.exit(BAD_USAGE if isinstance(error, _MISUSE) else FAILURE)


def _message(error: BaseException) -> str:
    text = os_error_text(error) if isinstance(error, OSError) else str(error)
    return "\n".join([text or type(error).__name__, *getattr(error, "__notes__", ())])


def _drop_stdout() -> None:
    """Python flushes stdout once more at exit, and would report the same failure again."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        output.note(level + self.format(record))


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("prefetchd"), _LogHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Lets a command that is told to stop remove its unfinished files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _show_version(ctx: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked and not ctx.resilient_parsing:
        from ..codec.routes import routes_in_use
        from ..ipc import shared_memory

        output.prepare_streams()
        routes = routes_in_use(with_jpeg=True) | shared_memory.routes()
        lines = [f"{name}: {route}" for name, route in routes.items()]
        click.echo("\n".join([f"prefetchd {__version__}", *map(printable, lines)]))
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and which fast routes are in use.",
)
def main() -> None:
    """Make, examine, mend and serve TFRecord files.

    Results go to stdout, and progress and errors to stderr. The exit code is 0 for success, 1 for
    bad data or a failure, and 2 for bad usage.
    """
