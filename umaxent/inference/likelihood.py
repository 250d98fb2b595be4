"""A fit's likelihood, as a function of p and of any calibrated tables."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.counts import Statistic, deviance
from umaxent.core.model import Model, model_of
from umaxent.core.problem import Problem
from umaxent.core.rows import Dense, Rows, Shared
from umaxent.core.terms import Deviance
from umaxent.fit import Fit
from umaxent.inference.calibration import Calibration, Derivative, calibration_of, recipe_of

T = TypeVar("T")

# Exact signals from a calibrated channel count as a sample this many times the calibration's.
# That widens an interval by about half a part in a thousand.
AS_EXACT = 1e3


class Likelihood(NamedTuple):
    """A batch of likelihoods. With exact signals alone, the statistic has no rows."""

    model: Model
    statistic: Statistic
    calibration: Calibration | None
    # Equal shares, summing to 1, of the probabilities that only a bound keeps from going negative:
    # those of p on the prior's support, then the empty cells of each table.
    bounded: tuple[Array, ...]

    def rows(self, tables: tuple[Array, ...]) -> Rows:
        if self.calibration is None:
            return self.statistic.rows
        return Dense(self.calibration.rows(tables))

    def deviance(self, signals: Array, tables: tuple[Array, ...]) -> Array:
        total = 2 * self.statistic.size * self.statistic.misfit.value(signals)
        return total if self.calibration is None else total + self.calibration.deviance(tables)

    def derivatives(self, tables: tuple[Array, ...], p: Array) -> list[Derivative]:
        return [] if self.calibration is None else self.calibration.derivatives(tables, p)

    @property
    def counts(self) -> tuple[Array, ...]:
        """The calibration counts of each table."""
        return () if self.calibration is None else self.calibration.counts


def likelihood_of(problem: Problem, calibration: Calibration | None) -> Likelihood:
    n, n_states = problem.prior.shape
    if problem.sampled:
        statistic = deviance(problem)
    else:
        nothing = np.zeros((n, 0))
        rows = Dense(np.zeros((n, 0, n_states)))
        statistic = Statistic(rows, Deviance(nothing, nothing), np.ones(n))
    if n == 1 and isinstance(statistic.rows, Dense) and problem.sampled:
        # All the end points of one problem then use one matrix, and one product with it.
        statistic = statistic._replace(rows=Shared((statistic.rows.matrix[0],)))
    marks = [problem.prior > 0, *(c == 0 for c in (calibration.counts if calibration else ()))]
    count = np.sum([mark.reshape(n, -1).sum(axis=1) for mark in marks], axis=0)
    bounded = tuple((mark.T / count).T for mark in marks)
    return Likelihood(model_of(problem), statistic, calibration, bounded)


def each_chunk(
    fit: Fit, calibration: bool, function: Callable[[Problem, Likelihood, Array], T]
) -> T:
    """Call `function(problem, likelihood, rows)` on each chunk of a fit's flattened batch."""
    if fit.method not in ("exact", "auto", "ml", "g", "chi2"):
        raise ValueError(
            f"a fit by {fit.method} has no test of fit, standard errors or intervals. They come "
            "from the likelihood: use solve, or maxent with counts="
        )
    inputs = fit.inputs
    recipe = recipe_of(inputs) if calibration else None
    noisy = [seen.channel.calibrated for seen in inputs.seen if seen.counts is None]

    def run(problem: Problem, rows: Array) -> Any:
        if recipe is None:
            return function(problem, likelihood_of(problem, None), rows)
        tables = calibration_of(recipe, inputs, rows)
        size = AS_EXACT * sum(counts.sum(axis=(1, 2)) for counts in tables.counts)
        pairs = list(zip(problem.exact, noisy, strict=True))
        counted = [s._replace(values=s.values * np.reshape(size, (-1, 1))) for s, n in pairs if n]
        problem = problem._replace(
            exact=tuple(s for s, n in pairs if not n), sampled=(*problem.sampled, *counted)
        )
        return function(problem, likelihood_of(problem, tables), rows)

    return inputs.map(run, np.arange(len(fit.solution.p)))
