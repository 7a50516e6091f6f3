"""`prefetchd demo`."""

import tempfile
from typing import TYPE_CHECKING

import click

from .. import native
from . import compare as compare_command
from . import output
from .options import json_option
from .progress import progress_bar

if TYPE_CHECKING:
    from ..tools.demo import EpochResult


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Write a small data set, train on it, and race the strategies."""
    import asyncio

    from ..tools import demo
    from ..tools.compare.comparison import compare
    from ..tools.compare.workload import of_files

    say = (lambda text: None) if as_json else output.show
    epochs = []

    def on_epoch(result: "EpochResult") -> None:
        epochs.append(result._asdict())
        say(
            f"  epoch {result.epoch}  loss {result.loss:.3f}  accuracy {result.accuracy:4.0%}  "
            + "#" * round(30 * result.loss)
        )

    path = "native" if native.enabled() else "portable"
    with tempfile.TemporaryDirectory(prefix="prefetchd-demo-") as folder:
        paths = demo.write_shapes(f"{folder}/shapes.tfrecord")
        say(f"Wrote {demo.RECORDS:,} pictures of {len(demo.SHAPES)} shapes to {len(paths)} shards.")
        say(f"\nTraining a small NumPy model from an async driver, on the {path} path:")
        asyncio.run(demo.train(paths, on_epoch))
        say("\nSerial against queued reading, on simulated slow storage:")
        with progress_bar("Comparing", "runs") as update:
            comparison = compare(of_files(paths, batch_size=256), latency_ms=30, progress=update)
    if as_json:
        fields = compare_command.fields(comparison)
        output.show_json({"path": path, "epochs": epochs, "comparison": fields})
    else:
        compare_command.show(comparison)
        say("Try your own files: prefetchd compare FILES")
    if not comparison.same_batches:
        raise click.exceptions.Exit(1)
