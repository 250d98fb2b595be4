"""The objective whose optimum is one end of a profile-likelihood interval.

    maximise  target @ p  subject to  deviance <= floor + cutoff

p stays in the family and on any exact constraints, and calibrated tables vary too. Ends often lie
where probabilities vanish, so this is an interior-point method: a fading barrier keeps p and the
tables' empty cells positive. Each step solves one Newton system for two forces, the target's and
the deviance's, and mixes the answers so as to land on the region's edge.

Lists here have an entry for p, and then one for each table.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent.core.batch import Array
from umaxent.core.family import centre, damped_diagonal, normalise, within_reach
from umaxent.core.linear import TINY
from umaxent.core.newton import STALLED
from umaxent.core.terms import Curvature
from umaxent.inference.likelihood import Detected, Likelihood
from umaxent.inference.steps import System

# The weight of exact constraints, beside a target whose range is 1.
RIGID = 1e9
# A step goes at most this part of the way to zero, in any probability or its multiplier.
TO_BOUNDARY = 0.99
# A point counts as feasible this far past the cutoff, relatively, or off an exact constraint.
OVER, MET = 1e-3, 1e-6
# The barrier fades to this part of what was left to gain, but by at most the second factor a step.
FADE, FASTEST = 0.05, 0.02
# It stops fading at this part of the tolerance.
LAST_GAP = 0.3
# The deviance's weight falls by at most this factor a step, or rises by its inverse square.
DROP = 0.1
# Damping turns a step toward the gradient; only this part of it also shortens the whole step.
SHRINK = 0.2
# The lenient merit overrates the deviance's weight, and all but ignores curvature in exact rows.
OVERRATE, SOFT = 1.5, 0.01
# A target within this many tolerances of its greatest value has reached it.
SNAP = 3


class Pace(NamedTuple):
    """What one step hands to the next."""

    weight: Array  # the multiplier of the deviance
    gap: Array  # how much of the target the barrier may be holding back
    error: Array  # how much more may be left to gain
    slope: Array  # the deviance's gradient in the signals, as the step predicted it
    gradient: Array  # the same for the Lagrangian's gradient in p
    duals: tuple[Array, ...]  # the multipliers of the bounds at zero


class Point(NamedTuple):
    value: Array  # how much the merit rose on the way here; the merit changes at every step
    log_p: Array
    p: Array
    tables: tuple[Array, ...]
    signals: Array
    excess: Array  # the deviance, less the floor
    residual: Array  # of the exact constraints
    height: Array  # target @ p
    barrier: Array  # minus the mean logarithm of the bounded probabilities
    pace: Pace


class Step(NamedTuple):
    """A full Newton step, and what the quadratic model says of it."""

    ratios: list[Array]  # the relative change in each probability
    pushes: list[Array]  # the barrier's force on each
    weight: Array  # the multiplier of the deviance that goes with it
    gain: Array  # in the target and the barrier
    rise: Array  # in the deviance, to first order
    curl: Array  # twice its rise to second order
    slope: Array  # the deviance's gradient in the signals, before the step
    turn: Array  # and the change in it
    hold: Array  # the multipliers of the exact constraints


class Profile(NamedTuple):
    """A batch of objectives, for `umaxent.core.newton.minimise`.

    With no `cutoff` the deviance keeps its first weight, so that a target of 0 minimises it.
    """

    likelihood: Likelihood
    target: Array  # (n, n_states), from 0 to 1
    floor: Array
    cutoff: float | None
    base: Array  # target @ p at the likelihood's maximum
    relative: float  # the tolerance is this part of the distance from the base,
    absolute: Array  # and this much more
    leash: float = np.inf  # no step may raise the excess past this

    def start(self, log_p: Array, tables: tuple[Array, ...], weight: Array, gap: Array) -> Point:
        point = self.at(log_p, tables, None)
        duals = tuple(self.pushes(point, gap))
        return point._replace(
            pace=Pace(weight, gap, np.inf + gap, 0 * point.signals, 0 * point.p, duals)
        )

    def at(self, log_p: Array, tables: tuple[Array, ...], pace: Any) -> Point:
        likelihood, exact = self.likelihood, self.likelihood.model.exact
        p, log_total = normalise(log_p, np.zeros(1))
        signals = likelihood.rows(tables).apply(p)
        excess = likelihood.deviance(signals, tables) - self.floor
        residual = p[:, :0] if exact is None else exact.rows.apply(p)
        barrier = -dot(likelihood.bounded, [np.log(x + TINY) for x in (p, *tables)])
        height = np.vecdot(self.target, p)
        log_p, value = log_p - log_total, np.zeros(len(p))
        return Point(value, log_p, p, tables, signals, excess, residual, height, barrier, pace)

    def tighten(self, point: Point, length: Array) -> tuple[Point, Array]:
        point.value[...] = 0
        return point, np.True_  # type: ignore[return-value]

    def tolerance(self, point: Point) -> Array:
        return self.relative * np.abs(point.height - self.base) + self.absolute

    def feasible(self, point: Point) -> Array:
        met = point.excess <= (np.inf if self.cutoff is None else self.cutoff * (1 + OVER))
        if self.likelihood.model.exact:
            met &= np.abs(point.residual).max(axis=1) < MET
        return met

    def topped(self, point: Point) -> Array:
        """Say where the target is as good as at its greatest value, 1."""
        return (1 - point.height < SNAP * self.tolerance(point)) & self.feasible(point)

    def pushes(self, point: Point, gap: Array) -> list[Array]:
        """Return the barrier's force on each probability."""
        pairs = zip((point.p, *point.tables), self.likelihood.bounded, strict=True)
        return [each(gap, x) * share / (x + TINY) for x, share in pairs]

    def rigidity(self, point: Point) -> Array:
        """Return the exact constraints' weight, which must stay well above the counts'."""
        assert self.likelihood.model.exact
        ahead = np.maximum(1, point.pace.weight * self.likelihood.statistic.size)
        return RIGID * ahead[:, None] * self.likelihood.model.exact.scale

    def propose(self, point: Point, damping: Array) -> tuple[Point, Array]:
        free, tolerance = self.likelihood.free, self.tolerance(point)
        scale = np.abs(point.height - self.base) + point.pace.gap + tolerance
        step = self.newton(point, scale, damping)
        fraction = inside = self.within_region(point, step)
        if not free:
            fraction = np.minimum(inside, within_reach(step.ratios[0], point.log_p)[:, 0])
        for ratio in step.ratios[not free :]:
            fall = np.minimum.reduce(flat(ratio, 1), axis=1, initial=-TO_BOUNDARY)
            fraction = np.minimum(fraction, TO_BOUNDARY / -fall)
        if damping.any():
            # A run that has arrived waits there for its damping to wear off.
            fraction = ~self.topped(point) * fraction / (1 + SHRINK * damping)
        change, *ratios = [each(fraction, ratio) * ratio for ratio in step.ratios]
        tables = tuple([x + x * ratio for x, ratio in zip(point.tables, ratios, strict=True)])
        trial = self.at(point.log_p + (np.log1p(change) if free else change), tables, None)

        error, gap = self.error(point, step) * (1 + damping), point.pace.gap
        duals = tuple(
            np.maximum(push - dual * ratio, (1 - TO_BOUNDARY) * dual)
            for push, dual, ratio in zip(step.pushes, point.pace.duals, step.ratios, strict=True)
        )
        if free:
            gap = dot(duals, [trial.p, *tables])
            fade = np.maximum(1 - fraction, FADE * error / gap) ** 2
        else:
            fade = FADE * error / gap * np.sqrt(np.minimum(error / scale, 1))
        # A step that had to be cut short to stay near the region had too little weight on it.
        growth = np.where(inside < 1, 1 / np.maximum(inside, DROP**2), DROP)
        pace = Pace(
            np.maximum(step.weight, growth * point.pace.weight),
            np.maximum(gap * np.minimum(np.maximum(fade, FASTEST), 1), LAST_GAP * tolerance),
            error + gap,
            step.slope + fraction[:, None] * step.turn,
            point.pace.gradient if free else self.predict(point, step, fraction),
            duals,
        )
        finished = (np.maximum(error, gap) < tolerance) & self.feasible(trial) | self.topped(trial)
        # The tolerance alone says when to stop, so no other step may look short enough to.
        length = np.where(finished, 0, np.maximum(np.sqrt(error / scale), 2 * STALLED))
        return trial._replace(value=self.merit_change(point, trial, step), pace=pace), length

    def error(self, point: Point, step: Step) -> Array:
        """Return what is left to gain, or to repair, behind the present barrier."""
        error = np.abs(step.gain - step.weight * step.rise) + point.pace.weight * np.abs(step.curl)
        if self.cutoff is not None:
            error += step.weight * np.abs(step.rise)
        if self.likelihood.model.exact:
            surplus = point.residual - step.hold / self.rigidity(point)
            error += np.vecdot(np.abs(step.hold), np.abs(surplus))
        return error

    def predict(self, point: Point, step: Step, fraction: Array) -> Array:
        """Return the Lagrangian's gradient in p after the step, which bends a curved family."""
        exact, pace = self.likelihood.model.exact, point.pace
        force = step.weight[:, None] * step.slope + pace.weight[:, None] * step.turn
        gradient = self.likelihood.rows(point.tables).transpose(force) - self.target
        if exact:
            gradient += exact.rows.transpose(step.hold)
        return pace.gradient + fraction[:, None] * (gradient - pace.gradient)

    def expand(
        self, point: Point, scale: Array, damping: Array
    ) -> tuple[System, list[Array], Array, Array]:
        """Return the Lagrangian's Hessian, and the deviance's gradient.

        Also return the deviance's gradient and curvature in the signals.
        """
        likelihood, pace, p = self.likelihood, point.pace, point.p
        model, (_, misfit, size) = likelihood.model, likelihood.statistic
        rows = likelihood.rows(point.tables)
        slope, (curvature, _) = misfit.expand(point.signals, 2 * size[:, None], pace.slope)
        derivatives = likelihood.derivatives(point.tables, p)
        gradients, variances = [rows.transpose(slope)], []
        for derivative, table, counts, dual in zip(
            derivatives, point.tables, likelihood.counts, pace.duals[1:], strict=True
        ):
            own = 2 * (counts.sum(axis=-2, keepdims=True) - counts / table)
            gradients.append(own + derivative.transpose(slope[:, None])[:, 0])
            stiffness = 2 * each(pace.weight, table) * counts / table + dual
            variances.append(table / (stiffness * each(1 + damping, table)))
        if likelihood.free:
            diagonal = (pace.duals[0] + (p == 0)) * (1 + damping[:, None])
        else:
            bend = (centre(pace.gradient, p) + pace.gap[:, None]) / scale[:, None]
            diagonal = scale[:, None] * damped_diagonal(p, bend, damping)
        rigid = [(model.exact.rows, Curvature(self.rigidity(point)))] if model.exact else []
        weighted = Detected(pace.weight[:, None] * curvature, point.signals, likelihood.spans)
        system = System(model.family, p, diagonal, rows, weighted, rigid, derivatives, variances)
        return system, gradients, slope, curvature

    def newton(self, point: Point, scale: Array, damping: Array) -> Step:
        system, gradients, slope, curvature = self.expand(point, scale, damping)
        p, weight, exact = point.p, point.pace.weight, self.likelihood.model.exact
        pushes = self.pushes(point, point.pace.gap)
        pulls = [self.target + pushes[0], *pushes[1:]]
        # The first force is what the present weight leaves unbalanced, so it vanishes at the end
        # and may be answered roughly. The answer to the second, the gradient, corrects the weight.
        forces = [
            np.concatenate([(pull - each(weight, x) * x)[:, None], x[:, None]], axis=1)
            for pull, x in zip(pulls, gradients, strict=True)
        ]
        if exact:
            forces[0][:, 0] -= exact.rows.transpose(self.rigidity(point) * point.residual)
        if self.cutoff is None:
            forces = [force[:, :1] for force in forces]
        changes, shifts = system.solve(forces)
        moves = [changes[0] * p[:, None], *changes[1:]]
        pairs = zip(moves, gradients, strict=True)
        rises = reduce(np.add, [np.matvec(flat(move, 2), flat(x, 1)) for move, x in pairs])
        if self.cutoff is not None:
            weight = self.multiplier(point, rises[:, 0] + weight * rises[:, 1], rises[:, 1])
        more = weight - point.pace.weight
        change, shift, rise, *tables = [
            x[:, 0] - each(more, x[:, 0]) * x[:, -1]
            for x in (changes[0], shifts, rises, *changes[1:])
        ]
        turn, flow = curvature * shift, change * p
        ratios = [x / table for x, table in zip(tables, point.tables, strict=True)]
        curl = np.vecdot(system.curvature.times(shift[:, None])[:, 0], shift) / point.pace.weight
        if ratios:
            curl += 2 * dot(self.likelihood.counts, [ratio**2 for ratio in ratios])
        hold = point.residual
        if exact:
            hold = self.rigidity(point) * (point.residual + exact.rows.apply(flow))
        ratios.insert(0, change * (p > 0) if self.likelihood.free else change)
        gain = dot(pulls, [flow, *tables])
        return Step(ratios, pushes, weight, gain, rise, curl, slope, turn, hold)

    def multiplier(self, point: Point, rise: Array, relief: Array) -> Array:
        """Return the deviance's weight for which the step stops just inside the region's edge.

        The deviance will go up by rise − weight · relief. The room left over, times the weight, is
        one term of the barrier; so the weight is positive, and fades where the edge is far.
        """
        assert self.cutoff is not None
        # From outside, it is the deviance's root that is nearly linear.
        room = self.cutoff - softened(point.excess, self.cutoff)
        room = room * np.sqrt(np.maximum(point.excess / self.cutoff, 1)) - rise
        term, relief = point.pace.gap / point.p.shape[-1], np.maximum(relief, TINY)
        root = np.sqrt(room**2 + 4 * term * relief)
        return np.where(room > 0, 2 * term / (root + room), (root - room) / (2 * relief))

    def within_region(self, point: Point, step: Step) -> Array:
        """Return the part of the step over which the deviance's quadratic model stays moderate."""
        if self.cutoff is None:
            return np.ones(len(step.rise))
        spare = np.maximum(self.cutoff - point.excess, point.excess)
        root = np.sqrt(step.rise**2 + 2 * np.maximum(step.curl, 0) * spare)
        return np.fmin(2 * spare / (step.rise + root), 1)

    def merit_change(self, point: Point, trial: Point, step: Step) -> Array:
        """Judge a step by the Lagrangian, or by a more lenient merit if that likes it better.

        A short enough step always lowers the first. But where the region is thin and curved, only
        the second lets a long step leave it for a moment.
        """
        model = self.likelihood.model
        if self.likelihood.free and not point.tables and not self.likelihood.spans:
            # The problem is convex, and the bounds alone keep the steps in check.
            return 0 * trial.excess
        loss = point.height - trial.height + point.pace.gap * (trial.barrier - point.barrier)
        strict = lenient = step.weight * (trial.excess - point.excess)
        if self.cutoff is not None:
            change = softened(trial.excess, self.cutoff) - softened(point.excess, self.cutoff)
            lenient = OVERRATE * step.weight * change
        if model.exact:
            moved, mean = trial.residual - point.residual, (trial.residual + point.residual) / 2
            strict = strict + np.vecdot(moved, self.rigidity(point) * mean)
            lenient = lenient + np.vecdot(moved, step.hold + SOFT * mean)
        strayed = trial.excess > np.maximum(point.excess, self.leash)
        return np.where(strayed, np.inf, loss + np.minimum(strict, lenient))


def softened(excess: Array, cutoff: float) -> Array:
    """Return the excess, but growing only as its root beyond the cutoff."""
    return np.minimum(excess, 2 * np.sqrt(cutoff * np.maximum(excess, cutoff)) - cutoff)


def flat(x: Array, n_axes: int) -> Array:
    return x.reshape(*x.shape[:n_axes], -1)


def dot(left: Any, right: Any) -> Array:
    """Sum the products of two lists of arrays, over all axes but the batch's."""
    total = np.vecdot(flat(left[0], 1), flat(right[0], 1))
    return total + dot(left[1:], right[1:]) if len(left) > 1 else total


def each(numbers: Array, like: Array) -> Array:
    """Shape one number for each problem to broadcast against `like`."""
    return numbers.reshape((-1,) + (1,) * (like.ndim - 1))
