"""Families of distributions p ∝ prior · exp(tilt), and Newton's step within one.

A step is a relative change δ, so that p moves by p ∘ δ to first order. For a function of p with
gradient −force and data terms of Hessian Q, Newton's step minimises

    ½ Σ p · bend · δ²  +  ½ (p ∘ δ)ᵀ Q (p ∘ δ)  −  force · (p ∘ δ)

over the changes that the family allows. `bend` holds whatever is diagonal: the curvature of the
entropy, of a barrier, and of the family itself.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.linear import ROUNDING, is_definite, solve_downhill, solve_linear

# Each data term's derivative, and its Hessian in its signals.
Curvatures = Sequence[tuple[Any, Any]]

# One step may change log p by REACH − REACH_PER_DEPTH · log p. Longer steps overshoot to where the
# gradient vanishes; but very improbable states must be able to move far.
REACH, REACH_PER_DEPTH = 1.3, 0.3
# Without this cap a tilt could grow geometrically, until its rounding took it out of the family.
MAX_DEPTH = 1e5
# Below this part of an even share, a state's direction can be lost in the rounding of a large term.
FAINT = 1e-3
# Curvature counts each state as having at least this mass, so that steps stay finite at p = 0.
LEAST_MASS = ROUNDING / 10


def normalise(log_prior: Array, tilt: Array) -> tuple[Array, Array]:
    """Return p ∝ exp(log_prior + tilt) along the last axis, and the log of the normaliser."""
    p = log_prior + tilt
    top = np.maximum.reduce(p, axis=-1, keepdims=True)
    p -= top
    np.exp(p, out=p)
    total = np.add.reduce(p, axis=-1, keepdims=True)
    p /= total
    return p, top + np.log(total)


def centre(values: Array, p: Array) -> Array:
    """Subtract the mean under p, along the last axis."""
    return values - np.vecdot(values, p)[..., None]


def centre_rows(rows: Array, p: Array) -> Array:
    """Subtract from each of `rows`, of shape (n, k, n_states), its mean under p."""
    return rows - np.matvec(rows, p)[..., None]


def even_on(support: Array) -> Array:
    """Return the uniform distribution on the states where `support` is true."""
    return support / np.maximum(np.add.reduce(support, axis=-1, keepdims=True), 1)


def within_reach(change: Array, log_p: Array) -> Array:
    """Return the fraction, of shape (n, 1), of a change in log p that one step may take."""
    stretch = np.abs(change) / (REACH - REACH_PER_DEPTH * np.maximum(log_p, -MAX_DEPTH))
    return 1 / np.maximum.reduce(stretch, axis=-1, keepdims=True, initial=1.0)


def whiten(centred: Array, p: Array) -> Array:
    """Recombine centred rows so that their covariance under p is the identity, where it can be."""
    covariance = (centred * (p + LEAST_MASS)[:, None]) @ centred.mT
    variance = np.einsum("nii->ni", covariance)
    variance += ROUNDING * variance + (variance == 0)
    return np.linalg.inv(np.linalg.cholesky(covariance)) @ centred


class Family(Protocol):
    """The values that the unknown probabilities x may take: p, and then any calibrated tables."""

    @property
    def curved(self) -> int:
        """How many of the first unknowns lie in a log-linear family."""

    @property
    def barrier(self) -> Array | None:
        """Each unknown's share of a logarithmic barrier, if there is one."""

    def without_barrier(self) -> "Family":
        """Return the family in which the entropy alone keeps p positive."""

    def normalise(self, log_prior: Array, tilt: Array) -> tuple[Array, Array]:
        """Return x ∝ exp(log_prior + tilt), and the log of its normaliser."""

    def centre(self, values: Array, x: Array) -> Array:
        """Subtract the mean under each distribution in x."""

    def solve(
        self, x: Array, bend: Array, curvatures: Curvatures, forces: Array, damping: Array
    ) -> Array:
        """Return Newton's step for each of `forces`, of shape (n, k, n_unknowns)."""

    def limit(self, change: Array, log_x: Array, damping: Array) -> Array:
        """Return the fraction, of shape (n, 1), of a step that may be taken."""

    def move(self, change: Array, log_x: Array) -> Array:
        """Return the change in log x that carries out a step."""

    def project(self, tilts: Array) -> Array:
        """Map any tilts, of shape (n, k, n_unknowns), to tilts of the family."""


