"""What `inspect`, `head` and `verify` print of a TFDS data set."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from . import output
from .output import counted

if TYPE_CHECKING:
    from ..tools.common.tfds import DatasetDescription

_MOST_CLASSES = 10

split_option = click.option("--split", metavar="NAME", help="The split to read of a TFDS folder.")


def show_description(described: "DatasetDescription", unread: str = "not read") -> None:
    rows = [("TFDS", described.name)]
    for name, split in described.splits.items():
        size = f"{counted(split.records, 'record')} in {counted(split.shards, 'shard')}"
        rows.append((f"split {name}", size if split.is_read else f"{size} ({unread})"))
    output.show_table(None, rows)
    if described.columns:
        output.show()
        table = [
            (name, column.dtype, shape_text(column.shape), _classes(described.classes.get(name)))
            for name, column in described.columns.items()
        ]
        header = ["column", "dtype", "decoded shape", "classes" * bool(described.classes)]
        output.show_table(header, table)
    output.show()


def shape_text(shape: Sequence[int | None]) -> str:
    return str(tuple(shape))


def _classes(names: Sequence[str] | None) -> str:
    return output.first_few(names, _MOST_CLASSES) if names else ""
