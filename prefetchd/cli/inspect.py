"""`prefetchd inspect`."""

import collections
import dataclasses
from typing import TYPE_CHECKING, Any

import click

from ..codec.sizes import format_bytes
from ..errors import printable
from . import output
from .options import files_argument, input_compression_option, json_option, storage_option
from .output import counted
from .tfds import show_description, split_option

if TYPE_CHECKING:
    from ..tools.inspect.features import SampledFeature
    from ..tools.inspect.inspection import Inspection

_MOST_CLASSES = 20
_MOST_FEATURES_ON_A_SCREEN = 8


@click.command()
@files_argument
@split_option
@input_compression_option
@storage_option
@json_option
def command(source: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Say what the files hold, and how to load them.

    FILES are paths, folders, globs or URLs. Above 32 MB, only a sample of the records is read.
    """
    from ..codec import spec_dicts
    from ..tools.common.tfds import TFDSInputs, open_inputs
    from ..tools.inspect import snippets
    from ..tools.inspect.inspection import examine
    from ..tools.inspect.tfds import examine_tfds, tfds_snippets

    if isinstance(inputs := open_inputs(source, **options), TFDSInputs):
        found, described = examine_tfds(inputs), inputs.description
        python, config = tfds_snippets(inputs, found, options["compression"])
    else:
        found, described = examine(inputs), None
        python = snippets.python_features(found.features)
        sources = snippets.config_sources(source, found.files, options["storage_options"])
        config = snippets.sidecar_config(sources, found.features, options["compression"])
    if as_json:
        plain = {
            "files": len(found.files),
            "contents": [vars(feature) for feature in found.contents],
            "features": spec_dicts.to_dicts(found.features),
            "faults": [output.fault_fields(fault) for fault in found.faults],
            **({"tfds": dataclasses.asdict(described)} if described else {}),
        }
        output.show_json({**vars(found), **plain, "python": python, "config": config})
    else:
        if described:
            show_description(described)
        _show(found, f"# For prefetchd.Loader\n{python}\n\n# For prefetchd serve\n{config}")
    for fault in found.faults:
        output.note(f"Error: {printable(str(fault))}")
    if found.faults:
        output.note("`prefetchd verify` lists every fault.")
        raise click.exceptions.Exit(1)


def _show(found: "Inspection", snippets: str) -> None:
    overview = _overview(found)
    output.show_table(None, overview)
    if found.contents:
        output.show()
        header = ["feature", "kind", "present", "values", "content"]
        rows = [_row(feature, found.sampled_records) for feature in found.contents]
        output.show_table(header, rows, right=[2])
    is_long = len(found.contents) > _MOST_FEATURES_ON_A_SCREEN
    for note in [] if is_long else found.notes:
        output.show(f"\n{printable(note)}")
    output.show(f"\n{snippets}")
    if is_long:
        # The top has scrolled away. These are comments, so that the config can still be pasted.
        for note in found.notes:
            output.show(f"\n# {printable(note)}")
        kinds = collections.Counter(feature.kind or "none" for feature in found.contents)
        by_kind = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        summary = [row for row in overview if row[0] not in ("passed over", "")]
        summary.append(("features", f"{len(found.contents):,}: {by_kind}"))
        if found.passed_over:
            summary.append(("passed over", f"{len(found.passed_over):,}, listed at the top"))
        output.show()
        output.show_table(None, [(f"# {label}", value) for label, value in summary])


def _overview(found: "Inspection") -> list[tuple[str, str]]:
    size = "" if found.size is None else f", {format_bytes(found.size)}"
    records = f"{'about ' * found.is_estimate}{found.records:,}"
    if found.size is None and found.is_estimate:
        records = f"at least {found.records:,}"
    rows = [("files", f"{len(found.files):,}{size}")]
    if found.compression:
        rows.append(("compression", ", ".join(name or "none" for name in found.compression)))
    rows.append(("records", f"{records} ({found.kind})" if found.kind else records))
    if found.record_bytes:
        least, mean, most = map(format_bytes, found.record_bytes)
        rows.append(("record size", mean if least == most else f"{least} to {most}, mean {mean}"))
    if found.classes:
        rows.append(("classes", output.first_few(found.classes, _MOST_CLASSES)))
    if found.is_sample:
        sample = counted(found.sampled_records, "record")
        rows.append(("sampled", f"{sample}; others may differ from what follows"))
    rows += [("passed over" * (not n), path) for n, path in enumerate(found.passed_over)]
    return rows


def _row(feature: "SampledFeature", records: int) -> list[str]:
    from ..tools.inspect.guess import format_range

    share = f"{min(max(feature.present / records, 0.001), 0.999):.1%}"
    values = format_range(*feature.lengths)
    if feature.steps:
        values += f" in each of {format_range(*feature.steps)} steps"
    content = [format_range(*feature.range)] if feature.range else []
    if feature.nans:
        content.append(f"{feature.nans:,} NaN")
    if feature.sizes and feature.seems:
        content += [feature.seems, f"{format_range(*feature.sizes)} B"]
    present = "all" if feature.present == records else share
    return [feature.name, feature.kind or "none", present, values, "; ".join(content)]
