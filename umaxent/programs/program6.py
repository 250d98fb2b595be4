"""Program 6: the most entropic of all the distributions that give exactly the known signals."""

from functools import partial

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.dual import solve_dual, solve_large_dual
from umaxent.core.free import STUBBORN_STATES
from umaxent.core.model import model_of
from umaxent.core.problem import Problem, Solution
from umaxent.core.quasi_newton import Preconditioner
from umaxent.core.rows import Dense, Rows
from umaxent.programs.boundary import take_limits
from umaxent.programs.mending import measure

# A signal rarer than this part of an even share is preconditioned as if it were not.
LEAST_SHARE = 1e-8


def solve_program_6(problem: Problem) -> Solution:
    """Solve with the exact sources of `problem`, which has no others and no features."""
    model = model_of(problem)
    assert model.exact is not None
    if not isinstance(model.exact.rows, Dense):
        return solve_large(problem, model.exact.rows)
    # The answer lies in the family whose features are the channel's rows.
    rows = model.exact.rows.matrix
    point = solve_dual(rows, model.log_prior)[0]
    solution = Solution.of(point.p, point.tilt, optimal=True)
    return take_limits(problem, measure(problem, model, solution), rows)


def solve_large(problem: Problem, rows: Rows) -> Solution:
    """Solve through an operator by L-BFGS; if that stalls, write the channel out if it will fit."""
    probs = np.concatenate([s.values for s in problem.exact], axis=-1)

    def refresh(step: int, p: Array) -> Preconditioner | None:
        # The dual's curvature along a signal is about that signal's probability.
        if step > 10 and step % 10:
            return None
        q = np.maximum(probs + rows.apply(p[None]), probs)[0]
        return partial(np.multiply, 1 / (q + LEAST_SHARE / q.size))

    point, refuted = solve_large_dual(rows, np.zeros_like(probs), problem.log_prior, refresh)
    solution = Solution.of(point.p, point.tilt, optimal=True).measured(problem)
    # Infeasibility is claimed only when the dual proves it.
    undecided = ~solution.feasible & ~refuted
    if undecided and not problem.dense and max(probs.size, point.p.size) <= STUBBORN_STATES:
        return solve_program_6(
            problem._replace(exact=tuple(s.written_out() for s in problem.exact))
        )
    return solution._replace(feasible=solution.feasible | undecided, converged=~undecided)
