"""The arguments and options that several commands take."""

from collections.abc import Sequence

import click


def _storage_options(
    ctx: click.Context, param: click.Parameter, pairs: Sequence[str]
) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("it takes KEY=VALUE")  # the text may be a secret
    return dict(pair.split("=", 1) for pair in pairs) or None


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
ray_option = click.option(
    "--ray", is_flag=True, help="Work on the Ray cluster at RAY_ADDRESS, or on this machine's."
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Tasks at a time.  [default: one for each core]"
)
files_argument = click.argument("source", metavar="FILES...", nargs=-1, required=True)
input_compression_option = click.option(
    "--compression",
    type=click.Choice(["auto", "none", "gzip", "zlib"], case_sensitive=False),
    default="auto",
    help="Of the files.  [default: judged from each one's content]",
)
storage_option = click.option(
    "--storage-option",
    "storage_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_storage_options,
    help="A setting of the object store, such as region=eu-west-1. May be repeated.",
)
