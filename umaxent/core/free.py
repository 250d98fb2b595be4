"""The family with no features: every distribution on the prior's support.

No basis is built. Newton's system is divided through by p, so that a state whose probability has
underflowed still gets a true step and can come back.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import Curvatures, Spanned, centre
from umaxent.core.linear import solve_linear

# Past this many states, conjugate gradients beat a factorisation, and need no square matrix.
DENSE_STATES = 256
# Where they have failed, the channel is ill-conditioned, and a factorisation pays up to this many.
STUBBORN_STATES = 2048
# Conjugate gradients stop when the residual has shrunk by this factor, or at the cap.
FORCING, MAX_PRODUCTS = 0.03, 300
# An improbable state may jump straight to this part of an even share, and climbs from there.
REVIVAL = 1e-3
# A state that a step would make negative keeps this part of its mass.
LEAST_FACTOR = 0.01


@dataclass(frozen=True)
class Free:
    """Steps are straight lines in p, along which the signals change just as Newton intended."""

    dense_states: int = DENSE_STATES

    def chart(self, p: Array, whitened: Array | None = None) -> Spanned:
        return Spanned.of(np.eye(p.shape[-1]), p, whitened)

    def step(
        self, p: Array, gradient: Array, bend: Array, damping: Array, curvatures: Curvatures
    ) -> Array:
        # The objective is convex in p. A bend above 1 slows a falling state, as a barrier would.
        change = respond(
            p, np.maximum(bend, 1), curvatures, centre(gradient, p)[:, None], self.dense_states
        )
        return change[:, 0] / (-1 - damping[:, None])

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, Array | float]:
        taken = np.log(np.maximum(1 + change, LEAST_FACTOR))
        return np.where(change > 0, np.maximum(taken, revival(change, log_p)), taken), 1.0

    def project(self, tilts: Array) -> Array:
        return tilts


class Interior(Free):
    """For use behind a barrier: a step that would reach zero anywhere is shortened everywhere."""

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, Array]:
        fall = -change.min(axis=-1, keepdims=True, where=log_p > -np.inf, initial=0)
        fraction = 1 / np.maximum(fall / (1 - LEAST_FACTOR), 1)
        return np.log(np.maximum(1 + fraction * change, LEAST_FACTOR)), fraction


class Exponential(Free):
    """Steps are straight lines in log p, so the tilt stays a combination of the channel's rows."""

    def restrain(self, change: Array, log_p: Array) -> tuple[Array, float]:
        rise = 1 + np.log(np.maximum(change, 1))
        return np.minimum(change, np.maximum(rise, revival(change, log_p))), 1.0


def revival(change: Array, log_p: Array) -> Array:
    return np.minimum(change, np.log(REVIVAL / log_p.shape[-1]) - log_p)


def respond(
    p: Array,
    diagonal: Array,
    curvatures: Curvatures,
    forces: Array,
    dense_states: int = DENSE_STATES,
) -> Array:
    """Solve diagonal ∘ x + Q (p ∘ x) = force + constant with p·x = 0, for each of `forces`.

    Q is the data terms' Hessian in p, and `forces` has shape (n, k, n_states).
    """
    n, n_states = p.shape
    if n_states > dense_states:
        answers = [conjugate_gradients(p, diagonal, curvatures, f) for f in forces.swapaxes(0, 1)]
        return np.stack(answers, axis=1)
    system = np.zeros((n, n_states + 1, n_states + 1))
    parts = (curvature.times(rows.columns) @ rows.columns.mT for rows, curvature in curvatures)
    np.multiply(reduce(np.add, parts), p[:, None], out=system[:, :-1, :-1])
    np.einsum("nii->ni", system)[:, :-1] += diagonal
    system[:, :-1, -1], system[:, -1, :-1] = 1, p
    right = np.zeros((n, n_states + 1, forces.shape[1]))
    right[:, :-1] = forces.mT
    return solve_linear(system, right)[:, :-1].mT


def conjugate_gradients(p: Array, diagonal: Array, curvatures: Curvatures, force: Array) -> Array:
    """Solve the system of `respond`, which is symmetric in the inner product weighted by p."""

    def data_part(flow: Array) -> Array:
        parts = [r.transpose(c.times(r.apply(flow)[:, None])[:, 0]) for r, c in curvatures]
        return reduce(np.add, parts)

    # For a likelihood, Q p bounds the data's part, and dividing by it makes a step of EM.
    inverse = 1 / (diagonal + 0.25 * np.abs(data_part(p)))
    share = p * inverse
    share /= share.sum(axis=-1, keepdims=True)
    x, direction, residual = np.zeros_like(p), np.zeros_like(p), force
    first = last = None
    for _ in range(MAX_PRODUCTS):
        residual = centre(residual, share)
        scaled = residual * inverse
        size = np.vecdot(p * residual, scaled)[:, None]
        first = size if first is None else first
        going = size > FORCING**2 * first
        if not going.any():
            break
        if last is not None:
            scaled += np.divide(size, last, where=going, out=np.zeros_like(size)) * direction
        direction, last = scaled, size
        flow = p * direction
        image = diagonal * direction + data_part(flow)
        stiffness = np.vecdot(flow, image)[:, None]
        length = np.divide(size, stiffness, where=going & (stiffness > 0), out=np.zeros_like(size))
        x += length * direction
        residual -= length * image
    return x
