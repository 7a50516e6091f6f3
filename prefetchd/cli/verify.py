"""`prefetchd verify`."""

import dataclasses
from typing import Any

import click

from ..codec.sizes import format_bytes
from ..errors import printable
from . import output
from .options import (
    files_argument,
    input_compression_option,
    json_option,
    ray_option,
    storage_option,
    workers_option,
)
from .output import counted
from .progress import progress_bar
from .tfds import show_description, split_option


@click.command()
@files_argument
@click.option("--images", is_flag=True, help="Also decode every image.")
@split_option
@input_compression_option
@workers_option
@ray_option
@storage_option
@json_option
def command(source: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Check every record, and list each fault.

    FILES are paths, folders, globs or URLs. The exit code is 1 if there is any fault.
    """
    from ..tools.verify import verify

    with progress_bar("Verifying") as update:
        found = verify(source, progress=update, **options)
    if options["images"] and not found.images and found.ok:
        output.note("Warning: no feature seems to hold encoded images.")
    if as_json:
        faults = [output.fault_fields(fault) for fault in found.faults]
        fields = {"ok": found.ok, **vars(found), "faults": faults}
        if described := fields.pop("tfds"):
            fields["tfds"] = dataclasses.asdict(described)
        output.show_json(fields)
    else:
        if found.tfds:
            show_description(found.tfds, "not checked" if options["split"] else "no files here")
        for path in found.passed_over:
            output.show(f"Passed over: {printable(path)}")
        output.show_faults(found.faults, found.fault_count)
        verdict = "OK" if found.ok else counted(found.fault_count, "fault")
        images = f" and {counted(found.images, 'image')}" if options["images"] else ""
        output.show(
            f"{verdict}: {counted(found.records, 'sound record')}{images} in "
            f"{counted(found.files, 'file')}, {format_bytes(found.size)}"
        )
    if not found.ok:
        raise click.exceptions.Exit(1)
