"""Figure 2: a system of three states, drawn in its probability simplex.

`scene` solves a system, with the sets from `geometry`. `figure` draws the result with matplotlib,
and `explorer` draws the same result as a live widget.
"""

from umaxent.paper.simplex.figure import draw
from umaxent.paper.simplex.scene import PRESETS, Scene, System

__all__ = ["PRESETS", "Scene", "System", "draw"]
