"""The simplex explorer. The browser reports what the reader did, and shows what Python answers."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets
from matplotlib.figure import Figure

from umaxent.paper.simplex import look, svg
from umaxent.paper.simplex.figure import draw
from umaxent.paper.simplex.geometry import from_plane
from umaxent.paper.simplex.scene import PRESETS, Scene, System, nearest_member

# What the second channel and N are when first switched on.
SECOND, N_SAMPLES = (0.2, 0.5, 0.9), 100


class Explorer(anywidget.AnyWidget):
    """Figure 2, live. `system` and `scene` hold what is on show.

    Where widgets cannot run, it displays as a static figure.
    """

    _esm = Path(__file__).with_name("explorer.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("explorer.css").read_text(encoding="utf-8")
    view: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, system: System = PRESETS["The paper's"]) -> None:
        self.system, self.scene, self.snap = system, Scene.of(system), False
        super().__init__(view=self._describe(0, ""))
        self.on_msg(lambda _widget, edits, _buffers: self.edit(edits))

    def edit(self, edits: list[tuple[str, Any]]) -> None:
        """Apply the reader's edits in order. A bad one is explained, and changes nothing."""
        system, snap, fault = self.system, self.snap, ""
        for name, value in edits:
            try:
                if name == "snap":
                    snap = bool(value)
                else:
                    system, snap = edited(system, name, value), snap and name != "preset"
                fault = ""
            except ValueError as error:
                fault = f"Not changed: {error}."
        try:
            if snap:
                system = replace(system, truth=tuple(nearest_member(system)))
            self.system, self.scene, self.snap = system, Scene.of(system), snap
        except Exception as error:  # The browser waits for an answer, and the reader needs one.
            fault = f"Not changed: that system could not be solved ({error})."
        self.view = self._describe(self.view["answer"] + 1, fault)

    def _describe(self, answer: int, fault: str) -> dict[str, Any]:
        system, scene = self.system, self.scene
        key = [
            [svg.swatch(name, look.has_area(name, points)), name]
            for name, points in scene.sets.items()
        ]
        signals = [
            f"P(y) = ({seen.probs[0]:.3f}, {seen.probs[1]:.3f})"  # type: ignore[index]
            if seen.counts is None
            else f"counts = ({seen.counts[0]:.0f}, {seen.counts[1]:.0f})"
            for seen in system.seen
        ]
        return {
            "answer": answer,
            "box": svg.VIEW_BOX,
            "picture": svg.picture(scene),
            "key": key,
            "rows": [[svg.swatch(name), name, *map(shown, row)] for name, row in scene.rows()],
            "verdict": scene.verdict,
            "fault": fault,
            "presets": list(PRESETS),
            "signals": dict(zip(("channel", "second"), signals, strict=False)),
            "snap": self.snap,
            "values": {
                "feature": system.feature,
                "channel": system.channel,
                "second": system.second,
                "n_samples": system.n_samples and [system.n_samples],
            },
        }

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**kwargs)  # type: ignore[misc]
        figure, png = Figure(figsize=(5.6, 3.4)), io.BytesIO()
        draw(figure.add_subplot(), self.scene)
        figure.legend(loc="center left", bbox_to_anchor=(0.75, 0.5), frameon=False)
        figure.savefig(png, bbox_inches="tight", dpi=110, metadata={"Software": None})
        return data | {"image/png": png.getvalue()}, metadata

    def __repr__(self) -> str:
        return "Explorer(run this cell in JupyterLab to drag the simplex)"


def edited(system: System, name: str, value: Any) -> System:
    """Return the system after one edit. A control is called `field.index`, and holds text."""
    field, _, index = name.partition(".")
    if name == "preset":
        return PRESETS[value]
    if name == "truth":
        return replace(system, truth=tuple(from_plane(*value / svg.SCALE)))
    if name == "second":
        return replace(system, second=SECOND if value else None)
    if name == "n_samples":
        return replace(system, n_samples=N_SAMPLES if value else None)
    if field == "n_samples":
        return replace(system, n_samples=number(value))  # type: ignore[arg-type]
    values = list(getattr(system, field) or SECOND)
    values[int(index)] = number(value)
    return replace(system, **{field: tuple(values)})  # type: ignore[arg-type]


def number(text: str) -> float:
    """Read a decimal or a fraction."""
    top, slash, bottom = text.replace("−", "-").partition("/")
    try:
        value = float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = np.nan
    if not np.isfinite(value):
        raise ValueError(f"“{text[:20]}” is not a number like 0.25 or 2/7")
    return value


def shown(value: float) -> str:
    return "–" if np.isnan(value) else "∞" if np.isinf(value) else f"{value:.3f}"
