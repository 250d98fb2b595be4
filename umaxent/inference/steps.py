"""Newton's system for p and the calibrated tables together, solved for several forces at once."""

from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import centre
from umaxent.core.free import respond
from umaxent.core.newton import solve_linear
from umaxent.core.rows import Rows
from umaxent.core.terms import Curvature
from umaxent.inference.calibration import Derivative, spread

# A negative curvature counts as a positive one of this relative size, so that saddles are left fast.
SADDLE = 0.3


class Blurred(NamedTuple):
    """A full Hessian in the signals, where `Curvature` is a diagonal one."""

    matrix: Array

    def times(self, stack: Array) -> Array:
        return stack @ self.matrix


class System(NamedTuple):
    """A Hessian: a diagonal in p and in each table, and data terms in the signals that they give."""

    basis: Array | None  # of the family
    p: Array
    diagonal: Array  # in log p; with no features, divided by p
    rows: Rows
    curvature: Array  # in rows @ p
    rigid: list[tuple[Rows, Curvature]]  # the exact constraints
    derivatives: list[Derivative]
    variances: list[Array]  # the inverse of each table's diagonal

    def solve(self, forces: list[Array]) -> tuple[list[Array], Array]:
        """Return the change in log p, then in each table, and the change in the signals.

        `forces` has a stack for p, then one for each table. The tables are eliminated first: to p,
        their freedom is noise in the signals. The second derivative in p and a table is left out.
        """
        if not self.derivatives:
            changes = self.move(Curvature(self.curvature), forces[0])
            return [changes], self.rows.apply_each(changes * self.p[:, None])
        tables = list(zip(self.derivatives, self.variances, forces[1:], strict=True))
        drift = sum(slopes.apply(spread(variance, force)) for slopes, variance, force in tables)
        noise = sum(slopes.noise(variance) for slopes, variance, _ in tables)
        identity, curvature = np.eye(self.curvature.shape[-1]), self.curvature[..., None]
        blurred = Blurred(solve_linear(identity + curvature * noise, curvature * identity))
        felt = forces[0] - blurred.times(np.asarray(drift)) @ self.rows.columns.mT
        changes = [self.move(blurred, felt)]
        shifts = self.rows.apply_each(changes[0] * self.p[:, None])
        resistance = blurred.times(drift + shifts)
        for slopes, variance, force in tables:
            changes.append(spread(variance, force - slopes.transpose(resistance)))
            shifts = shifts + slopes.apply(changes[-1])
        return changes, shifts

    def move(self, curvature: Any, forces: Array) -> Array:
        p, curvatures = self.p, [*self.rigid, (self.rows, curvature)]
        if self.basis is None:
            return respond(p, self.diagonal, curvatures, centre(forces, p[:, None]))
        centred = self.basis - np.matvec(self.basis, p)[..., None]
        motion = centred * p[:, None]
        hessian = (centred * self.diagonal[:, None]) @ centred.mT
        for rows, part in curvatures:
            jacobian = rows.apply_each(motion)
            hessian += part.times(jacobian) @ jacobian.mT
        hessian[~np.isfinite(hessian)] = 0
        sizes, axes = np.linalg.eigh(hessian)
        sizes = np.maximum(sizes, -SADDLE * sizes) + 1e-15 * np.abs(sizes[:, -1:]) + 1e-300
        return (forces @ motion.mT @ axes / sizes[:, None]) @ axes.mT @ centred
