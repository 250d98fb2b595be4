"""Least KL(p ‖ prior) subject to rows @ p = 0, through its dual: programs 2 and 6.

The dual is min over x of log Σ prior · exp(x @ rows) + ½ Σ ridge · x². It is convex, and has one
variable for each row however many states there are.
"""

from typing import NamedTuple

import numpy as np

from umaxent.core import quasi_newton
from umaxent.core.batch import Array
from umaxent.core.family import normalise, within_reach
from umaxent.core.newton import minimise, solve_linear
from umaxent.core.progress import tick
from umaxent.core.rows import Rows

# Keeps the dual bounded when the constraints can be met only in the limit, or not at all.
# Feasible constraints are then missed by about this much times the weights.
LEAST_RIDGE = 1e-14
# L-BFGS's promised decrease is about the squared relative error of the signals.
LEAST_PROMISE, MAX_ITERATIONS = 1e-20, 2000


class DualPoint(NamedTuple):
    value: Array
    x: Array
    tilt: Array  # log(p / prior)
    p: Array


class Dual(NamedTuple):
    """A batch of objectives, for `umaxent.core.newton.minimise`."""

    rows: Array
    log_prior: Array
    ridge: Array

    def at(self, x: Array, tilt: Array, log_total: Array | float = 0.0) -> DualPoint:
        p, change = normalise(self.log_prior, tilt)
        value = log_total + change[:, 0] + 0.5 * np.vecdot(self.ridge * x, x)
        return DualPoint(value, x, tilt - change, p)

    def propose(self, point: DualPoint, damping: Array) -> tuple[DualPoint, Array]:
        p, pull = point.p, self.ridge * point.x
        mean = np.matvec(self.rows, p)
        spread = self.rows - mean[..., None]
        spread *= np.sqrt(p)[:, None]
        hessian = spread @ spread.mT
        np.einsum("nii->ni", hessian)[...] += self.ridge
        step = solve_linear(hessian, mean + pull) / (-1 - damping[:, None])
        shift = np.vecdot(step, mean)
        change = np.vecmat(step, self.rows) - shift[:, None]
        fraction = within_reach(change, self.log_prior + point.tilt)
        log_total = point.value - 0.5 * np.vecdot(pull, point.x) + fraction[:, 0] * shift
        trial = self.at(point.x + fraction * step, point.tilt + fraction * change, log_total)
        return trial, np.sqrt(np.vecdot(np.matvec(hessian, step), step))

    def tighten(self, point: DualPoint, length: Array) -> tuple[DualPoint, Array]:
        return point, np.True_  # type: ignore[return-value]


def solve_dual(
    rows: Array, log_prior: Array, ridge: Array | float = 0.0
) -> tuple[DualPoint, Array]:
    """Solve for `rows` of shape (n, m, n_states), whose entries should be about 1 in size."""
    x = np.zeros(rows.shape[:2])
    dual = Dual(rows, log_prior, x + ridge + LEAST_RIDGE)
    return minimise(dual, dual.at(x, np.zeros(log_prior.shape)))


def solve_large_dual(
    rows: Rows, scale: Array | float, log_prior: Array
) -> tuple[Array, Array, Array]:
    """Solve one problem by L-BFGS, with `scale` as the inverse Hessian's diagonal.

    Return p, its tilt, and whether the dual has proved that no solution exists.
    """
    # No distribution is further from the prior than a point mass on its least likely state.
    floor = log_prior[log_prior > -np.inf].min() - 1

    def function(x: Array) -> tuple[float, Array]:
        tick()
        p, log_total = normalise(log_prior, rows.transpose(x))
        value = log_total.item()
        return max(value, floor), rows.apply(p) * (value > floor)

    found = quasi_newton.minimise(
        function,
        np.zeros_like(rows.apply(np.exp(log_prior))),
        lambda step, x: lambda gradient: scale * gradient,
        tolerance=LEAST_PROMISE,
        max_iterations=MAX_ITERATIONS,
    )
    tilt = rows.transpose(found.x)
    p, log_total = normalise(log_prior, tilt)
    return p, tilt - log_total, np.array([found.value <= floor])
