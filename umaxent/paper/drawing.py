"""Draw the paper's figures from their tables. Nothing here solves a problem."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from umaxent.paper.style import ALGORITHMS, GUIDE
from umaxent.paper.tables import RECOVERED

# Smaller errors measure only the solver, and many are exactly 0. Log axes draw them all here.
FLOOR = 1e-10
ERROR = r"$D_\mathrm{KL}$(estimate $\Vert$ truth), nats"
LABELS = {
    "n_features": r"number of features $|\phi|$",
    "n_signals": r"number of signals $|\mathcal{Y}|$",
}


def flow(ax: Axes, steps: pd.DataFrame) -> None:
    """Draw Figure 1: each row of `steps` is a labelled box, with an arrow from the row before."""
    box = {"boxstyle": "round,pad=0.5", "facecolor": "0.95", "edgecolor": "0.3"}
    centred: dict[str, Any] = {"ha": "center", "va": "center"}
    places = steps[["x", "y"]].to_numpy()
    labels = zip(places, steps["name"] + "\n" + steps["symbol"], strict=True)
    frames = [
        ax.text(x, y, label, bbox=box, **centred).get_bbox_patch() for (x, y), label in labels
    ]
    for i in range(1, len(steps)):
        arrow = {"arrowstyle": "-|>", "color": "0.2", "patchA": frames[i - 1], "patchB": frames[i]}
        ax.annotate("", places[i], places[i - 1], arrowprops=arrow)
        x, y = (places[i] + places[i - 1]) / 2
        ax.text(x, y + np.copysign(0.24, y - 0.5), steps["by"][i], fontsize=9, **centred)
    ax.set(xlim=(steps.x.min() - 0.3, steps.x.max() + 0.3), ylim=(-0.4, 1.4))
    ax.set_axis_off()


def boxes(ax: Axes, table: pd.DataFrame) -> None:
    """Draw Figure 3 or 4 from `tables.summarise`: quartiles, 5% to 95% whiskers, and the mean."""
    names = table.index.unique("algorithm")
    width = 0.8 / len(names)
    parts = {"5%": "whislo", "25%": "q1", "median": "med", "75%": "q3", "95%": "whishi"}
    for number, name in enumerate(names):
        rows, style = table.loc[name].clip(lower=FLOOR), ALGORITHMS[name]
        places = rows.index + (number - (len(names) - 1) / 2) * width
        line = {"color": style["color"], "linewidth": 1}
        ax.bxp(
            rows.rename(columns=parts).to_dict("records"),
            places,
            widths=0.8 * width,
            patch_artist=True,
            showfliers=False,
            manage_ticks=False,
            boxprops={"facecolor": (style["color"], 0.3), "edgecolor": style["color"]},
            medianprops=line | {"linewidth": 2.2, "solid_capstyle": "butt"},
            whiskerprops=line,
            capprops=line,
        )
        ax.plot(
            places, rows["mean"], linestyle="", mec="black", mew=0.6, zorder=3, label=name, **style
        )
    ax.set(yscale="log", xticks=rows.index, xlabel=LABELS[rows.index.name], ylabel=ERROR)
    ax.axhline(RECOVERED, zorder=0, **GUIDE)
    _mark_floor(ax.yaxis)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(names))


def cells(
    ax: Axes,
    values: pd.Series,
    text: pd.Series,
    *,
    limits: tuple[float, float],
    label: str | None = None,
    bold: pd.Series | None = None,
) -> None:
    """Draw a heat map over (|φ|, |Y|), with `text` in each cell, and a colour bar if labelled."""
    import seaborn as sns

    grid = values.clip(*limits).unstack()
    options = {
        "vmin": limits[0],
        "vmax": limits[1],
        "cbar": bool(label),
        "cbar_kws": {"label": label},
    }
    sns.heatmap(grid, ax=ax, annot=text.unstack(), fmt="", cmap="Blues", linewidths=0.5, **options)
    if bold is not None:
        for annotation, strong in zip(ax.texts, bold[values.notna()].sort_index(), strict=True):
            annotation.set_fontweight("bold" if strong else "normal")
    for annotation in ax.texts:
        annotation.set_fontsize(8)
    ax.set(xlabel=LABELS["n_signals"], ylabel=LABELS["n_features"])
    ax.tick_params(length=0, labelrotation=0)


def scatter(ax: Axes, results: pd.DataFrame, modes: pd.DataFrame) -> None:
    """Draw Figure 6. Recovered problems pile up on the floor, so each corner shows its share."""
    two, one = (results[name].clip(lower=FLOOR) for name in ("uMaxEnt, 2 channels", "uMaxEnt"))
    colour = ALGORITHMS["uMaxEnt"]["color"]
    ax.scatter(two, one, s=7, color=colour, alpha=0.3, linewidths=0, rasterized=True)
    limits = (FLOOR / 5, 30)
    ax.plot(limits, limits, **GUIDE)
    ax.axhline(RECOVERED, color="0.8", linewidth=0.8)
    ax.axvline(RECOVERED, color="0.8", linewidth=0.8)
    corners = {
        ("high", "low"): (0.185, 0.5, "recovered\nwith two"),
        ("high", "high"): (0.8, 0.48, "recovered\nby neither"),
        ("low", "low"): (0.215, 0.068, "recovered\nby both"),
        ("low", "high"): (0.66, 0.16, "recovered with\none channel only"),
    }
    for corner, (x, y, words) in corners.items():
        words += f"\n{modes['share'].get(corner, 0):.1%}"
        ax.text(x, y, words, transform=ax.transAxes, ha="center", va="center", fontsize=9)
    ax.set(xscale="log", yscale="log", xlim=limits, ylim=limits, aspect="equal")
    ax.set(xlabel=f"two channels: {ERROR}", ylabel=f"one channel: {ERROR}")
    _mark_floor(ax.xaxis)
    _mark_floor(ax.yaxis)


def learning_curves(ax: Axes, table: pd.DataFrame) -> None:
    """Draw Figure 7 from `tables.summarise` by power: means, two standard errors, and N = ∞."""
    top = table.index.unique("power").drop(np.inf).max()
    infinity = 2 ** (top + 3)
    for name in table.index.unique("algorithm"):
        rows = table.loc[name].drop(np.inf)
        sizes, style = 2**rows.index, ALGORITHMS.get(name, GUIDE)
        ax.plot(sizes, rows["mean"], label=name, markersize=4, **style)
        if name in ALGORITHMS:
            low, high = rows["mean"] - 2 * rows["se"], rows["mean"] + 2 * rows["se"]
            ax.fill_between(sizes, low, high, color=style["color"], alpha=0.15, linewidth=0)
            ax.plot(infinity, table.loc[(name, np.inf), "mean"], markersize=7, **style)
    decades = range(int(top * np.log10(2)) + 1)
    ax.set(xscale="log", xlabel="number of samples $N$", ylabel=f"mean {ERROR}")
    ax.set_xticks([*(10**d for d in decades), infinity], [*(f"$10^{{{d}}}$" for d in decades), "∞"])
    ax.minorticks_off()
    ax.legend(ncols=2)


def added_channels(ax: Axes, table: pd.DataFrame) -> None:
    """Draw uMaxEnt's mean error against the number of channels, one line for each |φ|."""
    means = table.loc["uMaxEnt", "mean"].unstack("n_features")
    for opacity, count in zip(np.linspace(0.3, 1, means.shape[1]), means, strict=True):
        ax.plot(means[count], alpha=opacity, label=str(count), **ALGORITHMS["uMaxEnt"])
    ax.set(xticks=means.index, xlabel="number of channels", ylabel=f"mean {ERROR}")
    ax.legend(title=LABELS["n_features"], reverse=True)


def _mark_floor(axis: Axis) -> None:
    powers = range(round(np.log10(FLOOR)), 1, 2)
    labels = [f"$10^{{{power}}}$" for power in powers]
    axis.set_ticks([10.0**power for power in powers], [f"≤{labels[0]}", *labels[1:]])
    axis.minorticks_off()
