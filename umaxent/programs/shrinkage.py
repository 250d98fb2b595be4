"""How far the default estimate from counts shrinks toward the prior.

It maximises loglik − c · KL(p ‖ prior). Let γ(c) be the effective number of parameters. Two rules
each propose a c of at least 2, and the smaller is used:

A. the largest c whose deviance exceeds that at c = 2 by no more than γ(2) − 3; but if γ(2) > 3, no
   less than Akaike's choice, which minimises deviance + 2 γ;
B. the c that minimises deviance + 6 γ.

Alone, A over-shrinks sparse distributions, and B those behind a weak channel. Both are cautious,
for fear of an ill-conditioned channel. With no such risk, c is no more than Akaike's choice.
"""

import numpy as np

from umaxent.core.batch import Array

# Close to the Bayes estimate when log p varies by about 1 between states.
LEAST_PENALTY = 2.0
# Rule A spares this many parameters, as the James-Stein estimator spares two.
SPARED = 3.0
# The price of a parameter: Akaike's, and rule B's, since p is harder to estimate than its signals.
AKAIKE, PRICE = 2.0, 6.0
# A path is steep if the variance grows by more than STEEP after this part of γ has been fitted.
# Where all directions are measured equally well, it grows by about 12.
EARLY, STEEP = 0.6, 16.0
# Stopping early is worth its bias if the variance would go on to grow by more than this.
BLOW_UP = 12.0
# Successive candidates for c differ by this factor.
RATIO = 2**0.5


def choose(deviance: Array, freedom: Array, price: float = AKAIKE) -> Array:
    """Apply the two rules to candidates, in order of rising c along the last axis.

    `price` takes the place of Akaike's in rule A, on a steep path.
    """
    allowed = deviance[:, :1] + np.maximum(freedom[:, :1] - SPARED, 0)
    rule_a = np.logical_and.accumulate(deviance <= allowed, axis=-1).sum(axis=-1) - 1
    akaike, wary, rule_b = (np.argmin(deviance + x * freedom, -1) for x in (AKAIKE, price, PRICE))
    floor = np.where(steep(freedom), wary, akaike) * (freedom[:, 0] > SPARED)
    chosen = np.minimum(np.maximum(rule_a, floor), rule_b)
    return np.where(ill_conditioned(freedom, chosen), chosen, np.minimum(chosen, akaike))


def ill_conditioned(freedom: Array, chosen: Array) -> Array:
    """Say where it is a risk to go on from the `chosen` candidate to the least c."""
    return steep(freedom) & grows(freedom, chosen, BLOW_UP)


def steep(freedom: Array) -> Array:
    return grows(freedom, (freedom > EARLY * freedom[:, :1]).sum(axis=-1), STEEP)


def grows(freedom: Array, candidate: Array, factor: float) -> Array:
    """Say where the estimate's variance at the least c is `factor` times that at a candidate."""
    # A parameter that is first fitted at c has a variance of about 1 / c.
    added = -np.diff(freedom, append=0) / RATIO ** np.arange(freedom.shape[-1])
    spent = np.sum(added, axis=-1, where=np.arange(freedom.shape[-1]) >= candidate[:, None])
    return added.sum(axis=-1) > factor * spent
