"""How each set and point looks, in matplotlib's words. The figure and the widget both read this."""

from typing import Any

import numpy as np

from umaxent.core.batch import Array
from umaxent.paper.simplex.geometry import CORNERS, TRIANGLE, channel_rows, corners
from umaxent.paper.style import ALGORITHMS

BLUE, GREEN = ALGORITHMS["uMaxEnt"]["color"], ALGORITHMS["program 6"]["color"]
PURPLE, GREY = "#7B5EA7", "#777777"

# A set with an area is filled at this opacity.
SHADE = 0.18
SETS: dict[str, dict[str, Any]] = {
    "family": {"color": BLUE, "linewidth": 1.6},
    "channel": {"color": GREEN, "linewidth": 1.4, "dashes": (4, 2.5)},
    "second channel": {"color": PURPLE, "linewidth": 1.4, "dashes": (1.5, 1.5)},
    "95% region": {"color": GREEN, "linewidth": 0.5},
}
# From back to front, so that a small mark stays visible on a large one.
POINTS: dict[str, dict[str, Any]] = {
    "uniform": {"color": GREY, "marker": "*", "markersize": 12},
    "eq. 5, uniform prior": ALGORITHMS["mlMaxEnt"] | {"markersize": 10, "fillstyle": "none"},
    "eq. 5, true prior": ALGORITHMS["mlMaxEnt"] | {"markersize": 8},
    "dMaxEnt": ALGORITHMS["dMaxEnt"] | {"markersize": 6},
    "program 6": ALGORITHMS["program 6"] | {"markersize": 7},
    "other optimum": {"color": BLUE, "marker": "D", "markersize": 9, "fillstyle": "none"},
    "uMaxEnt": ALGORITHMS["uMaxEnt"] | {"markersize": 12, "fillstyle": "none"},
    "truth": {"color": "#000000", "marker": "o", "markersize": 4.5},
}
MARK_EDGE = 1.3

# Lines of constant probability, and where the corners' names go.
GRID: list[Array] = [
    corners(channel_rows(np.array([state]), np.array([level])))
    for state in TRIANGLE
    for level in (0.2, 0.4, 0.6, 0.8)
]
LABELS = CORNERS + np.array([[0, 0.055], [-0.045, -0.035], [0.045, -0.035]])
LIMITS = (-0.09, 1.09), (-0.08, 0.96)


def has_area(name: str, points: Array) -> bool:
    return name != "family" and len(points) > 2
