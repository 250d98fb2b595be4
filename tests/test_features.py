import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from scipy.special import softmax

import umaxent as um
from umaxent import features


def test_a_polynomials_weights_and_moments_are_those_of_plain_powers():
    x = np.linspace(-8, 10, 200)
    fit = um.maxent(features.polynomial(x, 2), {"x^2": 2, "x": 1})
    assert_allclose(fit.weights, [1, -0.5], atol=1e-6)  # A normal density of mean 1, variance 1.


def test_orthogonal_polynomials_work_where_powers_cannot():
    years = np.arange(2000, 2021)
    with pytest.raises(ValueError, match="orthogonal=True"):
        features.polynomial(years, 6)
    p = softmax(-(((years - 2009) / 9) ** 6))
    assert_allclose(um.maxent(features.polynomial(years, 6, orthogonal=True), probs=p).p, p, 1e-6)


@pytest.mark.parametrize("n_features", [3, 8, 40])
def test_splines_are_independent_and_hold_every_cubic(n_features):
    x = np.linspace(0, 1, 100)
    basis = np.vstack([np.ones(100), features.splines(x, n_features)])
    assert np.linalg.matrix_rank(basis) == len(basis) == n_features + 1
    cubic = x**3 - x
    assert_allclose(np.linalg.lstsq(basis.T, cubic)[0] @ basis, cubic, atol=1e-12)


def test_main_effects_give_independence_and_an_interaction_the_odds_ratio():
    table = np.array([[10, 20, 30], [25, 5, 10]])
    fit = um.maxent(features.factors(table.shape), counts=table.ravel())
    assert_allclose(fit.p, np.outer(table.sum(1), table.sum(0)).ravel() / 100**2)
    assert fit.inputs.states is None
    fit = um.maxent(features.factors({"a": "xy", "b": "pqr"}, 2), counts=table.ravel())
    weights = dict(zip(fit.inputs.feature_names, fit.weights, strict=True))
    assert weights["a=y:b=q"] == pytest.approx(np.log(10 * 5 / (20 * 25)))


def test_a_named_interaction_brings_its_lower_ones():
    family = features.factors({name: 2 for name in "abcd"}, [("c", "a", "b")])
    expected = ["a", "b", "c", "d", "a:b", "a:c", "b:c", "a:b:c"]
    assert [name.replace("=1", "") for name in family.names] == expected


def test_a_large_tables_features_are_sparse():
    family = features.factors((300, 300))
    assert issparse(family.matrix)
    assert_allclose(family @ np.ones(300**2), np.full(598, 300))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: features.polynomial([1, 2], 0), "degree must be"),
        (lambda: features.polynomial([3, 3], 1), "not all the same"),
        (lambda: features.polynomial(10**9, 1), "past the limit"),
        (lambda: features.splines(10, 2), "at least 3"),
        (lambda: features.factors({"a": "xx"}), "'x' more than once"),
        (lambda: features.factors({"a": 2, "b": 2}, ("a", "b")), "list of tuples"),
        (lambda: features.factors({"a": 2}, [("a", "z")]), "cannot use 'z'"),
        (lambda: features.factors((1, 1)), "only one level"),
        (lambda: features.factors((2,) * 22, 22), "past the limit"),
    ],
)
def test_a_builder_names_the_fault(build, message):
    with pytest.raises(ValueError, match=message):
        build()
