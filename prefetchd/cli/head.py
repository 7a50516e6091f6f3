"""`prefetchd head`."""

import base64
import io
from typing import TYPE_CHECKING, Any

import click

from ..errors import printable
from . import output
from .options import files_argument, input_compression_option, storage_option
from .tfds import shape_text, show_description, split_option

if TYPE_CHECKING:
    from ..codec.example import StoredFeature
    from ..tools.head.decoded import DecodedFeature
    from ..tools.head.records import ShownRecord

_RECORDS, _IMAGES = 5, 24
_MOST_VALUES, _MOST_STEPS, _MOST_CHARACTERS = 8, 3, 120


@click.command()
@files_argument
@click.option(
    "-n",
    "--count",
    type=click.IntRange(0, 2**62),
    help=f"How many records.  [default: {_RECORDS}, or {_IMAGES} with --images]",
)
@click.option(
    "--images", metavar="FILE", help="Draw the images, labelled, in this PNG or JPEG file."
)
@click.option("--feature", metavar="NAME", help="The feature that --images draws.")
@split_option
@input_compression_option
@storage_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print each record in full, as a line of JSON."
)
def command(
    source: tuple[str, ...],
    count: int | None,
    images: str | None,
    feature: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Print the first records, or draw their images.

    FILES are paths, folders, globs or URLs.
    """
    from ..tools.common.tfds import TFDSInputs, open_inputs
    from ..tools.head.records import first_records

    if images is not None:
        _draw(source, _IMAGES if count is None else count, images, feature, as_json, options)
        return
    if feature is not None:
        raise click.UsageError("--feature goes with --images")
    inputs = open_inputs(source, **options)
    if isinstance(inputs, TFDSInputs):
        inputs.warn_of_faults()
        if not as_json:
            show_description(inputs.description)
    for record in first_records(inputs, _RECORDS if count is None else count):
        if as_json:
            output.show_json(_as_json(record), one_line=True)
        else:
            _show(record)


def _draw(
    source: tuple[str, ...],
    count: int,
    target: str,
    feature: str | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    from ..storage.filesystems.atomic import check_place, write_whole
    from ..storage.filesystems.locating import locate
    from ..tools.head.contact_sheet import contact_sheet, picture_format

    store, path = locate(target, options["storage_options"])
    shown, encoded = store.shown(path), io.BytesIO()
    kind = picture_format(shown)
    sheet = contact_sheet(source, count, feature=feature, **options)
    sheet.picture.save(encoded, kind)
    check_place(store, path)
    write_whole(store, path, [encoded.getvalue()])
    if as_json:
        faults = [output.fault_fields(fault) for fault in sheet.faults]
        drawn = {"path": shown, "feature": sheet.feature, "captions": sheet.captions}
        output.show_json({**drawn, "faults": faults}, one_line=True)
    else:
        output.show_faults(sheet.faults, len(sheet.faults))
        images = output.counted(len(sheet.captions) - len(sheet.faults), "image")
        output.show(f"Drew {images} of {sheet.feature!r} in {printable(shown)}")
    if sheet.faults:
        raise click.exceptions.Exit(1)


def _show(record: "ShownRecord") -> None:
    from ..codec import example

    path, number, offset = record.origin
    output.show(f"{printable(path)}, record {number}, offset {offset}, {len(record.payload):,} B")
    if record.features is None:
        output.show(f"  not an Example: {_brief_string(record.payload)}")
        return
    rows = []
    for stored_name, stored in record.features.items():
        kind = example.DTYPE_OF_KIND.get(stored.kind, "steps" if stored_name.in_lists else "none")
        row = [f"  {stored_name.key}", f"{kind}[{len(stored.values)}]", _brief(stored)]
        if record.decoded is not None:
            row.insert(2, _brief_decoded(record.decoded.get(stored_name.key)))
        rows.append(row)
    output.show_table(None, rows)


def _brief_decoded(decoded: "DecodedFeature | None") -> str:
    if decoded is None:
        return ""
    names = decoded.classes or []
    shown = [repr(name[:_MOST_CHARACTERS]) for name in names[:_MOST_STEPS]]
    shown += ["..."] * (len(names) > len(shown))
    return f"-> {decoded.dtype} {shape_text(decoded.shape)} {', '.join(shown)}".rstrip()


def _brief(stored: "StoredFeature") -> str:
    from ..codec.example import BYTES, STEPS

    if stored.kind == STEPS:
        parts = [f"[{_brief(step)}]" for step in stored.values[:_MOST_STEPS]]
    else:
        parts = []
        for value in stored.values[:_MOST_VALUES]:
            parts.append(_brief_string(value) if stored.kind == BYTES else str(value))
            if sum(map(len, parts)) > _MOST_CHARACTERS // 2 and stored.kind == BYTES:
                break
    return ", ".join(parts + ["..."] * (len(stored.values) > len(parts)))


def _brief_string(value: bytes) -> str:
    from ..tools.inspect.strings import as_text, describe

    if (text := as_text(value)) is None:
        return f"<{describe(value)}>"
    rest = f"... ({len(value):,} B)" if len(text) > _MOST_CHARACTERS else ""
    return repr(text[:_MOST_CHARACTERS]) + rest


def _as_json(record: "ShownRecord") -> dict[str, Any]:
    line: dict[str, Any] = record.origin._asdict()
    if record.features is None:
        return {**line, "payload": _whole_string(record.payload)}
    line["features"] = {}
    for stored_name, stored in record.features.items():
        group = line.setdefault("feature_lists" if stored_name.in_lists else "features", {})
        group[stored_name.key] = _whole(stored)
    if record.decoded is not None:
        line["decoded"] = {key: decoded._asdict() for key, decoded in record.decoded.items()}
    return line


def _whole(stored: "StoredFeature") -> list[Any]:
    from ..codec.example import BYTES, STEPS
    from ..tools.inspect.features import plain_number

    if stored.kind == STEPS:
        return [_whole(step) for step in stored.values]
    return list(map(_whole_string if stored.kind == BYTES else plain_number, stored.values))


def _whole_string(value: bytes) -> str | dict[str, str]:
    from ..tools.inspect.strings import as_text

    text = as_text(value)
    return {"base64": base64.b64encode(value).decode()} if text is None else text
