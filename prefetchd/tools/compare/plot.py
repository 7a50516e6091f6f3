"""Draws a comparison's timelines, so that the overlap of reading and computing can be seen."""

from typing import Any

from .comparison import Comparison

_COLOURS = {"compute": "#009e73", "decode": "#e69f00", "read": "#0072b2"}
_STEPS_SHOWN = 40


def new_figure(path: str) -> Any:
    """Call it before the comparison, so that a missing extra or a wrong extension shows at once."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("--plot needs matplotlib: install prefetchd[plot]") from None
    figure = Figure(figsize=(10, 5), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.rpartition(".")[2].lower() not in formats:
        raise ValueError(f"{path} must end in one of .{', .'.join(sorted(formats))}")
    return figure


def draw(comparison: Comparison, figure: Any, path: str) -> None:
    results = comparison.results
    shown = min(_STEPS_SHOWN, results[0].batches)
    panels = figure.subplots(len(results), sharex=True)
    for panel, result in zip(panels, results, strict=True):
        timeline = comparison.measurements[result.strategy].timeline
        end = timeline["compute"][shown - 1][1]
        for row, (stage, colour) in enumerate(_COLOURS.items()):
            bars = [(1000 * a, 1000 * (min(b, end) - a)) for a, b in timeline[stage] if a < end]
            edge = "white" if stage == "compute" else colour
            panel.broken_barh(bars, (row - 0.4, 0.8), color=colour, edgecolor=edge, linewidth=0.4)
        panel.set_yticks(range(len(_COLOURS)), list(_COLOURS))
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_title(
            f"{result.strategy}: {result.speed_up:.2f}x; "
            f"the step waits {result.wait_share:.0%} of the time",
            loc="left",
            fontsize=10,
        )
    panels[-1].set_xlim(left=0)
    panels[-1].set_xlabel(f"milliseconds, for the first {shown} batches")
    figure.savefig(path)
