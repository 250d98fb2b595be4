"""Whether the signals and the features pin the distribution down."""

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.model import fixes_moments, model_of
from umaxent.core.problem import Problem
from umaxent.core.reduce import CHANNEL_RANK, span_of

# Signals this close are the same signals. Optima are found far more precisely.
SAME_SIGNALS = 1e-7
# A Jacobian between orthonormal coordinates has full rank if no singular value is below this.
# A double root, found to half the digits, must not pass.
REGULAR = 1e-5


def identify(problem: Problem, p: Array, alternatives: Array) -> Array:
    """Return True, False or None for each problem: proved, disproved, or neither."""
    verdict = np.full(len(p), None)
    sources = [s._replace(values=s.signals(p)) for s in (*problem.exact, *problem.sampled)]
    if not sources:
        # Program 2: a family has one member with given moments.
        return np.full(len(p), True, dtype=object)
    restated = problem._replace(exact=tuple(sources), sampled=())
    model = model_of(restated)
    if model.span is not None:
        # Near p, on its own support: how many ways are there to move, and how many show?
        support = p > 0
        seen = span_of(model.span.leading(CHANNEL_RANK), support)
        n_seen = n_moved = seen.rank(REGULAR)
        n_free = support.sum(axis=-1) - 1
        if model.basis is None:
            pinned = n_seen >= n_free
        else:
            free = span_of(model.basis, support)
            n_free = free.rank(REGULAR)
            n_moved = np.where(
                model.landscape.convex,
                n_seen,
                jacobian_rank(seen.leading(REGULAR), free.leading(REGULAR), p),
            )
            pinned = fixes_moments(model.span, model.basis) | (
                model.landscape.convex & (n_seen >= n_free)
            )
        # At a regular point, the implicit function theorem gives a curve of solutions.
        verdict[(n_moved == n_seen) & (n_seen < n_free)] = False
        # In a convex family the most entropic solution has the widest support of any.
        verdict[pinned] = True
    for row, others in enumerate(alternatives):
        if len(others) and verdict[row] is None:
            same = take(restated, np.full(len(others), row)).residual(others) < SAME_SIGNALS
            if same.any():
                verdict[row] = False
    return verdict


def jacobian_rank(seen: Array, free: Array, p: Array) -> Array:
    """Return the rank of the signals' derivative within the family, in the Fisher metric."""

    def orthonormal(rows: Array) -> Array:
        whitened = (rows - np.matvec(rows, p)[..., None]) * np.sqrt(p)[:, None]
        _, sizes, directions = np.linalg.svd(whitened, full_matrices=False)
        return directions * (sizes > CHANNEL_RANK)[..., None]

    return (np.linalg.svdvals(orthonormal(seen) @ orthonormal(free).mT) > REGULAR).sum(axis=-1)
