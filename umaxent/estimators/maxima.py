"""The maxima of a likelihood, where channel tables may be unknowns too.

Features, unknown tables and several samples that lose events can each give several maxima. Where
tables are the only cause, the search ends at the first maximum if the data hold them in place
there.
"""

import numpy as np

from umaxent.core.optima import Optima
from umaxent.core.optimiser import Problem
from umaxent.core.search import search
from umaxent.core.starts import ROUNDS
from umaxent.estimators.learned import relabelled
from umaxent.numerics.batch import Array, put, take

# Within this divergence of its frequencies, a column acts almost linearly and makes no new maximum.
# On 500 problems, most at odds with their calibration, other maxima first appeared above 0.25.
SLIGHT = 0.1


def find_maxima(
    problem: Problem,
    seed: int,
    convex: Array,
    initial: Optima | None = None,
    *,
    screened: bool = False,
) -> Optima:
    """See `umaxent.core.search.search`. The problem's last term is the likelihood."""
    learned = problem.n_cells and problem.family.layout.learned
    if problem.family.n_curved:
        optima = search(problem, seed, convex, initial=initial, screened=screened)
    elif not problem.n_cells:
        optima = search(problem, seed, convex, initial=initial, two_suffice=True)
    else:
        optima = search(problem, seed, np.ones_like(convex), initial=initial, n_rounds=1)
        if len(subset := np.flatnonzero(may_have_others(problem, take(optima, np.s_[:, 0])))):
            part, first = take((problem, optima), subset)
            # A few items give learned tables more maxima than any number of rounds would find.
            n_rounds = 2 if learned else len(ROUNDS)
            put(
                optima, subset, search(part, seed, convex[subset], initial=first, n_rounds=n_rounds)
            )
    return relabelled(problem, optima) if learned else optima


def may_have_others(problem: Problem, best: Optima) -> Array:
    """Say where tables are free enough to give a better maximum than this one."""
    layout, cells = problem.family.layout, np.s_[:, -problem.n_cells :]
    if layout.learned:  # A cell at zero shows a table that rests on few items.
        return ~best.valid | (best.vanishing[cells] & layout.learned_cells).any(axis=-1)
    # At a better maximum, a column's share of the counts times its divergence is below the score.
    shares = layout.column_sums(problem.terms[-1].function.share[cells])
    return ~best.valid | (best.score > SLIGHT * shares.min(axis=-1))
