"""Coordinates in which a fit is blind to the scale, offset and correlation of the columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from umaxent.core.batch import Array
from umaxent.core.linear import principal_axes
from umaxent.core.reduce import LAST_BITS

# A column's typical value and spread need only be roughly right; this many rows give them.
SAMPLE = 64
# A row is wild if it lies this many typical spreads out. Its square would swamp the other rows.
WILD = 1e3
# Past this, the rounding in such a row's curvature outweighs all the other rows together.
TOO_WILD = 1e9
# A Gram matrix of unit diagonal is known to about 1e-14, so a smaller eigenvalue than this is 0.
REDUNDANT = 1e-12


class Columns(NamedTuple):
    """`X` is (input − centre) / scale. A constant column has infinite scale.

    `tame` is None, or if some rows are wild, row weights that keep them from dominating.
    """

    X: Any
    centre: Array
    scale: Array
    tame: Array | None


def rescale(X: Any, ridge: float, *, intercept: bool) -> Columns:
    """Copy X, dense or sparse, into columns of typical size 1, then append 1 or 0 to each row.

    The columns are centred only if an intercept can absorb that. One that is too small to overcome
    the penalty is not magnified, lest the penalty overflow.
    """
    build = _sparse if sparse.issparse(X) else _dense
    X, centre, scale = build(X, np.sqrt(ridge), intercept)
    values = X.data if sparse.issparse(X) else X
    tame = None
    if max(values.max(initial=0), -values.min(initial=0)) > WILD:
        reach = _reach(X, axis=1)
        if reach.max() > TOO_WILD:
            column = _reach(X, axis=0).argmax()
            raise ValueError(
                f"feature {column} has a value {reach.max():.0e} times its typical size of "
                f"{scale[column]:.3g}; the limit is {TOO_WILD:.0e}. If that is a code for a "
                "missing value, remove it; otherwise transform the feature, as by a logarithm"
            )
        tame = np.where(reach > WILD, reach, 1.0) ** -2.0
    return Columns(X, np.append(centre, 0), np.append(scale, 1), tame)


def _reach(X: Any, axis: int) -> Array:
    reach = abs(X).max(axis=axis)
    return reach.toarray().ravel() if sparse.issparse(reach) else reach


def _median(X: Any, columns: Array | slice) -> tuple[Array, Array]:
    """Return a middle value of each of these columns, and the few rows that it came from."""
    few = X[:: max(1, X.shape[0] // SAMPLE)][:, columns]
    few = np.sort(few.toarray() if sparse.issparse(few) else few, axis=0).astype(float)
    return few[len(few) // 2], few


def _dense(X: Array, least: float, intercept: bool) -> tuple[Array, Array, Array]:
    middle, few = _median(X, slice(None))
    centre = middle * intercept
    gaps = np.sort(np.abs(few - centre), axis=0)
    tiny = LAST_BITS * np.abs(centre)
    scale = gaps[(np.sum(gaps <= tiny, axis=0) + len(gaps) - 1) // 2, np.arange(len(centre))]
    # The sample says too little of a column that is constant, or nearly so, in most rows.
    missed = (scale <= tiny) | (gaps[-1] > WILD * scale)
    gaps, few_wild = np.abs(X.T[missed] - centre[missed, None]), min(3 + len(X) // 1000, len(X))
    gaps.partition(-few_wild)
    tail = np.maximum(scale[missed], gaps[:, -few_wild] / WILD)
    scale[missed] = np.where((scale <= tiny)[missed], gaps[:, -few_wild:].max(axis=1), tail)
    del gaps
    scale = np.where(scale > tiny, np.maximum(scale, least), np.inf)
    copy = np.empty((len(X), len(centre) + 1))
    np.subtract(X, centre, out=copy[:, :-1])
    copy[:, -1] = intercept
    copy *= np.append(1 / scale, 1)
    return copy, centre, scale


def _sparse(X: Any, least: float, intercept: bool) -> tuple[Any, Array, Array]:
    n_rows, n_columns = X.shape
    ones = sparse.csr_array(np.full((n_rows, 1), float(intercept)))
    copy = sparse.hstack([sparse.csr_array(X), ones], format="csr")
    copy.sum_duplicates()
    centre = np.zeros(n_columns + 1)
    # Centring would fill a column in. One that holds a zero is not far off centre anyway.
    full = np.flatnonzero(np.bincount(copy.indices, minlength=n_columns)[:n_columns] == n_rows)
    if intercept and len(full):
        centre[full] = _median(copy, full)[0]
        copy.data -= centre[copy.indices]
        copy.data[np.abs(copy.data) <= LAST_BITS * np.abs(centre[copy.indices])] = 0
    copy.eliminate_zeros()
    counts = np.bincount(copy.indices, minlength=len(centre))
    logs = np.bincount(copy.indices, np.log(np.abs(copy.data)), minlength=len(centre))
    scale = np.where(counts, np.maximum(np.exp(logs / np.maximum(counts, 1)), least), np.inf)
    scale[-1] = 1
    copy.data /= scale[copy.indices]
    return copy, centre[:-1], scale[:-1]


def whiten(gram: Array, scale: Array) -> tuple[Array, Array]:
    """Return a basis with `basis.T @ gram @ basis` = I, and which columns are redundant.

    `gram` is that of the user's columns divided by `scale`. Where those are linearly dependent,
    the basis spans the weights of least norm in the user's units.
    """
    used = np.diag(gram) > 0
    values, found = principal_axes(gram[used][:, used])
    axes = np.eye(len(gram))[:, used] @ found
    vectors = axes * np.sqrt(np.diag(gram))[:, None]
    kept = values > REDUNDANT * values.max(initial=1.0)
    basis = axes[:, kept] / np.sqrt(values[kept])
    if kept.all():
        # The symmetric root has no arbitrary signs, so random starts ignore the order of the rows.
        return basis @ vectors[used].T, ~used
    # Rounding in a null vector would be magnified by columns of very different scales.
    null = np.where(np.abs(vectors) > np.sqrt(REDUNDANT), axes, 0)[:, ~kept]
    null /= np.abs(null / scale[:, None]).max(axis=0)
    along = np.linalg.lstsq(null / scale[:, None], basis / scale[:, None])[0]
    return basis - null @ along, ~used | null.any(axis=1)
