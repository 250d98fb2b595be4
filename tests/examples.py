"""Problems that several test files share."""

import numpy as np
from scipy.special import softmax

import umaxent as um

FIGURE_2 = um.Observed([[0.95, 0.55, 0.95], [0.05, 0.45, 0.05]], probs=[0.9, 0.1])
THREE = np.array([[0.80, 0.1, 0.0], [0.15, 0.7, 0.3], [0.05, 0.2, 0.7]])
TWO = np.array([[0.9, 0.2], [0.1, 0.8]])


def random_problem(seed, n_features=3, n_signals=4, n_states=8, batch=()):
    """Return a channel, features, and a true distribution of their family."""
    rng = np.random.default_rng(seed)
    channel = rng.dirichlet(np.ones(n_signals), (*batch, n_states)).mT
    features = rng.standard_normal((*batch, n_features, n_states))
    weights = rng.standard_normal((*batch, n_features)) / n_features**0.5
    return channel, features, softmax(np.vecmat(weights, features), axis=-1)


def exact(channel, truth):
    return um.Observed(channel, probs=np.matvec(channel, truth))


def sample(channel, truth, size, seed=0):
    counts = np.random.default_rng(seed).multinomial(size, np.matvec(channel, truth))
    return um.Observed(channel, counts=counts)
