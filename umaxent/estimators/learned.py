"""Maxima of a likelihood whose channel tables are unknown too: calibrated, or learned.

From a far start a table would bend to fit p, and take hundreds of steps to come back. So the search
over p holds the tables, and frees them at each maximum that it finds. Random starts with free
tables follow only where the tables' own counts do little to hold them.

A calibrated table is held at its frequencies. A learned one has no counts, as in a latent class
model, and is held where EM takes it. Permuting the states can then leave the likelihood unchanged
(label switching), so the labelling nearest to the user's guess is chosen.
"""

from typing import Any

import numpy as np

from umaxent.core.batch import Array, join, put, take
from umaxent.core.calibrated import Recipe
from umaxent.core.descent import Optima, central, descend
from umaxent.core.likelihood import Statistic
from umaxent.core.optimiser import HELD, Problem
from umaxent.core.search import (
    MAX_WORK,
    MODERATE,
    SOFT,
    contenders,
    distinct,
    no_optima,
    opposite_pairs,
    search,
)
from umaxent.core.terms import Penalty

# Within this divergence of its frequencies, a column acts almost linearly and makes no new maximum.
# On 500 problems, most at odds with their calibration, other maxima first appeared above 0.25.
SLIGHT = 0.1
# Newton's steps from a rough guess can land in another labelling. After so many of EM's, which
# are short and far cheaper, the tables are near a maximum.
IMPUTATIONS = 8
# Of the log-likelihood per count. Where that is flat, only a barrier of this size fixes the tables.
# With a smaller one, the rounding in Newton's system would decide the step.
ACCURACY = 1e-9
# A cell with fewer counts than this is kept from zero only by the barrier.
EMPTY = 1e-3
# At most so many more starts, the standard deviation of their log cells, and their first μ, which
# is too low to draw them back.
RESTARTS, SPREAD, FIRST_BARRIER = 16, 1.5, 0.01


def is_learned(rows: Any) -> bool:
    """Say whether the likelihood's rows depend on a table that has no counts."""
    return hasattr(rows, "recipe") and rows.recipe.layout.learned


def expected_counts(statistic: Statistic, x: Array) -> Array:
    """Return the counts of the states and of the cells, with each signal shared by Bayes' rule."""
    rows, function, size = statistic
    slopes, n_states = rows.at(x), rows.fixed.shape[1]
    signals = join([slopes.rows.apply(x), x[:, n_states:]], axis=-1)
    return size[:, None] * x * slopes.transpose(np.maximum(-function.gradient(signals), 0))


def imputed(statistic: Statistic, p: Array, counts: Array) -> tuple[Array, Array]:
    """Return the counts that EM gives the states and the learned cells. Others keep theirs."""
    recipe, states = statistic.rows.recipe, p
    for _ in range(IMPUTATIONS):
        x = join([states / states.sum(axis=-1, keepdims=True), recipe.start(counts)], axis=-1)
        states, cells = np.split(expected_counts(statistic, x), [p.shape[-1]], axis=-1)
        counts = np.where(recipe.learned, cells, counts)
    return states, counts


def size_at_zero(statistic: Statistic, x: Array) -> Array:
    """Return, for each learned cell that is empty, how many items its column has; else 0.

    Such a cell is known about as well as if it had been counted, since it cannot go below zero.
    """
    recipe = statistic.rows.recipe
    counts = expected_counts(statistic, x)[:, -recipe.layout.n_cells :]
    return recipe.layout.column_sums(counts) * (recipe.learned & (counts < EMPTY))


def across_tables(
    problem: Problem, seed: int, convex: Array, known: Optima | None, **options: Any
) -> Optima:
    """Find the maxima of a likelihood. The arguments are those of `umaxent.core.search.search`."""
    if not problem.n_cells:
        return search(problem, seed, convex, known=known, **options)
    n, recipe = len(problem.log_prior), problem.terms[-1].rows.recipe
    optima = no_optima(problem)
    tilts, wanted = central(problem)[:, None], np.full((n, 1), known is None)
    if known:
        put(optima, np.s_[:, 0], known)
    if problem.family.curved:  # With no features and the tables held, there is one maximum.
        found = search(held(problem), seed, convex, **options)
        more = np.pad(found.tilt, [(0, 0), (0, 0), (0, problem.n_cells)]), contenders(found)
        tilts, wanted = join([(tilts, wanted), more], axis=1)
    first = np.where(np.arange(wanted.shape[1]), MODERATE, SOFT)
    optima = with_starts(problem, optima, tilts, wanted, first, 1 / first)
    if recipe.layout.learned:
        return relabelled(problem, recipe, with_random_tables(problem, recipe, optima, seed))
    # At any better maximum, no column's divergence from its frequencies exceeds `bend`.
    shares = recipe.layout.column_sums(problem.terms[-1].function.share[:, -problem.n_cells :])
    bend = optima.score[:, 0] / shares.min(axis=-1)
    if len(rows := np.flatnonzero((bend > SLIGHT) | ~optima.valid[:, 0])):
        part, best = take((problem, optima), rows)
        found = search(part, seed, convex[rows], known=take(best, np.s_[:, 0]))
        put(optima, rows, distinct(join([best, found], axis=1), best.x.shape[1]))
    return optima


