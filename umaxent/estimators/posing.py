"""Pose a model for the core: its family and constraints, and then its likelihood."""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from umaxent.core.likelihood import Deviance, Statistic
from umaxent.core.log_linear import Basis, LogLinear
from umaxent.core.optimiser import Problem
from umaxent.core.simplex import Simplex
from umaxent.core.terms import Equality
from umaxent.estimators.learned import imputed
from umaxent.estimators.model import Model, Source, log
from umaxent.numerics.batch import Array, join
from umaxent.numerics.implicit import ImplicitBasis
from umaxent.numerics.linear import TINY, even_on
from umaxent.numerics.operator import MAX_EXPANDED, Operator
from umaxent.numerics.spans import (
    CHANNEL_RANK,
    EqualStates,
    Span,
    feature_weights,
    span_of,
    well_scaled,
)
from umaxent.tables.family import WithTables
from umaxent.tables.rows import CalibratedRows, Structure

# A basis this close to the span of a channel lies in it.
INSIDE = 1e-6
# A matrix is decomposed only if that takes at most this many operations, a fraction of a second,
# or if it is too ill-conditioned to be used as it stands.
MAX_SVD = 5e8
# If the background alone explains a sample, the likelihood has no gradient in p. So at least about
# so many of its counts are taken to be events.
FEWEST = 0.5
# Steps in tables are Gauss-Newton's, which converge only linearly where the deviance is large. They
# stop at this relative accuracy.
GAUSS_NEWTON = 1e-9


class Posed(NamedTuple):
    """The problem of least KL(p ‖ prior) under a model's constraints, and what is known of it."""

    problem: Problem
    span: Span | None  # of the exact constraints, if they are small enough to decompose
    convex: Array  # the family is a convex set; after `pose_counts`, the likelihood is unimodal too
    unique: Array  # any solution of the exact constraints is the optimum
    isolated: Array  # the exact constraints outnumber the weights

    @property
    def family_of_p(self) -> Any:
        return self.problem.family.inner if self.problem.n_cells else self.problem.family

    @property
    def basis(self) -> Any:
        """The basis of the features, or None if there are none."""
        return self.family_of_p.basis if self.problem.family.n_curved else None


def basis_for(model: Model) -> Basis | ImplicitBasis:
    """Return an orthogonal basis of the features, written out unless that would cost too much."""
    features = Operator(model.features)
    if features.svd_cost > MAX_SVD:
        implicit = ImplicitBasis(features.single)
        if implicit.well_conditioned or prod(features.shape) > MAX_EXPANDED // 4:
            return implicit
    return Basis.of(features.dense(), model.prior > 0)


def weights_of(model: Model, tilt: Array) -> Array:
    """Return the weights of the model's own features that give a tilt, or a stack of them."""
    if model.features is None:
        return tilt[..., :0]
    if tilt.ndim == 2:
        return weights_of(model, tilt[:, None])[:, 0]
    features = Operator(model.features)
    if features.svd_cost > MAX_SVD and isinstance(basis := basis_for(model), ImplicitBasis):
        return basis.weights(tilt)
    return feature_weights(features.dense(), model.prior > 0, tilt)


def pose(model: Model) -> Posed:
    """Choose coordinates for the family and the exact sources, and see what can be proved."""
    n, support = len(model.prior), model.prior > 0
    rows = model.constraints() if model.exact else None
    matrix = rows.matrix if rows and rows.svd_cost <= 20 * MAX_SVD else None
    convex, never = np.full(n, model.features is None), np.zeros(n, dtype=bool)
    basis = None if model.features is None else basis_for(model)
    if isinstance(basis, Basis):
        equal = EqualStates.of(Operator(model.features).dense(), model.prior)
        # With a weight for each group of equal states but one, the family is the simplex over the
        # groups.
        convex = basis.rank >= equal.n_groups - 1
        matrix = matrix if matrix is None or model.bound else equal.average(matrix)
    terms: list[Any] = []
    span, unique, isolated = None, convex, never
    if matrix is not None:
        span = span_of(matrix, support)
        if isinstance(basis, Basis):
            unique = convex | fixes_moments(span, basis.rows)
            isolated = span.rank(CHANNEL_RANK) > basis.rank
        matrix, tolerance = well_scaled(span, model.tolerance)
        terms.append(Equality(Operator(matrix), np.ones(matrix.shape[:2]), tolerance))
    elif rows:
        terms.append(as_given(model))
    if model.bound:
        terms, convex, unique, isolated = [*terms, model.bound], never, never, never
    family = Simplex(even_on(support)) if basis is None else LogLinear(basis)
    problem = Problem(family, model.log_prior, np.ones(n), tuple(terms))
    return Posed(problem, span, convex, unique, isolated)


def as_given(model: Model) -> Equality:
    """Return the exact constraints in the channels' own rows, so that sparse ones stay sparse."""
    rows = [s.rows if s.efficiency is None else s.constraint() for s in model.exact]
    probs = join([s.values for s in model.exact], axis=-1)
    target = join([s.values * (s.efficiency is None) for s in model.exact], axis=-1)
    return Equality(
        Operator.stack(rows), 1 / (probs + 1 / probs.shape[-1]), model.tolerance, target
    )


def fixes_moments(span: Span, basis: Array, rank: float = CHANNEL_RANK) -> Array:
    """Say where the signals determine every feature's mean, and hence the member of the family.

    The paper's Theorem 2 is the special case in which they determine p itself.
    """
    directions = span.leading(rank)
    return np.abs(basis - basis @ directions.mT @ directions).max(axis=(1, 2)) < INSIDE


