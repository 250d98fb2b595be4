"""A checked problem as the engine takes it, and the solution that it gives back."""

from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.rows import Rows, expand, stack_rows
from umaxent.core.terms import Term


class Source(NamedTuple):
    """One channel, and the probabilities or counts seen through it."""

    channel: Any  # (n, n_signals, n_states), or an operator if n is 1
    values: Array  # (n, n_signals)
    efficiency: Array | None  # (n, n_states): the column sums, if events can be lost

    def signals(self, p: Array) -> Array:
        """Return P(y), given detection."""
        dense = isinstance(self.channel, np.ndarray)
        q = np.matvec(self.channel, p) if dense else (self.channel @ p.T).T
        if self.efficiency is None:
            return q
        return q / np.maximum(q.sum(axis=-1, keepdims=True), np.finfo(float).tiny)

    def written_out(self) -> "Source":
        """Return the same with an array in place of any operator."""
        if isinstance(self.channel, np.ndarray):
            return self
        return self._replace(channel=expand(self.channel)[None])

    def constraint(self, probs: Array) -> Any:
        """Return the rows for which rows @ p = 0 says that the signals are `probs`."""
        if isinstance(self.channel, np.ndarray):
            detected = 1.0 if self.efficiency is None else self.efficiency[:, None]
            return self.channel - probs[..., None] * detected
        from scipy.sparse.linalg import aslinearoperator as operator

        detected = (
            np.ones((1, self.channel.shape[1])) if self.efficiency is None else self.efficiency
        )
        return operator(self.channel) - operator(probs.T) @ operator(detected)


class Problem(NamedTuple):
    """A batch of n problems of one shape."""

    exact: tuple[Source, ...]
    sampled: tuple[Source, ...]
    features: Any  # (n, n_features, n_states), a sparse matrix if n is 1, or None
    prior: Array  # (n, n_states), normalised
    tolerance: float  # how closely exact signals must be met
    leash: Term | None = None  # a further constraint on p, which need not be convex

    @property
    def log_prior(self) -> Array:
        return log(self.prior)

    @property
    def dense(self) -> bool:
        """Whether every channel is an array."""
        return all(isinstance(source.channel, np.ndarray) for source in self.exact + self.sampled)

    def constraints(self) -> Rows:
        """Return the rows for which rows @ p = 0 says that all the exact signals are met."""
        return stack_rows([source.constraint(source.values) for source in self.exact])

    def tilt_of(self, p: Array) -> Array:
        """Return log(p / prior), kept finite."""
        return np.log(np.maximum(p, np.finfo(float).tiny) / np.where(self.prior > 0, self.prior, 1))

    def residual(self, p: Array) -> Array:
        """Return the largest error in an exactly known signal probability."""
        worst = np.zeros(len(p))
        for source in self.exact:
            worst = np.maximum(
                worst, np.abs(source.signals(p) - source.values).max(axis=-1, initial=0)
            )
        return worst


class Solution(NamedTuple):
    """What the engine found for each problem of a batch."""

    p: Array
    tilt: Array  # log(p / prior); finite, even where p is a limit
    residual: Array  # the largest violation of a constraint
    feasible: Array
    converged: Array
    optimal: Array  # proved to be the global optimum
    boundary: Array  # p is a limit at infinite weights
    tied: Array  # an alternative is as good as p
    alternatives: Array  # of objects: an array of shape (n_found, n_states) for each problem
    penalty: Array  # the weight of the entropy against the log-likelihood

    @classmethod
    def of(cls, p: Array, tilt: Array, *, optimal: Array | bool) -> "Solution":
        """Return a plain success, for the caller to amend."""
        n = len(p)
        alternatives = np.empty(n, dtype=object)
        alternatives.fill(np.empty((0, p.shape[-1])))
        residual, penalty = np.zeros((2, n))
        feasible, converged = np.ones((2, n), dtype=bool)
        boundary, tied, proved = np.zeros((3, n), dtype=bool)
        proved |= optimal
        return cls(
            p, tilt, residual, feasible, converged, proved, boundary, tied, alternatives, penalty
        )

    @property
    def ok(self) -> Array:
        return self.feasible & self.converged

    def measured(self, problem: Problem) -> "Solution":
        """Measure the exact constraints at p."""
        residual = problem.residual(self.p)
        return self.judged(residual, residual <= problem.tolerance)

    def judged(self, residual: Array, feasible: Array) -> "Solution":
        return self._replace(residual=residual, feasible=feasible, optimal=self.optimal & feasible)


def log(x: Array) -> Array:
    """The logarithm, with log 0 = −∞ and no warning."""
    return np.log(x, out=np.full(x.shape, -np.inf), where=x > 0)
