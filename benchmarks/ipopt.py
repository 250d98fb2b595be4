"""IPOPT as a peer for exact problems, in the coordinates that suit it best."""

from collections.abc import Callable
from functools import cache

import casadi
import numpy as np
from scipy.linalg import orth
from scipy.special import softmax

from benchmarks.exact_cases import Case

OPTIONS = {
    "print_time": False,
    "show_eval_warnings": False,
    "calc_lam_p": False,
    "ipopt": {
        "print_level": 0,
        "sb": "yes",
        "tol": 1e-9,
        "constr_viol_tol": 1e-10,
        "max_iter": 100,
    },
}


def ipopt(case: Case) -> Callable[[int, np.random.Generator], list[np.ndarray]]:
    """Return a function that runs IPOPT from uniform and then from random starts.

    The variables are coordinates in an orthonormal basis of the centred features, and the
    constraints are orthonormal combinations of the channels' rows. IPOPT refuses more constraints
    than variables, so it then minimises their sum of squares, whose zeros are isolated.
    """
    basis = _centred_basis(case.features / np.abs(case.features).max(axis=1, keepdims=True))
    rows = _centred_basis(np.vstack(case.channels)).T
    if not basis.size:  # Every feature is constant, so the family is one point.
        return lambda n_starts, rng: [softmax(np.zeros(len(basis)))]
    solver = _solver(*basis.shape, len(rows))
    data = np.concatenate([basis.ravel("F"), rows.ravel("F"), rows @ case.truth])

    def run(n_starts: int, rng: np.random.Generator) -> list[np.ndarray]:
        scales = np.exp(rng.uniform(np.log(0.3), np.log(6), (n_starts, 1)))
        starts = scales * rng.normal(size=(n_starts, basis.shape[1]))
        starts[0] = 0
        ends = [solver(x0=start, p=data, lbg=0, ubg=0)["x"].full()[:, 0] for start in starts]
        return [softmax(basis @ end) for end in ends]

    return run


def _centred_basis(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return orth(centred.T, rcond=1e-13 / max(np.linalg.norm(centred, 2), 1e-13))


@cache
def _solver(n_states: int, n_free: int, n_rows: int) -> casadi.Function:
    theta, target = casadi.SX.sym("theta", n_free), casadi.SX.sym("target", n_rows)
    basis, rows = casadi.SX.sym("basis", n_states, n_free), casadi.SX.sym("rows", n_rows, n_states)
    log_p = basis @ theta - casadi.logsumexp(basis @ theta)
    misfit = rows @ casadi.exp(log_p) - target
    program = {"x": theta, "p": casadi.vertcat(casadi.vec(basis), casadi.vec(rows), target)}
    if n_rows > n_free:
        program |= {"f": 1e4 * casadi.sumsqr(misfit)}
    else:
        program |= {"f": casadi.dot(casadi.exp(log_p), log_p), "g": misfit}
    return casadi.nlpsol("exact", "ipopt", program, OPTIONS)
