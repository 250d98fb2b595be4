"""Two ways round a landscape on which a plain descent founders."""

import numpy as np

from umaxent.core.batch import Array, take
from umaxent.core.family import LogLinear, Spanned, normalise, shortened
from umaxent.core.free import STUBBORN_STATES, Interior
from umaxent.core.newton import CONVERGED, minimise
from umaxent.core.objective import SOFT, Entropic, Point
from umaxent.core.rows import Identity
from umaxent.core.terms import Deviance, Term

# A leap takes at most LEAPS steps, none longer than STRIDE in any direction. It leaves a direction
# alone while the square of its singular value is below DOUBT times that of the residual.
LEAPS, STRIDE, DOUBT = 20, 0.5, 1e-3


def through_interior(objective: Entropic, max_steps: int) -> Point:
    """Follow the path again from the prior, behind a logarithmic barrier.

    With no features and an ill-conditioned channel, the optimum has many zeros. The entropy lets a
    state drop out abruptly, and steps founder on that; behind a barrier it fades.
    """
    prior = np.exp(objective.log_prior)
    barrier = Term(
        Identity(prior.shape[-1]), Deviance(prior, np.ones_like(prior)), np.ones(len(prior))
    )
    barred = Entropic(Interior(STUBBORN_STATES), objective.log_prior, (*objective.terms, barrier))
    point = minimise(barred, barred.at(np.zeros_like(prior), SOFT), max_steps=max_steps)[0]
    return objective.at(point.tilt, point.stiffness, point.multipliers[:-1])


def leap(objective: Entropic, tilt: Array) -> Point:
    """Take Gauss-Newton steps toward a root, ignoring the entropy and refusing none.

    Where the signals hardly vary in some direction of the family, the residual has long flat
    valleys. Descent crawls along them and the entropy holds it back, but these steps cross them.
    """
    family, (term,) = objective.family, objective.terms
    assert isinstance(family, LogLinear)
    tilt, active = tilt.copy(), np.arange(len(tilt))
    for _ in range(LEAPS):
        rows, basis, log_prior = take((term.rows, family.basis, objective.log_prior), active)
        p, log_total = normalise(log_prior, tilt[active])
        centred, motion = Spanned.of(basis, p)
        # The normal equations would square a condition number that can be 1e9.
        jacobian, residual = rows.apply_each(motion), rows.apply(p)
        axes, sizes, signals = np.linalg.svd(jacobian, full_matrices=False)
        # Levenberg-Marquardt's filter: move along a flat direction only once the rest is solved.
        doubt = DOUBT * np.vecdot(residual, residual)[:, None] + 1e-26
        along = np.matvec(signals, residual) * sizes / (sizes**2 + doubt)
        change = -np.vecmat(np.matvec(axes, np.clip(along, -STRIDE, STRIDE)), centred)
        tilt[active] += shortened(change, log_prior + tilt[active] - log_total)[0]
        if not len(active := active[np.vecdot(p * change, change) > CONVERGED**2]):
            break
    return objective.at(tilt, np.inf)
