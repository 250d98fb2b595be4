"""Newton's system for p and the calibrated tables together, solved for several forces at once."""

from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import Family, centre
from umaxent.core.free import Free, respond
from umaxent.core.linear import solve_downhill
from umaxent.core.rows import Rows
from umaxent.core.terms import Curvature
from umaxent.inference.calibration import Blurred, Derivative, spread
from umaxent.inference.likelihood import Detected

# A negative curvature counts as a positive one, smaller by this factor, to leave saddles fast.
SADDLE = 0.3


class System(NamedTuple):
    """A Hessian: a diagonal in p and in each table, and data terms in their signals."""

    family: Family
    p: Array
    diagonal: Array  # in log p; with no features, divided by p
    rows: Rows
    curvature: Detected  # in rows @ p
    rigid: list[tuple[Rows, Curvature]]  # the exact constraints
    derivatives: list[Derivative]
    variances: list[Array]  # the inverse of each table's diagonal

    def solve(self, forces: list[Array]) -> tuple[list[Array], Array]:
        """Return the change in log p, then in each table, and the change in the signals.

        `forces` has a stack for p, then one for each table. The tables are eliminated first: to p,
        their freedom is noise in the signals. The second derivative in p and a table is left out.
        """
        if not self.derivatives:
            changes = [self.move(self.curvature, forces[0])]
            return changes, self.rows.apply_each(changes[0] * self.p[:, None])
        tables = list(zip(self.derivatives, self.variances, forces[1:], strict=True))
        drift = sum(slopes.apply(spread(variance, force)) for slopes, variance, force in tables)
        blurred = Blurred.of(self.curvature, self.derivatives, self.variances)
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
        forces = centre(forces, p[:, None])
        if isinstance(self.family, Free):
            return respond(p, self.diagonal, curvatures, forces, self.family.dense_states)
        chart = self.family.chart(p, np.arange(len(p)) if self.rigid else None)
        hessian = chart.hessian(self.diagonal, curvatures)
        return chart.tilts(solve_downhill(hessian, chart.slopes(forces), SADDLE))
