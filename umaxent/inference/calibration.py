"""Channels that were estimated from calibration counts, as functions of those estimates.

A table is one estimated matrix, of shape (n, n_signals, n_states). A table that several channels
use, or one channel twice, is still one table: its errors are the same errors everywhere.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from umaxent.channels import Channel, expand
from umaxent.core.batch import Array
from umaxent.inputs import Inputs

# The most entries in one channel's derivative with respect to its tables, as it is built.
MAX_DERIVATIVE = 2**22
# The calibration's noise is a square matrix over all signals.
MAX_SIGNALS = 1024


def leaves(channel: Channel) -> Iterator[Channel]:
    """Yield each use of a table, and each largest part that is known exactly."""
    if channel.counts is not None or not channel.calibrated:
        yield channel
    else:
        for part in channel.parts:
            yield from leaves(part)


def assemble(channel: Channel, matrices: Iterator[Array]) -> Array:
    """Build a channel again, from a matrix for each of its `leaves`."""
    if channel.counts is not None or not channel.calibrated:
        return next(matrices)
    assert channel.combine is not None
    return channel.combine(*[assemble(part, matrices) for part in channel.parts])


def with_detection(channel: Channel, matrix: Array) -> Array:
    """Put the chance of detection before the signals, as the likelihood's rows have it."""
    if not channel.lossy:
        return matrix
    return np.concatenate([matrix.sum(axis=-2, keepdims=True), matrix], axis=-2)


class Direct(NamedTuple):
    """The signals' derivative in a table that is itself the channel of the rows marked in `place`.

    Stacks of tables have shape (n, k, n_signals, n_states), and stacks of signals (n, k, n_rows).
    """

    place: Array  # (n_signals, n_rows)
    p: Array

    def apply(self, tables: Array) -> Array:
        return np.matvec(tables, self.p[:, None]) @ self.place

    def transpose(self, signals: Array) -> Array:
        return (signals @ self.place.T)[..., None] * self.p[:, None, None]

    def noise(self, variance: Array) -> Array:
        """Return the signals' covariance, for a table with the covariance of `spread`."""
        weighted = variance * self.p[:, None] ** 2
        noise = -(weighted / variance.sum(axis=-2, keepdims=True)) @ variance.mT
        np.einsum("nii->ni", noise)[...] += weighted.sum(axis=-1)
        return self.place.T @ noise @ self.place


class Indirect(NamedTuple):
    """The same for any other table, written out with shape (n, n_rows, n_signals, n_states)."""

    slopes: Array

    @property
    def matrix(self) -> Array:
        return self.slopes.reshape(*self.slopes.shape[:2], -1)

    def apply(self, tables: Array) -> Array:
        return tables.reshape(*tables.shape[:2], -1) @ self.matrix.mT

    def transpose(self, signals: Array) -> Array:
        return (signals @ self.matrix).reshape(*signals.shape[:2], *self.slopes.shape[2:])

    def noise(self, variance: Array) -> Array:
        return self.apply(spread(variance, self.slopes))


Derivative = Direct | Indirect


def spread(variance: Array, stack: Array) -> Array:
    """Multiply by the covariance of independent entries, given that each column keeps its sum."""
    moved = variance[:, None] * stack
    share = variance / variance.sum(axis=-2, keepdims=True)
    return moved - share[:, None] * moved.sum(axis=-2, keepdims=True)


@dataclass(frozen=True)
class Recipe:
    """How the channels depend on the tables. All problems of a batch share it."""

    channels: tuple[Channel, ...]
    tables: tuple[Channel, ...]
    known: tuple[Channel, ...]

    @classmethod
    def of(cls, channels: tuple[Channel, ...]) -> "Recipe":
        distinct = dict.fromkeys(leaf for channel in channels for leaf in leaves(channel))
        tables = tuple(leaf for leaf in distinct if leaf.calibrated)
        return cls(channels, tables, tuple(leaf for leaf in distinct if not leaf.calibrated))

    def is_direct(self, table: Channel) -> bool:
        users = [channel for channel in self.channels if table in leaves(channel)]
        return all(user is table and not user.lossy for user in users)

    @property
    def entries(self) -> int:
        """The size of the largest arrays that one problem needs."""
        n_rows, n_states = sum(c.shape[-2] for c in self.channels), self.channels[0].shape[-1]
        indirect = [t.shape[-2] * t.shape[-1] for t in self.tables if not self.is_direct(t)]
        return n_rows * max(n_rows, n_states * (1 + max(indirect, default=0)))


