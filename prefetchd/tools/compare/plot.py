"""Draws a comparison's timelines, so that the overlap of reading and computing can be seen."""

import errno
import os
from typing import Any

from .comparison import Comparison
from .trial import Interval

_COLOURS = {"compute": "#009e73", "transform": "#cc79a7", "decode": "#e69f00", "read": "#0072b2"}
_STEPS_SHOWN = 40


def new_figure(path: str) -> Any:
    """Call it before the comparison, so that a missing extra or a wrong path shows at once."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("--plot needs matplotlib: install prefetchd[plot]") from None
    figure = Figure(figsize=(10, 5), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.rpartition(".")[2].lower() not in formats:
        raise ValueError(f"{path} must end in one of .{', .'.join(sorted(formats))}")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
    return figure


def draw(comparison: Comparison, figure: Any, path: str) -> None:
    results = comparison.results
    shown = min(_STEPS_SHOWN, results[0].batches)
    timelines = [measured.timeline for measured in comparison.measurements.values()]
    stages = [stage for stage in _COLOURS if stage != "transform" or timelines[0][stage]]
    # A consumer's time includes the transform's.
    renamed = {"decode": "decode and\ntransform"} if "transform" in stages else {}
    panels = figure.subplots(len(results), sharex=True)
    for panel, result, timeline in zip(panels, results, timelines, strict=True):
        start, end = typical_stretch(timeline["compute"], shown)
        for row, stage in enumerate(stages):
            cut = ((max(a, start), min(b, end)) for a, b in timeline[stage])
            bars = [(1000 * (a - start), 1000 * (b - a)) for a, b in cut if a < b]
            colour = _COLOURS[stage]
            edge = "white" if stage == "compute" else colour
            panel.broken_barh(bars, (row - 0.4, 0.8), color=colour, edgecolor=edge, linewidth=0.4)
        panel.set_yticks(range(len(stages)), [renamed.get(stage, stage) for stage in stages])
        panel.set_ylim(-0.6, len(stages) - 0.4)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_title(
            f"{result.strategy}: {result.speed_up:.2f}x; "
            f"the step waits {result.wait_share:.0%} of the time",
            loc="left",
            fontsize=10,
        )
    panels[-1].set_xlim(left=0)
    panels[-1].set_xlabel(f"milliseconds, for {shown} typical batches after the warm-up")
    figure.savefig(path)


def typical_stretch(steps: list[Interval], count: int) -> Interval:
    """The `count` steps in a row, with their waits, whose pace is nearest to that of them all."""
    edges = [0.0, *(end for _, end in steps)]
    usual = edges[-1] * count / len(steps)
    stretches = zip(edges, edges[count:], strict=False)
    return min(stretches, key=lambda stretch: abs(stretch[1] - stretch[0] - usual))