class Chart(NamedTuple):
    """Coordinates near p: the weights of `centred` rows, each of which moves p by `motion`."""

    centred: Array
    motion: Array

    def slopes(self, forces: Array) -> Array:
        """Map a stack of gradients in p to gradients in the coordinates."""
        return forces @ self.motion.mT

    def hessian(self, diagonal: Array, curvatures: Curvatures) -> Array:
        """Return the Hessian that has this diagonal part in the tilt, and these data terms."""
        hessian = (self.centred * diagonal[:, None]) @ self.centred.mT
        for rows, curvature in curvatures:
            jacobian = rows.apply(self.motion)
            hessian += curvature.times(jacobian) @ jacobian.mT
        return hessian

    def tilts(self, steps: Array) -> Array:
        """Map a stack of steps in the coordinates to changes in log p."""
        return steps @ self.centred


class LogLinear(NamedTuple):
    """The tilts spanned by a `basis` of the features, such as a `Basis`."""

    basis: Any

    @property
    def curved(self) -> int:
        return self.basis.n_states

    @property
    def barrier(self) -> None:
        return None

    def without_barrier(self) -> "LogLinear":
        return self

    def normalise(self, log_prior: Array, tilt: Array) -> tuple[Array, Array]:
        return normalise(log_prior, tilt)

    def centre(self, values: Array, x: Array) -> Array:
        return centre(values, x)

    def solve(
        self, x: Array, bend: Array, curvatures: Curvatures, forces: Array, damping: Array
    ) -> Array:
        diagonal = x * bend + LEAST_MASS * np.abs(bend)
        if np.count_nonzero(damping):
            diagonal += damping[:, None] * x
        chart = self.basis.chart(x, whitened=True)
        slopes = chart.slopes(forces)
        if hasattr(chart, "iterated"):  # A Hessian that is costly to form may not be needed.
            steps, converged = chart.iterated(diagonal, curvatures, slopes)
            if converged:
                return chart.tilts(steps)
        hessian = chart.hessian(diagonal, curvatures)
        if np.count_nonzero(self.basis.unused):
            np.einsum("nii->ni", hessian)[...] += self.basis.unused
        steps = solve_linear(hessian, slopes.mT).mT
        # The data terms are convex, so only a negative diagonal can make the Hessian indefinite.
        (doubtful,) = np.logical_or.reduce(diagonal < 0, axis=-1).nonzero()
        if len(doubtful) > hessian.shape[-1]:  # Then to test them costs less than to solve them.
            doubtful = doubtful[~is_definite(hessian[doubtful])]
        if len(doubtful):
            steps[doubtful] = solve_downhill(hessian[doubtful], slopes[doubtful])
        return chart.tilts(steps)

    def limit(self, change: Array, log_x: Array, damping: Array) -> Array:
        return within_reach(change, log_x)

    def move(self, change: Array, log_x: Array) -> Array:
        return change

    def project(self, tilts: Array) -> Array:
        return self.basis.project(tilts)


class Basis(NamedTuple):
    """Features as `rows` (n, k, n_states) that are orthogonal with mean square 1, or `unused`."""

    rows: Array
    unused: Array  # (n, k): true for the rows of zeros that pad a problem of lower rank

    @property
    def n_states(self) -> int:
        return self.rows.shape[-1]

    @property
    def rank(self) -> Array:
        return (~self.unused).sum(axis=-1)

    def chart(self, p: Array, whitened: bool = False) -> Chart:
        centred = centre_rows(self.rows, p)
        if whitened and len(faint := (p < FAINT / p.shape[-1]).any(axis=-1).nonzero()[0]):
            centred[faint] = whiten(centred[faint], p[faint])
        return Chart(centred, centred * p[:, None])

    def project(self, tilts: Array) -> Array:
        return tilts @ self.rows.mT @ self.rows / self.n_states
