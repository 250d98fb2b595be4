"""The one objective: KL(p ‖ prior) plus weighted data terms, over a family.

The weights share a stiffness, which starts low and rises as the steps shorten, each weight stopping
at its term's limit. So the iterate follows a path from the prior to the data. An exact constraint,
an acceptance region and maximum likelihood are the far end of that path; a penalised likelihood
stops part of the way.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.family import Curvatures, Family, centre, normalise
from umaxent.core.terms import Term

# The weight that stands for infinity. A constraint is missed by about 1 / RIGID, and the entropy's
# curvature still keeps five digits beside the constraint's.
RIGID = 1e11
# Soft enough that the first steps from the prior are short, and so follow the path.
SOFT = 3.0
# After a step of length d the stiffness grows by PACE / d², and by at most MAX_GROWTH.
PACE, MAX_GROWTH = 0.1, 1e4
# Each correction of a step about squares its error in the signals.
CORRECTIONS = 2


class Point(NamedTuple):
    """An iterate. Its tuples have one entry for each term."""

    value: Array
    tilt: Array  # log(p / prior)
    p: Array
    divergence: Array
    stiffness: Array
    signals: tuple[Array, ...]
    misfits: tuple[Array, ...]
    # Each term's gradient as the last step predicted it. The true gradient magnifies a small
    # second-order error by the weight; a Hessian built on this one keeps convergence quadratic.
    multipliers: tuple[Array, ...]

    def taught_by(self, trial: "Point") -> "Point":
        """Keep the trial's multipliers: a step is often refused because the old ones were stale."""
        pairs = zip(trial.multipliers, self.multipliers, strict=True)
        return self._replace(multipliers=tuple(np.where(np.isfinite(a), a, b) for a, b in pairs))


class Entropic(NamedTuple):
    """A batch of objectives, for `umaxent.core.newton.minimise`."""

    family: Family
    log_prior: Array
    terms: tuple[Term, ...]
    careful: bool = False  # correct each step that goes uphill, which most problems do not need

    @property
    def limit(self) -> Array:
        """The final stiffness."""
        return reduce(np.maximum, [term.limit for term in self.terms])

    def at(
        self, tilt: Array, stiffness: Array | float, multipliers: tuple[Array, ...] | None = None
    ) -> Point:
        p, log_total = normalise(self.log_prior, tilt)
        tilt = tilt - log_total
        divergence = np.vecdot(p, tilt)
        signals = tuple([term.rows.apply(p) for term in self.terms])
        misfits = tuple([t.misfit.value(q) for t, q in zip(self.terms, signals, strict=True)])
        if multipliers is None:
            multipliers = tuple([np.zeros_like(q) for q in signals])
        stiffness = np.minimum(stiffness, self.limit)
        value = self.total(divergence, misfits, stiffness)
        return Point(value, tilt, p, divergence, stiffness, signals, misfits, multipliers)

    def total(self, divergence: Array, misfits: tuple[Array, ...], stiffness: Array) -> Array:
        for term, misfit in zip(self.terms, misfits, strict=True):
            divergence = divergence + np.minimum(stiffness, term.limit) * misfit
        return divergence

    def meets_constraints(self, point: Point) -> Array:
        met = [term.misfit.met(q) for term, q in zip(self.terms, point.signals, strict=True)]
        return reduce(np.logical_and, met)

    def bend(self, point: Point) -> Array:
        """Return the diagonal part of the Hessian in the tilt, divided by p."""
        gradient = point.tilt
        for term, multiplier in zip(self.terms, point.multipliers, strict=True):
            gradient = gradient + term.rows.transpose(multiplier)
        return 1 + centre(gradient, point.p)

    def propose(self, point: Point, damping: Array) -> tuple[Point, Array]:
        p, gradient = point.p, point.tilt
        slopes, curvatures = [], []
        for term, q, multiplier in zip(self.terms, point.signals, point.multipliers, strict=True):
            weight = np.minimum(point.stiffness, term.limit)[:, None]
            slope, curvature = term.misfit.expand(q, weight, multiplier)
            gradient = gradient + term.rows.transpose(slope)
            slopes.append(slope)
            curvatures.append((term.rows, curvature))
        change = self.family.step(p, gradient, self.bend(point), damping, curvatures)
        taken, fraction = self.family.restrain(change, self.log_prior + point.tilt)
        flow = p * change
        multipliers = []
        for (rows, curvature), slope, old in zip(
            curvatures, slopes, point.multipliers, strict=True
        ):
            new = slope + curvature.times(rows.apply(flow)[:, None])[:, 0]
            multipliers.append(old + fraction * (new - old))
        trial = self.at(point.tilt + taken, point.stiffness, tuple(multipliers))
        if self.careful and len(worse := np.flatnonzero(trial.value > point.value)):
            pairs = zip(point.signals, self.terms, strict=True)
            aims = tuple(q + term.rows.apply(fraction * flow) for q, term in pairs)
            part, end, curved, aims = take((self, trial, tuple(curvatures), aims), worse)
            put(trial, worse, part.corrected(end, curved, aims))
        length = np.sqrt(np.vecdot(np.maximum(p, trial.p) * taken, taken)) / np.ravel(fraction)
        return trial, length * reduce(np.maximum, [term.zoom for term in self.terms])

    def corrected(self, point: Point, curvatures: Curvatures, aims: tuple[Array, ...]) -> Point:
        """Move a trial back to the signals that its step aimed at: a second-order correction.

        A stiff term makes a narrow curved valley. Straight steps along it must be tiny, and these
        need not be.
        """
        bend, damping = np.ones_like(point.p), np.zeros(len(point.p))
        for _ in range(CORRECTIONS):
            force = np.zeros_like(point.p)
            for (rows, curvature), q, aim in zip(curvatures, point.signals, aims, strict=True):
                force += rows.transpose(curvature.times((q - aim)[:, None])[:, 0])
            change = self.family.step(point.p, force, bend, damping, curvatures)
            taken = self.family.restrain(change, self.log_prior + point.tilt)[0]
            point = self.at(point.tilt + taken, point.stiffness, point.multipliers)
        return point

    def tighten(self, point: Point, length: Array) -> tuple[Point, Array]:
        limit = self.limit
        growth = np.minimum(np.fmax(PACE / (length * length), 1), MAX_GROWTH)
        stiffness = np.minimum(point.stiffness * growth, limit)
        value = self.total(point.divergence, point.misfits, stiffness)
        return point._replace(value=value, stiffness=stiffness), point.stiffness >= limit