class Calibration(NamedTuple):
    """A batch of calibrated channels."""

    recipe: Recipe
    counts: tuple[Array, ...]  # one for each table
    known: tuple[Array, ...]

    def matrices(self, tables: tuple[Array, ...]) -> dict[Channel, Array]:
        return dict(zip(self.recipe.tables + self.recipe.known, tables + self.known, strict=True))

    def rows(self, tables: tuple[Array, ...]) -> Array:
        """Return the likelihood's rows, of shape (n, n_rows, n_states)."""
        matrices = self.matrices(tables)
        blocks = [
            with_detection(c, assemble(c, map(matrices.__getitem__, leaves(c))))
            for c in self.recipe.channels
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def deviance(self, tables: tuple[Array, ...]) -> Array:
        """Return the deviance of the calibration counts."""
        total = np.zeros(len(tables[0]))
        for counts, table in zip(self.counts, tables, strict=True):
            expected = table * counts.sum(axis=-2, keepdims=True)
            ratio = np.divide(counts, expected, out=np.ones_like(table), where=counts > 0)
            total += 2 * (counts * np.log(ratio) + expected - counts).sum(axis=(1, 2))
        return total

    def derivatives(self, tables: tuple[Array, ...], p: Array) -> list[Derivative]:
        """Return the derivative of rows @ p in each table."""
        channels, matrices = self.recipe.channels, self.matrices(tables)
        found: list[Derivative] = []
        for table in self.recipe.tables:
            if self.recipe.is_direct(table):
                n_signals = table.shape[-2]
                blocks = [np.eye(n_signals, c.shape[-2] + c.lossy) * (c is table) for c in channels]
                found.append(Direct(np.concatenate(blocks, axis=1), p))
            else:
                blocks = [slopes(channel, table, matrices, p) for channel in channels]
                found.append(Indirect(np.concatenate(blocks, axis=1)))
        return found


def slopes(channel: Channel, table: Channel, matrices: dict[Channel, Array], p: Array) -> Array:
    """Differentiate a channel's signals. It is linear in each use of a table, so try unit tables."""
    shape, used = table.shape[-2:], list(leaves(channel))
    units = np.eye(shape[0] * shape[1]).reshape(1, -1, *shape)
    total = np.zeros((len(p), units.shape[1], channel.shape[-2] + channel.lossy))
    for place, leaf in enumerate(used):
        if leaf is table:
            parts = (units if i == place else matrices[u][:, None] for i, u in enumerate(used))
            total += np.matvec(with_detection(channel, assemble(channel, parts)), p[:, None])
    return total.mT.reshape(len(p), -1, *shape)


def recipe_of(inputs: Inputs) -> Recipe | None:
    """Return the recipe of the channels, exact ones last, or None if none is calibrated."""
    if not any(seen.channel.calibrated for seen in inputs.seen):
        return None
    counted = [seen.channel for seen in inputs.seen if seen.counts is not None]
    exact = [s.channel for s in inputs.seen if s.counts is None and s.channel.calibrated]
    recipe = Recipe.of((*counted, *exact))
    n_signals = sum(channel.shape[-2] for channel in recipe.channels)
    if n_signals > MAX_SIGNALS or recipe.entries > MAX_DERIVATIVE:
        raise ValueError(
            f"calibration noise can be included for up to {MAX_SIGNALS:,} signals and "
            f"{MAX_DERIVATIVE:,} entries of the channels' derivative, but here there are "
            f"{n_signals:,} and {recipe.entries:,}. Pass calibration=False to treat the channel "
            "as exact, which understates the uncertainty"
        )
    return recipe


def calibration_of(recipe: Recipe, inputs: Inputs, rows: Array) -> Calibration:
    """Return the calibration of the problems at these positions of the flattened batch."""
    index = np.unravel_index(rows, inputs.shape or (1,))

    def pick(matrix: Array) -> Array:
        return np.broadcast_to(matrix, (inputs.shape or (1,)) + matrix.shape[-2:])[index]

    counts = tuple(pick(np.asarray(table.counts)) for table in recipe.tables)
    return Calibration(recipe, counts, tuple(pick(expand(leaf.matrix)) for leaf in recipe.known))
