"""Estimates from counts: an acceptance region, or the likelihood with a weight on the entropy."""

from typing import NamedTuple

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.boundary import take_limits
from umaxent.core.exact import solve_exact
from umaxent.core.model import Model, model_of, solution_of
from umaxent.core.newton import minimise
from umaxent.core.objective import RIGID, Entropic, Point
from umaxent.core.problem import Problem, Solution
from umaxent.core.rows import Rows, stack_rows
from umaxent.core.search import Landscape, search
from umaxent.core.terms import EDGE, GIVE, Deviance, Misfit, Region, Squares, Term
from umaxent.core.wide import Wide, search_wide

# Beside exact channels the likelihood's weight stays below this, so that they prevail over it.
BESIDE_EXACT = 1e-4 * RIGID
# A local optimum is listed as an alternative if its log-likelihood is within this of the best:
# about what a 95% test on two parameters could not tell apart.
RIVAL = 3.0
# How much stiffer exact constraints become where the counts have prevailed over them.
HARDER = 1e3
# Unguarded steps need about this many to leave a curved valley and come back to it.
BOLD_STEPS = 40
# A fit has settled if a hundred more steps add less than this to its log-likelihood.
SETTLED = 0.01


class Statistic(NamedTuple):
    """2 · size · misfit(rows @ p): a test statistic of the counts, summed over their channels."""

    rows: Rows
    misfit: Misfit
    size: Array

    def at(self, p: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * self.size * np.fmin(self.misfit.value(self.rows.apply(p)), np.inf)


def deviance(problem: Problem) -> Statistic:
    """Return twice the log-likelihood ratio against the observed frequencies."""
    blocks, frequencies, totals = [], [], []
    for channel, counts, efficiency in problem.sampled:
        total = counts.sum(axis=-1, keepdims=True)
        frequency = counts / total
        if efficiency is not None:
            # Any common factor in these frequencies cancels; this one is of the signals' own size.
            detected = np.vecdot(efficiency, problem.prior)[:, None]
            frequency = frequency * detected
            blocks.append(efficiency[:, None])
            frequencies.append(detected)
            totals.append(-total / detected)
            total = total / detected
        if not isinstance(channel, np.ndarray) and 2 * np.count_nonzero(counts) < counts.size:
            from umaxent.core.operators import pool_others

            seen = np.flatnonzero(counts)
            channel, frequency = pool_others(channel, seen), np.append(frequency[:, seen], [[0]], 1)
        blocks.append(channel)
        frequencies.append(frequency)
        totals.append(np.broadcast_to(total, frequency.shape))
    size = sum(source.values.sum(axis=-1) for source in problem.sampled)
    share = np.concatenate(totals, axis=-1) / size[:, None]
    return Statistic(
        stack_rows(blocks), Deviance(np.concatenate(frequencies, axis=-1), share), size
    )


def chi_squared(problem: Problem) -> Statistic:
    """Return Section 8.2's Mahalanobis distance, under the posterior Dirichlet(counts + 1).

    With m the posterior mean, it is (N + n_signals + 1) Σ (q − m)² / m whichever signal is dropped.
    """
    means, scales, size = [], [], np.zeros(len(problem.prior))
    for source in problem.sampled:
        total = (source.values + 1).sum(axis=-1, keepdims=True)
        means.append((source.values + 1) / total)
        scales.append((total + 1) / means[-1])
        size += total[:, 0] + 1
    misfit = Squares(
        np.concatenate(means, axis=-1), np.concatenate(scales, axis=-1) / size[:, None]
    )
    return Statistic(stack_rows([source.channel for source in problem.sampled]), misfit, size)


def threshold(problem: Problem, p_value: float) -> float:
    """Return the χ² quantile that bounds the acceptance region."""
    from scipy.special import chdtri

    df = sum(source.values.shape[-1] - 1 for source in problem.sampled)
    return chdtri(df, p_value) if df else np.inf


def solve_region(problem: Problem, statistic: Statistic, cutoff: float, seed: int) -> Solution:
    """Maximise the entropy subject to statistic <= cutoff.

    Either the answer without the counts lies inside the region, or the answer is on its edge.
    """
    if problem.exact:
        solution = solve_exact(problem, seed)
    else:
        solution = Solution.of(problem.prior.copy(), np.zeros(problem.prior.shape), optimal=True)
    outside = np.flatnonzero((statistic.at(solution.p) > cutoff) & solution.feasible)
    if len(outside):
        problem, statistic = take((problem, statistic), outside)
        rows, misfit, size = statistic
        region = Region(misfit, np.sqrt(cutoff / size) * (1 - EDGE))
        # The multiplier grows as the root of the sample size, and the weight must stay ahead of it.
        limit = RIGID * np.maximum(1, np.sqrt(size) / 100)
        found = optimise(problem, model_of(problem), region.term(rows, limit), np.inf, seed)
        # Any feasible point is an answer, if not a proved one.
        found.converged[...] = True
        put(solution, outside, within_region(found, statistic, cutoff))
    return solution


def within_region(solution: Solution, statistic: Statistic, cutoff: float) -> Solution:
    """Measure the region's constraint at p."""
    excess = np.maximum(statistic.at(solution.p) - cutoff, 0)
    feasible = solution.feasible & (excess <= 10 * EDGE * cutoff)
    return solution.judged(np.maximum(solution.residual, excess), feasible)


def likelihood_term(problem: Problem, penalty: Array | float) -> tuple[Term, Array]:
    """Return the term for −loglik / penalty, and the penalty, raised to what floats can resolve."""
    rows, misfit, size = deviance(problem)
    penalty = np.maximum(
        penalty, size / (BESIDE_EXACT if problem.exact or problem.leash else RIGID)
    )
    return Term(rows, misfit, size / penalty), penalty


def solve_penalised(problem: Problem, model: Model, penalty: Array | float, seed: int) -> Solution:
    """Maximise loglik − penalty · KL(p ‖ prior)."""
    term, penalty = likelihood_term(problem, penalty)
    if isinstance(model.family, Wide) and model.exact is None:
        optima = search_wide(
            Entropic(model.family, model.log_prior, (term,)), term.limit * penalty, seed
        )
        return solution_of(optima, model.landscape.convex, RIVAL / penalty)._replace(
            penalty=penalty
        )
    solution = optimise(problem, model, term, RIVAL / penalty, seed)._replace(penalty=penalty)
    if not model.exact_terms() and len(rows := np.flatnonzero(~solution.converged)):
        # Weights that run off to infinity at several speeds may never settle, but the fit does.
        objective = take(Entropic(model.family, model.log_prior, (term,)), rows)
        point = unstick(objective, solution.tilt[rows])[0]
        last, converged = minimise(objective, point)
        converged |= np.abs(point.value - last.value) * penalty[rows] < SETTLED
        put((solution.p, solution.tilt, solution.converged), rows, (last.p, last.tilt, converged))
    return solution


def solve_ml(problem: Problem, seed: int) -> Solution:
    """Maximise the likelihood. A vanishing weight on the entropy breaks its ties."""
    model = model_of(problem)
    solution = solve_penalised(problem, model, 0.0, seed)
    return take_limits(problem, solution._replace(penalty=0 * solution.penalty), model.family)


def weakness(problem: Problem) -> Array | float:
    """Return about how many signals of a lone channel tell as much as one state seen directly."""
    channel = problem.sampled[0].channel
    if len(problem.sampled + problem.exact) > 1 or not isinstance(channel, np.ndarray):
        return 1.0
    mean = np.matvec(channel, problem.prior)
    spread = np.matvec((channel - mean[..., None]) ** 2, problem.prior) / np.maximum(mean, 1e-300)
    return np.clip(min(channel.shape[1:]) / (spread.sum(axis=-1) + 1e-300), 1, 1e6)


def optimise(
    problem: Problem, model: Model, term: Term, within: Array | float, seed: int
) -> Solution:
    """Search with `term` beside any exact constraints, and measure those at the result."""
    convex = model.landscape.convex & all(source.efficiency is None for source in problem.sampled)
    # The counts pull p off the exact constraints by about the ratio of their weights.
    give = 10 * np.minimum(term.limit, BESIDE_EXACT)[:, None] / RIGID
    objective = Entropic(model.family, model.log_prior, (*model.exact_terms(give), term))
    far = isinstance(term.misfit, Deviance)
    landscape = Landscape(convex, convex, np.full(len(convex), -1), True, weakness(problem), far)
    solution = solution_of(search(objective, landscape, seed), convex, within)
    if len(objective.terms) > 1:
        take_up_give(objective, solution, np.arange(len(convex)))
        if problem.exact:
            hold_harder(problem, objective, solution, seed)
    elif isinstance(region := term.misfit, Region):
        over = region.distance(term.rows.apply(solution.p)) / region.radius - 1
        take_up_give(objective, solution, np.flatnonzero((over > EDGE) & (over < GIVE)))
    return solution.measured(problem)


def unstick(objective: Entropic, tilt: Array) -> tuple[Point, Array]:
    """Minimise at the final stiffness, first trying whether unguarded steps get further.

    Where one channel is far stiffer than another, a descent crawls along a curved valley, while
    Newton's steps, none refused, leave it and come back lower down.
    """
    point = bold = objective.at(tilt, np.inf)
    with np.errstate(all="ignore"):
        for _ in range(BOLD_STEPS):
            bold = objective.propose(bold, np.zeros(len(tilt)))[0]
            lower = np.flatnonzero(bold.value < point.value)
            put(point, lower, take(bold, lower))
    return minimise(objective, point)


def hold_harder(problem: Problem, objective: Entropic, solution: Solution, seed: int) -> None:
    """Where the counts tore p off the exact constraints, start again from a point on them."""
    rows = np.flatnonzero(~(solution.measured(problem).feasible & solution.converged))
    if not len(rows):
        return
    part, objective = take((problem, objective), rows)
    held, *others = objective.terms
    objective = objective._replace(terms=(held._replace(limit=held.limit * HARDER), *others))
    exact_alone = solve_exact(part, seed)
    point, converged = unstick(objective, exact_alone.tilt)
    found = exact_alone._replace(p=point.p, tilt=point.tilt, converged=converged)
    take_up_give(objective, found, np.arange(len(rows)))
    # An empty region leaves no compromise worth having, and the exact channels are not to blame.
    lost = np.flatnonzero(~found.measured(part).feasible)
    put((found.p, found.tilt), lost, take((exact_alone.p, exact_alone.tilt), lost))
    found.converged[lost] = False
    put(
        (solution.p, solution.tilt, solution.converged),
        rows,
        (found.p, found.tilt, found.converged),
    )
    solution.optimal[rows] = False


def take_up_give(objective: Entropic, solution: Solution, rows: Array) -> None:
    """The method of multipliers: aim past each constraint by as much as it gave."""
    if not len(rows):
        return
    objective = take(objective, rows)
    goals = [term.misfit for term in objective.terms]
    point = objective.at(solution.tilt[rows], np.inf)
    for _ in range(3):
        terms = []
        for term, goal, q in zip(objective.terms, goals, point.signals, strict=True):
            aim = term.misfit
            if isinstance(aim, Squares):
                aim = aim._replace(target=aim.target - q)
            elif isinstance(aim, Region) and isinstance(goal, Region):
                over = np.clip(goal.distance(q) - goal.radius, 0, GIVE * goal.radius)
                aim = aim._replace(radius=aim.radius - over)
            terms.append(term._replace(misfit=aim))
        objective = objective._replace(terms=tuple(terms))
        slopes = tuple(term.slope(q) for term, q in zip(terms, point.signals, strict=True))
        point, _ = minimise(objective, objective.at(point.tilt, np.inf, slopes))
    solution.p[rows], solution.tilt[rows] = point.p, point.tilt
