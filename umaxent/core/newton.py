"""The damped Newton iteration, run on a batch of problems at once.

The iteration knows nothing of entropy. An objective proposes steps, and this module accepts or
refuses them, adjusts the damping, and drops each problem from the batch when it has finished.
"""

from itertools import count
from typing import Any, Protocol, TypeVar

import numpy as np

from umaxent.core.batch import Array, join, put, take
from umaxent.core.linear import ROUNDING
from umaxent.core.progress import tick

P = TypeVar("P", bound=Any)

# Newton's error is about the square of its last step, so this leaves an error near 1e-12.
CONVERGED = 1e-6
# A step this short may raise a large penalty term through curvature alone (the Maratos effect).
# It is accepted all the same if the steps are shrinking as fast as Newton's should.
TRUSTED = 0.1
# Damping shrinks by the first factor after an accepted step, and grows by the second otherwise.
EASE, BRAKE = 0.2, 4.0
# An accepted step with less damping than this ends the damping.
LEAST_DAMPING = 0.25


class Objective(Protocol[P]):
    """A batch (see `umaxent.core.batch`) of functions to minimise.

    A point is a batch too. It has a field `value`, and holds whatever else the objective wants.
    If the value is a difference of larger numbers, a field `magnitude` gives their size.
    If it has a method `taught_by(trial)`, that may keep something of a trial that was refused.
    """

    def propose(self, point: P, damping: Array) -> tuple[P, Array]:
        """Return the point one damped Newton step away, and the length of that step.

        Damping is relative: 0 is Newton's step and 1 about halves it. A length of 1 is a large
        change, such as a factor of e in a typical probability.
        """

    def tighten(self, point: P, length: Array) -> tuple[P, Array]:
        """Raise any penalty parameter after a step of this length; say where it was final."""


def minimise(
    objective: Objective[P], point: P, *, max_steps: Array | int = 100, shortest: float = CONVERGED
) -> tuple[P, Array]:
    """Descend from `point`. Return the points reached, and which of them had converged.

    To stop early, give the `shortest` step that is worth following with another.
    """
    size = len(point.value)
    active, damping, previous = np.arange(size), np.zeros(size), np.full(size, np.inf)
    ends: list[tuple[Array, P, Array]] = []
    budget = np.full(size, max_steps)
    soonest, damped = budget.min(initial=1 << 30), False
    # A wild trial may overflow. Its value is then not finite, and it is refused.
    with np.errstate(all="ignore"):
        for step in count(1):
            tick()
            trial, length = objective.propose(point, damping)
            rise = trial.value - point.value
            if not damped and (rise < 0).all():
                still, previous = length < shortest, length
            else:
                noise = ROUNDING * np.abs(getattr(point, "magnitude", point.value))
                still = length < CONVERGED
                trusted = (length < np.minimum(0.5 * previous, TRUSTED)) & (rise < np.inf)
                accepted = (rise <= noise) | trusted | still
                if len(refused := (~accepted).nonzero()[0]):
                    if hasattr(point, "taught_by"):
                        point = point.taught_by(trial)
                    put(trial, refused, take(point, refused))
                # A damped step can be short far from an optimum, so it shows no convergence. To
                # raise a penalty parameter after it would force all later steps to be tiny.
                still = (still | (accepted & (length < shortest))) & (damping == 0)
                eased = (damping >= LEAST_DAMPING) * damping * EASE
                damping = np.where(accepted, eased, damping * BRAKE + 1)
                previous, damped = np.where(accepted, length, previous), bool(damping.any())
                length = np.where(damping == 0, length, np.inf)
            point, final = objective.tighten(trial, length)
            done = final & still
            if step < soonest and not done.any() and size:
                continue
            over = done | (step >= budget)
            if over.all():
                break
            if over.any():
                ends.append(take((active, point, done), over.nonzero()[0]))
                objective, point, active, damping, previous, budget = take(
                    (objective, point, active, damping, previous, budget), (~over).nonzero()[0]
                )
    if not ends:
        return point, done
    order, point, done = join([*ends, (active, point, done)])
    return take((point, done), order.argsort())
