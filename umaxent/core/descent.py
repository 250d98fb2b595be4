"""Local solves from many starts at once, and the points at which they end."""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, join, n_entries, put, take
from umaxent.core.linear import TINY
from umaxent.core.optimiser import Point, Problem
from umaxent.core.simplex import Simplex

# Most starts end within the first number of steps. Those that may still win go on for the second,
# and the best of each problem for the third.
STEPS = (20, 25, 150)
# Starts run together while their arrays have at most this many entries, which bounds the memory.
MAX_ENTRIES = 2**21
# Optima closer than this, in total variation, are one. At a double root p has only half its digits.
SAME_POINT = 1e-4
# An optimum is mild if the Lagrangian's gradient in p differs from its mean by less than this many
# times the entropy's weight. Below 1 the Lagrangian is convex there. The value is empirical: on
# thousands of random problems every mild optimum was the best one found.
MILD = 1.6
# Column generation pays where there are so many states for each row, until it has added that many.
SPARSE = 4


class Optima(NamedTuple):
    """End points of each problem: arrays of shape (n, n_found, ...), best first once `distinct`."""

    score: Array  # the objective if `met`, and otherwise the violation; inf in an empty place
    tilt: Array
    x: Array
    met: Array  # whether the constraints are met
    converged: Array
    votes: Array  # how many starts converged here
    mild: Array  # see MILD
    vanishing: Array  # the unknowns that only a logarithmic barrier keeps from zero

    @classmethod
    def empty(cls, n: int, width: int, size: int) -> "Optima":
        (tilt, x), (met, converged, mild) = (
            np.zeros((2, n, width, size)),
            np.zeros((3, n, width), dtype=bool),
        )
        return cls(
            np.full((n, width), np.inf), tilt, x, met, converged, met.astype(int), mild, x > 0
        )

    @property
    def valid(self) -> Array:
        return self.met & self.converged


def central(problem: Problem) -> Array:
    """Return the tilt of the prior, or of the barrier's centre where there is a barrier."""
    if (shares := problem.family.barrier) is None:
        return np.zeros_like(problem.log_prior)
    return np.log(np.where(shares > 0, shares, 1)) - np.where(shares > 0, problem.log_prior, 0)


def pieces(indices: Array, size: int) -> list[Array]:
    return [indices[first : first + max(size, 1)] for first in range(0, len(indices), max(size, 1))]


def descend(
    problem: Problem,
    owner: Array,
    tilts: Array,
    penalty: Array,
    barrier: Array,
    rivals: Array | None = None,
) -> Optima:
    """Solve problem `owner[i]` from `tilts[i]`, with that ρ and μ. Return one end for each.

    ρ is `penalty` and μ is `barrier`. A slow run goes on only if it may still be the best of its
    group: the runs with the same owner, or with the same number in `rivals` if that is given.
    """
    (n, size), ends, sparse = problem.log_prior.shape, [], has_sparse_optima(problem)
    entries = n_entries(problem) // n + sum(term.rows.workspace for term in problem.terms)
    entries += 0 if problem.family.curved else size * size
    for runs in pieces(np.arange(len(owner)), 1 if sparse else MAX_ENTRIES // entries):
        part, start = take(problem, owner[runs]), (tilts[runs], penalty[runs], barrier[runs])
        with np.errstate(all="ignore"):
            found = by_columns(part, *start) if sparse else None
            among = (owner if rivals is None else rivals)[runs]
            ends.append(found or judged(part, *run(part, part.start(*start), among)))
    return join(ends)


def run(problem: Problem, start: Point, owner: Array) -> tuple[Point, Array]:
    """Give every start a few steps, and more to those that may still be best for their `owner`."""
    point, converged = problem.solve(start, STEPS[0])
    if not converged.all():
        best = np.full(owner.max() + 1, np.inf)
        solved = converged & (problem.violation(point) <= 1)
        np.minimum.at(best, owner[solved], point.value[solved])
        rows = np.flatnonzero(~converged & (point.value < best[owner] - SAME_POINT**2))
        np.fmin.at(best, owner, point.value)
        steps = np.where(point.value <= best[owner], STEPS[2], STEPS[1])
        if len(rows):
            more = Problem.solve(*take((problem._replace(careful=True), point, steps), rows))
            put((point, converged), rows, more)
    return point, converged


def judged(problem: Problem, point: Point, converged: Array) -> Optima:
    """Measure the constraints and the objective at the points where runs ended."""
    violation = problem.violation(point)
    met = violation <= 1
    # Of points that miss a constraint, the nearest is the best.
    score = np.fmin(np.where(met, problem.objective(point), violation), np.finfo(float).max)
    mild = np.zeros_like(met)
    if problem.family.curved and problem.entropy.any():
        gradient = problem.gradient(point, point.state.multipliers, problem.expand(point)[-1])
        spread = problem.family.centre(gradient, point.x) * (point.x > 0)
        mild = np.abs(spread[:, : problem.family.curved]).max(axis=-1) < MILD * problem.entropy
    votes, vanishing = converged.astype(int), problem.vanishing(point)
    return Optima(score, point.tilt, point.x, met, converged, votes, mild, vanishing)


def has_sparse_optima(problem: Problem) -> bool:
    """With no features or entropy, about one state is occupied for each row. Say if that is few."""
    rows = [term.rows for term in problem.terms]
    if not isinstance(problem.family, Simplex) or problem.entropy.any():
        return False
    readable = any(r.is_readable for r in rows) and all(r.is_readable or r.is_dense for r in rows)
    return readable and SPARSE * sum(r.shape[0] for r in rows) < problem.log_prior.shape[-1]


def by_columns(problem: Problem, tilt: Array, penalty: Array, barrier: Array) -> Optima | None:
    """Solve one problem on the likeliest states, adding any whose reduced cost is not positive.

    This is column generation. It gives None if the states do not stay few.
    """
    log_x, allowed = (problem.log_prior + tilt)[0], problem.log_prior[0] > -np.inf
    n_rows = sum(term.rows.shape[0] for term in problem.terms)
    states = np.sort(np.argpartition(-log_x, n_rows)[:n_rows])
    states = states[allowed[states]]
    while len(states) < SPARSE * n_rows:
        terms = tuple(t._replace(rows=t.rows.columns(states)) for t in problem.terms)
        family = Simplex(np.full((1, len(states)), 1 / len(states)))
        log_prior = np.logaddexp(log_x[None, states], np.log(barrier / n_rows / len(states)))
        part = problem._replace(family=family, log_prior=log_prior, terms=terms)
        point, converged = run(part, part.start(0 * log_prior, penalty, barrier), np.zeros(1, int))
        if not converged:
            return None
        pairs = zip(problem.terms, point.state.multipliers, strict=True)
        cost = sum(term.rows.transpose(multiplier)[0] for term, multiplier in pairs)
        cost -= cost[states] @ point.x[0]
        # A state that costs nothing may share in the optimum, so it is wanted too.
        wanted = allowed & (cost < SAME_POINT**2)
        wanted[states] = False
        if not wanted.any():
            end, x = judged(part, point, converged), np.zeros(tilt.shape)
            tilt, vanishing = x + np.log(TINY), x == 0
            x[:, states], vanishing[:, states] = end.x, end.vanishing
            tilt[0, states] = np.log(end.x[0]) - problem.log_prior[0, states]
            return end._replace(x=x, tilt=tilt, vanishing=vanishing)
        new = np.flatnonzero(wanted)
        log_x[states] = np.log(point.x[0])
        states = np.union1d(states, new[np.argsort(cost[new])[:n_rows]])
    return None
