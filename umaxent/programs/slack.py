"""Section 9's proposal: let p lie near the family, within KL(p ‖ its projection) <= slack.

The optimum is log-linear in the features and the channel's rows together. So the engine solves in
that larger family, with the distance from the user's family as one more constraint.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.dual import solve_dual
from umaxent.core.family import centre_rows, whiten
from umaxent.core.model import ENTRIES
from umaxent.core.objective import RIGID
from umaxent.core.problem import Problem, Solution
from umaxent.core.reduce import log_linear
from umaxent.core.rows import Identity
from umaxent.core.terms import EDGE, LEAST_SIGNAL, Curvature, Region
from umaxent.programs.statistics import deviance

# The divergence is computed to about this accuracy, so a smaller slack cannot be told from none.
LEAST_SLACK = 1e-12


class Detour(NamedTuple):
    """KL(p ‖ M(p)), where M(p) is the member of the family with p's feature means: a misfit."""

    basis: Array
    log_prior: Array

    def projection(self, p: Array) -> tuple[Array, Array]:
        """Return M(p), and log(p / M(p))."""
        gaps = centre_rows(self.basis, p)
        nearest = solve_dual(np.nan_to_num(gaps), self.log_prior)[0].p
        return nearest, np.log(np.maximum(p, LEAST_SIGNAL) / np.maximum(nearest, LEAST_SIGNAL))

    def value(self, q: Array) -> Array:
        nearest, log_ratio = self.projection(q)
        return (q * log_ratio - q + nearest).sum(axis=-1)

    def expand(self, q: Array, weight: Array, multiplier: Array) -> tuple[Array, Curvature]:
        nearest, log_ratio = self.projection(q)
        # A move within the family costs nothing, since the projection follows it.
        along = whiten(centre_rows(self.basis, nearest), nearest)
        spikes = tuple((-weight, row) for row in along.swapaxes(0, 1))
        return weight * log_ratio, Curvature(weight / np.maximum(q, LEAST_SIGNAL), spikes)

    def met(self, q: Array) -> Array:
        return np.ones(len(q), dtype=bool)


def solve_with_slack(
    problem: Problem, slack: float, run: Callable[[Problem], Solution], likelihood: bool
) -> Solution:
    """Solve by `run` with p allowed to leave the family by `slack` nats.

    `likelihood` says that `run` maximises a penalised likelihood, and not the entropy.
    """
    parts = [problem.features, *(source.channel for source in problem.exact + problem.sampled)]
    n_states = problem.prior.shape[-1]
    dense = problem.dense and isinstance(problem.features, np.ndarray)
    if not dense or sum(part.shape[1] for part in parts) * n_states > ENTRIES:
        raise ValueError(
            f"slack needs dense features and channels with at most {ENTRIES:,} entries in all. "
            "Add features instead, or pass features=None"
        )
    detour = Detour(log_linear(problem.features, problem.prior > 0).basis, problem.log_prior)
    solution = run(problem._replace(features=None))
    rows = np.flatnonzero((detour.value(solution.p) > slack) & solution.feasible)
    if not len(rows):
        return solution
    problem, detour, features = take((problem, detour, np.concatenate(parts, axis=1)), rows)
    radius = np.full(len(rows), np.sqrt(2 * max(slack, LEAST_SLACK)) * (1 - 10 * EDGE))
    leash = Region(detour, radius).term(Identity(n_states), np.full(len(rows), RIGID))
    found = run(problem._replace(features=features, leash=leash))
    excess = np.maximum(detour.value(found.p) - slack, 0)
    found = found.judged(np.maximum(found.residual, excess), found.feasible & (excess <= 1e-9))

    # The strict answer is allowed too, and under a very small slack it is easier to find.
    strict = run(problem)

    def loss(answer: Solution) -> Array:
        divergence = np.vecdot(answer.p, answer.tilt)
        if not likelihood:
            return divergence
        return deviance(problem).at(answer.p) / 2 + found.penalty * divergence

    better = ~found.ok | (loss(strict) < loss(found))
    kept = np.flatnonzero(better & strict.ok)
    put(found, kept, take(strict._replace(optimal=np.zeros_like(strict.optimal)), kept))
    put(solution, rows, found)
    return solution
