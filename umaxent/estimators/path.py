"""The proximal path from the prior toward the likelihood's maximum. Each stage maximises

    loglik − w · KL(p ‖ the last stage's p)

with w such that the values of 1 / w so far add up to 1 / c. The penalty c falls from stage to
stage. Directions that the signals measure well are fitted early and are then no longer shrunk,
while those that the channel blurs stay near the prior. So to stop early is to regularise, as in
iterative unfolding.

The effective number of parameters γ = Σ counts · ∂ log q / ∂ counts is a trace. It is found by
carrying patterns of noise in the counts, the probes, through every stage (Hutchinson's estimator).
They also give the variance of the tilt.

z is the score statistic, in standard deviations, for multiplying the path's tilt by a factor
above 1. Noise that has been only partly fitted raises that score, the more so the larger the
problem. The probes estimate this bias, and it is subtracted.
"""

from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.descent import MAX_ENTRIES
from umaxent.core.likelihood import Statistic
from umaxent.core.linear import TINY
from umaxent.core.optimiser import HELD, PACE, Point, Problem, State
from umaxent.core.terms import Bound
from umaxent.estimators.likelihood import penalised

# γ is exact with a probe for each signal. There are at most so many probes, with so many entries
# in all: the larger the problem, the smaller the relative error of one probe.
PROBES, PROBE_ENTRIES = 64, 2**15
# A stage divides c by the first: with longer steps, an ill-conditioned channel's noise is fitted.
# Where no estimate will be taken it may be the second, or its square once the path levels off.
SHORT, LONG = 2**0.5, 4.0


class Stage(NamedTuple):
    """Where each problem of a batch has got to."""

    problem: Problem  # of this stage; its last term is the likelihood
    point: Point
    size: Array  # N
    signs: Array  # (n, n_probes, n_rows): ±1 on each probe's own signals, and 0 elsewhere
    response: Array  # (n, n_probes, n_unknowns): what each probe has done to log p
    tilt: Array  # log(x / the x at which the path began)
    penalty: Array  # c
    deviance: Array
    freedom: Array  # γ
    z: Array
    variance: Array  # of the tilt, under p
    power: Array  # d log variance / d log(1 / c); 1.5 until there are two stages
    converged: Array

    @classmethod
    def first(cls, problem: Problem, statistic: Statistic, seed: int) -> "Stage":
        """Begin at the problem's prior, which must meet its constraints."""
        statistic = statistic.with_events(np.exp(problem.log_prior))
        size, zero = statistic.size, np.zeros(len(statistic.size))
        # Along the way, constraints need only be met to well within the noise of the counts.
        near = 1 / np.sqrt(size)
        terms = tuple(
            t._replace(
                tolerance=near if isinstance(t, Bound) else np.maximum(t.tolerance, near[:, None])
            )
            for t in problem.terms
        )
        problem = problem._replace(family=problem.family.without_barrier(), terms=terms)
        problem = penalised(problem, statistic, 1)
        # In nats. It is also the barrier's weight, which alone curves a table's empty cells.
        accuracy = 1e-2 if problem.n_cells else 1e-6
        problem = problem._replace(absolute=accuracy / size + problem.absolute, careful=True)
        point = problem.start(np.zeros_like(problem.log_prior), np.sqrt(HELD), problem.absolute / 3)
        signs = probes(problem.terms[-1], point, seed)
        response = np.zeros((*signs.shape[:2], point.x.shape[-1]))
        far = zero + np.inf
        reached = point.tilt, far, far, zero, far, zero, zero
        return cls(problem, point, size, signs, response, *reached, zero == 0)

    @property
    def likelihood(self) -> Any:
        return self.problem.terms[-1].function

    def next(self, penalty: Array) -> "Stage":
        """Take the step to this penalty."""
        size, weight = self.size, 1 / (1 / penalty - 1 / self.penalty)
        problem = moved(self.problem, self.point.tilt)._replace(entropy=weight / size)
        point, converged = step(problem, self.point.x, self.point.signals, self.point.state)
        family, function, tilt = problem.family, self.likelihood, self.tilt + point.tilt
        x, q, none = point.x, point.signals[-1], 0 * size
        bend, _, (*constraints, (rows, _)) = problem.expand(point)
        gradient = function.gradient(q)
        information = function.curvature(q, gradient)

        # Each count moves by its standard deviation, and γ is how far the fitted signals follow.
        deviation = function.shifted(q) / np.sqrt(np.abs(function.share) * size[:, None] + TINY)
        noise = self.signs * deviation[:, None]
        force = rows.transpose(information.times(noise))
        force += problem.entropy[:, None, None] * self.response * of_p(problem)
        response = family.solve(x, bend, [*constraints, (rows, information)], force, none)
        followed = rows.apply(response * x[:, None])
        pull = size[:, None, None] * information.times(followed)
        freedom = np.vecdot(pull, noise).sum(axis=-1)

        change = family.centre(tilt, x)
        if problem.n_cells or constraints:
            # Stretch only as the constraints allow, and let the tables take up what they can.
            slight = [*constraints, (rows, information.scaled(np.full((len(x), 1), 1 / HELD)))]
            bend, force = np.where(of_p(problem), 1, bend / HELD), (tilt * of_p(problem))[:, None]
            change = family.solve(x, bend, slight, force, none)[:, 0]
        shift = rows.apply(x * change)
        score = -size * np.vecdot(gradient, shift) - np.vecdot(pull, noise - followed).sum(axis=-1)
        z = score / np.sqrt(size * function.information(q, shift) + TINY)
        variance = np.matvec(response**2, x * of_p(problem)).sum(axis=-1) + TINY
        # Over a step shorter than SHORT, the last power stands for the rest.
        width = np.log(self.penalty / penalty)
        excess = np.log(variance / self.variance) - self.power * width
        power = np.where(
            width < np.inf, self.power + excess / np.maximum(width, np.log(SHORT)), 1.5
        )
        reached = tilt, penalty, 2 * size * function.value(q), freedom, z, variance, power
        return Stage(problem, point, size, self.signs, response, *reached, converged)


