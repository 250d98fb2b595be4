"""How a softmax regression is fitted: which iteration runs, and how its end is checked."""

from typing import Any, NamedTuple

import numpy as np

from umaxent.conditional import newton
from umaxent.conditional.likelihood import ALL, NO_GAIN, Point
from umaxent.conditional.preconditioner import preconditioner
from umaxent.conditional.search import search
from umaxent.conditional.softmax import MAX_HESSIAN, Softmax
from umaxent.core.batch import Array
from umaxent.core.linear import SINGULAR
from umaxent.core.quasi_newton import Preconditioner, minimise

# Up to this many multiplications for a Hessian, a Newton step costs little more than any other.
CHEAP = 1e6
# Up to this many for a gradient, L-BFGS reaches full precision in a millisecond, and always does.
SMALL = 5e5
# The preconditioner is rebuilt after this many steps.
REFRESH = 5
# Remembering more steps than this saves no time, and on sparse data outweighs the input.
MEMORY = 6
# About as many steps as cost the same as whitening, where it is not done at once.
STEPS_BEFORE_WHITENING = 100
# A mean probability below this is a class whose intercept is on its way to −∞.
VANISHED = 1e-7
# Within this many nats a finite optimum has settled to 0.05 of a standard error, while the
# probabilities that an infinite one sends to 0 are still about this large.
LOOSE_TOLERANCE = 1e-3


class Result(NamedTuple):
    """`direction` is that in which θ is unbounded or undetermined, if `status` says it is."""

    point: Point
    status: str
    direction: Array


class Regression:
    """One fit: by Newton's method if that is cheap, and otherwise by L-BFGS."""

    def __init__(self, model: Softmax, tolerance: float, max_steps: int) -> None:
        self.model, self.max_steps = model, max_steps
        self.tolerance = tolerance

    @property
    def has_hessian(self) -> bool:
        """Whether a Hessian may be formed."""
        return self.model.whitened and self.model.size <= MAX_HESSIAN

    @property
    def cheap(self) -> bool:
        return (
            self.has_hessian and len(self.model.labels.share) * (self.model.size + 10) ** 2 <= CHEAP
        )

    def descend(
        self, theta: Array, nats: float | None = None, steps: float = np.inf
    ) -> tuple[Point, bool]:
        """Descend to the fit's tolerance, or until there are fewer than `nats` to gain."""
        if self.cheap:
            exact = self.model.outliers or not self.model.penalised
            return newton.descend(self.model, theta, relative=0 if exact else self.tolerance)

        def refresh(step: int, point: Point) -> Preconditioner | None:
            return None if step % REFRESH else preconditioner(self.model, point)

        small = self.model.X.size * len(self.model.contrasts) <= SMALL
        return minimise(
            self.model.evaluate,
            theta,
            refresh,
            tolerance=self.model.labels.mean_loss(nats or NO_GAIN),
            relative=0.0 if nats or small else self.tolerance,
            max_iterations=int(min(steps, self.max_steps)),
            memory=MEMORY,
        )

    def run(self, seed: Any) -> Result:
        model, labels = self.model, self.model.labels
        start = model.start()
        if model.can_whiten and not model.whitened:
            # Whitening is costly here, so it waits for slow progress to show that it is needed.
            point, converged = self.descend(
                start, None if model.penalised else LOOSE_TOLERANCE, STEPS_BEFORE_WHITENING
            )
            if not converged:
                model.whiten()
            start = point.theta if converged else model.start()
        if labels.noisy:
            start = search(model, self.descend, seed)[0][0]
        if model.collinear and not model.whitened:
            return Result(self.descend(start)[0], "not converged", start)
        if not model.penalised and not self.has_hessian:
            return self.without_hessian(start)
        point, converged = self.descend(start)
        if model.penalised:
            # An outlier's curvature changes faster than L-BFGS can follow.
            if self.has_hessian and (model.outliers or not converged):
                point, converged = newton.descend(model, point.theta)
            status = "vanished" if (point.p @ labels.share).min() < VANISHED else "ok"
            return Result(point, status if converged else "not converged", point.theta)
        if self.separates_all(point):
            return Result(point, "separated", point.theta)
        if not self.cheap:
            some = slice(None, None, max(1, len(labels.share) // (5 * model.size + 1000)))
            if not model.outliers and self.checked(point, converged, some).status == "ok":
                return Result(point, "ok", point.theta)
            point, converged = newton.descend(model, point.theta)
        return self.checked(point, converged)

    def checked(self, point: Point, converged: bool, rows: slice = ALL) -> Result:
        """Judge a point by its Hessian. With only some `rows`, only "ok" holds for all of them."""
        axes = newton.Axes.of(self.model, point, *self.model.hessians(point, rows), rows)
        growing = axes.endless @ (point.theta @ axes.endless)
        return Result(point, axes.status(converged), growing if growing.any() else axes.flat.sum(1))

    def without_hessian(self, start: Array) -> Result:
        """With no Hessian, judge separation by whether probabilities keep falling to the end."""
        near = self.descend(start, LOOSE_TOLERANCE)[0]
        point, converged = self.descend(near.theta, NO_GAIN)
        falling = (point.p < np.minimum(near.p / 20, LOOSE_TOLERANCE)) & (near.p > SINGULAR)
        if falling.any() or self.separates_all(point):
            return Result(point, "separated", point.theta - near.theta * falling.any())
        return Result(point, "ok" if converged else "not converged", point.theta)

    def separates_all(self, point: Point) -> bool:
        """Say whether the loss is so small that every row must be classified rightly."""
        labels = self.model.labels
        return not labels.noisy and point.value < np.log(2) * labels.share.min()
