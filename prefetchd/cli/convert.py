"""`prefetchd convert`."""

from typing import Any

import click

from ..codec.sizes import format_bytes
from ..errors import printable
from . import output
from .options import files_argument, json_option, ray_option, storage_option, workers_option
from .output import counted
from .progress import progress_bar


@click.command()
@files_argument
@click.argument("target")
@click.option(
    "--compression",
    type=click.Choice(["auto", "none", "gzip", "zlib"], case_sensitive=False),
    default="auto",
    help="Of the output.  [default: gzip if TARGET ends in .gz, zlib if in .zlib, else none]",
)
@click.option("--shards", type=int, help="Write this many shards, with equal numbers of records.")
@click.option("--shard-bytes", metavar="SIZE", help="Write shards of this size, such as 150MB.")
@click.option("--shuffle", is_flag=True, help="Put all the records in a random order.")
@click.option("--seed", default=0, show_default=True, help="Of the shuffle.")
@click.option(
    "--memory", metavar="SIZE", default="256MB", show_default=True, help="For each shuffling task."
)
@click.option("--salvage", is_flag=True, help="List damaged records, and copy the rest.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier TARGET and its shards.")
@workers_option
@ray_option
@storage_option
@json_option
def command(source: tuple[str, ...], target: str, as_json: bool, **options: Any) -> None:
    """Reshard, recompress, shuffle or salvage.

    Copies the records of FILES to the file TARGET, or to shards named after it. The output appears
    whole or not at all, and FILES are never changed.
    """
    from ..tools.convert.conversion import convert

    with progress_bar("Converting") as update:
        try:
            made = convert(source, target, progress=update, **options)
        except FileExistsError as error:
            # The shell makes `convert data/*` look like inputs and a target.
            error.add_note("The last argument is TARGET. If it is an input, add a TARGET after it.")
            raise
    if as_json:
        output.show_json({**vars(made), "faults": [output.fault_fields(f) for f in made.faults]})
        return
    output.show_faults(made.faults, made.fault_count)
    more = f" and {counted(len(made.paths) - 1, 'more shard')}" if made.paths[1:] else ""
    lost = f", passing over {counted(made.fault_count, 'fault')}" if made.fault_count else ""
    output.show(
        f"Wrote {counted(made.records, 'record')} ({format_bytes(made.size)}, "
        f"{made.compression or 'plain'}) to {printable(made.paths[0])}{more}{lost}"
    )
