"""Draw a scene as SVG markup, which holds only numbers and this package's own words."""

from functools import cache

import numpy as np
from matplotlib.markers import MarkerStyle

from umaxent.core.batch import Array
from umaxent.paper.simplex import look
from umaxent.paper.simplex.geometry import CORNERS, to_plane
from umaxent.paper.simplex.scene import Scene

# The triangle's side in SVG units, which stand for matplotlib's points. SVG's y runs downward.
SCALE = np.array([290, -290])
VIEW_BOX = " ".join(
    f"{x:.1f}"
    for x in (
        *(SCALE * (look.LIMITS[0][0], look.LIMITS[1][1])),
        *(SCALE[0] * np.ptp(look.LIMITS, axis=1)),
    )
)


def picture(scene: Scene) -> str:
    parts = [background()]
    for name, points in scene.sets.items():
        parts.append(line(name, to_plane(points) * SCALE, look.has_area(name, points)))
    for name in look.POINTS:
        parts += [mark(name, *to_plane(p) * SCALE) for p in scene.points.get(name, ())]
    return "".join(parts)


@cache
def swatch(name: str, area: bool = False) -> str:
    """Return the legend's key for a set or a point."""
    outline = [[-11, -5], [11, -5], [11, 5], [-11, 5]] if area else [[-11, 0], [11, 0]]
    key = mark(name, 0, 0) if name in look.POINTS else line(name, np.array(outline), area)
    return f'<svg viewBox="-12 -8 24 16" aria-hidden="true">{key}</svg>'


@cache
def background() -> str:
    grid = "".join(path(to_plane(ends) * SCALE) for ends in look.GRID)
    names = (
        f'<text x="{x:.1f}" y="{y:.1f}">w{digit}</text>'
        for (x, y), digit in zip(look.LABELS * SCALE, "₁₂₃", strict=True)
    )
    return (
        f'<path class="grid" d="{grid}"/><path class="frame" d="{path(CORNERS * SCALE)}Z"/>'
        + "".join(names)
    )


def line(name: str, xy: Array, area: bool) -> str:
    if not len(xy):
        return ""
    style = look.SETS[name]
    dashes = " ".join(f"{dash * style['linewidth']:g}" for dash in style.get("dashes", ()))
    return (
        f'<path data-name="{name}" d="{path(xy)}{"Z" * area}" stroke="{style["color"]}" '
        f'stroke-width="{style["linewidth"]}" stroke-dasharray="{dashes or "none"}" '
        f'fill="{style["color"]}" fill-opacity="{look.SHADE * area}"/>'
    )


def mark(name: str, x: float, y: float) -> str:
    return f'<path data-name="{name}" transform="translate({x:.2f} {y:.2f})" {marker(name)}/>'


@cache
def marker(name: str) -> str:
    style = look.POINTS[name]
    # Curves are flattened to within a pixel, so the marker is enlarged first.
    shape, size = MarkerStyle(style["marker"]).scaled(100), style["markersize"]
    outline = shape.get_path().to_polygons(shape.get_transform())[0]
    fill = "none" if "fillstyle" in style else style["color"]
    return (
        f'd="{path(np.asarray(outline) * (size / 100, -size / 100))}Z" fill="{fill}" '
        f'stroke="{style["color"]}" stroke-width="{look.MARK_EDGE}"'
    )


def path(xy: Array) -> str:
    return "M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in xy.tolist())
