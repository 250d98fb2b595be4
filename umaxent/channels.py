"""Ways to build and combine channels. A channel is `channel[signal, state]`; columns sum to 1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np

from umaxent import checks
from umaxent.core.batch import Array

# The most entries that `np.asarray(channel)` will build from an operator: 1 GB.
MAX_EXPANDED = 2**27


@dataclass(frozen=True, eq=False)
class Channel:
    """A checked channel, with what a bare matrix cannot say. `np.asarray` gives its matrix.

    Attributes
    ----------
    matrix : array (..., n_signals, n_states), sparse matrix or LinearOperator
    lossy : bool
        Columns may sum to less than 1: the rest is the chance that an event goes undetected.
    counts : array (..., n_signals, n_states), optional
        The calibration counts from which the matrix was estimated.
    parts, combine
        The channels that this one was made from, and the function that made it of their matrices.
    """

    matrix: Any
    lossy: bool = False
    counts: Array | None = None
    parts: tuple["Channel", ...] = ()
    combine: Callable[..., Any] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def calibrated(self) -> bool:
        """Whether any of the channel was estimated from counts."""
        return self.counts is not None or any(part.calibrated for part in self.parts)

    def __matmul__(self, p: Any) -> Any:
        return self.matrix @ np.asarray(p)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(expand(self.matrix), dtype=dtype)


def as_channel(channel: Any, name: str = "channel") -> Channel:
    """Check a matrix or operator; a `Channel` has been checked already."""
    if isinstance(channel, Channel):
        return channel
    return Channel(checks.channel_matrix(channel, name=name))


def expand(matrix: Any) -> Array:
    """Return an operator's entries."""
    if isinstance(matrix, np.ndarray):
        return matrix
    n_signals, n_states = matrix.shape
    if n_signals * n_states > MAX_EXPANDED:
        raise ValueError(
            f"a channel of shape {matrix.shape} is too large to expand (the limit is "
            f"{MAX_EXPANDED:,} entries). Pass it as it is, or apply it with channel @ p"
        )
    if n_states <= n_signals:
        return matrix @ np.eye(n_states)
    return np.ascontiguousarray((matrix.T @ np.eye(n_signals)).T)


def chain(encoder: Any, link: Any) -> Any:
    """Return P(y|w) = Σ_x P(y|x) P(x|w), from `encoder[x, w]` and `link[y, x]` (equation 4).

    >>> chain([[1, 1, 0], [0, 0, 1]], [[0.9, 0.2], [0.1, 0.8]])
    array([[0.9, 0.9, 0.2],
           [0.1, 0.1, 0.8]])
    """
    encoder, link = as_channel(encoder, "encoder"), as_channel(link, "link")
    if link.shape[-1] != encoder.shape[-2]:
        raise ValueError(
            f"encoder gives {encoder.shape[-2]} signals but link takes {link.shape[-1]}. "
            "The order is chain(encoder, link): first the channel that the state enters"
        )
    return combined(chain_matrices, encoder, link)


def joint(a: Any, b: Any) -> Any:
    """Return the channel that sends one state through both `a` and `b`, independently (Section 6).

    Signal (i, j) is row `i * n_signals_of_b + j`.

    >>> joint([[1, 0], [0, 1]], [[0.9, 0.2], [0.1, 0.8]])[:, 0]
    array([0.9, 0.1, 0. , 0. ])
    """
    a, b = as_channel(a, "a"), as_channel(b, "b")
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"a has {a.shape[-1]} states but b has {b.shape[-1]}; they must agree")
    return combined(joint_matrices, a, b)


def product(*factors: Any) -> Channel:
    """Return the channel that sends each part of a state through its own factor.

    It equals `np.kron` of the factors, the first varying slowest, but is never expanded.

    >>> product(*[[[0.9, 0.2], [0.1, 0.8]]] * 20).shape
    (1048576, 1048576)
    """
    if not factors:
        raise ValueError("product needs at least one factor")
    return combined(
        product_matrices, *(as_channel(f, f"factor {i}") for i, f in enumerate(factors))
    )


def from_confusion(counts: Any, *, truth: Literal["rows", "columns"]) -> Channel:
    """Estimate a channel from calibration counts, and keep them for its intervals.

    `truth` says which axis is the true state. scikit-learn's `confusion_matrix` has it in rows.

    >>> np.asarray(from_confusion([[90, 10], [40, 160]], truth="rows"))
    array([[0.9, 0.2],
           [0.1, 0.8]])
    """
    if truth not in ("rows", "columns"):
        raise ValueError(f'truth must be "rows" or "columns", not {truth!r}')
    table = checks.numbers("counts", counts, ("n_rows", "n_columns"))
    table = table if truth == "rows" else table.mT
    table = checks.tallies("the calibration counts of state", table, "n_signals").mT
    return Channel(table / table.sum(axis=-2, keepdims=True), counts=table)


def detector(response: Any) -> Channel:
    """Return a channel that loses events: a column's sum is the chance of detecting that state."""
    return Channel(checks.channel_matrix(response, lossy=True, name="response"), lossy=True)


def combined(combine: Callable[..., Any], *parts: Channel) -> Any:
    """Combine channels. The result is a plain array when that says everything."""
    matrix = combine(*(part.matrix for part in parts))
    channel = Channel(matrix, any(part.lossy for part in parts), None, parts, combine)
    plain = isinstance(matrix, np.ndarray) and not channel.lossy and not channel.calibrated
    return matrix if plain else channel


def chain_matrices(encoder: Any, link: Any) -> Any:
    if not checks.is_operator(encoder) and not checks.is_operator(link):
        return link @ encoder
    from scipy.sparse.linalg import aslinearoperator

    return aslinearoperator(link) @ aslinearoperator(encoder)


def joint_matrices(a: Any, b: Any) -> Array:
    pairs = expand(a)[..., :, None, :] * expand(b)[..., None, :, :]
    return pairs.reshape(*pairs.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1])


def product_matrices(*factors: Any) -> Any:
    if all(factor.ndim == 2 for factor in factors):
        from umaxent.operators import Kronecker

        return Kronecker(factors)

    def kron(a: Array, b: Array) -> Array:
        blocks = a[..., :, None, :, None] * b[..., None, :, None, :]
        return blocks.reshape(
            *blocks.shape[:-4], a.shape[-2] * b.shape[-2], a.shape[-1] * b.shape[-1]
        )

    return reduce(kron, map(expand, factors))
