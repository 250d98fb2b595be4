"""A study at its maximum: the status, and the covariance of the weights.

The covariance is H⁻¹, for the observed information H with any calibrated tables eliminated. With
survey weights or clusters it is the sandwich H⁻¹ M H⁻¹, where M sums the squares of each cluster's
score and adds the information of the calibration counts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from umaxent.conditional.likelihood import softmax
from umaxent.conditional.newton import DIVERGING, FLAT, FLAT_NOISY, name_largest
from umaxent.conditional.search import TIE
from umaxent.conditional.study import Maxima, Study
from umaxent.core.batch import Array, join
from umaxent.core.group_rows import Groups, flat
from umaxent.core.grouped import Grouped
from umaxent.core.linear import ROUNDING, TINY
from umaxent.core.optimiser import Problem
from umaxent.core.tables import Eliminated
from umaxent.core.terms import Penalty
from umaxent.estimators.likelihood import penalised
from umaxent.inference.spread import TOUCHED

# On the way to infinite weights, the optimiser stops with less mass than this on what vanishes.
VANISHED = 1e-9


class Sampling(NamedTuple):
    """How the units were drawn, where they are not plain counts."""

    weights: Array  # of each of a row's units, on the scale of the study's counts
    counts: Array
    cluster: Array | None  # numbered from 0


class Wald(NamedTuple):
    """The law of an estimate over its error: Student's t, which for infinite `df` is normal."""

    df: float

    def quantile(self, level: float) -> float:
        return stdtrit(self.df, (1 + level) / 2)

    def p_value(self, ratio: Any) -> Any:
        return 2 * stdtr(self.df, -abs(ratio))


class Information(NamedTuple):
    """Per count, in θ."""

    gradient: Array
    hessian: Array
    tables: (
        Any  # the derivative of the signals, what is left of their curvature, and the cells' own
    )


class Axes(NamedTuple):
    """The principal axes of the information, as columns."""

    curved: Array
    curvature: Array  # along each of those
    flat: Array
    endless: Array  # the flat axes that lead to infinite weights


def tilt_at(family: Grouped, problem: Problem, theta: Array, cells: Array) -> Array:
    """Return the tilts that give these weights and tables."""
    own = np.log(cells + TINY) - problem.log_prior[:, family.curved :]
    return join([flat(family.basis.scores(theta)), own], axis=-1)