def held(problem: Problem) -> Problem:
    """Return the problem in p alone, with the tables held where they start."""
    (*terms, (rows, function, weight)), kept = problem.terms, np.s_[:, : -problem.n_cells]
    own = {k: v[kept] for k, v in function._asdict().items() if isinstance(v, np.ndarray)}
    terms.append(Penalty(rows.at(np.exp(problem.log_prior)).rows, function._replace(**own), weight))
    return problem._replace(
        family=problem.family.inner,
        log_prior=problem.log_prior[kept],
        terms=tuple(terms),
        n_cells=0,
    )


def with_starts(
    problem: Problem, optima: Optima, tilts: Array, wanted: Array, penalty: Any, barrier: Any
) -> Optima:
    """Solve from the `wanted` of `tilts` (n, k, size) with this ρ and μ, and add the ends."""
    owner, place = np.nonzero(wanted)
    if not len(owner):
        return optima
    penalty, barrier = ((wanted * value)[wanted] for value in (penalty, barrier))
    ends = descend(problem, owner, tilts[wanted], penalty, barrier, np.arange(len(owner)))
    put(more := Optima.empty(*tilts.shape), (owner, place), ends)
    return distinct(join([optima, more], axis=1), optima.x.shape[1])


def with_random_tables(problem: Problem, recipe: Recipe, optima: Optima, seed: int) -> Optima:
    """Add maxima from random tables, if the best has a learned cell at zero or none was found.

    Other maxima arise where a table rests on few items.
    """
    (n, size), learned = problem.log_prior.shape, np.flatnonzero(recipe.learned) - problem.n_cells
    count = min(RESTARTS, MAX_WORK // (problem.terms[-1].rows.shape[0] * problem.n_cells**2))
    doubtful = optima.vanishing[:, 0, learned].any(axis=-1) | ~optima.valid[:, 0]
    tilts, rng = np.zeros((n, count, size)), np.random.default_rng(seed)
    tilts[..., learned] = SPREAD * opposite_pairs(rng, count, len(learned))
    wanted = np.tile(doubtful[:, None], count)
    return with_starts(problem, optima, tilts, wanted, HELD, FIRST_BARRIER)


def relabelled(problem: Problem, recipe: Recipe, optima: Optima) -> Optima:
    """Solve again from each maximum whose labelling is not the guess's, with the states renamed."""
    (n, width, size), own = optima.x.shape, np.s_[..., -problem.n_cells :]
    optima = join([optima, Optima.empty(n, width, size)], axis=1)  # Room for both labellings.
    named, tilts = as_guessed(recipe, optima.x[own]), np.zeros_like(optima.x)
    tilts[own] = np.log(named + FIRST_BARRIER * recipe.guess) - problem.log_prior[:, None][own]
    wanted = optima.valid & (named != optima.x[own]).any(axis=-1)
    optima = with_starts(problem, optima, tilts, wanted, HELD, FIRST_BARRIER)

    # Known states or raters can make another labelling better than any in the guess's. That stays.
    swapped = (as_guessed(recipe, optima.x[own]) != optima.x[own]).any(axis=-1)
    least = np.min(optima.score, axis=1, where=optima.valid & ~swapped, initial=np.inf)
    swapped &= optima.score > least[:, None] - 10 * ACCURACY
    put((optima.score, optima.met, optima.converged), swapped, (np.inf, False, False))
    return distinct(optima, width)


def as_guessed(recipe: Recipe, cells: Array) -> Array:
    """Rename the states in the learned tables so that those are as near their guesses as can be."""
    cells, layout = cells.copy(), recipe.layout
    tables = zip(recipe.parts, layout.tables(cells), strict=False)
    learned = [(part.matrix, table) for part, table in tables if part.learned]
    for n_states in {guess.shape[-1] for guess, _ in learned}:
        alike = [pair for pair in learned if pair[0].shape[-1] == n_states]
        overlap = np.nan_to_num(sum(guess.T @ table for guess, table in alike))
        own = np.diagonal(overlap, axis1=-2, axis2=-1)[..., None]
        for index in map(tuple, np.argwhere((overlap > own).any(axis=(-2, -1)))):
            from scipy.optimize import linear_sum_assignment

            order = linear_sum_assignment(overlap[index], maximize=True)[1]
            for _, table in alike:
                table[index] = table[index][:, order]
    return cells
