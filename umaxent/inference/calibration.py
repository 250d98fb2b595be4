"""Channels that were estimated from calibration counts, as functions of those estimates.

A table is one estimated matrix, of shape (n, n_signals, n_states). A table that several channels
use, or one channel twice, is still one table: its errors are the same errors everywhere.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from umaxent.channels import Channel, expand
from umaxent.core.batch import Array, join
from umaxent.core.linear import solve_linear
from umaxent.core.terms import shortfalls

# The most numbers that a step may build for one interval, which allows a table of 4,096 states or
# a product of 9 qubits; and for all the intervals of a call, which then takes some tens of seconds.
MAX_EACH, MAX_ENTRIES = 2**24, 2**26


def leaves(channel: Channel) -> Iterator[Channel]:
    """Yield each use of a table, and each largest part that is known exactly."""
    if channel.combine is None or not channel.calibrated:
        yield channel
    else:
        for part in channel.parts:
            yield from leaves(part)


def rebuild(channel: Channel, matrices: list[Array]) -> Array:
    """Return a channel's rows in the likelihood, from a matrix for each of its `leaves`."""
    supply = iter(matrices)

    def build(part: Channel) -> Array:
        if part.combine is None or not part.calibrated:
            return next(supply)
        return part.combine(*map(build, part.parts))

    matrix = build(channel)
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


class Blurred(NamedTuple):
    """A full Hessian in the signals, where `Curvature` is a diagonal one."""

    matrix: Array

    @classmethod
    def of(cls, curvature: Any, derivatives: list[Derivative], variances: list[Array]) -> "Blurred":
        """Return what is left of a curvature when the tables can move the signals too."""
        pairs = zip(derivatives, variances, strict=True)
        noise = np.sum([derivative.noise(variance) for derivative, variance in pairs], axis=0)
        identity = np.eye(noise.shape[-1])
        return cls(
            solve_linear(identity + curvature.times(noise).mT, curvature.times(identity[None]))
        )

    def times(self, stack: Array) -> Array:
        return stack @ self.matrix


@dataclass(frozen=True)
class Recipe:
    """How the channels depend on the tables. All problems of a batch share it."""

    channels: tuple[Channel, ...]
    parts: tuple[Channel, ...]  # the distinct tables, then the known parts
    uses: tuple[list[int], ...]  # for each channel, which of the parts each of its leaves is

    @classmethod
    def of(cls, channels: tuple[Channel, ...]) -> "Recipe":
        def key(leaf: Channel) -> tuple[bool, int]:
            # A relabelled table is a new channel with the same counts.
            return not leaf.calibrated, id(leaf.counts if leaf.calibrated else leaf)

        distinct = {key(leaf): leaf for channel in channels for leaf in leaves(channel)}
        keys = sorted(distinct, key=lambda key: key[0])
        uses = tuple([keys.index(key(leaf)) for leaf in leaves(c)] for c in channels)
        return cls(channels, tuple(distinct[key] for key in keys), uses)

    def is_direct(self, table: int) -> bool:
        pairs = zip(self.channels, self.uses, strict=True)
        return all(c.counts is not None and not c.lossy for c, used in pairs if table in used)

    @property
    def entries(self) -> int:
        """How many numbers one step builds, for one problem."""
        n_rows, n_states = sum(c.shape[-2] for c in self.channels), self.channels[0].shape[-1]
        indirect = [i for used in self.uses for i in used if self.parts[i].calibrated]
        cells = sum(prod(self.parts[i].shape[-2:]) for i in indirect if not self.is_direct(i))
        return n_rows * max(n_rows, n_states * (1 + cells))

    def check_size(self, n_targets: int) -> None:
        if n_targets * self.entries > MAX_ENTRIES or self.entries > MAX_EACH:
            fewer = "ask for fewer intervals with of=, or " if self.entries <= MAX_EACH else ""
            raise ValueError(
                f"including calibration noise would take {n_targets * self.entries:,} entries a "
                f"step, past the limit of {MAX_ENTRIES if fewer else MAX_EACH:,}: {fewer}pass "
                "calibration=False to treat the channel as exact, which understates the uncertainty"
            )


class Calibration(NamedTuple):
    """A batch of calibrated channels."""

    recipe: Recipe
    counts: tuple[Array, ...]  # one for each table
    known: tuple[Array, ...]

    @classmethod
    def of(cls, recipe: Recipe, shape: tuple[int, ...], rows: Array) -> "Calibration":
        """Return the problems at these positions of a flattened batch of this shape."""
        shape = shape or (1,)

        def pick(matrix: Array) -> Array:
            return np.broadcast_to(matrix, shape + matrix.shape[-2:])[np.unravel_index(rows, shape)]

        counts = tuple(pick(part.counts) for part in recipe.parts if part.counts is not None)
        known = tuple(pick(expand(part.matrix)) for part in recipe.parts[len(counts) :])
        return cls(recipe, counts, known)

    def rows(self, tables: tuple[Array, ...]) -> Array:
        """Return the likelihood's rows, of shape (n, n_rows, n_states)."""
        parts, pairs = tables + self.known, zip(self.recipe.channels, self.recipe.uses, strict=True)
        blocks = [rebuild(channel, [parts[i] for i in used]) for channel, used in pairs]
        return join(blocks, axis=1)

    def deviance(self, tables: tuple[Array, ...]) -> Array:
        """Return the deviance of the calibration counts."""
        total = np.zeros(len(tables[0]))
        for counts, table in zip(self.counts, tables, strict=True):
            expected = table * counts.sum(axis=-2, keepdims=True)
            total += 2 * shortfalls(counts, expected).sum(axis=(1, 2))
        return total

    def derivatives(self, tables: tuple[Array, ...], p: Array) -> list[Derivative]:
        """Return the derivative of rows @ p in each table."""
        pairs = list(zip(self.recipe.channels, self.recipe.uses, strict=True))
        found: list[Derivative] = []
        for i, table in enumerate(tables):
            if self.recipe.is_direct(i):
                n_signals = table.shape[-2]
                blocks = [np.eye(n_signals, c.shape[-2] + c.lossy) * (i in u) for c, u in pairs]
                found.append(Direct(np.concatenate(blocks, axis=1), p))
            else:
                blocks = [slopes(c, used, i, tables + self.known, p) for c, used in pairs]
                found.append(Indirect(np.concatenate(blocks, axis=1)))
        return found


def slopes(
    channel: Channel, used: list[int], table: int, parts: tuple[Array, ...], p: Array
) -> Array:
    """Differentiate a channel's signals in one table, by putting unit tables in its place.

    The channel is affine in each use. The constant does no harm, since columns keep their sums.
    """
    shape = parts[table].shape[-2:]
    units = np.eye(prod(shape)).reshape(1, -1, *shape)
    total = np.zeros((len(p), prod(shape), channel.shape[-2] + channel.lossy))
    for place in np.flatnonzero(np.equal(used, table)):
        matrices = [units if k == place else parts[i][:, None] for k, i in enumerate(used)]
        total += np.matvec(rebuild(channel, matrices), p[:, None])
    return total.mT.reshape(len(p), -1, *shape)


def smoothed(counts: Array, added: float) -> Array:
    """Return a table's frequencies, with so many counts shared among its empty cells."""
    empty = counts == 0
    filled = counts + empty * added / np.maximum(empty.sum(axis=(1, 2), keepdims=True), 1)
    return filled / filled.sum(axis=-2, keepdims=True)
