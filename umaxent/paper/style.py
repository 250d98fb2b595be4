"""One look for every figure, and one colour and marker for each algorithm."""

from typing import Any

import matplotlib as mpl

# Okabe and Ito's palette, which stays distinct without colour vision.
ALGORITHMS: dict[str, dict[str, Any]] = {
    "uMaxEnt": {"color": "#0072B2", "marker": "o"},
    "uMaxEnt, 2 channels": {"color": "#56B4E9", "marker": "D"},
    "dMaxEnt": {"color": "#D55E00", "marker": "s"},
    "mlMaxEnt": {"color": "#E69F00", "marker": "^"},
    "MaxEnt": {"color": "#000000", "marker": "*"},
    "program 6": {"color": "#009E73", "marker": "P"},
    "EM": {"color": "#CC79A7", "marker": "X"},
}
# For guides: diagonals, thresholds and the score of always answering "uniform".
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": ":", "linewidth": 1}


def use_style() -> None:
    """Set matplotlib's defaults for figures one journal page wide."""
    mpl.rcParams.update(
        {
            "figure.figsize": (6.5, 3.8),
            "figure.constrained_layout.use": True,
            "font.size": 10,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "legend.fontsize": 9,
            "lines.markersize": 5,
            "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
        }
    )
