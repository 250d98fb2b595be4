"""A calibrated table is an unknown of the one likelihood, for the estimate too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

import umaxent as um
from benchmarks.intervals import weak_problem
from umaxent.channels import diagnostic_test, from_confusion, product

TEST = diagnostic_test(sensitivity=(18, 20), specificity=(19, 20))


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_a_direct_sample_outweighs_a_large_one_through_a_roughly_known_test(method):
    seen = [um.Observed(TEST, counts=[8000, 2000]), um.Observed(np.eye(2), counts=[900, 100])]
    fit = um.solve(seen, method=method)
    assert fit.p[1] == pytest.approx(0.101, abs=0.001 if method == "ml" else 0.005)
    assert fit.standard_errors()[1] == pytest.approx(0.0094, abs=3e-4)
    fixed = um.solve(seen, method=method, calibration=False)
    assert fixed.p[1] == pytest.approx(0.166, abs=0.002) and fixed.p_value < 1e-6 < fit.p_value


def test_gold_labels_beside_their_own_calibration_give_double_samplings_estimate():
    table, counts = np.array([[150, 22], [20, 58]]), np.array([63000, 37000])
    seen = [um.Observed(from_confusion(table, truth="rows"), counts=counts)]
    fit = um.solve([*seen, um.Observed(np.eye(2), counts=table.sum(axis=1))], method="ml")
    signals = (counts + table.sum(axis=0)) / (counts.sum() + table.sum())
    assert_allclose(fit.p, table / table.sum(axis=0) @ signals, atol=1e-7)


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_a_signal_that_the_calibration_never_gave_is_not_impossible(method):
    seen = um.Observed(
        from_confusion([[45, 5, 0], [10, 40, 0]], truth="rows"), counts=[549, 449, 2]
    )
    assert_allclose(um.solve(seen, method=method).p, [0.502, 0.498], atol=0.002)
    with pytest.raises(ValueError, match="impossible"):
        um.solve(seen, method=method, calibration=False)


def test_the_papers_methods_hold_the_table_fixed():
    counts = [8000, 2000]
    ours, plain = (um.Observed(channel, counts=counts) for channel in (TEST, np.asarray(TEST)))
    assert_allclose(um.solve(ours, method="chi2").p, um.solve(plain, method="chi2").p)


def test_the_estimate_and_the_test_of_fit_use_the_same_maximum():
    features, channel, counts = weak_problem(np.random.default_rng([3, 71]), 20, 3, 5, 200)
    fit = um.solve(um.Observed(channel, counts=counts), features, method="ml")
    assert fit.loglik == pytest.approx(-310.743, abs=1e-3)
    assert fit.deviance == pytest.approx(2 * (counts @ np.log(counts / 200) - fit.loglik))


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_a_large_product_of_calibrated_factors_is_fitted_without_being_expanded(method):
    tables = [from_confusion([[9700, 300], [500, 9500]], truth="rows") for _ in range(9)]
    channel, truth = product(*tables), (np.eye(512)[0] + np.eye(512)[-1]) / 2
    seen = um.Observed(channel, counts=np.random.default_rng(0).multinomial(2000, channel @ truth))
    free, fixed = (um.solve(seen, method=method, calibration=c) for c in (True, False))
    assert np.abs(free.p - fixed.p).max() < 0.01 and free.p[0] + free.p[-1] > 0.95


@pytest.mark.parametrize(("size", "each"), [(10**5, 30), (10**7, 10)])
def test_the_default_converges_with_a_huge_sample_and_a_tiny_calibration(size, each):
    rng, channel = np.random.default_rng(0), 0.8 * np.eye(4) + 0.05
    for _ in range(8):
        table = um.channels.from_confusion(rng.multinomial(each, channel.T), truth="rows")
        counts = rng.multinomial(size, channel @ [0.4, 0.3, 0.2, 0.1])
        assert um.solve(um.Observed(table, counts=counts), check=False).ok


def test_counts_at_odds_with_the_calibration_find_the_best_column_to_blame():
    table = np.array([[27, 1, 3], [0, 18, 0], [1, 3, 24], [1, 2, 2], [1, 6, 1]])
    counts = np.array([11, 3, 34, 7, 45])

    def by_em(p):
        channel = (table + 0.1) / (table + 0.1).sum(axis=0)
        for _ in range(500):
            shared = channel * p * (counts / (channel @ p))[:, None]
            p, channel = shared.sum(axis=0) / 100, (table + shared) / (table + shared).sum(axis=0)
        return counts @ np.log(channel @ p) + xlogy(table, channel).sum(), p

    maxima = sorted(map(by_em, 0.01 + 0.97 * np.eye(3)), key=lambda found: found[0])
    assert maxima[-1][0] > maxima[0][0] + 1
    fit = um.solve(um.Observed(from_confusion(table, truth="columns"), counts=counts), method="ml")
    assert_allclose(fit.p, maxima[-1][1], atol=1e-4)


def test_a_sample_far_from_its_calibration_converges():
    table = [[0, 1, 5, 4], [0, 1, 34, 9], [3, 1, 5, 1], [81, 95, 13, 0], [16, 2, 43, 86]]
    seen = um.Observed(from_confusion(table, truth="columns"), counts=[132, 3, 15, 48, 2])
    fit = um.solve(seen, [[1.26, 0.12, 0.19, -0.05]], method="ml")
    assert fit.ok and fit.p_value < 1e-6


def test_an_interval_reaches_a_state_whose_calibration_alone_explains_the_sample():
    # 17 of 21 and 676 of 1,000 differ by a deviance of only 1.8.
    seen = um.Observed(from_confusion([[17, 6], [4, 15]], truth="columns"), counts=[676, 324])
    assert um.solve(seen).interval()[0, 1] == 1
