import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from umaxent.core.quasi_newton import minimise

CURVATURES = np.logspace(-4, 4, 60).reshape(6, 10)


def bowl(x):
    return np.sum(CURVATURES * (x - 1) ** 2) / 2, CURVATURES * (x - 1)


def valley(x):
    return rosen(x), rosen_der(x)


def test_follows_a_curved_valley_downhill_and_reports_each_step():
    values = []
    start = np.array([-1.2, 1.0, -1.2, 1.0, 0.5])
    found = minimise(valley, start, tolerance=1e-18, callback=lambda i, x, f: values.append(f))
    assert found.converged
    assert_allclose(found.x, 1, atol=1e-7)
    assert len(values) == found.iterations and np.all(np.diff(values) < 0)
    assert start[0] == -1.2


def test_an_exact_preconditioner_solves_a_quadratic_in_one_step():
    found = minimise(bowl, np.zeros((6, 10)), lambda i, x: lambda v: v / CURVATURES)
    assert found.converged and found.iterations == 1
    assert_allclose(found.x, 1)


def test_a_preconditioner_may_arrive_late_and_is_kept():
    def refresh(iteration, x):
        return (lambda v: v / CURVATURES) if iteration == 3 else None

    assert minimise(bowl, np.zeros((6, 10)), refresh, max_iterations=40).converged
    capped = minimise(bowl, np.zeros((6, 10)), max_iterations=40)
    assert not capped.converged and capped.iterations == 40


def test_backs_away_from_points_outside_the_domain():
    def barrier(x):
        return (np.sum(100 * x - np.log(x)), 100 - 1 / x) if x.min() > 0 else (np.inf, x * np.nan)

    found = minimise(barrier, np.ones(3))
    assert found.converged
    assert_allclose(found.x, 0.01, rtol=1e-5)
    assert not minimise(barrier, -np.ones(3)).converged


def test_converges_past_the_rounding_of_the_value():
    found = minimise(lambda x: (1e6 + np.cosh(x).sum(), np.sinh(x)), np.arange(3), tolerance=1e-24)
    assert found.converged
    assert_allclose(found.x, 0, atol=1e-11)


def test_a_wrong_gradient_or_a_bottomless_function_is_not_called_converged():
    assert not minimise(lambda x: (x @ x, -x), np.ones(2)).converged
    assert not minimise(lambda x: (x.sum(), np.ones(2)), np.ones(2), max_iterations=5).converged
