"""`prefetchd compare`."""

from typing import TYPE_CHECKING, Any

import click

from ..codec.sizes import format_bytes
from . import output
from .options import files_argument, input_compression_option, json_option, storage_option
from .progress import progress_bar

if TYPE_CHECKING:
    from ..tools.compare.comparison import Comparison


@click.command()
@files_argument
@click.option("--batch-size", type=click.IntRange(min=1), default=32, show_default=True)
@click.option(
    "--batches",
    type=click.IntRange(min=1),
    help="How many each strategy delivers.  [default: about 2 seconds' worth]",
)
@click.option(
    "--step-ms",
    type=float,
    help="How long the simulated step sleeps.  [default: as long as serial takes to make a batch]",
)
@click.option("--latency-ms", type=float, default=0, help="Add this to every read request.")
@click.option("--shuffle", is_flag=True, help="Shuffle, as shuffle=True does.")
@click.option(
    "--plot",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Draw each strategy's timeline, as PNG, SVG or PDF.",
)
@input_compression_option
@storage_option
@json_option
def command(source: tuple[str, ...], plot: str | None, as_json: bool, **options: Any) -> None:
    """Race serial against queued reading on your files.

    Each strategy runs in a fresh process, after an untimed pass that warms the page cache and
    records which batches it gives. Memory is the whole process's peak.
    """
    from ..tools.compare.comparison import compare
    from ..tools.compare.plot import draw, new_figure

    figure = plot and new_figure(plot)
    with progress_bar("Comparing", "runs") as update:
        comparison = compare(source, progress=update, **options)
    if as_json:
        output.show_json(fields(comparison))
    else:
        show(comparison)
    if plot:
        draw(comparison, figure, plot)
    if not comparison.same_batches:
        raise click.exceptions.Exit(1)


def fields(comparison: "Comparison") -> dict[str, Any]:
    return {
        "batch_size": comparison.batch_size,
        "step_ms": comparison.step_ms,
        "latency_ms": comparison.latency_ms,
        "same_batches": comparison.same_batches,
        "strategies": [result._asdict() for result in comparison.results],
    }


def show(comparison: "Comparison") -> None:
    storage = f", {comparison.latency_ms:g} ms a read" if comparison.latency_ms else ""
    output.show(
        f"{comparison.results[0].batches:,} batches of {comparison.batch_size:,}, "
        f"a step of {comparison.step_ms:g} ms{storage}\n"
    )
    output.show_table(
        ("strategy", "records/s", "MB/s", "step waited", "peak memory", "speed-up"),
        (
            (
                result.strategy,
                f"{result.records_per_second:,.0f}",
                f"{result.megabytes_per_second:,.1f}",
                f"{result.wait_share:.1%}",
                format_bytes(result.peak_memory_bytes),
                f"{result.speed_up:.2f}x",
            )
            for result in comparison.results
        ),
        right=range(1, 6),
    )
    same = "the same batches" if comparison.same_batches else "DIFFERENT batches"
    output.show(f"\nThe three strategies gave {same}.")
