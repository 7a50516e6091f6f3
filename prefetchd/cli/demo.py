"""`prefetchd demo`."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from .. import native
from . import compare as compare_command
from . import output
from .options import json_option
from .progress import progress_bar

if TYPE_CHECKING:
    from ..pipeline.base_loader import BaseLoader
    from ..tools.demo import EpochResult

Say = Callable[[str], None]


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Write a small data set, train on it, and race the strategies.

    It trains with a Loader, and again through a sidecar. The data stays in a temporary folder, for
    the commands that are suggested at the end. With --json it is removed.
    """
    from ..sidecar.client.loader import connect
    from ..sidecar.serving import serve
    from ..tools import demo
    from ..tools.compare.comparison import compare
    from ..tools.compare.workload import of_files

    say: Say = (lambda text: None) if as_json else output.show
    path = "native" if native.enabled() else "portable"
    if path == "portable":
        os.environ["PREFETCHD_NATIVE"] = "0"  # it has warned here, so the sidecar need not
    with contextlib.ExitStack() as cleanup:
        folder = tempfile.mkdtemp(prefix="prefetchd-demo-")
        cleanup.callback(shutil.rmtree, folder)
        paths, config = demo.write_shapes(folder), demo.write_config(folder)
        say(f"Wrote {demo.RECORDS:,} pictures of {len(demo.SHAPES)} shapes to {len(paths)} shards.")

        say(f"\nTraining a small NumPy model from an async driver, on the {path} path:")
        epochs = _train(demo.loader(paths), say)

        say("\nThe same loop, with a sidecar process that sends the batches through shared memory:")
        with serve(config) as sidecar:
            sidecar_epochs = _train(connect(sidecar.socket, demo.STREAM, rank=0, world_size=1), say)

        say("\nSerial against queued reading, on simulated slow storage:")
        with progress_bar("Comparing", "runs") as update:
            comparison = compare(of_files(paths, batch_size=256), latency_ms=30, progress=update)

        if as_json:
            trained = {"path": path, "epochs": epochs, "sidecar_epochs": sidecar_epochs}
            output.show_json(trained | {"comparison": compare_command.fields(comparison)})
        else:
            compare_command.show(comparison)
            _advise(folder, os.path.dirname(paths[0]), config)
            sys.stdout.flush()  # the data is kept only if the advice reaches someone
            cleanup.pop_all()
    if not comparison.same_batches:
        raise click.exceptions.Exit(1)


def _train(batches: "BaseLoader", say: Say) -> list[dict[str, Any]]:
    import asyncio

    from ..tools.demo import train

    epochs = []

    def on_epoch(result: "EpochResult") -> None:
        epochs.append(result._asdict())
        say(
            f"  epoch {result.epoch}  loss {result.loss:.3f}  accuracy {result.accuracy:4.0%}  "
            + "#" * round(30 * result.loss)
        )

    asyncio.run(train(batches, on_epoch))
    return epochs


def _advise(folder: str, data: str, config: str) -> None:
    program = program_words()
    advice = {
        "See what the files hold, and how to load them. Then try your own:": (
            [*program, "inspect", data]
        ),
        "See whether a step of 5 ms would wait for the sidecar's pipeline:": (
            [*program, "compare", config, "--step-ms", "5", "--batches", "100"]
        ),
        "Remove the demo's data and config:": ["rm", "-r", folder],
    }
    for purpose, words in advice.items():
        output.show(f"\n{purpose}\n  {shlex.join(words)}")


def program_words() -> list[str]:
    """What to type to run this very installation, which need not be on the PATH."""
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) != "prefetchd":
        return [sys.executable, "-m", "prefetchd"]
    return ["prefetchd" if shutil.which("prefetchd") == script else script]
