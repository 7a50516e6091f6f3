"""`prefetchd serve`."""

import logging
import signal
import sys

import click

from ..codec.sizes import format_bytes
from . import output


@click.command()
@click.argument("config", type=click.Path(dir_okay=False))
@click.option("--check", is_flag=True, help="Try each stream's first batch, and serve nothing.")
@click.option("--quiet", "-q", is_flag=True, help="Log only warnings and errors.")
def command(config: str, check: bool, quiet: bool) -> None:
    """Serve batches to trainers through shared memory.

    CONFIG is a TOML file that names a socket and some streams. A trainer takes a stream's batches
    with prefetchd.connect(socket, stream). SIGTERM or Ctrl-C stops the sidecar.
    """
    if check:
        _check(config)
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the server takes it over
    from ..sidecar.config import load
    from ..sidecar.server.process import serve

    logging.getLogger("prefetchd").setLevel(logging.WARNING if quiet else logging.INFO)
    serve(load(config))


def _check(path: str) -> None:
    from ..sidecar.config import load
    from ..sidecar.server import checking, metrics

    config = load(path)
    if config.metrics:
        metrics.import_prometheus()
    for name in config.streams:
        found = checking.try_first_batch(config, name)
        output.show(f"Stream {name!r} works, with a ring of {format_bytes(found['ring_bytes'])}.")
        output.show_table(None, [("", *column) for column in found["columns"].items()])
