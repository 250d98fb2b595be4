"""The log-linear family for a feature matrix that is too large to copy, or that is sparse."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from umaxent.core import quasi_newton
from umaxent.core.batch import Array
from umaxent.core.family import Curvatures, centre, damped_diagonal, shortened
from umaxent.core.linear import SINGULAR, solve_downhill, whitener

# Dense features are copied this many entries at a time, which fits the processor's cache.
BLOCK = 2**17
# The preconditioner is the covariance on a sample of this many states for each feature.
SAMPLE = 100
# With up to this many times more states, the true covariance costs less than the steps it saves.
WHOLE = 20


@dataclass(frozen=True)
class Wide:
    """The tilts spanned by `features`, of shape (n_features, n_states), shared by all starts."""

    features: Any

    def covariance(self, mean: Array, mass: Array) -> Array:
        """Return Σ mass · outer(f − mean, f − mean) over the columns f of the features."""
        features = self.features
        if not isinstance(features, np.ndarray):
            skew = np.outer(features @ mass - mass.sum() * mean / 2, mean)
            return (features.multiply(mass) @ features.T).toarray() - skew - skew.T
        total, width = np.zeros((len(mean), len(mean))), max(BLOCK // len(mean), 256)
        for start in range(0, len(mass), width):
            block = features[:, start : start + width] - mean[:, None]
            total += (block * mass[start : start + width]) @ block.T
        return total

    def rough_covariance(self, p: Array) -> Array:
        """Estimate the features' covariance under p, from a sample if there are many states."""
        size = SAMPLE * self.features.shape[0]
        sample, mass = (self, p) if len(p) <= WHOLE * size else self.sampled(p, size)
        mean = sample.features @ mass
        # A constant feature's variance is rounding, which must not be inverted.
        return sample.covariance(mean, mass) + np.diag(SINGULAR * mean**2)

    def sampled(self, p: Array, size: int) -> tuple["Wide", Array]:
        """Return the family on a systematic sample of the states, and the mass of each."""
        # Golden-ratio spacing does not fall in step with a grid or a table.
        places = np.sort(np.arange(1, size + 1) * (5**0.5 - 1) / 2 % 1)
        totals = p.cumsum()
        drawn = np.searchsorted(totals, places * totals[-1])
        # A little of the even distribution keeps rare features in the sample.
        sample = Wide(self.features[:, np.concatenate([drawn, (places[::4] * len(p)).astype(int)])])
        mass = np.where(np.arange(sample.features.shape[1]) < size, 1, 0.01)
        return sample, mass / mass.sum()

    def slopes(self, p: Array, forces: Array) -> Array:
        """Map a stack of gradients in p to gradients in the features' own weights."""
        flows = centre(forces, p[:, None]) * p[:, None]
        return np.stack([(self.features @ flow.T).T for flow in flows])

    def hessian(self, p: Array, diagonal: Array, curvatures: Curvatures) -> Array:
        """Return the Hessian in the features' own weights, one feature at a time."""
        means = (self.features @ p.T).T
        hessian = np.zeros((*means.shape, means.shape[1]))
        if diagonal.any():
            hessian += [self.covariance(*pair) for pair in zip(means, diagonal, strict=True)]
        for rows, curvature in curvatures:
            columns = [
                rows.apply((self.feature(k) - mean[:, None]) * p) for k, mean in enumerate(means.T)
            ]
            jacobian = np.stack(columns, axis=1)
            hessian += curvature.times(jacobian) @ jacobian.mT
        return hessian

    def feature(self, k: int) -> Array:
        row = self.features[k : k + 1]
        return row if isinstance(row, np.ndarray) else row.toarray()

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The features' mean and covariance over the states."""
        n_states = self.features.shape[1]
        even = np.full(n_states, 1 / n_states)
        mean = self.features @ even
        return mean, self.covariance(mean, even)

    @cached_property
    def axes(self) -> Array:
        """Combinations of features (the columns) that are orthonormal over the states."""
        mean, covariance = self.moments
        varies = np.diag(covariance) > SINGULAR * mean**2
        axes = whitener(covariance * np.outer(varies, varies), SINGULAR * len(mean))
        return axes[:, axes.any(axis=0)]

    def step(
        self, p: Array, gradient: Array, bend: Array, damping: Array, curvatures: Curvatures
    ) -> Array:
        chart = self.chart(p)
        hessian = chart.hessian(damped_diagonal(p, bend, damping), curvatures)
        return -chart.tilts(solve_downhill(hessian, chart.slopes(gradient[:, None])))[:, 0]

    def chart(self, p: Array, whitened: Array | None = None) -> "Axes":
        return Axes(self, p)

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, Array]:
        return shortened(change, log_p)

    def project(self, tilts: Array) -> Array:
        tilts = self.weights(tilts) @ self.features
        return tilts - tilts.mean(axis=-1, keepdims=True)

    def weights(self, tilts: Array) -> Array:
        """Return the weights of least norm whose tilts are nearest to these, up to a constant."""
        centred = tilts - tilts.mean(axis=-1, keepdims=True)
        weights = (self.features @ centred.T).T @ self.axes @ self.axes.T / tilts.shape[-1]
        if self.axes.shape[1] == len(self.axes):
            return weights
        visible = np.linalg.qr(self.moments[1] @ self.axes).Q
        return weights @ visible @ visible.T


class Axes(NamedTuple):
    """The chart whose coordinates are the weights of a wide family's `axes`."""

    family: Wide
    p: Array

    def slopes(self, forces: Array) -> Array:
        return self.family.slopes(self.p, forces) @ self.family.axes

    def hessian(self, diagonal: Array, curvatures: Curvatures) -> Array:
        axes = self.family.axes
        return axes.T @ self.family.hessian(self.p, diagonal, curvatures) @ axes

    def tilts(self, steps: Array) -> Array:
        tilts = np.stack([step @ self.family.axes.T @ self.family.features for step in steps])
        tilts -= np.vecdot(tilts, self.p[:, None])[..., None]
        return tilts


def inverse(hessian: Array) -> quasi_newton.Preconditioner:
    """Return a map near the inverse of a Hessian that may be singular."""
    diagonal = np.diag(hessian)
    # A feature that a sample missed, or that is redundant in it, must still be able to move.
    spare = 1e-6 * np.where(diagonal > 0, diagonal, 1e3 * diagonal.max(initial=1e-3))
    return partial(np.matmul, np.linalg.inv(hessian + np.diag(spare)))
