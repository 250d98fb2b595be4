"""Preconditioned L-BFGS, for a single problem that is too large for a Hessian."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
Preconditioner = Callable[[np.ndarray], np.ndarray]

# The customary Wolfe constants: nearly any decrease will do, once the slope has flattened a little.
DECREASE, FLATTENING = 1e-4, 0.9
# Enough trials to shrink a step by 1e-12 at the very least.
MAX_TRIALS = 40
# Values that differ by less than this, relatively, cannot be ordered; slopes still can.
ROUNDING = 1e-14
# A run much longer than this is creeping, and one step's promise is a small part of what is left.
SLOW = 30


class Descent(NamedTuple):
    """Where `minimise` stopped. `converged` is false at the cap, or if no step could be found."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    iterations: int
    converged: bool


def minimise(
    function: Function,
    start: np.ndarray,
    refresh: Callable[[int, np.ndarray], Preconditioner | None] | None = None,
    *,
    tolerance: float = 1e-12,
    relative: float = 0.0,
    max_iterations: int = 1000,
    memory: int = 10,
    callback: Callable[[int, np.ndarray, float], object] | None = None,
) -> Descent:
    """Find a local minimum of a smooth function.

    Parameters
    ----------
    function
        Maps `x` to its value and a new array of the gradient, shaped as `x`. The value may be inf
        or NaN at a bad trial point, and the gradient is then ignored. Its last call is at the `x`
        returned, so a caller may keep what that call computed.
    start
        An array of any shape, at which the value is finite.
    refresh
        Called as `refresh(iteration, x)` before each step; `function` was last called at this `x`.
        It returns a positive semidefinite linear map that stands for the inverse Hessian, or None
        to keep the one in use (at first, the identity).
    tolerance, relative
        Stop when the next step promises a decrease of at most `tolerance + relative * |value|`.
        The promise is only as good as the preconditioner, so ask for less than you can accept.
        For that reason `relative` tightens as a run grows long.
    memory
        How many steps are remembered, at two arrays each.
    callback
        Called as `callback(iteration, x, value)` after each step.

    Examples
    --------
    >>> found = minimise(lambda x: (np.sum(np.exp(x) - 2 * x), np.exp(x) - 2), np.zeros(1))
    >>> found.converged, np.exp(found.x).round(4)
    (True, array([2.]))
    """
    x = np.array(start, dtype=float)
    value, gradient = function(x)
    if not np.isfinite(value):
        return Descent(x, value, gradient, 0, False)
    precondition: Preconditioner = np.copy
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=memory)
    for iteration in range(max_iterations + 1):
        if refresh and (fresh := refresh(iteration, x)):
            precondition = fresh
        direction = _direction(gradient, history, precondition)
        slope = float(np.vdot(gradient, direction))
        if abs(slope) / 2 <= tolerance + relative * abs(value) / (1 + (iteration / SLOW) ** 2):
            return Descent(x, value, gradient, iteration, True)
        if iteration == max_iterations:
            break
        found = _line_search(function, x, value, direction, slope) if slope < 0 else None
        if found is None:
            value, gradient = function(x)
            if not history:
                break
            history.clear()
            continue
        step, change = found[0] - x, found[2] - gradient
        history.append((step, change, float(np.vdot(step, change))))
        if not history[-1][2] > 0:  # Curvature that is not positive would spoil the estimate.
            history.clear()
        x, value, gradient = found
        if callback:
            callback(iteration, x, value)
    return Descent(x, value, gradient, iteration, False)


def _direction(gradient: np.ndarray, history: deque, precondition: Preconditioner) -> np.ndarray:
    """Apply the estimated inverse Hessian to minus the gradient, by the two-loop recursion."""
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(np.vdot(step, direction) / curvature)
        direction -= shares[-1] * change
    direction = precondition(direction)
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / np.vdot(change, precondition(change))
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / curvature) * step
    return direction


def _line_search(
    function: Function, x: np.ndarray, value: float, direction: np.ndarray, slope: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Return a point that meets the weak Wolfe conditions, with its value and gradient."""
    low, high, length = 0.0, np.inf, 1.0
    for trial in range(MAX_TRIALS):
        point = x + length * direction
        new_value, gradient = function(point)
        rise = new_value - value
        new_slope = np.vdot(gradient, direction) if np.isfinite(rise) else np.nan
        level = abs(rise) <= ROUNDING * abs(value) and new_slope <= -FLATTENING * slope
        if np.isfinite(new_slope) and (rise <= DECREASE * length * slope or level):
            if new_slope >= FLATTENING * slope or (trial == MAX_TRIALS - 1 and not level):
                return point, new_value, gradient
            low, length = length, min(4 * length, (length + high) / 2)
        elif low:
            high, length = length, (low + length) / 2
        else:  # Go to the minimum of the parabola through what is known, within reason.
            excess = rise - slope * length
            shrink = -slope * length / (2 * excess) if excess > 0 else 0.0
            high, length = length, length * min(max(shrink, 0.1), 0.5)
    return None
