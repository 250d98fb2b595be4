"""Standard errors and the test of fit, against closed forms and published answers."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax, xlogy
from scipy.stats import chi2

import umaxent as um
from umaxent.channels import detector, from_confusion, product

A = np.array([[0.80, 0.1, 0.0], [0.15, 0.7, 0.3], [0.05, 0.2, 0.7]])
C = np.array([[0.9, 0.2], [0.1, 0.8]])
SINGULAR = [[0.8, 0.8, 0.1], [0.1, 0.1, 0.2], [0.1, 0.1, 0.7]]
# National Crime Survey households, by whether each of two visits found a victim (Kadane 1985).
CRIME = [
    um.Observed(np.eye(4), counts=[392, 55, 76, 38]),
    um.Observed([[1, 1, 0, 0], [0, 0, 1, 1]], counts=[33, 9]),
    um.Observed([[1, 0, 1, 0], [0, 1, 0, 1]], counts=[31, 7]),
]
VISITS = [[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]


def fitted(channel, counts, features=None, prior=None, method="ml"):
    return um.solve(um.Observed(channel, counts=counts), features, prior, method=method)


def test_the_covariance_of_an_inversion_is_multinomial():
    q, inverse = np.array([0.43, 0.345, 0.225]), np.linalg.inv(A)
    fit = fitted(A, 1000 * q)
    expected = inverse @ (np.diag(q) - np.outer(q, q)) @ inverse.T / 1000
    np.testing.assert_allclose(fit.covariance(), expected, rtol=1e-6)
    assert fit.standard_errors() == pytest.approx([0.021802, 0.031947, 0.025089], abs=1e-6)
    assert fit.standard_errors("weights").shape == (0,)
    default = fitted(A, 1000 * q, method="auto")
    assert default.standard_errors() == pytest.approx(fit.standard_errors(), rel=0.01)


@pytest.mark.parametrize("scale", [1, 1e4, 1e9])
def test_a_weak_channel_has_its_binomial_error(scale):
    fit = fitted([[0.55, 0.45], [0.45, 0.55]], scale * np.array([530000, 470000]))
    assert fit.standard_errors() * scale**0.5 == pytest.approx(0.00499, abs=2e-6)


def test_the_crime_survey_has_its_published_errors_and_likelihood_ratio():
    independent, saturated = (um.solve(CRIME, VISITS[:k], method="ml") for k in (2, 3))
    assert independent.standard_errors("weights") == pytest.approx([0.05053, 0.05478], abs=5e-6)
    assert independent.deviance - saturated.deviance == pytest.approx(25.382, abs=5e-4)
    assert (independent.df, saturated.df) == (3, 2)
    assert independent.p_value < 1e-4 < 0.9 < saturated.p_value


def test_errors_of_weights_follow_the_units_of_their_features():
    plain = um.solve(CRIME, VISITS[:2], method="ml").covariance("weights")
    units = np.array([1e-6, 1e5])
    scaled = um.solve(CRIME, units[:, None] * VISITS[:2] + 3, method="ml").covariance("weights")
    np.testing.assert_allclose(scaled * np.outer(units, units), plain, rtol=1e-6, atol=1e-10)


def test_what_the_signals_cannot_separate_has_infinite_error():
    fit = fitted(SINGULAR, [450, 150, 400])
    assert fit.standard_errors() == pytest.approx([np.inf, np.inf, 0.022056], abs=1e-6)
    assert fit.covariance()[0, :2].tolist() == [np.inf, -np.inf]
    weights = fitted(SINGULAR, [450, 150, 400], [[1, -1, 0], [0, 0, 1]]).standard_errors("weights")
    assert weights[0] == np.inf and weights[1] < 0.1


def test_a_mirror_image_makes_the_errors_infinite_where_it_differs():
    fit = fitted([[0, 1, 0], [1, 0, 1]], [2000, 5000], [[-1, 0, 1]], method="auto")
    assert fit.standard_errors() == pytest.approx([np.inf, 0.0054, np.inf], abs=1e-4)
    assert fit.standard_errors("weights") == np.inf


@pytest.mark.parametrize("features", [None, [[0, 1]]])
def test_an_estimate_of_zero_still_has_an_error(features):
    fit = fitted([[1, 0.2], [0, 0.8]], [40, 0], features)
    assert fit.p[1] == 0
    assert fit.standard_errors() == pytest.approx(1 / 40 / 0.8, rel=0.02)
    assert np.isinf(fit.standard_errors("weights")).all()


def test_errors_with_lost_events_are_conditional_on_detection():
    # p[0] = r / (3 − 2 r), where r is the first signal's share of those detected.
    fit = fitted(detector(np.diag([0.9, 0.3])), [900, 300])
    assert fit.standard_errors() == pytest.approx(3 / 1.5**2 * np.sqrt(0.75 * 0.25 / 1200))


def test_exact_signals_leave_no_error_in_what_they_fix():
    exact = um.Observed([[1, 0, 1], [0, 1, 0]], probs=[0.7, 0.3])
    assert um.solve(exact).standard_errors() == pytest.approx([np.inf, 0, np.inf])
    assert um.solve(exact).goodness_of_fit() == (0, 0, 1)
    mixed = um.solve([exact, um.Observed(np.eye(3), counts=[50, 30, 20])], method="ml")
    error = 0.7 * np.sqrt(5 / 7 * 2 / 7 / 70)
    assert mixed.standard_errors() == pytest.approx([error, 0, error], abs=1e-7)
    assert mixed.df == 1


def test_calibration_noise_enters_the_error_as_rogan_and_gladen_found():
    fit = fitted(from_confusion([[3308, 16], [27, 130]], truth="rows"), [3280, 50])
    q, hit, clear, p = 50 / 3330, 130 / 157, 3308 / 3324, fit.p[1]
    parts = q * (1 - q) / 3330, p**2 * hit * (1 - hit) / 157, (1 - p) ** 2 * clear * 16 / 3324**2
    assert fit.standard_errors() == pytest.approx(np.sqrt(sum(parts)) / (hit + clear - 1))
    assert fit.standard_errors(calibration=False) == pytest.approx(0.00256002, abs=1e-8)


@pytest.mark.parametrize("method", ["auto", "ml", "g", "chi2"])
def test_channels_that_disagree_fit_badly_whichever_method_chose_p(method):
    seen = [um.Observed(np.eye(2), counts=counts) for counts in ([30, 70], [60, 40])]
    fit = um.solve(seen, method=method, check=False)
    assert (fit.deviance, fit.df) == (pytest.approx(18.48, abs=0.005), 1)
    assert fit.p_value == pytest.approx(chi2.sf(fit.deviance, 1), rel=0.1)


def test_a_saturated_model_has_nothing_to_test_unless_no_distribution_explains_the_counts():
    assert fitted(A, [430, 345, 225]).goodness_of_fit() == (0, 0, 1)
    assert fitted(np.eye(3), [7, 0, 2]).goodness_of_fit() == (0, 0, 1)
    beyond = fitted(C, [1000, 0])
    assert (beyond.deviance, beyond.df) == (pytest.approx(-2000 * np.log(0.9)), 1)


def test_redundant_features_and_impossible_signals_cost_no_degree_of_freedom():
    x, counts = np.arange(6.0), np.array([20, 18, 15, 19, 9, 12, 0])
    fit = fitted(np.eye(7, 6), counts, [x, 2 * x + 1])
    assert fit.df == 4
    assert fit.deviance == pytest.approx(2 * xlogy(counts[:6], counts[:6] / 93 / fit.p).sum())


def test_calibration_noise_can_explain_a_misfit():
    fit = fitted(from_confusion([[18, 2], [4, 16]], truth="rows"), [980, 20])
    assert fit.goodness_of_fit(calibration=False).p_value < 1e-10 < 0.05 < fit.p_value


def test_sparse_features_give_the_errors_and_the_test_of_dense_ones():
    bits = np.arange(512) >> np.arange(9)[:, None] & 1
    channel, rng = product(*[C] * 9), np.random.default_rng(0)
    counts = rng.multinomial(600, channel @ softmax(rng.normal(size=9) @ bits))
    wide = fitted(channel, counts, sparse.csr_array(bits))
    dense = fitted(np.asarray(channel), counts, bits)
    for of in ("p", "weights"):
        np.testing.assert_allclose(wide.standard_errors(of), dense.standard_errors(of), rtol=1e-3)
    assert wide.goodness_of_fit() == pytest.approx(dense.goodness_of_fit(), rel=1e-3)
    np.testing.assert_allclose(wide.interval(of=bits[0]), dense.interval(of=bits[0]), atol=1e-4)


def test_many_states_get_standard_errors_but_no_square_matrix():
    x = np.linspace(0, 1, 5000)
    fit = fitted(sparse.eye_array(5000), np.full(5000, 2), [x])
    assert fit.standard_errors() == pytest.approx(abs(x - 0.5) / 5000 / (100 * x.std()), rel=1e-4)
    with pytest.raises(ValueError, match=r"square matrix over 5,000 states.*standard_errors"):
        fit.covariance()


def test_maxent_from_counts_is_analysed_as_by_solve():
    faces, counts = [np.arange(1.0, 7)], [10, 12, 9, 20, 18, 31]
    fit, same = um.maxent(faces, counts=counts), fitted(np.eye(6), counts, faces)
    assert fit.standard_errors("weights") == pytest.approx(same.standard_errors("weights"))
    assert fit.goodness_of_fit() == pytest.approx(same.goodness_of_fit())
    np.testing.assert_allclose(fit.interval(), same.interval(), atol=1e-5)


def test_the_baselines_and_bad_arguments_are_refused():
    seen = um.Observed(C, counts=[55, 45])
    for fit in (um.dmaxent(seen), um.mlmaxent(seen), um.maxent([[0, 1]], [0.5])):
        for ask in (fit.interval, fit.standard_errors, fit.goodness_of_fit):
            with pytest.raises(ValueError, match="likelihood of a sample"):
                ask()
    with pytest.raises(ValueError, match="impossible"):
        um.maxent([[1, 2, 3]], counts=[3, 1, 4], prior=[1, 0, 1]).interval()
    with pytest.raises(ValueError, match="of must be one of"):
        um.solve(seen).covariance("states")
    with pytest.raises(ValueError, match="calibration must be True or False"):
        um.solve(seen).standard_errors(calibration="no")


@pytest.mark.parametrize("features", [None, [[0, 1, 0], [0, 0, 1]]])
def test_a_sample_whose_detection_vanishes_leaves_the_error_of_what_it_detects(features):
    lossy = um.Observed(detector([[0, 0.9, 0], [0, 0, 0.9]]), counts=[30, 70])
    fit = um.solve([um.Observed(np.eye(3), counts=[50, 0, 0]), lossy], features, method="ml")
    # The two empty states move together, and each of their signals is as uncertain as one count.
    total = 1 / 50 / np.hypot(0.3, 0.7)
    assert fit.standard_errors() == pytest.approx(total * np.array([1, 0.3, 0.7]), rel=0.03)
