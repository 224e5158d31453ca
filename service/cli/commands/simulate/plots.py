"""The plots of `manyarms simulate`. Importing this needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from matplotlib.typing import ColorType

from policies.simulation.comparison import PolicyResult
from policies.simulation.suite.scores import Scores, ratios

# A dollar sign in a user's file name is not the start of a formula.
matplotlib.rcParams["text.parse_math"] = False


def plot_regret(scores: Sequence[PolicyResult], title: str, path: Path) -> None:
    figure, axes = _blank(title, "round", scores[0])
    for score in scores:
        _, curve = score.headline
        colour = _band(axes, [0, *score.rounds], [0, *curve.mean], [0, *curve.margin], score.policy)
        # The bound is on regret, so it does not belong in a plot of pseudo-regret.
        if score.bound and not score.pseudo_regret:
            axes.axhline(score.bound, color=colour, linestyle="--", linewidth=1, label="its bound")
    _save(figure, axes, path)


def plot_sweep(
    sweeps: dict[str, list[PolicyResult]],
    name: str,
    values: Sequence[float],
    title: str,
    path: Path,
) -> None:
    """The final regret of each policy against a parameter. One without it has a single score."""
    figure, axes = _blank(title, name, next(iter(sweeps.values()))[0])
    for label, scores in sweeps.items():
        ends = np.array([(s.headline[1].mean[-1], s.headline[1].margin[-1]) for s in scores])
        mean, margin = np.broadcast_to(ends, (len(values), 2)).T.tolist()
        _band(axes, values, mean, margin, label)
    if min(values) > 0 and max(values) >= 100 * min(values):
        axes.set_xscale("log")
    _save(figure, axes, path)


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


def _blank(title: str, across: str, example: PolicyResult) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=across, ylabel=f"mean {example.headline[0]}, with 95% band")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0)
    axes.grid(alpha=0.25)
    return figure, axes


def _band(
    axes: Axes, across: Sequence[float], mean: list[float], margin: list[float], label: str
) -> ColorType:
    (line,) = axes.plot(across, mean, label=label)
    low, high = np.subtract(mean, margin), np.add(mean, margin)
    axes.fill_between(across, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line.get_color()


def _save(figure: Figure, axes: Axes, path: Path) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=110)
