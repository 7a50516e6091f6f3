"""`prefetchd compare`."""

from typing import TYPE_CHECKING, Any

import click

from ..codec.sizes import format_bytes
from . import output

if TYPE_CHECKING:
    from ..tools.compare import Comparison


@click.command()
@output.files_argument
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
@output.input_compression_option
@output.storage_option
@output.json_option
def command(source: tuple[str, ...], plot: str | None, as_json: bool, **options: Any) -> None:
    """Race serial against queued reading on your files.

    Each strategy runs in a fresh process, after an untimed pass that warms the page cache and
    records which batches it gives. Memory is the whole process's peak.
    """
    from ..tools import compare_plot
    from ..tools.compare import compare

    figure = plot and compare_plot.new_figure(plot)
    if options["compression"] == "none":
        options["compression"] = None
    with output.progress("Racing", "runs") as update:
        comparison = compare(source, progress=update, **options)
    if as_json:
        output.show_json(fields(comparison))
    else:
        show(comparison)
    if plot:
        compare_plot.draw(comparison, figure, plot)
    if not comparison.same_batches:
        raise click.exceptions.Exit(1)


def fields(comparison: "Comparison") -> dict[str, Any]:
    settings = {name: value for name, value in vars(comparison).items() if name != "laps"}
    laps = [{k: v for k, v in vars(lap).items() if k != "timeline"} for lap in comparison.laps]
    return {**settings, "same_batches": comparison.same_batches, "strategies": laps}


def show(comparison: "Comparison") -> None:
    storage = f", {comparison.latency_ms:g} ms a read" if comparison.latency_ms else ""
    output.show(
        f"{comparison.laps[0].batches:,} batches of {comparison.batch_size:,}, "
        f"a step of {comparison.step_ms:g} ms{storage}\n"
    )
    output.show_table(
        ("strategy", "records/s", "MB/s", "step waited", "peak memory", "speed-up"),
        (
            (
                lap.strategy,
                f"{lap.records_per_second:,.0f}",
                f"{lap.megabytes_per_second:,.1f}",
                f"{lap.wait_share:.1%}",
                format_bytes(lap.peak_memory_bytes),
                f"{lap.speed_up:.2f}x",
            )
            for lap in comparison.laps
        ),
        right=range(1, 6),
    )
    same = "the same batches" if comparison.same_batches else "DIFFERENT batches"
    output.show(f"\nThe three strategies gave {same}.")
