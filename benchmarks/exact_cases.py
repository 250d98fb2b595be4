"""Six kinds of exact problem: the paper's, and five that are hard in other ways."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from umaxent.paper.problems import CELLS, DENSITIES, draw, draw_extra_channel, draw_features


class Case(NamedTuple):
    features: np.ndarray
    channels: list[np.ndarray]
    truth: np.ndarray


def paper_cases(per_cell: int, rng: np.random.Generator) -> list[Case]:
    batches = [draw(*cell, per_cell, rng=rng) for cell in CELLS]
    return [
        Case(features, [channel], truth)
        for batch in batches
        for features, channel, truth in zip(batch.features, batch.channel, batch.truth, strict=True)
    ]


def two_channels(rng: np.random.Generator) -> Case:
    """Section 8.1's second channel, with few enough signals that both may still leave doubt."""
    n_signals = rng.integers(2, 6)
    one = draw(rng.integers(2, 10), n_signals, 1, rng=rng, alpha=[3])
    channels = [one.channel[0], draw_extra_channel(n_signals, 1, rng=rng)[0]]
    return Case(one.features[0], channels, one.truth[0])


def hidden(rng: np.random.Generator) -> Case:
    """Appendix A's setting: only the group of each of 12 states is seen."""
    n_signals, n_features = rng.integers(2, 7), rng.integers(1, 8)
    features = draw_features(rng.choice(DENSITIES, 1), n_features, 12, rng=rng)[0]
    channel = np.eye(n_signals)[:, rng.permutation(12) % n_signals]
    return Case(features, [channel], softmax(rng.uniform(-2.5, 2.5, n_features) @ features))


def real_valued(rng: np.random.Generator) -> Case:
    """Thirty states, and Gaussian features whose scales differ by up to a million times."""
    features = rng.normal(size=(rng.integers(2, 11), 30))
    truth = softmax(rng.normal(0, 0.6, len(features)) @ features)
    channel = rng.dirichlet(np.full(rng.integers(2, 13), 0.5), 30).T
    return Case(features * 10.0 ** rng.integers(-3, 4, (len(features), 1)), [channel], truth)


def peaked(rng: np.random.Generator) -> Case:
    """The paper's kind with large weights, so that the truth is near a face of the simplex."""
    one = draw(rng.integers(1, 8), rng.integers(2, 11), 1, rng=rng, alpha=[5])
    return Case(one.features[0], [one.channel[0]], one.truth[0])


def mirrored(rng: np.random.Generator) -> Case:
    """Polynomial features and a channel blind to sign, which makes uniform a stationary point."""
    x = np.arange(-4.0, 5)
    powers = np.arange(1, rng.integers(2, 5))
    features = x ** powers[:, None]
    channel = rng.dirichlet(np.ones(rng.integers(2, 5)), 5).T[:, np.abs(x).astype(int)]
    return Case(
        features, [channel], softmax(rng.normal(size=len(powers)) / features.std(1) @ features)
    )


KINDS = {kind.__name__: kind for kind in (two_channels, hidden, real_valued, peaked, mirrored)}
