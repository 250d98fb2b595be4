"""The objective whose optimum is one end of a profile-likelihood interval.

    maximise  target @ p  subject to  deviance <= least deviance + cutoff

p stays in the family and on any exact constraints, and calibrated tables vary too. Ends often lie
where probabilities vanish, so this is an interior-point method: a fading barrier keeps p and the
tables' empty cells positive. Each step solves one Newton system for two forces, the target's and
the deviance's, and mixes the answers so as to land on the region's edge.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import Curvatures, centre, damped_diagonal, normalise, within_reach
from umaxent.core.free import respond
from umaxent.core.newton import solve_linear
from umaxent.core.terms import Curvature
from umaxent.inference.calibration import spread
from umaxent.inference.likelihood import Likelihood

# The weight of exact constraints, beside a target whose range is 1.
RIGID = 1e9
# A step goes at most this part of the way to zero, in any probability or its multiplier.
TO_BOUNDARY = 0.99
TINY = 1e-300
O = dict(fade=0.2, fademin=0.02, neg=0.3, drop=0.1, nu=1.5, shrink=0.2, lim=2.0)


class Pace(NamedTuple):
    """What one step hands to the next."""

    weight: Array  # the multiplier of the deviance
    barrier: Array
    slope: Array  # the deviance's gradient in the signals, as predicted
    gradient: Array  # the Lagrangian's gradient in p, as predicted
    duals: tuple[Array, ...]  # the multipliers of p >= 0, then of each table's cells


class Point(NamedTuple):
    value: Array  # how much the merit function rose on the way here
    log_p: Array
    p: Array
    tables: tuple[Array, ...]
    signals: Array
    excess: Array  # the deviance, less the floor
    residual: Array  # of the exact constraints
    height: Array  # target @ p
    depth: Array  # the barrier function
    pace: Pace


class Blurred(NamedTuple):
    """A full Hessian in the signals, where `Curvature` is a diagonal one."""

    matrix: Array

    def times(self, stack: Array) -> Array:
        return stack @ self.matrix


def blurred(curvature: Array, noise: Array) -> Blurred:
    """Return what is left of a diagonal curvature when the signals also have this covariance."""
    identity = np.eye(curvature.shape[-1])
    return Blurred(
        solve_linear(identity + curvature[..., None] * noise, curvature[..., None] * identity)
    )


class Profile(NamedTuple):
    """A batch of objectives, for `umaxent.core.newton.minimise`.

    With a `cutoff` of None it only minimises the deviance.
    """

    likelihood: Likelihood
    target: Array  # (n, n_states), from 0 to 1
    floor: Array  # the least deviance
    cutoff: float | None
    base: Array  # target @ p at the least deviance
    accuracy: Array  # (n, 2): relative to the distance from the base, and absolute

    @property
    def bounded(self) -> tuple[Array, ...]:
        """Mark the probabilities that the barrier acts on: in p, then in each table."""
        support = self.likelihood.model.log_prior > -np.inf
        return (support, *(counts == 0 for counts in self.likelihood.counts))

    def start(self, log_p: Array, tables: tuple[Array, ...], weight: Array, gap: Array) -> Point:
        """Begin with the deviance's multiplier at `weight`, and a barrier that holds back `gap`."""
        point = self.at(log_p, tables, None)
        barrier = gap / sum(map(total, self.bounded))
        duals = tuple(
            np.where(bounded, each(barrier, x) / np.maximum(x, TINY), 0)
            for x, bounded in zip((point.p, *tables), self.bounded, strict=True)
        )
        pace = Pace(weight, barrier, 0 * point.signals, 0 * point.p, duals)
        return point._replace(pace=pace)

    def at(self, log_p: Array, tables: tuple[Array, ...], pace: Any) -> Point:
        likelihood = self.likelihood
        p, log_total = normalise(log_p, np.zeros(1))
        log_p = log_p - log_total
        signals = likelihood.rows(tables).apply(p)
        excess = likelihood.deviance(signals, tables) - self.floor
        exact = likelihood.model.exact
        residual = p[:, :0] if exact is None else exact.rows.apply(p)
        depth = sum(
            -total(np.log(np.maximum(x, TINY)) * bounded)
            for x, bounded in zip((p, *tables), self.bounded, strict=True)
        )
        height = np.vecdot(self.target, p)
        return Point(0 * height, log_p, p, tables, signals, excess, residual, height, depth, pace)

    def tighten(self, point: Point, length: Array) -> tuple[Point, Array]:
        return point._replace(value=0 * point.height), np.True_  # type: ignore[return-value]

    def propose(self, point: Point, damping: Array) -> tuple[Point, Array]:
        lik, pace, p, tables = self.likelihood, point.pace, point.p, point.tables
        model, (_, misfit, size) = lik.model, lik.statistic
        weight, barrier, bounded = pace.weight, pace.barrier, self.bounded
        n_bounded = sum(map(total, bounded))
        rows, free = lik.rows(tables), model.basis is None
        distance = np.abs(point.height - self.base)
        tolerance = self.accuracy[:, 0] * distance + self.accuracy[:, 1]
        scale = distance + barrier * n_bounded + tolerance

        slope, curvature = misfit.expand(point.signals, 2 * size[:, None], pace.slope)
        bent = curvature.diagonal
        pushes = [
            each(barrier, x) * b / np.maximum(x, TINY)
            for x, b in zip((p, *tables), bounded, strict=True)
        ]
        pull = self.target + pushes[0]
        curvatures: list[Any] = []
        rigidity = RIGID * np.maximum(1, weight * size)[:, None]
        if model.exact:
            stiffness = rigidity * model.exact.scale
            pull = pull - model.exact.rows.transpose(stiffness * point.residual)
            curvatures.append((model.exact.rows, Curvature(stiffness)))
        forces = [np.stack([pull, rows.transpose(slope)], axis=1)]
        felt = forces[0]
        hessian: Any = Curvature(weight[:, None] * bent)
        if lik.calibration:
            links = lik.calibration.derivatives(tables, p)
            variances, loose = [], []
            for link, x, m, z, push in zip(links, tables, lik.counts, pace.duals[1:], pushes[1:]):
                own = 2 * (m.sum(axis=-2, keepdims=True) - m / x)
                forces.append(np.stack([push, own + link.transpose(slope[:, None])[:, 0]], axis=1))
                variances.append(x / (2 * each(weight, x) * m / x + z) / each(1 + damping, x))
                loose.append(spread(variances[-1], forces[-1]))
            noise = sum(link.noise(v) for link, v in zip(links, variances))
            drift = sum(link.apply(x) for link, x in zip(links, loose))
            hessian = blurred(hessian.diagonal, noise)
            felt = felt - hessian.times(drift) @ rows.matrix
        curvatures.append((rows, hessian))
        if free:
            diagonal = (pace.duals[0] + ~bounded[0]) * (1 + damping[:, None])
            changes = respond(p, diagonal, curvatures, centre(felt, p[:, None]))
        else:
            bend = centre(pace.gradient, p) + (barrier * total(bounded[0]))[:, None]
            diagonal = scale[:, None] * damped_diagonal(p, bend / scale[:, None], damping)
            changes = descend(model.basis, p, diagonal, curvatures, felt)
        moves = [changes * p[:, None]]
        shifts = rows.apply_each(moves[0])
        if lik.calibration:
            back = hessian.times(drift + shifts)
            for link, v, x in zip(links, variances, loose):
                moves.append(x - spread(v, link.transpose(back)))
                shifts = shifts + link.apply(moves[-1])
        n = len(p)
        work = sum(f.reshape(n, 2, -1) @ m.reshape(n, 2, -1).mT for f, m in zip(forces, moves))

        # Mix
        if self.cutoff is None:
            new = weight
        else:
            c = self.cutoff
            root = np.sqrt(np.maximum(point.excess, c))
            room = np.where(point.excess > c, 2 * root * (c**0.5 - root), c - point.excess)
            slack, gg = room - work[:, 1, 0], np.maximum(work[:, 1, 1], 0)
            h = np.sqrt(slack**2 + 4 * barrier * gg)
            new = np.where(slack > 0, 2 * barrier / (slack + h), (h - slack) / (2 * gg))
        mix = np.stack([np.ones(n), -new], axis=1)
        change, shift = np.vecmat(mix, changes), np.vecmat(mix, shifts)
        steps = [m[:, 0] - each(new, m[:, 0]) * m[:, 1] for m in moves]
        ratios = [change] + [s / x for s, x in zip(steps[1:], tables)]
        rise = np.vecdot(mix, work[:, 1])
        curl = np.vecdot(shift * bent, shift) + sum(
            2 * total(m * r * r) for m, r in zip(lik.counts, ratios[1:])
        )
        lowest = [r.reshape(n, -1).min(axis=1) for r in ([change * bounded[0]] * free + ratios[1:])]
        fraction = reduce(
            np.minimum, [TO_BOUNDARY / np.maximum(-x, TO_BOUNDARY) for x in lowest], np.ones(n)
        )
        if not free:
            fraction = np.minimum(fraction, within_reach(change, point.log_p)[:, 0])
        inside = np.ones(n)
        if self.cutoff is not None:
            spare = np.maximum(c, O["lim"] * point.excess) - point.excess
            inside = np.fmin(
                2 * spare / (rise + np.sqrt(rise**2 + 2 * np.maximum(curl, 0) * spare)), 1
            )
        fraction = np.minimum(fraction, inside) / (1 + O["shrink"] * damping)
        t = fraction[:, None]

        force = new[:, None] * slope + weight[:, None] * bent * shift
        gradient = rows.transpose(force) - self.target
        decrement = np.vecdot(np.vecmat(mix, hess := work), mix)
        held = np.zeros(n)
        if model.exact:
            moved = model.exact.rows.apply(steps[0])
            hold = stiffness * (point.residual + moved)
            gradient = gradient + model.exact.rows.transpose(hold)
            held = np.sqrt(np.vecdot(hold, hold))
        # how far from the optimum of this barrier
        gain = np.abs(
            np.vecdot(self.target + pushes[0], steps[0])
            + sum(total(a * b) for a, b in zip(pushes[1:], steps[1:]))
        )
        error = gain + new * np.abs(rise) + weight * np.abs(curl)
        if self.cutoff is None:
            error = np.abs(
                np.vecdot(self.target + pushes[0], steps[0])
                + sum(total(a * b) for a, b in zip(pushes[1:], steps[1:]))
                - weight * rise
            ) + weight * np.abs(curl)
        miss = np.sqrt(np.vecdot(point.residual, point.residual))
        error = error + held * np.maximum(miss - 2 * held / rigidity[:, 0], 0)
        error = error * (1 + damping)
        duals = []
        for z, push, r in zip(pace.duals, pushes, ratios):
            duals.append(np.maximum(push - z * r, (1 - TO_BOUNDARY) * z))
        moved_tables = tuple(x + each(fraction, x) * s for x, s in zip(tables, steps[1:]))
        log_p = point.log_p + (np.log1p(t * change * bounded[0]) if free else t * change)
        trial = self.at(log_p, moved_tables, None)
        gap = barrier * n_bounded
        if free:
            gap_now = sum(total(z * x) for z, x in zip(duals, (trial.p, *moved_tables)))
            lower = np.clip((1 - fraction) ** 2, O["fademin"], 1)
            lower = np.maximum(lower, np.minimum(O["fade"] * error / gap_now, 1) ** 2)
            new_gap = gap_now * lower
        else:
            new_gap = np.clip(
                O["fade"] * error * np.minimum(error / scale, 1) ** 0.5, O["fademin"] * gap, gap
            )
        new_gap = np.maximum(new_gap, 0.3 * tolerance)
        next_weight = weight
        if self.cutoff is not None:
            next_weight = np.where(
                inside < 1,
                np.maximum(new, weight / np.maximum(inside, 0.01)),
                np.maximum(new, O["drop"] * weight),
            )
        next_pace = Pace(
            next_weight,
            new_gap / n_bounded,
            slope + t * bent * shift,
            pace.gradient + t * (gradient - pace.gradient),
            tuple(duals),
        )

        value = point.height - trial.height + barrier * (trial.depth - point.depth)
        strict = value + new * (trial.excess - point.excess)
        lenient = strict
        if self.cutoff is not None:

            def soft(x):
                return np.where(x > c, 2 * np.sqrt(c * np.maximum(x, c)) - c, x)

            lenient = value + O["nu"] * new * (soft(trial.excess) - soft(point.excess))
        if model.exact:
            after = np.sqrt(np.vecdot(trial.residual, trial.residual))
            strict = strict + 0.5 * np.vecdot(
                stiffness * (trial.residual - point.residual), trial.residual + point.residual
            )
            lenient = lenient + 2 * held * (after - miss)
        value = np.minimum(strict, lenient)
        if free and not lik.calibration:
            value = value * 0 - 1
        finished = (error < tolerance) & (gap <= tolerance) & (not free or gap_now <= 2 * tolerance)
        if self.cutoff is not None:
            fine = (trial.excess <= c) & (1 - trial.height < tolerance) & (not model.exact)
            finished |= fine
        length = np.where(finished, 0, np.maximum(np.sqrt(error / scale), 2e-3))
        return trial._replace(value=value, pace=next_pace), length


def descend(
    basis: Array, p: Array, diagonal: Array, curvatures: Curvatures, forces: Array
) -> Array:
    """Solve Newton's system in a curved family for each force, turning saddles into bowls."""
    centred = basis - np.matvec(basis, p)[..., None]
    motion = centred * p[:, None]
    hessian = (centred * diagonal[:, None]) @ centred.mT
    for rows, curvature in curvatures:
        jacobian = rows.apply_each(motion)
        hessian += curvature.times(jacobian) @ jacobian.mT
    sizes, axes = np.linalg.eigh(np.nan_to_num(hessian))
    sizes = np.maximum(sizes, -O["neg"] * sizes) + 1e-15 * np.abs(sizes[:, -1:]) + TINY
    return (forces @ motion.mT @ axes / sizes[:, None]) @ axes.mT @ centred


def total(x: Array) -> Array:
    """Sum over all axes but the batch's."""
    return np.add.reduce(x.reshape(len(x), -1), axis=1)


def each(numbers: Array, like: Array) -> Array:
    """Shape one number for each problem to broadcast against `like`."""
    return numbers.reshape(-1, *[1] * (like.ndim - 1))
