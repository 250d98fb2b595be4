"""A penalised likelihood over a wide family, by L-BFGS."""

import numpy as np

from umaxent.core import quasi_newton
from umaxent.core.batch import Array, put
from umaxent.core.newton import ROUNDING, minimise
from umaxent.core.objective import Entropic, Point
from umaxent.core.optima import Optima, distinct, judge
from umaxent.core.wide import Wide, inverse

# L-BFGS stops when a step promises less than this: in earnest, and when a second fit will follow.
FINELY, ROUGHLY = 1e-6, 20.0
# The root mean square tilt of each start. The first is just off the prior, which may be a saddle.
# The others are run while the starts' features have no more than SEARCH_ENTRIES entries in all.
SPREADS, SEARCH_ENTRIES = (0.1, 0.5, 1.0, 1.0, 2.0), 2**23
# L-BFGS renews its preconditioner at these steps: cheaply at first, and then, as progress must be
# slow, with the data's own curvature.
CHEAP_STEPS, COSTLY_EVERY = (0, 2, 5), 25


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
        force = point.tilt + term.rows.transpose(term.slope(point.signals[0]))
        gradient = family.slopes(point.p, force[:, None])[0, 0]
        return quasi_newton.Slope(point.value[0], gradient, point)

    def refresh(step: int, slope: quasi_newton.Slope) -> quasi_newton.Preconditioner | None:
        point = slope.point
        if step and step % COSTLY_EVERY == 0:
            return inverse(family.hessian(point.p, point.p, [term.curvature_at(point.p)])[0])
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
