"""`prefetchd status`."""

import os
from typing import Any

import click

from ..codec.sizes import format_bytes
from . import output
from .options import json_option

_STREAMS = ("stream", "clients", "batches", "batches/s", "records/s", "errors")
_PIPELINES = ("stream", "rank", "state", "clients", "ring", "in use", "slow stage")


@click.command()
@click.argument("socket", type=click.Path(dir_okay=False, readable=False))
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=5.0,
    show_default=True,
    help="Seconds to wait for the answer.",
)
@json_option
def command(socket: str, timeout: float, as_json: bool) -> None:
    """Show a running sidecar's streams, clients, rates and rings.

    SOCKET is the sidecar's socket, or its config file. As a health check, this exits with 0 if
    the sidecar answers and is ready, and with 1 if not.
    """
    from ..sidecar import protocol
    from ..sidecar.client import connection
    from ..storage.filesystems.local import absolute

    if os.path.isfile(socket):
        from ..sidecar.config import socket_of

        socket = socket_of(socket)
    status = connection.ask(absolute(socket), protocol.Status(), timeout)["answer"]
    if as_json:
        output.show_json(status)
    else:
        _show(status)
    if not status["ready"]:
        raise click.exceptions.Exit(1)


def _show(status: dict[str, Any]) -> None:
    state = "ready" if status["ready"] else "still opening its streams"
    output.show(f"Sidecar {status['pid']}: {state}, up {status['uptime_seconds']:,.0f} s\n")
    streams = status["streams"].items()
    output.show_table(_STREAMS, [_stream_row(*stream) for stream in streams], range(1, 6))
    rows = [_pipeline_row(name, s, pipeline) for name, s in streams for pipeline in s["pipelines"]]
    if rows:
        output.show()
        output.show_table(_PIPELINES, rows, (4, 5))
    for name, stream in streams:
        if stream["last_error"]:
            output.show(f"\nLast error of {name!r}: {stream['last_error']}")


def _stream_row(name: str, stream: dict[str, Any]) -> tuple[object, ...]:
    return (
        name,
        sum(len(pipeline["clients"]) for pipeline in stream["pipelines"]),
        f"{stream['batches']:,}",
        f"{stream['batches_per_second']:,.1f}",
        f"{stream['records_per_second']:,.0f}",
        stream["errors"],
    )


def _pipeline_row(name: str, stream: dict[str, Any], pipeline: dict[str, Any]) -> tuple[str, ...]:
    clients = f"{len(pipeline['clients'])} of {stream['shared_by']}"
    if pids := [str(client["pid"]) for client in pipeline["clients"] if client["pid"]]:
        clients += f" (pid {', '.join(pids)})"
    return (
        name,
        f"{pipeline['rank']} of {pipeline['world_size']}",
        pipeline["state"],
        clients,
        format_bytes(pipeline["ring_bytes"]),
        f"{pipeline['ring_used_bytes'] / max(1, pipeline['ring_bytes']):.0%}",
        pipeline["slow_stage"] or "-",
    )