@dataclass(frozen=True, eq=False)
class Fitted:
    study: Study
    maxima: Maxima
    sampling: Sampling | None = None

    @property
    def theta(self) -> Array:
        return self.maxima.theta[0]

    @cached_property
    def x(self) -> Array:
        family, (problem, *_), _ = self.study.posed
        tilt = tilt_at(family, problem, self.maxima.theta[:1], self.maxima.cells[:1])
        return problem.family.normalise(problem.log_prior, tilt)[0]

    @property
    def matrix(self) -> Array:
        """The channels as fitted, stacked."""
        rows = self.study.posed[2].rows
        return rows.stacked(self.x)[0] if self.study.recipe else self.study.matrix

    @cached_property
    def loglik(self) -> float:
        """Σ log P(signal | group), without the penalty or the calibration counts."""
        study = self.study
        p = softmax(study.design.basis.scores(self.theta))[0].take(study.group, axis=1)
        chances = (self.matrix.T.take(study.signal, axis=1) * p).sum(axis=0)
        return float(study.counts @ np.log(chances + TINY))

    def predict(self, rows: Array) -> Array:
        """Return p(state | row), of shape (n_rows, n_states)."""
        return softmax(self.study.design.basis_at(rows).scores(self.theta))[0].T

    @cached_property
    def information(self) -> Information:
        (family, posed, statistic), x = self.study.posed, self.x
        p, cells = np.split(x, [family.curved], axis=-1)
        gradient, curvatures, tables = np.zeros_like(p), [], None
        terms: tuple[Penalty, ...] = penalised(posed.problem, statistic, 0.0).terms
        for rows, function, _ in terms:
            q, linear = rows.apply(x), rows.at(x)
            slope = function.gradient(q)
            gradient += linear.transpose(slope)[:, : family.curved]
            curvature: Any = function.curvature(q, slope)
            if self.study.recipe and rows is statistic.rows:
                # No cell is expected less than once, so that a perfect calibration still has noise.
                total = self.study.recipe.layout.column_sums(self.study.cell_counts)
                own = (total**2 / np.maximum(total * cells, 1) + FLAT) / statistic.size
                curvature = Eliminated.of(linear, curvature.diagonal[:, : -cells.size], 1 / own)
                tables, linear = (linear, curvature, own), linear.rows
            curvatures.append((linear, curvature))
        hessian = family.hessian(p, p * family.centre(gradient, p), curvatures)
        return Information(family.slopes(gradient[:, None], p)[0, 0], hessian[0], tables)

    @cached_property
    def axes(self) -> Axes:
        """At a finite optimum Newton's step is 0. On the way to infinite weights it changes the
        log of each vanishing probability by about 1."""
        family, (gradient, hessian, _) = self.study.posed[0], self.information
        (values, vectors), p = np.linalg.eigh(hessian), self.x[:, : family.curved]
        level = values < (FLAT_NOISY if self.study.noisy else FLAT)
        endless, vanished = np.zeros_like(level), p[0] < VANISHED
        for axis, vector in enumerate(vectors.T if vanished.any() else ()):
            change = family.tilts(vector[None, None], p)[0, 0]
            if level[axis]:  # The step is lost in rounding, so ask whether anything else moves.
                endless[axis] = p[0] @ change**2 < VANISHED
            else:
                step = gradient @ vector / values[axis]
                endless[axis] = np.abs(step * change[vanished]).max() > DIVERGING
        level |= endless
        return Axes(vectors[:, ~level], values[~level], vectors[:, level], vectors[:, endless])

    @cached_property
    def status(self) -> str:
        if self.axes.endless.size:
            return "separated"
        if not self.maxima.converged:
            return "not converged"
        if self.axes.flat.size:
            return "unidentified"
        return "tied" if self.tied.any() else "ok"

    @property
    def tied(self) -> Array:
        """Mark the other maxima that are as good as the best."""
        return self.maxima.score[1:] < self.maxima.score[0] + TIE

    @cached_property
    def covariance(self) -> Array:
        """Of θ, along the axes that are not flat."""
        vectors, values = self.axes[:2]
        inverse = vectors / (values * self.study.counts.sum()) @ vectors.T
        return inverse if self.sampling is None else inverse @ self.meat(self.sampling) @ inverse

    @property
    def wald(self) -> Wald:
        cluster = None if self.sampling is None else self.sampling.cluster
        return Wald(np.inf if cluster is None else cluster.max())

    def meat(self, sampling: Sampling) -> Array:
        """Return the covariance of the score."""
        study, (family, _, statistic) = self.study, self.study.posed
        n_rows, (weights, counts, cluster) = len(study.counts), sampling
        q, motion = (
            statistic.rows.apply(self.x)[0, :n_rows],
            family.motion(self.x[:, : family.curved]),
        )
        if self.information.tables:
            linear, left, own = self.information.tables
            moved = linear.rows.apply(motion)
            cells = -left.respond(0, 0, moved)
            scores = (moved - linear.cells.apply(cells))[0] / q
            calibration = cells[0] * own * statistic.size @ cells[0].T
        else:
            scores, calibration = statistic.rows.apply(motion)[0] / q, 0.0
        if cluster is None:
            return scores * np.bincount(study.row_of, counts * weights**2) @ scores.T + calibration
        n_clusters, n_units = cluster.max() + 1, counts.sum()
        sums = Groups(cluster, n_clusters).total(
            scores.take(study.row_of, axis=1) * (counts * weights)
        )
        # The usual correction for few clusters (Cameron and Miller's CR1).
        correction = n_clusters / (n_clusters - 1) * (n_units - 1) / max(n_units - len(sums), 1)
        return correction * sums @ sums.T + calibration

    @cached_property
    def unreplicated(self) -> Array:
        """The axes, as columns, that one cluster alone determines: its leverage along them is 1.

        Its score there is 0 whatever was seen, so the sandwich says nothing of their error.
        """
        axes = self.axes.curved
        if self.sampling is None or self.sampling.cluster is None or not axes.size:
            return axes[:, :0]
        (weights, counts, _), cluster = self.sampling, self.sampling.cluster
        family, _, statistic = self.study.posed
        rows = self.information.tables[0].rows if self.information.tables else statistic.rows
        moved = axes.T @ rows.apply(family.motion(self.x[:, : family.curved]))[0]
        row_of, q = self.study.row_of, statistic.rows.apply(self.x)[0]
        scores = moved.T[row_of] * (np.sqrt(counts * weights) / q[row_of])[:, None]
        units, sizes, turn = np.linalg.svd(scores, full_matrices=False)
        kept, whole = sizes > ROUNDING**0.5 * sizes[0], 1 - ROUNDING**0.5
        units, back, found = units[:, kept], axes @ turn[kept].T / sizes[kept], [axes[:, :0]]
        # The leverages sum to the number of axes, so at most so many clusters are examined.
        for one in np.flatnonzero(np.bincount(cluster, np.vecdot(units, units)) > whole):
            _, roots, turn = np.linalg.svd(units[cluster == one], full_matrices=False)
            found.append(back @ turn[roots**2 > whole].T)
        return np.linalg.qr(np.hstack(found))[0]

    def touched(self, axes: Array) -> Array:
        """Return the part that each of the user's weights has in these axes; 0 if it is slight."""
        design = self.study.design
        scale = np.where(np.isfinite(design.scale), design.scale, 0)
        to_scaled = design.to_user * np.resize(scale, len(design.to_user))[:, None]
        parts = np.linalg.norm(to_scaled @ axes, axis=1)
        return parts * (parts > TOUCHED * np.linalg.norm(to_scaled, axis=1))

    @cached_property
    def weights(self) -> tuple[Array, Array, Array]:
        """Return the user's weights at each maximum, and the best's covariance and errors."""
        design = self.study.design
        to_user = design.to_user
        covariance = to_user @ self.covariance @ to_user.T
        axes = np.hstack([self.axes.flat, self.unreplicated])
        unknown = np.resize(design.redundant, len(to_user)) | (self.touched(axes) > 0)
        errors = np.where(unknown, np.inf, np.sqrt(np.abs(covariance.diagonal())))
        return self.maxima.theta @ to_user.T, covariance, errors

    def growing(self) -> str:
        """Name the weights that grow without bound."""
        return name_largest(self.touched(self.axes.endless), None, "feature")
