"""How far the default estimate from counts shrinks toward the prior.

It maximises loglik − c · KL(p ‖ prior). Let γ(c) be the effective number of parameters. Two rules
each propose a c of at least 2, and the smaller is used:

A. the largest c whose deviance exceeds that at c = 2 by no more than γ(2) − 3; but if γ(2) > 3, no
   less than the c that minimises deviance + 2 γ;
B. the c that minimises deviance + 6 γ, lowered while the estimate's variance grows by 40% at most.

Alone, A over-shrinks sparse distributions, and B those behind a weak channel.
"""

import numpy as np

from umaxent.core.batch import Array

# Close to the Bayes estimate when log p varies by about 1 between states.
LEAST_PENALTY = 2.0
# Rule A spares this many parameters, as the James-Stein estimator spares two.
SPARED = 3.0
# Rule B's price of a parameter. Akaike's is 2, but p is harder to estimate than its signals.
PRICE = 6.0
# Rule B then goes on while that costs little, which removes the bias on a well-conditioned channel.
EXTRA_VARIANCE = 1.4
# Successive candidates for c differ by this factor.
RATIO = 2**0.5


def choose(deviance: Array, freedom: Array) -> Array:
    """Apply the two rules to candidates, in order of rising c along the last axis."""
    allowed = deviance[:, :1] + np.maximum(freedom[:, :1] - SPARED, 0)
    rule_a = np.logical_and.accumulate(deviance <= allowed, axis=-1).sum(axis=-1) - 1
    # An unlucky sample can drive rule A far down an ill-conditioned path. Akaike's rule stops it.
    akaike = np.argmin(deviance + 2 * freedom, axis=-1) * (freedom[:, 0] > SPARED)
    return np.minimum(np.maximum(rule_a, akaike), rule_b(deviance, freedom))


def rule_b(deviance: Array, freedom: Array) -> Array:
    best = np.argmin(deviance + PRICE * freedom, axis=-1)
    # A parameter that is first fitted at c has a variance of about 1 / c.
    added = -np.diff(freedom, append=0) / RATIO ** np.arange(freedom.shape[-1])
    variance = added[:, ::-1].cumsum(axis=-1)[:, ::-1]
    return np.argmax(
        variance <= EXTRA_VARIANCE * variance[np.arange(len(best)), best, None], axis=-1
    )
