"""Softmax regression: the features x[j] · 1[class = u], which are never written out."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import helmert, lapack

from umaxent.conditional.coordinates import rescale, whiten
from umaxent.conditional.likelihood import ALL, Labels, Model, Point, label_loss
from umaxent.core.batch import Array

# Past this many parameters a Hessian is never formed.
MAX_HESSIAN = 1500
# Whitening keeps a square block for each class. Those may take this many numbers, however small X.
SPARE = 1e7
# A row this many spreads out makes the curvature change faster than L-BFGS can follow.
STIFF = 1e5
# Dense rows are taken this many numbers at a time, so that both products find them in the cache.
CHUNK = 1 << 16
# A class's block of the Hessian is estimated from this many rows for each column.
ROWS_PER_COLUMN = 15
# Blocks are summed in single precision; this much more diagonal keeps them positive definite.
JITTER = 1e-5
# No curvature is taken to be below this part of the mean, so a vanished class takes a finite step.
FLOOR = 1e-12
# Far from the optimum, curvature that has all but vanished soon returns. This multiple of the
# gradient's norm stands in for it; without it, nearly separable data take ten times the steps.
DAMPING = 0.3


class Softmax(Model):
    """Scores `contrasts @ θ @ basis.T @ X.T`, with θ read as a matrix.

    `X` is a centred, rescaled copy of the input, with a column of ones. The contrasts are
    orthonormal and sum to zero over the classes, as the penalised optimum does. The basis whitens
    the columns if they are few enough, and otherwise only standardises them. `wild` says whether
    some rows are extreme enough to need Newton's method.
    """

    def __init__(self, X: Any, labels: Labels, n_classes: int, C: float, intercept: bool) -> None:
        n_rows, n_columns = X.shape
        self.labels, self.penalised = labels, bool(np.isfinite(C))
        self.evaluations = 0
        self.contrasts = helmert(n_classes).T
        # A binary model's one coefficient is the difference of two, each half its size.
        ridge = (2 if n_classes == 2 else 1) / (C * labels.total)
        if sparse.issparse(X) and n_rows * n_columns <= 3 * X.size + CHUNK:
            X = X.toarray()
        self.X, self.centre, self.scale, tame = rescale(X, ridge, intercept=intercept)
        self.intercept, self.wild = intercept, tame is not None and tame.min() < STIFF**-2
        self.ridge = np.append((np.sqrt(ridge) / self.scale[:-1]) ** 2, 0.0)
        self.weight = labels.share if tame is None else labels.share * tame
        step = max(CHUNK // (n_columns + 1), 256)
        self.short_chunks = [slice(start, start + step) for start in range(0, n_rows, step)]
        self.chunks = [ALL] if sparse.issparse(self.X) else self.short_chunks
        # Whiten at once if that costs a few passes over the data, or to test for separation.
        self.can_whiten = n_classes * n_columns**2 <= 4 * X.size + SPARE
        testable = not self.penalised and (n_classes - 1) * (n_columns + 1) <= MAX_HESSIAN
        if testable or (self.can_whiten and n_columns**3 <= 50 * X.size + 2e6):
            self.whiten()
        else:
            norm = np.sqrt(self.weight @ _squared(self.X) / n_classes + self.ridge)
            self.basis = sparse.diags_array(1 / np.where(norm > 0, norm, np.inf))
            self.whitened, self.size = False, (n_classes - 1) * len(norm)

    def whiten(self) -> None:
        """Change to a basis in which the columns are uncorrelated."""
        # One long sparse sum rounds too much to show, unaided, which columns are redundant.
        parts = self.chunks if self.penalised else self.short_chunks
        gram = sum(_gram(self._rows(rows), self.weight[rows]) for rows in parts)
        gram = gram / len(self.contrasts) + np.diag(self.ridge)
        rarity = 1 / np.where(np.diag(gram) > 0, np.diag(gram), np.inf)
        self.leverage = np.hstack([_squared(self._rows(rows)) @ rarity for rows in self.chunks])
        # Centre on the means, which the order of the rows cannot change.
        shear = np.eye(len(gram))
        if self.intercept:
            shear[-1, :-1] = -gram[-1, :-1] / gram[-1, -1]
        # The intercept has no part in the norm that chooses among redundant columns.
        self.basis = shear @ whiten(shear.T @ gram @ shear, np.append(self.scale[:-1], np.inf))[0]
        self.whitened, self.size = True, self.contrasts.shape[1] * self.basis.shape[1]

    def _rows(self, rows: slice | Array) -> Any:
        """Return some rows of X. Slicing a sparse matrix would copy it even to take them all."""
        whole = isinstance(rows, slice) and len(range(self.X.shape[0])[rows]) == self.X.shape[0]
        return self.X if whole else self.X[rows]

    def _weights(self, theta: Array) -> Array:
        """Return the weights of the columns of X, of shape (columns, classes)."""
        return self.basis @ theta.reshape(-1, self.contrasts.shape[1]) @ self.contrasts.T

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        """Return each class's weights on the user's columns, and its intercept."""
        weights = self._weights(theta).T / self.scale
        return weights[:, :-1], weights[:, -1] - weights @ self.centre

    def influence(self, theta: Array) -> Array:
        """Return how far each of the user's columns typically moves the scores."""
        weights = np.abs(self._weights(theta)).max(axis=1)
        return np.where(weights > 1e-6 * weights.max(), weights, 0)[:-1]

    def scores(self, theta: Array, rows: slice = ALL) -> Array:
        return _scores(self._rows(rows), self._weights(theta))

    def evaluate(self, theta: Array) -> Point:
        self.evaluations += 1
        seen, share, _ = self.labels
        weights = self._weights(theta)
        gradient = self.ridge[:, None] * weights
        value = np.vdot(gradient, weights) / 2
        p = np.empty((len(self.contrasts), len(share)))
        q = np.empty_like(p) if self.labels.noisy else None
        for rows in self.chunks:
            X = self._rows(rows)
            loss, residual, p[:, rows], posterior = label_loss(
                _scores(X, weights), seen[..., rows], share[rows]
            )
            if q is not None:
                q[:, rows] = posterior
            value += loss
            gradient += X.T @ residual.T
        return Point(value, (self.basis.T @ (gradient @ self.contrasts)).ravel(), theta, p, q)

    def covariance(self, p: Array, rows: slice = ALL) -> Array:
        n_classes, rank = len(p), self.basis.shape[1]
        X, p, root = self._rows(rows), p[:, rows], np.sqrt(self.labels.share[rows])
        step = max(CHUNK // (4 * self.size), 4 * self.size)
        parts = [slice(start, start + step) for start in range(0, len(root), step)]
        if n_classes == 2:  # One contrast, whose variance is 2 p (1 − p), saves most of the work.
            weight = 2 * p[0] * p[1] * root**2
            return reduce(np.add, (_gram(X[part] @ self.basis, weight[part]) for part in parts))
        total = np.zeros((n_classes, rank, n_classes, rank))
        diagonal = np.zeros((n_classes, rank, rank))
        for part in parts:
            z = np.multiply(self.basis.T @ X[part].T, root[part], order="C")
            moved = p[:, None, part] * z
            # p − p² would lose its digits near p = 1, so the diagonal blocks are summed apart.
            diagonal += (moved * (1 - p[:, None, part])) @ z.T
            moved = moved.reshape(n_classes * rank, -1)
            total -= (moved @ moved.T).reshape(total.shape)
        np.einsum("kakb->kab", total)[:] = diagonal
        total = self.contrasts.T @ (total.transpose(1, 3, 0, 2) @ self.contrasts)
        return total.transpose(0, 2, 1, 3).reshape(self.size, self.size)

    @cached_property
    def stiffness(self) -> Array:
        return np.kron(self.basis.T * self.ridge @ self.basis, np.eye(len(self.contrasts) - 1))

    def preconditioner(self, point: Point) -> Callable[[Array], Array]:
        """Approximate the inverse Hessian, treating the classes as independent."""
        if self.whitened and not point.theta.any():
            return np.copy
        p, q = point.p, point.q
        curvature = p * (1 - p)
        if q is not None:  # The true curvature may be negative; (p − q)² has the same mean.
            curvature = np.maximum(np.abs(curvature - q * (1 - q)), (p - q) ** 2)
        # The floor also keeps out subnormal numbers, which are very slow.
        curvature = (curvature + FLOOR * curvature.mean() + FLOOR**2) * self.labels.share
        damping = DAMPING * float(np.linalg.norm(point.gradient)) + FLOOR**2
        solve = (self._blocks if self.whitened else self._diagonals)(curvature, damping)

        def apply(gradient: Array) -> Array:
            by_class = gradient.reshape(-1, len(p) - 1) @ self.contrasts.T
            return (solve(by_class) @ self.contrasts).ravel() * (1 - 1 / len(p))

        return apply

    def _blocks(self, curvature: Array, damping: float) -> Callable[[Array], Array]:
        """Invert each class's block of the Hessian, from rows sampled by their part in it."""
        rank = self.basis.shape[1]
        importance = curvature.sum(axis=0) * (1 + self.leverage)
        chance = np.minimum(importance * (ROWS_PER_COLUMN * (rank + 30) / importance.sum()), 1)
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance)), prepend=0))
        z = (self.X[rows] @ self.basis).astype(np.float32)
        roots = np.sqrt(curvature[:, rows] / chance[rows]).astype(np.float32)
        penalty = self.basis.T * self.ridge @ self.basis
        inverses = np.empty((len(roots), rank, rank))
        for root, inverse in zip(roots, inverses, strict=True):
            weighted = z * root[:, None]
            block = weighted.T @ weighted + penalty
            block.flat[:: rank + 1] += JITTER * block.trace() / rank + damping
            inverse[:] = lapack.dtrtri(lapack.dpotrf(block, lower=True)[0], lower=True)[0]
        return lambda gradient: np.vecmat(np.matvec(inverses, gradient.T), inverses).T

    def _diagonals(self, curvature: Array, damping: float) -> Callable[[Array], Array]:
        """Invert the Hessian's diagonal, after centring the columns by each class's curvature."""
        unit = self.basis.diagonal()[:, None]
        first = unit * (self.X.T @ curvature.T)
        second = unit**2 * (_squared(self.X).T @ curvature.T + self.ridge[:, None])
        mean = first * (unit[-1] / (second[-1] + FLOOR**2))
        mean[-1] = 0
        inverse = 1 / (np.maximum(second - mean**2 * second[-1], JITTER * second) + damping)

        def solve(gradient: Array) -> Array:
            step = (gradient - mean * gradient[-1]) * inverse
            step[-1] -= np.einsum("jk,jk->k", mean, step)
            return step

        return solve


def _scores(X: Any, weights: Array) -> Array:
    return np.ascontiguousarray(weights.T @ X.T)


def _squared(X: Any) -> Any:
    """Square each entry; a sparse result shares the indices."""
    return (
        sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape) if sparse.issparse(X) else X**2
    )


def _gram(X: Any, weight: Array) -> Array:
    X = X * np.sqrt(weight)[:, None]
    return (X.T @ X).toarray() if sparse.issparse(X) else X.T @ X
