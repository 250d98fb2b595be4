"""The errors of a solve that found no answer. Bad input raises a plain ValueError."""

from typing import Any


class SolveError(Exception):
    """Some problem was not solved. `fit` holds every result, the failures marked in `fit.ok`."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class InfeasibleError(SolveError, ValueError):
    """No distribution that meets the constraints was found."""


class ConvergenceError(SolveError, RuntimeError):
    """The iteration ran out of steps."""
