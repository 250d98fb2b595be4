"""How a softmax regression is fitted: which iteration runs, and how its end is checked."""

from typing import NamedTuple

import numpy as np

from umaxent.conditional import newton
from umaxent.conditional.likelihood import NO_GAIN, Point
from umaxent.conditional.search import search
from umaxent.conditional.softmax import MAX_HESSIAN, Softmax
from umaxent.core.batch import Array
from umaxent.core.quasi_newton import Preconditioner, minimise

# Up to this many multiplications for a Hessian, a Newton step costs little more than any other.
CHEAP = 1e6
# Up to this many for a gradient, full precision costs about a millisecond, and is always taken.
SMALL = 5e5
# The preconditioner is rebuilt at these steps, and then at every tenth.
REFRESH = (0, 2, 5)
# Remembering more steps than this saves no time, and on sparse data outweighs the input.
MEMORY = 6
# About as many steps as cost the same as whitening, where it is not done at once.
PATIENCE = 100
# A mean probability below this is a class whose intercept is on its way to −∞.
VANISHED = 1e-7
# Within this many nats a finite optimum has settled to 0.05 of a standard error, while the
# probabilities that an infinite one sends to 0 are still about this large.
NEARLY = 1e-3


class Result(NamedTuple):
    """`direction` is that in which θ is unbounded or undetermined, if `status` says it is."""

    point: Point
    status: str
    direction: Array


class Regression:
    """One fit: by Newton's method if that is cheap, and otherwise by L-BFGS."""

    def __init__(self, model: Softmax, tolerance: float, max_steps: int) -> None:
        self.model, self.max_steps = model, max_steps
        self.tolerance = tolerance if model.X.size * len(model.contrasts) > SMALL else 0.0

    @property
    def exact(self) -> bool:
        """Whether a Hessian may be formed."""
        return self.model.whitened and self.model.size <= MAX_HESSIAN

    @property
    def cheap(self) -> bool:
        return self.exact and len(self.model.labels.share) * (self.model.size + 10) ** 2 <= CHEAP

    def descend(
        self, theta: Array, nats: float | None = None, steps: float = np.inf
    ) -> tuple[Point, bool]:
        """Descend to the fit's tolerance, or until there are fewer than `nats` to gain."""
        if self.cheap:
            return newton.descend(self.model, theta)

        def refresh(step: int, point: Point) -> Preconditioner | None:
            return self.model.preconditioner(point) if step in REFRESH or step % 10 == 0 else None

        return minimise(
            self.model.evaluate,
            theta,
            refresh,
            tolerance=self.model.labels.fall(nats or NO_GAIN),
            relative=0.0 if nats else self.tolerance,
            max_iterations=int(min(steps, self.max_steps)),
            memory=MEMORY,
        )

    def run(self, rng: np.random.Generator) -> Result:
        model, labels = self.model, self.model.labels
        start = np.zeros(model.size)
        if model.can_whiten and not model.whitened:
            # Whitening is dear here, so it waits for slow progress to show that it is needed.
            point, converged = self.descend(start, None if model.penalised else NEARLY, PATIENCE)
            if not converged:
                model.whiten()
            start = point.theta if converged else np.zeros(model.size)
        if labels.noisy:
            start = search(model, self.descend, rng)[0][0]
        if not model.penalised and not self.exact:
            return self.watch(start)
        point, converged = self.descend(start)
        if model.penalised:
            if self.exact and (model.wild or not converged):
                point, converged = newton.descend(model, point.theta)
            status = "vanished" if (point.p @ labels.share).min() < VANISHED else "ok"
            return Result(point, status if converged else "not converged", point.theta)
        if self.all_right(point):
            return Result(point, "separated", point.theta)
        if not self.cheap:
            some = slice(None, None, max(1, len(labels.share) // (5 * model.size + 1000)))
            if not model.wild and newton.examine(model, point, converged, some)[0] == "ok":
                return Result(point, "ok", point.theta)
            point, converged = newton.descend(model, point.theta)
        return Result(point, *newton.examine(model, point, converged))

    def watch(self, start: Array) -> Result:
        """With no Hessian, judge separation by whether probabilities keep falling to the end."""
        near = self.descend(start, NEARLY)[0]
        point, converged = self.descend(near.theta, NO_GAIN)
        falling = (point.p < np.minimum(near.p / 20, NEARLY)) & (near.p > newton.FLAT)
        if falling.any() or self.all_right(point):
            return Result(point, "separated", point.theta - near.theta * falling.any())
        return Result(point, "ok" if converged else "not converged", point.theta)

    def all_right(self, point: Point) -> bool:
        """Say whether the loss is so small that every row must be classified rightly."""
        labels = self.model.labels
        return not labels.noisy and point.value < np.log(2) * labels.share.min()
