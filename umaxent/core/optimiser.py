"""The constrained optimiser: a primal-dual augmented Lagrangian method with a barrier.

A problem is

    minimise    entropy · KL(p ‖ prior) + Σ penalties
    subject to  p in the family, the equalities, and the bounds.

Here `entropy` is a weight: 1 in program 7, and 0 for maximum likelihood. Damped Newton steps lower
the merit function

    max(entropy, μ) · KL(p ‖ prior) + Σ terms − μ Σ share · log x,

in which constraints are augmented Lagrangians with parameter ρ (see `umaxent.core.terms`), and x is
p followed by any calibrated tables. The barrier parameter μ keeps x positive. In a log-linear
family it does so through the divergence. With no features the divergence has the weight `entropy`
alone, and p has a share of the logarithmic barrier, as tables always do. Whenever a step is short,
μ falls, ρ rises if a constraint is not yet met, and the multipliers are updated.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from umaxent.core import newton
from umaxent.core.batch import Array, put, take
from umaxent.core.family import Curvatures
from umaxent.core.linear import ROUNDING, TINY
from umaxent.core.simplex import TO_BOUNDARY
from umaxent.core.terms import Bound, Penalty

# Beside this ρ, the entropy's curvature still keeps two digits.
MAX_PENALTY = 1e14
# The first ρ for a start that already meets the constraints.
HELD = 1e6
# After a step of length d, ρ and 1 / μ grow by PACE / d².
PACE = 0.1
# ρ rises no faster than it takes for each step to leave this part of the violation.
SHRINKING = 0.01
# Behind a logarithmic barrier, μ keeps at least this part of itself after a step.
CENTRING = 0.02
# Each second-order correction of a step about squares its error in the signals.
CORRECTIONS = 2
# The iteration aims at this part of each constraint's tolerance.
AIM = 0.01


class Point(NamedTuple):
    """An iterate. Its tuples have one entry for each term."""

    value: Array  # of the merit function
    magnitude: Array  # the size against which the rounding in `value` is judged
    tilt: Array  # log(x / prior)
    x: Array
    divergence: Array  # KL(p ‖ prior)
    signals: tuple[Array, ...]
    state: "State"

    def taught_by(self, trial: "Point") -> "Point":
        """Keep the trial's multipliers: a step is often refused because the old ones were stale."""
        pairs = zip(trial.state.multipliers, self.state.multipliers, strict=True)
        multipliers = tuple(np.where(np.isfinite(new), new, old) for new, old in pairs)
        return self._replace(state=self.state._replace(multipliers=multipliers))


class State(NamedTuple):
    """The parameters and dual variables that go with an iterate."""

    penalty: Array  # ρ
    barrier: Array  # μ
    violation: Array  # before the last step
    estimates: tuple[Array, ...]  # each term's y in the augmented Lagrangian
    multipliers: tuple[Array, ...]  # each term's gradient in q, as the last step predicted it
    duals: Array  # the multipliers of x >= 0, under a logarithmic barrier
    fraction: Array  # how much of the last step was taken


