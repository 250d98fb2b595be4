"""The maxima of a likelihood, where channel tables may be unknowns too.

With no features and known channels there is one maximum. Unknown tables can add others, so those
problems are searched too, unless the first maximum shows that the data hold the tables in place.
"""

from typing import Any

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
    problem: Problem, seed: int, convex: Array, known: Optima | None = None, **options: Any
) -> Optima:
    """The arguments are those of `umaxent.core.search.search`. The last term is the likelihood."""
    if not problem.n_cells:
        return search(problem, seed, convex, known=known, **options)
    if problem.family.n_curved:
        optima = search(problem, seed, convex, known=known, **options)
    else:
        optima = search(problem, seed, np.ones_like(convex), n_rounds=1)
        if len(rows := np.flatnonzero(may_have_others(problem, take(optima, np.s_[:, 0])))):
            part, first = take((problem, optima), rows)
            # A few items give learned tables more maxima than any number of rounds would find.
            n_rounds = 2 if problem.family.layout.learned else len(ROUNDS)
            put(optima, rows, search(part, seed, convex[rows], known=first, n_rounds=n_rounds))
    return relabelled(problem, optima) if problem.family.layout.learned else optima


def may_have_others(problem: Problem, best: Optima) -> Array:
    """Say where tables are free enough to give a better maximum than this one."""
    layout, cells = problem.family.layout, np.s_[:, -problem.n_cells :]
    if layout.learned:  # A cell at zero shows a table that rests on few items.
        return ~best.valid | (best.vanishing[cells] & layout.learned_cells).any(axis=-1)
    # At a better maximum, a column's share of the counts times its divergence is below the score.
    shares = layout.column_sums(problem.terms[-1].function.share[cells])
    return ~best.valid | (best.score > SLIGHT * shares.min(axis=-1))
