"""A fit's likelihood, as a function of p and of any calibrated tables."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from umaxent.channels import expand
from umaxent.core.batch import Array, n_entries
from umaxent.core.counts import Statistic, deviance
from umaxent.core.free import DENSE_STATES, Free
from umaxent.core.model import Model, model_of
from umaxent.core.problem import Problem
from umaxent.core.rows import Dense, Rows, Shared
from umaxent.core.terms import Deviance
from umaxent.core.wide import Wide
from umaxent.fit import Fit
from umaxent.inference.calibration import Calibration, Derivative, Recipe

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

    @classmethod
    def of(cls, problem: Problem, calibration: Calibration | None) -> "Likelihood":
        n, n_states = problem.prior.shape
        if problem.sampled:
            statistic = deviance(problem)
            if n == 1 and isinstance(statistic.rows, Dense):
                # All the runs of one problem then share one matrix, and one product with it.
                statistic = statistic._replace(rows=Shared((statistic.rows.matrix[0],)))
        else:
            nothing = Deviance(np.zeros((n, 0)), np.zeros((n, 0)))
            statistic = Statistic(Dense(np.zeros((n, 0, n_states))), nothing, np.ones(n))
        marks = [problem.prior > 0, *(c == 0 for c in (calibration.counts if calibration else ()))]
        count = np.sum([mark.reshape(n, -1).sum(axis=1) for mark in marks], axis=0)
        return cls(model_of(problem), statistic, calibration, tuple((m.T / count).T for m in marks))

    @property
    def free(self) -> bool:
        return isinstance(self.model.family, Free)

    @property
    def counts(self) -> tuple[Array, ...]:
        """The calibration counts of each table."""
        return () if self.calibration is None else self.calibration.counts

    @property
    def entries(self) -> int:
        """About how many numbers one step builds, for one run."""
        family, (n, n_states) = self.model.family, self.model.log_prior.shape
        entries = n_entries(self) // n
        if isinstance(family, Wide):
            entries += n_states * family.features.shape[0]
        elif self.free and n_states <= DENSE_STATES:
            entries += n_states**2
        return entries + (self.calibration.recipe.entries if self.calibration else 0)

    def rows(self, tables: tuple[Array, ...]) -> Rows:
        if self.calibration is None:
            return self.statistic.rows
        return Dense(self.calibration.rows(tables))

    def deviance(self, signals: Array, tables: tuple[Array, ...]) -> Array:
        total = 2 * self.statistic.size * self.statistic.misfit.value(signals)
        return total if self.calibration is None else total + self.calibration.deviance(tables)

    def derivatives(self, tables: tuple[Array, ...], p: Array) -> list[Derivative]:
        return [] if self.calibration is None else self.calibration.derivatives(tables, p)


class Chunk(NamedTuple):
    """The problems at these `rows` of a fit's flattened batch."""

    fit: Fit
    rows: Array
    problem: Problem
    likelihood: Likelihood


def each_chunk(
    fit: Fit, calibration: bool, function: Callable[[Chunk], T], n_targets: int = 1
) -> T:
    """Call `function` on each chunk of a fit's batch, and join what it returns."""
    seen = fit.inputs.seen
    if fit.method in ("dmaxent", "mlmaxent", "latent_maxent") or not seen:
        raise ValueError(
            f"this fit by {fit.method} has no test of fit, standard errors or intervals: they come "
            "from the likelihood of a sample. Use solve, or maxent with counts="
        )
    if not isinstance(calibration, bool | np.bool_):
        raise ValueError(f"calibration must be True or False, not {calibration!r}")
    if not fit.solution.p.size:
        raise ValueError("the batch is empty, so there is nothing to infer")
    noisy = [one.channel.calibrated for one in seen if one.counts is None]
    recipe = None
    if calibration and any(one.channel.calibrated for one in seen):
        exact = [one for one in seen if one.counts is None and one.channel.calibrated]
        counted = [one for one in seen if one.counts is not None]
        recipe = Recipe.of(tuple(one.channel for one in counted + exact))
        recipe.check_size(n_targets)

    def run(problem: Problem, rows: Array) -> T:
        tables = None
        if recipe:
            tables = Calibration.of(recipe, fit.inputs.shape, rows)
            problem = all_counted(problem, noisy, tables)
        return function(Chunk(fit, rows, problem, Likelihood.of(problem, tables)))

    return fit.inputs.map(run, np.arange(len(fit.solution.p)))


def all_counted(problem: Problem, noisy: list[bool], calibration: Calibration) -> Problem:
    """Turn the `noisy` exact sources into very large samples, and write every channel out."""
    size = AS_EXACT * np.sum([counts.sum(axis=(1, 2)) for counts in calibration.counts], axis=0)
    exact, sampled = [], list(problem.sampled)
    for source, calibrated in zip(problem.exact, noisy, strict=True):
        if calibrated:
            sampled.append(source._replace(values=source.values * size[:, None]))
        else:
            exact.append(source)
    dense = [
        s._replace(channel=expand(s.channel).reshape(len(size), *s.channel.shape[-2:]))
        for s in sampled
    ]
    return problem._replace(exact=tuple(exact), sampled=tuple(dense))
