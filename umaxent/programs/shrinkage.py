"""How far the default estimate from counts shrinks toward the prior.

It maximises loglik − c · KL(p ‖ prior). Let γ(c) be the effective number of parameters. Two rules
each propose a c of at least 2, and the smaller is used:

A. the largest c whose deviance exceeds that at c = 2 by no more than γ(2) − 3; but if γ(2) > 3, no
   less than Akaike's choice;
B. the c that minimises deviance + 6 γ.

Alone, A over-shrinks sparse distributions, and B those behind a weak channel. Where even c = 2
would not blow the variance up, c is no more than Akaike's choice, which minimises deviance + 2 γ.
"""

import numpy as np

from umaxent.core.batch import Array

# Close to the Bayes estimate when log p varies by about 1 between states.
LEAST_PENALTY = 2.0
# Rule A spares this many parameters, as the James-Stein estimator spares two.
SPARED = 3.0
# Rule B's price of a parameter. Akaike's is 2, but p is harder to estimate than its signals.
PRICE = 6.0
# Both rules are cautious, for fear of a channel on which the variance can grow by more than this.
BLOW_UP = 12.0
# Successive candidates for c differ by this factor.
RATIO = 2**0.5


def choose(deviance: Array, freedom: Array) -> Array:
    """Apply the two rules to candidates, in order of rising c along the last axis."""
    allowed = deviance[:, :1] + np.maximum(freedom[:, :1] - SPARED, 0)
    rule_a = np.logical_and.accumulate(deviance <= allowed, axis=-1).sum(axis=-1) - 1
    akaike, rule_b = (np.argmin(deviance + price * freedom, axis=-1) for price in (2, PRICE))
    # An unlucky sample can drive rule A far down an ill-conditioned path. Akaike's rule stops it.
    chosen = np.minimum(np.maximum(rule_a, akaike * (freedom[:, 0] > SPARED)), rule_b)
    return np.where(ill_conditioned(freedom, chosen), chosen, np.minimum(chosen, akaike))


def ill_conditioned(freedom: Array, chosen: Array) -> Array:
    """Say where the estimate's variance at the least c dwarfs that at the `chosen` candidate."""
    # A parameter that is first fitted at c has a variance of about 1 / c.
    added = -np.diff(freedom, append=0) / RATIO ** np.arange(freedom.shape[-1])
    spent = np.sum(added, axis=-1, where=np.arange(freedom.shape[-1]) >= chosen[:, None])
    return added.sum(axis=-1) > BLOW_UP * spent
