"""Families of distributions p ∝ prior · exp(tilt), and Newton's step within each.

For a function of p with gradient u, the gradient in the tilt is p ∘ (u − p·u). The Hessian has a
diagonal part p ∘ bend, from the entropy and from the family's own curvature, and a part from each
data term. A family solves that system over the tilts that it allows.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.linear import solve_downhill, solve_linear
from umaxent.core.rows import Rows
from umaxent.core.terms import Curvature

Curvatures = Sequence[tuple[Rows, Curvature]]

# One step may change log p by REACH, plus this part of its depth below 0. Longer steps overshoot
# onto plateaus where the gradient vanishes; but far tails must be able to move far.
REACH, REACH_PER_DEPTH = 1.3, 0.3
# Without this cap a tilt could grow geometrically, until its rounding took it out of the family.
MAX_DEPTH = 1e5
# Damping also acts on this much mass spread evenly, so that it restrains improbable states too.
EVEN_MASS = 0.03
# A state is faint below this part of an even share. Its direction would drown in the rounding of a
# stiff term, and a step that wrongly sent it down would cost too little to be refused.
FAINT = 1e-3
# Curvature counts each state as having at least this mass, so that a vanished one comes to rest.
LEAST_MASS = 1e-15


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
    return support / np.add.reduce(support, axis=-1, keepdims=True)


def within_reach(change: Array, log_p: Array) -> Array:
    """Return the fraction, of shape (n, 1), of a change in log p that one step may take."""
    stretch = np.abs(change) / (REACH - REACH_PER_DEPTH * np.maximum(log_p, -MAX_DEPTH))
    return 1 / np.maximum.reduce(stretch, axis=-1, keepdims=True, initial=1.0)


def shortened(change: Array, log_p: Array) -> tuple[Array, Array]:
    """Return as much of a change in log p as is within reach, and the fraction that this is."""
    fraction = within_reach(change, log_p)
    return fraction * change, fraction


def damped_diagonal(p: Array, bend: Array, damping: Array) -> Array:
    """Return p ∘ bend, made more positive by the damping. At damping 1 it is positive."""
    diagonal = p * bend + LEAST_MASS * np.abs(bend)
    if damping.any():
        damping = damping[:, None]
        repair = np.minimum(damping, 1) * np.maximum(1 - bend, 0)
        diagonal += p * repair + damping * (p + EVEN_MASS / p.shape[-1])
    return diagonal


def whiten(centred: Array, p: Array) -> Array:
    """Recombine centred rows so that their covariance under p is the identity, where it can be."""
    covariance = (centred * (p + LEAST_MASS)[:, None]) @ centred.mT
    variance = np.einsum("nii->ni", covariance)
    variance += 1e-14 * variance + (variance == 0)
    return np.linalg.inv(np.linalg.cholesky(covariance)) @ centred


class Chart(Protocol):
    """Coordinates on a family near p. A stack has shape (n, m, n_states) or (n, m, k)."""

    def slopes(self, forces: Array) -> Array:
        """Map a stack of gradients in p to gradients in the coordinates."""

    def hessian(self, diagonal: Array, curvatures: Curvatures) -> Array:
        """Return the Hessian that has this diagonal part in the tilt, and these data terms."""

    def tilts(self, steps: Array) -> Array:
        """Map a stack of steps in the coordinates to changes in log p."""


class Spanned(NamedTuple):
    """The chart whose coordinates are the weights of `centred` rows. Each moves p by `motion`."""

    centred: Array
    motion: Array

    @classmethod
    def of(cls, rows: Array, p: Array, whitened: Array | None = None) -> "Spanned":
        centred = centre_rows(rows, p)
        if whitened is not None and len(whitened):
            centred[whitened] = whiten(centred[whitened], p[whitened])
        return cls(centred, centred * p[:, None])

    def slopes(self, forces: Array) -> Array:
        return forces @ self.motion.mT

    def hessian(self, diagonal: Array, curvatures: Curvatures) -> Array:
        hessian = (self.centred * diagonal[:, None]) @ self.centred.mT
        for rows, curvature in curvatures:
            jacobian = rows.apply_each(self.motion)
            hessian += curvature.times(jacobian) @ jacobian.mT
        return hessian

    def tilts(self, steps: Array) -> Array:
        return steps @ self.centred


class Family(Protocol):
    def chart(self, p: Array, whitened: Array | None = None) -> Chart:
        """Return coordinates near p. A basis is whitened under p in the problems `whitened`."""

    def step(
        self, p: Array, gradient: Array, bend: Array, damping: Array, curvatures: Curvatures
    ) -> Array:
        """Return Newton's change in the tilt, with mean zero under p."""

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, Array | float]:
        """Return the change to try in place of Newton's, and the fraction of it that this is."""

    def project(self, tilts: Array) -> Array:
        """Map any tilts, of shape (n, n_states), to tilts of the family."""


class LogLinear(NamedTuple):
    """The tilts spanned by `basis`, of shape (n, k, n_states).

    Its rows are orthogonal with mean square 1, or zero where a problem has a lower rank than k.
    `idle`, of shape (n, k, k), keeps the Hessian invertible in those rows.
    """

    basis: Array
    idle: Array

    @property
    def rank(self) -> Array:
        return self.basis.any(axis=-1).sum(axis=-1)

    def step(
        self, p: Array, gradient: Array, bend: Array, damping: Array, curvatures: Curvatures
    ) -> Array:
        faint = np.flatnonzero(np.minimum.reduce(p, axis=-1) < FAINT / p.shape[-1])
        chart, diagonal = self.chart(p, faint), damped_diagonal(p, bend, damping)
        slope, hessian = chart.slopes(gradient[:, None]), chart.hessian(diagonal, curvatures)
        hessian += self.idle
        weights = solve_linear(hessian, slope.mT).mT
        if len(faint):
            # Only where a faint state has negative curvature can the plain step be wrong.
            faint = faint[((p[faint] < FAINT / p.shape[-1]) & (diagonal[faint] < 0)).any(axis=-1)]
            weights[faint] = solve_downhill(hessian[faint], slope[faint])
        return -chart.tilts(weights)[:, 0]

    def chart(self, p: Array, whitened: Array | None = None) -> Spanned:
        return Spanned.of(self.basis, p, whitened)

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, Array]:
        return shortened(change, log_p)

    def project(self, tilts: Array) -> Array:
        return np.vecmat(np.matvec(self.basis, tilts), self.basis) / tilts.shape[-1]
