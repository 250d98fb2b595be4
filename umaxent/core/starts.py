"""Random starts. All problems see the same numbers, so that no answer depends on its batch."""

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import Family


def opposite_pairs(rng: "np.random.Generator", count: int, n_states: int) -> Array:
    """Return random tilts in opposite pairs, which cover the directions more evenly."""
    noise = rng.standard_normal((count // 2 + 1, n_states)).repeat(2, axis=0)[-count:]
    noise[::2] *= -1
    return noise


def scaled_into(family: Family, tilts: Array, spread: Array) -> Array:
    """Project one tilt for each problem into its family, with `spread` as its root mean square."""
    tilts = family.project(tilts)
    size = np.sqrt(np.vecdot(tilts, tilts) / tilts.shape[-1])
    return tilts * (spread / np.where(size > 0, size, np.inf))[:, None]