def pose_counts(model: Model, posed: Posed) -> tuple[Posed, Statistic]:
    """Add any calibrated tables to the unknowns, and return the likelihood beside."""
    # Conditioning on detection keeps a lone sample's likelihood unimodal.
    lossy = any(source.efficiency is not None for source in model.sampled)
    convex = posed.convex & (
        model.calibration is None and not (lossy and model.sampled[1:] + model.exact)
    )
    posed = posed._replace(convex=convex)
    if model.calibration is None:
        return posed, deviance(model)
    structure, counts, _ = model.calibration
    statistic = deviance(model)
    if structure.layout.learned:
        statistic = statistic._replace(rows=statistic.rows._replace(exact_hessian=True))
        states, counts = imputed(statistic, model.prior, counts)
        if posed.basis is None:  # The first start is the barrier's centre, so move that.
            states += posed.problem.family.barrier
            centre = Simplex(states / states.sum(axis=-1, keepdims=True))
            posed = posed._replace(problem=posed.problem._replace(family=centre))
    return posed._replace(problem=add_tables(posed.problem, structure, counts)), statistic


def add_tables(problem: Problem, structure: Structure, counts: Array) -> Problem:
    """Add the cells of a structure's tables to the unknowns."""
    layout, start = structure.layout, structure.start(counts)
    own = problem.family.barrier
    own = np.zeros_like(problem.log_prior) if own is None else own
    shares = join([own, start / start.sum(axis=-1, keepdims=True)], axis=-1)
    return problem._replace(
        family=WithTables(problem.family, layout, shares / shares.sum(axis=-1, keepdims=True)),
        log_prior=join([problem.log_prior, log(start)], axis=-1),
        n_cells=layout.n_cells,
        second_order=True,
        relative=GAUSS_NEWTON,
    )


def in_order(model: Model) -> list[Source]:
    """Return the samples in the order of the likelihood's rows: those of known channels first."""
    if model.calibration is None:
        return list(model.sampled)
    return sorted(model.sampled, key=lambda s: -1 if s.calibrated is None else s.calibrated)


def deviance(model: Model, *, unseen: bool = False) -> Statistic:
    """Return the deviance of the counts: see `umaxent.core.likelihood`.

    Signals that no problem saw have no row, and the rows of known channels are scaled to a size of
    about 1. With `unseen`, every signal has a row, and no row is rescaled.
    """
    n, n_states = model.prior.shape
    size = sum(source.values.sum(axis=-1) for source in model.sampled)
    blocks, counts, frequencies, lossy, tabled, units = [], [], [], [], [], []
    backgrounds, least, known_events = [], [], []
    for source in in_order(model):
        total = source.values.sum(axis=-1, keepdims=True)
        seen = np.flatnonzero(source.values.any(axis=0) | unseen)
        # With lost events a common factor in the frequencies cancels. The prior's chance of
        # detection makes them about as large as the signals.
        efficiency: Any = source.efficiency
        lost = efficiency is not None
        detected = np.vecdot(efficiency, model.prior)[:, None] + TINY if lost else 1.0
        counts.append(source.values[:, seen])
        frequencies.append(counts[-1] / total * detected)
        background = 0 * source.values if source.background is None else source.background
        backgrounds.append(background[:, seen] / total * detected)
        stop = sum(part.shape[-1] for part in counts)
        if source.units:  # The perfect fit is unknown, so use 1, which no row's signal exceeds.
            frequencies[-1] = np.ones_like(counts[-1])
            units.append(slice(stop - len(seen), stop))
        if model.calibration and source.calibrated is not None:
            tabled.append(seen)
        else:
            plain = unseen or source.units
            scale: Any = 1.0
            if not plain:
                sizes = np.maximum(source.rows.row_sizes()[:, seen], TINY)
                scale = 1 / (sizes if source.background is None else sizes + backgrounds[-1])
            frequencies[-1] *= scale
            backgrounds[-1] *= scale
            blocks.append(source.rows.select(seen, scale))
            blocks += [Operator(efficiency[:, None])] if lost else []
        if lost:
            lossy.append(slice(stop - len(seen), stop + 1))
            counts.append(-total)
            frequencies.append(detected)
            backgrounds.append(background.sum(axis=-1, keepdims=True) / total)
            known_events.append(source.exposure is not None)
            events = FEWEST if source.exposure is None else source.exposure * detected
            least.append((events / total)[:, 0])
    rows: Any = Operator.stack(blocks or [Operator(np.zeros((n, 0, n_states)))])
    if model.calibration:
        structure, cells, known = model.calibration
        rows = CalibratedRows(
            rows, replace(structure, seen=tuple(tabled), n_fixed=rows.shape[0]), known
        )
        counts.append(cells)
        frequencies.append(cells / np.maximum(structure.layout.column_sums(cells), TINY))
    share = join(counts, axis=-1) / size[:, None]
    frequency = np.where(share == 0, 1, join(frequencies, axis=-1))
    function = Deviance(share, frequency, tuple(lossy), tuple(units))
    if any(source.background is not None for source in model.sampled):
        background = join(backgrounds, axis=-1)
        background = np.pad(background, [(0, 0), (0, share.shape[-1] - background.shape[-1])])
        function = function._replace(
            background=background, least=tuple(least), known=tuple(known_events)
        )
    return Statistic(rows, function, size)
