"""From a problem to its family and exact constraints, and from optima back to a solution."""

from math import prod
from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import Family, LogLinear
from umaxent.core.free import Free
from umaxent.core.objective import RIGID
from umaxent.core.optima import Optima
from umaxent.core.problem import Problem, Solution
from umaxent.core.reduce import (
    CHANNEL_RANK,
    Span,
    Twins,
    feature_weights,
    log_linear,
    span_of,
    well_scaled,
)
from umaxent.core.rows import Dense, Rows, Shared
from umaxent.core.search import Landscape
from umaxent.core.terms import Squares, Term
from umaxent.core.wide import Wide

# Optima whose scores are this close are tied.
TIE = 1e-8
# A basis this close to the span of a channel lies in it.
INSIDE = 1e-6
# Features with more entries than this are used as they stand. Exact constraints gain more from a
# basis: it keeps their conditioning, and it gives the proofs.
ENTRIES, EXACT_ENTRIES = 2**19, 2**22
# Constraints whose SVD would take more operations than this, a few seconds, are used as they stand.
MAX_SVD = 1e10


class Constraint(NamedTuple):
    """rows @ p = 0, within `tolerance`; each row's square is weighted by `scale`."""

    rows: Rows
    scale: Array | float
    tolerance: Array | float


class Model(NamedTuple):
    """A batch of problems in the coordinates that the iteration works in."""

    family: Family
    log_prior: Array
    exact: Constraint | None
    span: Span | None  # of the exact constraints, if they are small enough to decompose
    landscape: Landscape  # of the exact problem
    leash: Term | None = None

    @property
    def basis(self) -> Array | None:
        return self.family.basis if isinstance(self.family, LogLinear) else None

    def exact_terms(self, give: Array | float = 0.0) -> list[Term]:
        """Return the terms that hold the exact constraints and the leash, if there are any."""
        leash = [self.leash] if self.leash else []
        if self.exact is None:
            return leash
        rows, scale, tolerance = self.exact
        limit = np.full(len(self.log_prior), RIGID)
        return [Term(rows, Squares(0.0, scale, tolerance + give), limit), *leash]


def wide_family(problem: Problem) -> Wide | None:
    """Return the family as it stands, if its features are too large to make a basis of."""
    features = problem.features
    if features is None or not isinstance(features, np.ndarray):
        return None if features is None else Wide(features)
    limit = EXACT_ENTRIES if problem.exact else ENTRIES
    return Wide(features[0]) if prod(features.shape[1:]) > limit else None


def weights_of(problem: Problem, tilt: Array) -> Array:
    """Return the weights of the problem's own features that give `tilt`."""
    if problem.features is None:
        return tilt[:, :0]
    if wide := wide_family(problem):
        return wide.weights(tilt)
    return feature_weights(problem.features, problem.prior > 0, tilt)


def model_of(problem: Problem) -> Model:
    """Choose coordinates for the family and the exact sources, and see what is provably convex."""
    if problem.leash:
        model = model_of(problem._replace(leash=None))
        return model._replace(landscape=Landscape.unknown(len(problem.prior)), leash=problem.leash)
    support, log_prior = problem.prior > 0, problem.log_prior
    rows = problem.constraints() if problem.exact else None
    matrix = rows.matrix if isinstance(rows, Dense) else None
    if matrix is not None and min(matrix.shape[1:]) * prod(matrix.shape[1:]) > MAX_SVD:
        rows, matrix = Shared((matrix[0],)), None
    family: Family = Free()
    linear = np.full(len(support), problem.features is None)
    if wide := wide_family(problem):
        family = wide
    elif problem.features is not None:
        family = log_linear(problem.features, support)
        twins = Twins.of(problem.features, problem.prior)
        # With a weight for each group of twins but one, the family is the simplex over the groups.
        linear = family.rank >= twins.n_groups - 1
        matrix = None if matrix is None else twins.average(matrix)
    landscape = Landscape(linear, linear, np.full(len(linear), -1))
    if rows is None:
        return Model(family, log_prior, None, None, landscape)
    if matrix is None:
        probs = np.concatenate([source.values for source in problem.exact], axis=-1)
        exact = Constraint(rows, 1 / (probs + 1 / probs.shape[-1]), problem.tolerance)
        return Model(family, log_prior, exact, None, landscape)
    span = span_of(matrix, support)
    if isinstance(family, LogLinear):
        unique = linear | fixes_moments(span, family.basis)
        landscape = Landscape(linear, unique, span.rank(CHANNEL_RANK) - family.rank)
    matrix, tolerance = well_scaled(span)
    # A leap lands on an isolated root exactly, so a near miss need not be given the same benefit.
    tolerance[landscape.surplus >= 0] /= 10
    return Model(family, log_prior, Constraint(Dense(matrix), 1.0, tolerance), span, landscape)


def fixes_moments(span: Span, basis: Array) -> Array:
    """Say where the signals determine every feature's mean, and hence p (Theorem 2)."""
    directions = span.leading(CHANNEL_RANK)
    return np.abs(basis - basis @ directions.mT @ directions).max(axis=(1, 2)) < INSIDE


def solution_of(optima: Optima, proved: Array, within: Array | float = np.inf) -> Solution:
    """Take the best optimum, and list the others whose score is `within` so much of it.

    Of tied optima, the one with the most probability on the earliest states comes first.
    """
    solution = Solution.of(optima.p[:, 0].copy(), optima.tilt[:, 0].copy(), optimal=proved)
    solution.converged[...] = optima.valid[:, 0]
    solution.optimal[...] &= solution.converged
    best = optima.score[:, :1]
    rivals = optima.valid & (optima.score - best <= np.reshape(within, (-1, 1)))
    rivals[:, 0] = True
    for row in np.flatnonzero(rivals[:, 1:].any(axis=1)):
        p, tilt, score = (part[row, rivals[row]] for part in (optima.p, optima.tilt, optima.score))
        ties = score - score[0] <= TIE + 1e-13 * abs(score[0])
        order = np.lexsort([*-p.round(6).T[::-1], np.where(ties, -np.inf, score)])
        solution.p[row], solution.tilt[row] = p[order[0]], tilt[order[0]]
        solution.alternatives[row], solution.tied[row] = p[order[1:]], ties.sum() > 1
    return solution
