"""Profile-likelihood intervals for linear functions of p."""

from statistics import NormalDist
from typing import Any

import numpy as np

from umaxent.core.batch import Array, put, take
from umaxent.core.newton import minimise
from umaxent.core.problem import Problem, log
from umaxent.fit import Fit
from umaxent.inference.likelihood import Likelihood, each_chunk
from umaxent.inference.profile import Profile
from umaxent.inference.summit import *

S = dict(gap=0.3, acc=1e-4)
LOG = []


def interval(fit: Fit, level: float, of: Any, calibration: bool) -> Array:
    cutoff = NormalDist().inv_cdf((1 + level) / 2) ** 2
    n_states = fit.solution.p.shape[-1]
    targets = (
        np.eye(n_states)
        if of is None
        else np.atleast_2d(of := np.asarray(fit.inputs.by_state("of", of), float))
    )

    def run(problem: Problem, likelihood: Likelihood, rows: Array) -> Array:
        solution = take(fit.solution, rows)
        n, m = len(rows), len(targets)
        peaks = summits(problem, likelihood, solution, fit.seed)
        top = take(peaks, best_of(peaks.owner, peaks.deviance))
        both = np.concatenate([-targets, targets])
        support = (problem.prior > 0)[:, None]
        low = np.where(support, both, np.inf).min(axis=-1)
        span = np.where(support, both, -np.inf).max(axis=-1) - low
        unit = (both - low[..., None]) * support / np.where(span > 0, span, 1)[..., None]
        owner = np.repeat(np.arange(n), 2 * m)
        unit = unit.reshape(-1, n_states)
        part, start = take((likelihood, top), owner)
        p = np.exp(start.log_p)
        base = np.vecdot(unit, p)
        size = part.statistic.size
        accuracy = np.stack(
            [np.full(len(owner), S["acc"]), 1e-5 / size if problem.sampled else 1e-6 / size], axis=1
        )
        objective = Profile(part, unit, start.deviance, cutoff, base, accuracy)
        sd = np.sqrt((np.vecdot(unit**2, p) - base**2 + 1 / size) * cutoff / size)
        log_p = start.log_p
        if likelihood.model.basis is None:
            even = support[owner, 0] / support[owner, 0].sum(-1, keepdims=True)
            mix = np.minimum(size[:, None] ** -0.5, 0.3)
            log_p = log(p * (1 - mix) + mix * even)
        tables = tuple(smoothed(c, 0.25) for c in part.counts)
        point, ok = minimise(
            objective,
            objective.start(log_p, tables, sd / (2 * cutoff), S["gap"] * sd),
            max_steps=MAX_STEPS,
        )
        LOG[:] = [(ok, point)]
        height = np.minimum(point.height + point.pace.barrier * n_states, 1)
        ends = low + span * height.reshape(n, -1)
        ends = np.maximum(ends, solution.p @ both.T)
        return np.stack([-ends[:, :m], ends[:, m:]], axis=-1)

    ends = each_chunk(fit, calibration, run)
    return fit.inputs.shaped(ends[:, 0] if np.ndim(of) == 1 else ends)
