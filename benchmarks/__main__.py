"""Writes the workloads, races prefetchd against the peers that are installed, prints the tables.

docs/performance.md lists the other benchmarks. Each has its own --help.
"""

import importlib.util
import math
import sys

from .measure import in_fresh_process, parser_for, print_row, short
from .workloads import WORKLOADS, write

_NEEDS = {
    "prefetchd": (),
    "global": (),
    "tf.data": ("tensorflow",),
    "DALI": ("nvidia.dali",),
    "Grain": ("grain", "tensorflow", "cv2"),
    "tfrecord": ("tfrecord", "torch", "cv2"),
}
_OTHER_PEERS = ("DALI", "Grain", "tfrecord")

Results = dict[str, dict[str, dict[str, float]]]


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _draw(results: Results, path: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = {
        "prefetchd": "#0072b2",
        "tf.data": "#e69f00",
        "DALI": "#009e73",
        "Grain": "#cc79a7",
        "tfrecord": "#999",
    }
    for offset, (loader, colour) in enumerate(colours.items()):
        ratios = {
            at + offset / 6: found[loader]["rate"] / found["tf.data"]["rate"]
            for at, found in enumerate(results.values())
            if loader in found and not math.isnan(found[loader]["rate"])
        }
        bars = axes.bar(list(ratios), list(ratios.values()), 0.16, color=colour, label=loader)
        if loader == "prefetchd":
            axes.bar_label(bars, fmt="%.1fx")
    axes.set_xticks([at + 1 / 3 for at in range(len(results))], list(results))
    axes.set_ylabel("records a second, against tf.data")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(colours), loc="lower center", bbox_to_anchor=(0.5, 1))
    figure.savefig(path)


def _print_other_peers(results: Results, loaders: list[str]) -> None:
    print()
    print_row("x tf.data", *loaders, is_header=True)
    for name, found in results.items():
        ratios = (found[loader]["rate"] / found["tf.data"]["rate"] for loader in loaders)
        print_row(name, *("-" if math.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--loaders", nargs="+", choices=_NEEDS, default=list(_NEEDS))
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios to tf.data")
    given = parser.parse_args()
    loaders = [name for name in given.loaders if all(map(_is_installed, _NEEDS[name]))]
    if missing := set(given.loaders) - set(loaders):
        print(f"Not installed: {', '.join(sorted(missing))}", file=sys.stderr)
    has_ratios = {"prefetchd", "tf.data"} <= set(loaders)
    if given.chart and not has_ratios:
        parser.error("--chart needs prefetchd and tf.data")
    for name in given.workloads:
        print(f"Preparing {name} in {given.data}", file=sys.stderr)
        write(name, given.data)
    results: Results = {}
    ratios = ("x tf.data", "peak MB, ours / tf.data") if has_ratios else ()
    others = [name for name in loaders if has_ratios and name in _OTHER_PEERS]
    shown = [name for name in loaders if name not in others]
    print_row("records/s", *shown, *ratios, is_header=True)
    for name in given.workloads:
        found = results[name] = {
            loader: in_fresh_process("benchmarks.loaders", loader, name, given.data)
            for loader in loaders
        }
        rates = (found[loader]["rate"] for loader in shown)
        cells = ["-" if math.isnan(rate) else short(rate) for rate in rates]
        if has_ratios:
            ours, theirs = found["prefetchd"], found["tf.data"]
            cells.append(f"{ours['rate'] / theirs['rate']:.2f}")
            cells.append(f"{ours['peak_bytes'] / 1e6:.0f} / {theirs['peak_bytes'] / 1e6:.0f}")
        print_row(name, *cells)
    if others:
        _print_other_peers(results, others)
    if given.chart:
        _draw(results, given.chart)


main()
