"""The suite at a glance. Importing this needs matplotlib."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from policies.simulation.suite.scores import Scores, ratios


def plot_suite(scores: Scores, baseline: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.6 + 0.27 * len(scores[baseline])), layout="constrained")
    axes = figure.subplots()
    for label, own in scores.items():
        if label != baseline:
            relative = ratios(own, scores[baseline])
            means, tails = zip(*relative.values(), strict=True)
            (dots,) = axes.plot(means, list(relative), "o", label=label)
            axes.plot(tails, list(relative), "|", color=dots.get_color(), markersize=9)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel=f"mean regret (dot) and its 95th percentile (bar), over {baseline}'s")
    axes.set_xscale("log", base=2)
    axes.xaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
    axes.invert_yaxis()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
