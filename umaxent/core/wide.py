"""The log-linear family for a feature matrix that is too large to copy, or that is sparse."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from umaxent.core import quasi_newton
from umaxent.core.batch import Array
from umaxent.core.family import Curvatures, centre, damped_diagonal, within_reach
from umaxent.core.newton import ROUNDING
from umaxent.core.objective import Entropic, Point
from umaxent.core.progress import tick

# Dense features are copied this many entries at a time, which fits the processor's cache.
BLOCK = 2**17
# The covariance of features squares their condition number; below this it is rounding.
RANK = 1e-13
# The preconditioner is the covariance on a sample of this many states for each feature.
SAMPLE = 200
# L-BFGS renews its preconditioner at these steps: cheaply at first, and then, as progress must be
# slow, with the data's own curvature.
CHEAP_STEPS, COSTLY_EVERY = (0, 2, 5), 25


@dataclass(frozen=True)
class Wide:
    """The tilts spanned by `features`, of shape (n_features, n_states), shared by all starts."""

    features: Any

    def covariance(self, mean: Array, mass: Array, states: Any = slice(None)) -> Array:
        """Return Σ mass · outer(f − mean, f − mean) over the columns f of these states."""
        features = self.features[:, states]
        if not isinstance(features, np.ndarray):
            skew = np.outer(features @ mass - mass.sum() * mean / 2, mean)
            return (features.multiply(mass) @ features.T).toarray() - skew - skew.T
        total, width = np.zeros((len(mean), len(mean))), max(BLOCK // len(mean), 256)
        for start in range(0, len(mass), width):
            block = features[:, start : start + width] - mean[:, None]
            total += (block * mass[start : start + width]) @ block.T
        return total

    def quadratic(
        self, p: Array, gradient: Array, diagonal: Array, curvatures: Curvatures
    ) -> tuple[Array, Array]:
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
        return (self.features @ (p * centre(gradient, p)).T).T, hessian

    def feature(self, k: int) -> Array:
        row = self.features[k : k + 1]
        return row if isinstance(row, np.ndarray) else row.toarray()

    @cached_property
    def axes(self) -> Array:
        """Combinations of features (the columns) that are orthonormal over the states."""
        n_states = self.features.shape[1]
        even = np.full(n_states, 1 / n_states)
        mean = self.features @ even
        return whitener(self.covariance(mean, even), mean)

    def step(
        self, p: Array, gradient: Array, bend: Array, damping: Array, curvatures: Curvatures
    ) -> Array:
        slope, hessian = self.quadratic(p, gradient, damped_diagonal(p, bend, damping), curvatures)
        inverse = np.linalg.pinv(
            np.nan_to_num(self.axes.T @ hessian @ self.axes), 1e-15, hermitian=True
        )
        return -centre(np.matvec(inverse, slope @ self.axes) @ self.axes.T @ self.features, p)

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, Array]:
        fraction = within_reach(change, log_p)
        return fraction * change, fraction

    def project(self, tilts: Array) -> Array:
        tilts = self.weights(tilts) @ self.features
        return tilts - tilts.mean(axis=-1, keepdims=True)

    def weights(self, tilts: Array) -> Array:
        """Return the weights of least norm whose tilts are nearest to these, up to a constant."""
        centred = tilts - tilts.mean(axis=-1, keepdims=True)
        weights = (self.features @ centred.T).T @ self.axes @ self.axes.T / tilts.shape[-1]
        if self.axes.shape[1] == len(self.axes):
            return weights
        even = np.full(tilts.shape[-1], 1 / tilts.shape[-1])
        visible = np.linalg.qr(self.covariance(self.features @ even, even) @ self.axes).Q
        return weights @ visible @ visible.T


def whitener(covariance: Array, mean: Array) -> Array:
    """Return columns that take a covariance to the identity, leaving out its null space."""
    variance = np.diag(covariance)
    scale = 1 / np.sqrt(np.where(variance > RANK * mean**2, variance, np.inf))
    sizes, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    kept = sizes > RANK * len(sizes)
    return scale[:, None] * axes[:, kept] / np.sqrt(sizes[kept])


def descend(
    objective: Entropic,
    tilt: Array,
    rng: np.random.Generator,
    tolerance: float,
    hessian: Array | None = None,
) -> tuple[Point, Array]:
    """Minimise one penalised likelihood by L-BFGS from `tilt`, of shape (1, n_states).

    A step costs two passes over the features and the channel, where Newton's costs one for each
    feature. Give the `hessian` near `tilt` if it is known.
    """
    family, (term,) = objective.family, objective.terms
    assert isinstance(family, Wide)
    features, weight = family.features, term.limit[:, None]
    last: list[Point] = []

    def function(weights: Array) -> tuple[float, Array]:
        tick()
        last[:] = [
            point := objective.at(tilt + weights @ features if weights.any() else tilt, np.inf)
        ]
        slope = term.misfit.expand(point.signals[0], weight, point.multipliers[0])[0]
        flow = point.p * centre(point.tilt + term.rows.transpose(slope), point.p)
        return point.value[0], features @ flow[0]

    def refresh(step: int, weights: Array) -> quasi_newton.Preconditioner | None:
        (point,), size = last, SAMPLE * len(weights)
        if step and step % COSTLY_EVERY == 0:
            curvature = term.misfit.expand(point.signals[0], weight, point.multipliers[0])[1]
            matrix = family.quadratic(point.p, point.tilt, point.p, [(term.rows, curvature)])[1][0]
        elif hessian is not None and step == 0:
            matrix = hessian
        elif hessian is None and step in CHEAP_STEPS:
            # A little of the even distribution keeps rare features in the sample.
            drawn = np.searchsorted(
                point.p[0].cumsum(), (np.arange(size) + rng.random(size)) / (size + 1)
            )
            states = np.concatenate([drawn, rng.integers(tilt.size, size=size)])
            mass = np.repeat([0.98, 0.02], size) / size
            matrix = family.covariance(features[:, states] @ mass, mass, states) * weight
        else:
            return None
        root = whitener(matrix, 0 * weights)
        # A feature that the sample missed, or that is redundant in it, must still be able to move.
        spare = 1e-3 / np.where(np.diag(matrix) > 0, np.diag(matrix), 1e-3 * weight[0])
        return lambda gradient: root @ (gradient @ root) + spare * gradient

    found = quasi_newton.minimise(
        function,
        np.zeros(features.shape[0]),
        refresh,
        tolerance=max(tolerance, ROUNDING * weight.item()),
        memory=30,
    )
    if found.value != last[0].value[0]:
        function(found.x)
    return last[0], np.array([found.converged])
