"""`prefetchd compare`."""

import contextlib
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

from ..codec.sizes import format_bytes
from . import output
from .options import files_argument, input_compression_option, json_option, storage_option
from .progress import progress_bar
from .tfds import split_option

if TYPE_CHECKING:
    from ..tools.compare.comparison import Comparison
    from ..tools.compare.workload import Workload

_PROSE_WIDTH = 88


@click.command()
@files_argument
@click.option("--stream", metavar="NAME", help="The config's stream, if it has several.")
@click.option("--batch-size", type=click.IntRange(min=1), help="[default: the stream's, or 32]")
@click.option(
    "--batches",
    type=click.IntRange(min=1),
    help="How many are timed for each strategy.  [default: about 2 seconds' worth]",
)
@click.option(
    "--step-ms",
    type=float,
    help="How long the simulated step sleeps.  [default: as long as serial takes to make a batch]",
)
@click.option("--latency-ms", type=float, default=0, help="Add this to every read request.")
@click.option("--shuffle", is_flag=True, help="Shuffle, as shuffle=True does.")
@click.option(
    "--image-size",
    metavar="SIDE",
    type=click.IntRange(min=1),
    help="Resize images to this square.  [default: as stored]",
)
@click.option("--no-decode", is_flag=True, help="Leave images as bytes.")
@click.option(
    "--plot",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Draw each strategy's timeline, as PNG, SVG or PDF.",
)
@split_option
@input_compression_option
@storage_option
@json_option
def command(
    batches: int | None,
    step_ms: float | None,
    latency_ms: float,
    plot: str | None,
    as_json: bool,
    **pipeline: Any,
) -> None:
    """Race serial against queued reading on your pipeline.

    FILES are paths, folders, globs or URLs, whose images are decoded. Or give a sidecar's config,
    ending in .toml, to measure one of its streams with its features, transform and options.

    Each strategy runs in a fresh process, after an untimed pass that warms the page cache and
    records which batches it gives. The first batches are a warm-up, and are not timed. Memory is
    the whole process's peak.
    """
    from ..tools.compare.comparison import compare
    from ..tools.compare.plot import draw, new_figure

    figure = plot and new_figure(plot)
    # A config's transform may print.
    with contextlib.redirect_stdout(sys.stderr), progress_bar("Comparing", "runs") as update:
        workload = _workload(**pipeline)
        comparison = compare(
            workload, batches=batches, step_ms=step_ms, latency_ms=latency_ms, progress=update
        )
    if as_json:
        output.show_json(fields(comparison))
    else:
        _show_pipeline(comparison)
        show(comparison)
        if step_ms is None:
            _show_prose(
                "The step lasted as long as serial takes to make a batch. "
                "Give your own step's time with --step-ms."
            )
        _show_prose(f"{comparison.options.strategy}: {comparison.explanation}")
    if plot:
        draw(comparison, figure, plot)
    if not comparison.same_batches:
        raise click.exceptions.Exit(1)


def _workload(
    source: tuple[str, ...],
    stream: str | None,
    split: str | None,
    image_size: int | None,
    no_decode: bool,
    **options: Any,
) -> "Workload":
    from ..tools.compare.workload import of_files, of_stream

    if not any(name.lower().endswith(".toml") for name in source):
        if stream is not None:
            raise click.UsageError("--stream is for a config, whose name ends in .toml.")
        if no_decode and image_size:
            raise click.UsageError("--image-size needs decoding, so leave out --no-decode.")
        return of_files(source, split=split, decode=not no_decode, image_size=image_size, **options)
    if len(source) > 1:
        raise click.UsageError("Give one config, or else only files.")
    if split is not None or image_size or no_decode:
        raise click.UsageError(
            "--split, --image-size and --no-decode are for files. A config says what it reads."
        )
    return of_stream(source[0], stream, **options)


def fields(comparison: "Comparison") -> dict[str, Any]:
    from ..codec.spec_dicts import to_dicts
    from ..tools.compare.notes import notes_on

    return {
        "batch_size": comparison.options.batch_size,
        "step_ms": comparison.step_ms,
        "latency_ms": comparison.latency_ms,
        "same_batches": comparison.same_batches,
        "strategies": [result._asdict() for result in comparison.results],
        "warm_up_batches": comparison.warm_up_batches,
        "features": to_dicts(comparison.features),
        "transform": _transform_name(comparison),
        "notes": notes_on(comparison),
        "explanation": comparison.explanation,
    }


def show(comparison: "Comparison") -> None:
    from ..tools.compare.notes import notes_on

    batches = comparison.results[0].batches
    storage = f", {comparison.latency_ms:g} ms added to each read" if comparison.latency_ms else ""
    output.show(
        f"{batches:,} {'batch' if batches == 1 else 'batches'} "
        f"of {comparison.options.batch_size:,} "
        f"after a warm-up of {comparison.warm_up_batches:,}, "
        f"a step of {comparison.step_ms:g} ms{storage}\n"
    )
    output.show_table(
        ("strategy", "records/s", "MB/s", "step waited", "first batch", "peak memory", "speed-up"),
        (
            (
                result.strategy,
                f"{result.records_per_second:,.0f}",
                f"{result.megabytes_per_second:,.1f}",
                f"{result.wait_share:.1%}",
                f"{1000 * result.first_batch_seconds:,.0f} ms",
                format_bytes(result.peak_memory_bytes),
                f"{result.speed_up:.2f}x",
            )
            for result in comparison.results
        ),
        right=range(1, 7),
    )
    same = "the same batches" if comparison.same_batches else "DIFFERENT batches"
    when = ", before the transform" if comparison.options.transform else ""
    output.show(f"\nThe three strategies gave {same}{when}.")
    for note in notes_on(comparison):
        _show_prose(note)


def _show_pipeline(comparison: "Comparison") -> None:
    from ..codec.specs import as_source

    output.show("features={")
    for name, spec in comparison.features.items():
        output.show(f"    {as_source(name)}: {spec!r},")
    output.show("}")
    if transform := _transform_name(comparison):
        output.show(f"transform={transform}")
    output.show()


def _transform_name(comparison: "Comparison") -> str | None:
    if (transform := comparison.options.transform) is None:
        return None
    named: Any = transform if hasattr(transform, "__qualname__") else type(transform)
    return f"{named.__module__}:{named.__qualname__}"


def _show_prose(text: str) -> None:
    lines = textwrap.fill(text, _PROSE_WIDTH, break_long_words=False, break_on_hyphens=False)
    output.show(f"\n{lines}")