class Problem(NamedTuple):
    """A batch of problems. Each is solved to within `absolute` + `relative` · |objective|."""

    family: Any  # a `Family`
    log_prior: Array  # (n, n_unknowns)
    entropy: Array  # (n,): the weight of KL(p ‖ prior) in the objective
    terms: tuple[Any, ...]  # each a `Penalty`, an `Equality` or a `Bound`
    absolute: Array | float = 1e-12
    relative: float = 0.0
    n_cells: int = 0  # how many of the last unknowns are cells of tables, which have no entropy
    careful: bool = False  # whether a step that raises the merit is `corrected`; always with tables

    def start(self, tilt: Array, penalty: Array | float, barrier: Array | float) -> Point:
        """Return the iterate at `tilt`, with these ρ and μ."""
        x, tilt, divergence, signals = self.measure(tilt)
        ones, shares = np.ones(len(x)), self.family.barrier
        penalty, barrier = penalty * ones, barrier * ones
        multipliers = tuple(
            [
                t.first_multiplier(q) if isinstance(t, Bound) else np.zeros_like(q)
                for t, q in zip(self.terms, signals, strict=True)
            ]
        )
        estimates = tuple(
            [t.estimate(q, penalty, None) for t, q in zip(self.terms, signals, strict=True)]
        )
        duals = x[:, :0] if shares is None else barrier[:, None] * shares / (x + TINY)
        state = State(penalty, barrier, np.inf * ones, estimates, multipliers, duals, ones)
        return self.point(x, tilt, divergence, signals, state)

    def solve(
        self, start: Point, max_steps: Array | int = 100, shortest: float = newton.CONVERGED
    ) -> tuple[Point, Array]:
        """Descend to a local optimum. Return the points reached, and which had converged."""
        return newton.minimise(self, start, max_steps=max_steps, shortest=shortest)

    def measure(self, tilt: Array) -> tuple[Array, Array, Array, tuple[Array, ...]]:
        """Return x, the normalised tilt, KL(p ‖ prior), and each term's signals."""
        x, log_total = self.family.normalise(self.log_prior, tilt)
        tilt, n_states = tilt - log_total, x.shape[-1] - self.n_cells
        divergence = np.vecdot(x[:, :n_states], tilt[:, :n_states])
        return x, tilt, divergence, tuple([term.rows.apply(x) for term in self.terms])

    def point(
        self, x: Array, tilt: Array, divergence: Array, signals: tuple[Array, ...], state: State
    ) -> Point:
        value = self.weight(state) * divergence
        if (shares := self.family.barrier) is not None:
            value -= state.barrier * np.vecdot(shares, np.log((x + TINY) / (shares + TINY)))
        for term, q, estimate in zip(self.terms, signals, state.estimates, strict=True):
            value += term.value(q, state.penalty, estimate)
        return Point(value, np.abs(value) + 0.1, tilt, x, divergence, signals, state)

    def weight(self, state: State) -> Array:
        """Return the weight of the divergence in the merit function."""
        return np.maximum(self.entropy, state.barrier) if self.family.curved else self.entropy

    def objective(self, point: Point) -> Array:
        """Return the objective itself, with no barrier and no constraint."""
        value = self.entropy * point.divergence
        for term, q in zip(self.terms, point.signals, strict=True):
            if isinstance(term, Penalty):
                value = value + term.value(q, q, q)
        return value

    def violation(self, point: Point) -> Array:
        """Return the worst violation of a constraint. Up to 1, they are met."""
        state = point.state
        parts = zip(self.terms, point.signals, state.estimates, strict=True)
        return reduce(np.maximum, [term.violation(q, state.penalty, y) for term, q, y in parts])

    def accuracy(self, point: Point) -> Array:
        return self.absolute + self.relative * np.abs(point.value)

    def expand(self, point: Point) -> tuple[Array, list[Array], Curvatures]:
        """Return the Hessian's diagonal part, and each term's slope and curvature in its signals.

        The diagonal part is the entropy's and the barrier's.
        """
        x, state = point.x, point.state
        bend, slopes, curvatures = np.zeros(x.shape), [], []
        bend[:, : x.shape[-1] - self.n_cells] = self.weight(state)[:, None]
        if self.family.barrier is not None:
            bend += state.duals
        for term, q, estimate, multiplier in zip(
            self.terms, point.signals, state.estimates, state.multipliers, strict=True
        ):
            slope, curvature = term.expand(q, state.penalty, estimate, multiplier)
            slopes.append(slope)
            curvatures.append((term.rows.at(x), curvature))
        return bend, slopes, curvatures

    def gradient(self, point: Point, slopes: Sequence[Array], curvatures: Curvatures) -> Array:
        """Return the gradient in x of the divergence and of terms that have these `slopes`."""
        gradient = self.weight(point.state)[:, None] * point.tilt
        gradient[:, point.x.shape[-1] - self.n_cells :] = 0
        for slope, (rows, _) in zip(slopes, curvatures, strict=True):
            gradient[:, : rows.shape[1]] += rows.transpose(slope)
        return gradient

    def propose(self, point: Point, damping: Array) -> tuple[Point, Array]:
        """Take one damped Newton step. See `umaxent.core.newton.Objective`."""
        family, x, state = self.family, point.x, point.state
        plain, slopes, curvatures = self.expand(point)
        gradient = self.gradient(point, slopes, curvatures)
        if (shares := family.barrier) is not None:
            gradient -= (push := state.barrier[:, None] * shares / (x + TINY))
        bend, unit = plain, damping
        if curved := family.curved:
            # A log-linear family is curved in p, which adds the Lagrangian's gradient.
            extra = family.centre(self.gradient(point, state.multipliers, curvatures), x)
            extra[:, curved:] = 0
            # Damping also drops negative curvature, without which steps cannot cross a flat valley.
            extra -= np.minimum(damping, 1)[:, None] * np.minimum(extra, 0)
            bend, unit = plain + extra, damping * self.weight(state)
        change = family.solve(x, bend, curvatures, -gradient[:, None], unit)[:, 0]
        log_x, flow = self.log_prior + point.tilt, x * change
        fraction = family.limit(change, log_x, damping)
        taken = family.move(fraction * change, log_x)

        multipliers, aims = [], []
        for (rows, curvature), slope, old, q in zip(
            curvatures, slopes, state.multipliers, point.signals, strict=True
        ):
            shift = rows.apply(flow)
            new = slope + curvature.times(shift[:, None])[:, 0]
            multipliers.append(old + fraction * (new - old))
            aims.append(q + fraction * shift)
        duals = state.duals
        if shares is not None:
            duals = np.maximum(push - duals * change, (1 - TO_BOUNDARY) * duals)
        moved = self.measure(point.tilt + taken)
        for i, term in enumerate(self.terms):
            if isinstance(term, Bound):
                multipliers[i] = term.guarded(
                    point.signals[i], state.multipliers[i], multipliers[i]
                )
        state = state._replace(multipliers=tuple(multipliers), duals=duals, fraction=fraction[:, 0])
        trial = self.point(*moved, state)
        if self.careful or self.n_cells:
            (worse,) = (trial.value > point.value + ROUNDING * point.magnitude).nonzero()
            if len(worse):
                parts = take((self, trial, plain, tuple(aims)), worse)
                put(trial, worse, Problem.corrected(*parts))

        decrease = np.abs(np.vecdot(family.centre(gradient, x), flow))
        length = np.sqrt(np.vecdot(np.maximum(x, trial.x) * taken, taken)) / fraction[:, 0]
        if self.relative or shares is not None:
            # A step among improbable states is long too, if it changes the value much.
            length = np.maximum(length, np.sqrt(decrease / (np.abs(point.value) + 1)))
        return trial, np.where(decrease < self.accuracy(point), 0, length)

    def corrected(self, point: Point, bend: Array, aims: tuple[Array, ...]) -> Point:
        """Move a trial back to the signals that its step aimed at: a second-order correction.

        A large term makes a narrow curved valley. Straight steps along it must be tiny, and these
        need not be.
        """
        none = np.zeros(len(bend))
        for _ in range(CORRECTIONS):
            curvatures, force = self.expand(point)[-1], np.zeros_like(bend)
            for (rows, curvature), q, aim in zip(curvatures, point.signals, aims, strict=True):
                pull = curvature.times((aim - q)[:, None])[:, 0]
                force[:, : rows.shape[1]] += rows.transpose(pull)
            change = self.family.solve(point.x, bend, curvatures, force[:, None], none)[:, 0]
            log_x = self.log_prior + point.tilt
            taken = self.family.move(self.family.limit(change, log_x, none) * change, log_x)
            point = self.point(*self.measure(point.tilt + taken), point.state)
        return point

    def vanishing(self, point: Point) -> Array:
        """Mark the unknowns that only the logarithmic barrier keeps from zero.

        Newton's step without the barrier leaves the others alone, and takes all of these, or half
        where the multiplier vanishes too. That tells them apart at any scale (Tapia's indicator).
        """
        if self.family.barrier is None:
            return np.zeros(point.x.shape, dtype=bool)
        bend, _, curvatures = self.expand(point)
        force, none = -point.state.duals[:, None], 0 * point.value
        return self.family.solve(point.x, bend, curvatures, force, none)[:, 0] < -1 / 3

    def tighten(self, point: Point, length: Array) -> tuple[Point, Array]:
        """Update ρ, μ and the multipliers after a step. Say where nothing was left to update."""
        state, violation = point.state, self.violation(point)
        growth = np.fmax(PACE / (length * length), 1)
        floor = self.accuracy(point) / 3
        if self.family.barrier is None:
            floor, final = np.maximum(floor, self.entropy), floor > 0
        else:
            centring = np.maximum((1 - state.fraction) ** 2, np.minimum(length, CENTRING))
            growth, final = np.minimum(growth, 1 / centring), state.fraction > 0.9
        met = violation < AIM
        final &= (state.barrier <= 2 * floor) & (met | (state.penalty >= MAX_PENALTY))
        barrier = np.minimum(state.barrier, np.maximum(state.barrier / growth, floor))
        wanted = np.fmax(violation / state.violation / SHRINKING, 1)
        growth = np.where(met, 1, np.minimum(growth, wanted))
        penalty = np.minimum(state.penalty * growth, MAX_PENALTY)
        short = (length**2 < PACE)[:, None]
        parts = zip(self.terms, point.signals, state.multipliers, state.estimates, strict=True)
        estimates = tuple([np.where(short, t.estimate(q, penalty, m), y) for t, q, m, y in parts])
        state = State(penalty, barrier, violation, estimates, *state[4:])
        return self.point(point.x, point.tilt, point.divergence, point.signals, state), final
