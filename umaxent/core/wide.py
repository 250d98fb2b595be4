"""The log-linear family for a feature matrix that is too large to copy, or that is sparse."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from umaxent.core import quasi_newton
from umaxent.core.batch import Array, put
from umaxent.core.family import Curvatures, centre, damped_diagonal, within_reach
from umaxent.core.linear import SINGULAR, solve_downhill, whitener
from umaxent.core.newton import ROUNDING, minimise
from umaxent.core.objective import Entropic, Point
from umaxent.core.optima import Optima, distinct, judge

# Dense features are copied this many entries at a time, which fits the processor's cache.
BLOCK = 2**17
# The preconditioner is the covariance on a sample of this many states for each feature.
SAMPLE = 100
# L-BFGS stops when a step promises less than this: in earnest, and when a second fit will follow.
FINELY, ROUGHLY = 1e-6, 20.0
# The root mean square tilt of each start. The first is just off the prior, which may be a saddle.
# The others are run while the starts' features have no more than SEARCH_ENTRIES entries in all.
SPREADS, SEARCH_ENTRIES = (0.1, 0.5, 1.0, 1.0, 2.0), 2**23
# L-BFGS renews its preconditioner at these steps: cheaply at first, and then, as progress must be
# slow, with the data's own curvature.
CHEAP_STEPS, COSTLY_EVERY = (0, 2, 5), 25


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
        """Estimate the features' covariance under p from a systematic sample of the states."""
        size = SAMPLE * self.features.shape[0]
        # Golden-ratio spacing does not fall in step with a grid or a table.
        places = np.sort(np.arange(1, size + 1) * (5**0.5 - 1) / 2 % 1)
        totals = p.cumsum()
        drawn = np.searchsorted(totals, places * totals[-1])
        # A little of the even distribution keeps rare features in the sample.
        sample = Wide(self.features[:, np.concatenate([drawn, (places[::4] * len(p)).astype(int)])])
        mass = np.where(np.arange(sample.features.shape[1]) < size, 1, 0.01)
        mass /= mass.sum()
        mean = sample.features @ mass
        # A constant feature's variance is rounding, which must not be inverted.
        return sample.covariance(mean, mass) + np.diag(SINGULAR * mean**2)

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
        covariance = self.covariance(mean, even)
        varies = np.diag(covariance) > SINGULAR * mean**2
        axes = whitener(covariance * np.outer(varies, varies), SINGULAR * len(mean))
        return axes[:, axes.any(axis=0)]

    def step(
        self, p: Array, gradient: Array, bend: Array, damping: Array, curvatures: Curvatures
    ) -> Array:
        slope, hessian = self.quadratic(p, gradient, damped_diagonal(p, bend, damping), curvatures)
        weights = solve_downhill(self.axes.T @ hessian @ self.axes, (slope @ self.axes)[:, None])
        return -centre(weights[:, 0] @ self.axes.T @ self.features, p)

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


def inverse(hessian: Array) -> quasi_newton.Preconditioner:
    """Return a map near the inverse of a Hessian that may be singular."""
    diagonal = np.diag(hessian)
    # A feature that a sample missed, or that is redundant in it, must still be able to move.
    spare = 1e-6 * np.where(diagonal > 0, diagonal, 1e3 * diagonal.max(initial=1e-3))
    return partial(np.matmul, np.linalg.inv(hessian + np.diag(spare)))


def descend(
    objective: Entropic,
    tilt: Array,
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

    def function(weights: Array) -> quasi_newton.Slope:
        point = objective.at(tilt + weights @ features if weights.any() else tilt, np.inf)
        slope = term.slope(point.signals[0])
        flow = point.p * centre(point.tilt + term.rows.transpose(slope), point.p)
        return quasi_newton.Slope(point.value[0], features @ flow[0], point)

    def refresh(step: int, slope: quasi_newton.Slope) -> quasi_newton.Preconditioner | None:
        point = slope.point
        if step and step % COSTLY_EVERY == 0:
            curvature = term.curvature(point.signals[0])
            return inverse(
                family.quadratic(point.p, point.tilt, point.p, [(term.rows, curvature)])[1][0]
            )
        if hessian is not None:
            return inverse(hessian) if step == 0 else None
        return (
            inverse(family.rough_covariance(point.p[0]) * weight) if step in CHEAP_STEPS else None
        )

    found, converged = quasi_newton.minimise(
        function,
        np.zeros(features.shape[0]),
        refresh,
        tolerance=max(tolerance, ROUNDING * weight.item()),
        memory=30,
    )
    return found.point, np.array([converged])


def search_wide(objective: Entropic, size: Array, seed: int) -> Optima:
    """Search one penalised likelihood of `size` counts by L-BFGS, from a few starts if cheap."""
    assert isinstance(objective.family, Wide)
    (term,), rng = objective.terms, np.random.default_rng(seed)
    features = objective.family.features
    soft = objective._replace(terms=(term._replace(limit=np.minimum(term.limit, size)),))
    spreads = SPREADS[: max(1, SEARCH_ENTRIES // features.size)]
    # A few states show each feature's scale well enough for a random start.
    some = features[:, rng.integers(features.shape[1], size=1000)]
    scale = np.std(some if isinstance(some, np.ndarray) else some.toarray(), axis=1)
    scale = np.where(scale > 1e-12 * abs(some).max(), scale, np.inf) * np.sqrt(len(scale))
    ends = Optima.empty(1, len(spreads), features.shape[1])
    for start, spread in enumerate(spreads):
        with np.errstate(all="ignore"):
            tilt = (spread * rng.standard_normal(len(scale)) / scale @ features)[None]
            point, converged = descend(soft, tilt, FINELY if len(spreads) > 1 else ROUGHLY)
            if term.limit > size:  # Only Newton's steps can feel so slight a pull of the entropy.
                point, converged = minimise(objective, objective.at(point.tilt, 1e3 * size))
            put(ends, (slice(None), start), judge(objective, point, converged))
    return distinct(ends)
