"""`prefetchd pack`."""

import re
from typing import Any

import click

from ..codec.sizes import format_bytes
from . import output
from .options import json_option, ray_option, storage_option, workers_option
from .progress import progress_bar

_MOST_CLASSES_SHOWN = 20


def _size(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×,]\s*(\d{1,9})\s*)?", text)):
        raise click.BadParameter("it takes a square's side or HEIGHTxWIDTH, such as 224 or 240x320")
    return int(match[1]), int(match[2] or match[1])


@click.command(short_help="Turn folders of images into shards.")
@click.argument("source")
@click.argument("prefix", metavar="OUTPUT")
@click.option("--size", metavar="N|HxW", callback=_size, help="Resize.  [default: keep the bytes]")
@click.option(
    "--format",
    type=click.Choice(["jpeg", "png", "raw"], case_sensitive=False),
    help="How resized images are stored.  [default: jpeg, or raw for float32]",
)
@click.option(
    "--dtype",
    type=click.Choice(["uint8", "float32"]),
    default="uint8",
    help="Of raw pixels. float32 runs from 0 to 1.",
)
@click.option("--quality", type=click.IntRange(1, 100), help="Of JPEG.  [default: 95]")
@click.option("--channels", type=int, default=3, help="1 for grey, 3 for RGB or 4 for RGBA.")
@click.option("--crop", metavar="center", help="Keep proportions, by cutting off the margins.")
@click.option("--antialias", is_flag=True, help="Smooth when shrinking.")
@click.option("--upright", is_flag=True, help="Turn photos as their EXIF orientation says.")
@click.option("--classes", metavar="PACK", help="Use another pack's classes, so that labels agree.")
@click.option("--shard-bytes", metavar="SIZE", default="150MB", show_default=True, help="Roughly.")
@click.option("--seed", type=int, default=0, show_default=True, help="Of the images' order.")
@click.option("--skip-unreadable", is_flag=True, help="Leave out bad images, and name them.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier pack of this name.")
@workers_option
@ray_option
@storage_option
@json_option
def command(source: str, prefix: str, as_json: bool, **options: Any) -> None:
    """Write the images under SOURCE/<class>/, shuffled, to OUTPUT-00000-of-0000N.tfrecord.

    \b
    prefetchd pack data/train out/train --size 224
    prefetchd pack data/validation out/validation --size 224 --classes out/train
    """
    from ..tools.pack.packing import pack

    with progress_bar("Packing", "images") as update:
        result = pack(source, prefix, progress=update, **options)
    if as_json:
        skipped = [{"path": fault.path, "cause": fault.cause} for fault in result.skipped]
        output.show_json({"records": sum(result.counts), **result._asdict(), "skipped": skipped})
        return
    images = output.counted(sum(result.counts), "image")
    shards = output.counted(len(result.paths), "shard")
    left_out = f", and skipped {len(result.skipped):,}" if result.skipped else ""
    output.show(
        f"Packed {images} into {shards} of {format_bytes(result.size_bytes)} in all{left_out}"
    )
    paths = result.paths if len(result.paths) < 4 else [result.paths[0], "...", result.paths[-1]]
    output.show_table(None, [[path] for path in paths])
    rows = [(n, name, f"{result.counts[n]:,}") for n, name in enumerate(result.classes)]
    output.show()
    output.show_table(["label", "class", "images"], rows[:_MOST_CLASSES_SHOWN], right=(0, 2))
    if len(rows) > _MOST_CLASSES_SHOWN:
        output.show(f"and {len(rows) - _MOST_CLASSES_SHOWN:,} more, which --json lists")