def moved(problem: Problem, tilt: Array) -> Problem:
    """Return the problem whose prior is the member with this tilt."""
    return problem._replace(log_prior=problem.log_prior + tilt)


def step(problem: Problem, x: Array, signals: Any, state: State) -> tuple[Point, Array]:
    """Take a proximal step from the prior x, with the multipliers of an earlier `state`."""
    state = state._replace(penalty=np.full(len(x), np.sqrt(HELD)))
    start = problem.point(x, np.zeros(x.shape), np.zeros(len(x)), signals, state)
    # It ends with a short Newton step, which is nearly always its first.
    return problem.solve(start, shortest=np.sqrt(PACE))


def of_p(problem: Problem) -> Array:
    """Mark the unknowns that are not cells of tables."""
    size = problem.log_prior.shape[-1]
    return np.arange(size) < size - problem.n_cells


def probes(term: Any, point: Point, seed: int) -> Array:
    """Assign each signal to one probe, with a random sign.

    They are taken in an order that the data fix, so that γ does not depend on the user's order.
    """
    rows, share = term.rows.at(point.x), term.function.share
    n_rows, size = share.shape[-1], point.x.shape[-1]
    exact = n_rows <= min(PROBES, 2 * MAX_ENTRIES // size)
    count = n_rows if exact else int(np.clip(PROBE_ENTRIES // max(n_rows, size), 1, PROBES))
    ratio = np.fmin(share / point.signals[-1], 1 / np.sqrt(TINY))
    key = np.where(share > 0, share * rows.apply(rows.transpose(ratio) * point.x), np.inf)
    rank = key.astype(np.float32).argsort(axis=-1, kind="stable").argsort(axis=-1)
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], n_rows)[rank]
    return (rank[:, None] % count == np.arange(count)[:, None]) * (signs * (share > 0))[:, None]
