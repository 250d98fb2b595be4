"""Linear maps from distributions to signals: all that a data term knows of a channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array, is_common, join

# The most entries that will be built from an operator or by a builder: 1 GB.
MAX_EXPANDED = 2**27


def expand(matrix: Any) -> Array:
    """Return an operator's entries."""
    if isinstance(matrix, np.ndarray):
        return matrix
    n_signals, n_states = matrix.shape
    if n_signals * n_states > MAX_EXPANDED:
        raise ValueError(
            f"a matrix of shape {matrix.shape} is too large to expand (the limit is "
            f"{MAX_EXPANDED:,} entries). Pass it as it is, or apply it with matrix @ p"
        )
    if hasattr(matrix, "toarray"):
        return matrix.toarray()
    if n_states <= n_signals:
        return matrix @ np.eye(n_states)
    return np.ascontiguousarray((matrix.T @ np.eye(n_signals)).T)


class Dense(NamedTuple):
    """One matrix for each problem, of shape (n, n_rows, n_states)."""

    matrix: Array

    @property
    def columns(self) -> Array:
        return self.matrix.mT

    def apply(self, p: Array) -> Array:
        return np.matvec(self.matrix, p)

    def apply_each(self, stack: Array) -> Array:
        """Map (n, k, n_states) to (n, k, n_rows)."""
        return stack @ self.matrix.mT

    def transpose(self, v: Array) -> Array:
        return np.vecmat(v, self.matrix)


@dataclass(frozen=True)
class Shared:
    """Blocks of rows common to all problems: anything with `shape`, `@` and `.T`."""

    blocks: tuple[Any, ...]

    @property
    def n_entries(self) -> int:
        return sum(block.size for block in self.blocks if isinstance(block, np.ndarray))

    @cached_property
    def columns(self) -> Array:
        """The rows written out and transposed. Only for a small number of states."""
        return np.concatenate([expand(block) for block in self.blocks]).T[None]

    def apply(self, p: Array) -> Array:
        return join([(block @ p.T).T for block in self.blocks], axis=-1)

    def apply_each(self, stack: Array) -> Array:
        return self.apply(stack.reshape(-1, stack.shape[-1])).reshape(*stack.shape[:2], -1)

    def transpose(self, v: Array) -> Array:
        total, start = 0, 0
        for block in self.blocks:
            total = total + block.T @ v[:, start : start + block.shape[0]].T
            start += block.shape[0]
        return np.transpose(total)


class Identity(NamedTuple):
    """The map that shows each state as itself."""

    n_states: int

    @property
    def columns(self) -> Array:
        return np.eye(self.n_states)[None]

    def apply(self, p: Array) -> Array:
        return p

    def apply_each(self, stack: Array) -> Array:
        return stack

    def transpose(self, v: Array) -> Array:
        return v


Rows = Dense | Shared | Identity


def share_rows(blocks: Sequence[Any]) -> Rows:
    """Stack as `stack_rows` does, but apply a lone common matrix to all problems in one product."""
    first = blocks[0]
    common = len(blocks) == 1 and isinstance(first, np.ndarray) and is_common(first)
    return Shared((first[0],)) if common else stack_rows(blocks)


def stack_rows(blocks: Sequence[Any]) -> Rows:
    """Stack arrays of shape (n, n_rows, n_states) and operators. With an operator, n must be 1."""
    if all(isinstance(block, np.ndarray) for block in blocks):
        return Dense(join(blocks, axis=1))
    return Shared(tuple(b[0] if isinstance(b, np.ndarray) else b for b in blocks))
