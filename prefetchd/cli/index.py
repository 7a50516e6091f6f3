"""`prefetchd index`."""

import collections
import dataclasses
import logging
from typing import Any

import click

from ..errors import printable
from . import output
from .options import files_argument, input_compression_option, json_option, storage_option
from .output import counted
from .progress import progress_bar


@click.command()
@files_argument
@click.option(
    "--lengths",
    metavar="KEY",
    multiple=True,
    help="Also count each record's values or steps of KEY, for Steps or Packed.",
)
@click.option("--idx", is_flag=True, help="Also write DALI's FILE.idx beside each file.")
@click.option("--idx-folder", metavar="FOLDER", help="Write the .idx files there instead.")
@input_compression_option
@storage_option
@json_option
def command(source: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Count and locate the records ahead of time.

    Ranks, len(), Mix and global shuffles need that, and otherwise do it on first use. The index
    goes to the cache folder, which PREFETCHD_CACHE_DIR can name. A TFDS folder stands for all its
    splits.
    """
    from ..tools.index import index

    def is_news(record: logging.LogRecord) -> bool:
        return "does this ahead of time" not in str(record.msg)

    logger = logging.getLogger("prefetchd")
    logger.addFilter(is_news)
    try:
        with progress_bar("Indexing") as update:
            files = index(source, progress=update, **options)
    finally:
        logger.removeFilter(is_news)
    records = sum(file.records for file in files)
    if as_json:
        output.show_json({"records": records, "files": list(map(dataclasses.asdict, files))})
        return
    scanned = sum(file.was_scanned for file in files)
    output.show(
        f"{counted(records, 'record')} in {counted(len(files), 'file')}, {scanned:,} scanned"
    )
    for index_name, count in collections.Counter(file.index for file in files).most_common(5):
        output.show(f"Offsets of {counted(count, 'file')}: {printable(index_name)}")
    for key in files[0].lengths:
        found = [file.lengths[key] for file in files]
        total, longest = sum(each.total for each in found), max(each.longest for each in found)
        line = f"Lengths of {key!r}: {total:,} in all, and at most {longest:,} in a record"
        if without_rows := sum(each.without_rows for each in found):
            line += f"; no rows in {counted(without_rows, 'record')} (damaged, or without the key)"
        output.show(line)
    if files[0].idx:
        more = f" and {len(files) - 1:,} more" if files[1:] else ""
        output.show(f"Wrote {printable(files[0].idx)}{more}")
