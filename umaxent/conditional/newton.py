"""Newton's method on the likelihood, and what its step says about a point where a fit stopped.

The step is also a test for separation. Changing p in proportion to the step's change in log p
meets the balance equations exactly, and leaves p positive if that change is above −1. A positive
solution of those equations exists if and only if the weights are finite (Stiemke's lemma).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from umaxent.conditional.likelihood import ALL, NO_GAIN, Model, Point
from umaxent.core import newton
from umaxent.core.batch import Array
from umaxent.core.family import within_reach
from umaxent.core.linear import solve_downhill

# Curvature below this part of the largest is rounding.
FLAT = 1e-13
# Through a channel the curvature is a difference of two terms, and this much less exact.
HIDDEN = 1e4
# A step in θ this long that gains nothing is heading for infinity, or along a ridge. One that only
# moves a wild row's score is far shorter, and must be followed until the other rows take over.
LONG = 1e-5
# On the way to infinite weights each step changes some log p by about 1; at an optimum, by 0.
DRIFT = 0.1
# A probability below this has no say in whether the fit has settled.
NEGLIGIBLE = 1e-30
# Each step towards infinite weights gains only a factor of e, and wild rows need as many again.
MAX_STEPS = 200


def newton_step(hessian: Array, gradient: Array) -> Array:
    """Return Newton's step, turned downhill wherever the curvature is negative."""
    _, step, failed = lapack.dposv(hessian, -gradient)
    if not failed:
        return step
    if not np.isfinite(hessian).all():
        return np.full_like(gradient, np.nan)
    return -solve_downhill(hessian, gradient[None], least=FLAT)[0]


def change_in_log_p(model: Model, point: Point, step: Array, rows: slice = ALL) -> Array:
    """Return the change that a step makes in log p, to first order."""
    change = model.scores(step, rows)
    return change - np.sum(change * point.p[:, rows], axis=0)


def largest(change: Array, p: Array) -> float:
    """Return the largest change among the probabilities that matter."""
    return np.abs(change).max(where=p > NEGLIGIBLE, initial=0.0)


class _Iterate(NamedTuple):
    """A point as a batch of one."""

    value: Array
    point: Array

    @classmethod
    def of(cls, point: Point) -> "_Iterate":
        return cls(np.array([point.value]), np.fromiter([point], dtype=object))


class _Objective:
    def __init__(self, model: Model) -> None:
        self.model = model

    def propose(self, iterate: _Iterate, damping: Array) -> tuple[_Iterate, Array]:
        model, point = self.model, iterate.point[0]
        step = newton_step(model.hessians(point)[0], point.gradient)
        idle = -step @ point.gradient < model.labels.fall(NO_GAIN) and step @ step > LONG**2
        change, scores = change_in_log_p(model, point, step), model.scores(point.theta)
        # Only a rise in probability can overshoot.
        rise, depth = np.maximum(change, 0).ravel(), (scores - scores.max(axis=0)).ravel()
        fraction = within_reach(rise / 3, depth) / (1 + damping)
        trial = model.evaluate(point.theta + fraction * step)
        return _Iterate.of(trial), (0.0 if idle else largest(change, point.p)) / (1 + damping)

    def tighten(self, iterate: _Iterate, length: Array) -> tuple[_Iterate, Array]:
        return iterate, np.ones(1, dtype=bool)


def descend(model: Model, theta: Array) -> tuple[Point, bool]:
    """Run Newton's method from θ. Return where it stopped, and whether nothing more is to gain."""
    if not model.size:
        return model.evaluate(theta), True
    start = _Iterate.of(model.evaluate(theta))
    end, converged = newton.minimise(_Objective(model), start, max_steps=MAX_STEPS)
    return end.point[0], bool(converged[0])


def examine(model: Model, point: Point, converged: bool, rows: slice = ALL) -> tuple[str, Array]:
    """Call a point "ok", "separated", "unidentified" or "not converged", and give a direction.

    With only some `rows`, "ok" still holds for all of them, but the other answers prove nothing.
    """
    if not model.size:
        return "ok", point.theta
    hessian, clean = model.hessians(point, rows)
    step = newton_step(hessian, point.gradient)
    drifts = largest(change_in_log_p(model, point, step, rows), point.p[:, rows]) > DRIFT
    values = np.linalg.eigvalsh(clean)
    rounding = FLAT * values.max(initial=1.0)
    # A channel can hide a direction too, but along that the probabilities themselves would move.
    if drifts and step @ clean @ step < np.sqrt(rounding) * (step @ step):
        return "separated", step
    if values[0] < rounding:
        return "separated", np.linalg.eigh(clean)[1][:, 0]
    if converged and point.q is not None and np.linalg.eigvalsh(hessian)[0] < HIDDEN * rounding:
        return "unidentified", np.linalg.eigh(hessian)[1][:, 0]
    return "ok" if converged and not drifts else "not converged", step


def leading(sizes: Array, names: Array | None, noun: str) -> str:
    """Name the few columns that have most part in a direction."""
    top = [i for i in np.argsort(-sizes, kind="stable")[:5] if sizes[i] > 0.1 * sizes.max()]
    return ", ".join(f"{noun} {i}" if names is None else repr(names[i]) for i in top)
