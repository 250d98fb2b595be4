"""`solve` with exactly known signals: programs 6 to 11."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import entropy

import umaxent as um
from tests.examples import FIGURE_2, THREE, TWO, exact, random_problem
from umaxent.paper.problems import draw

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
seeds = st.integers(0, 2**32)
TWO_ROOTS = um.Observed([[0, 1, 0], [1, 0, 1]], probs=[2 / 7, 5 / 7])


@pytest.mark.parametrize("solver", ["newton", "slsqp"])
def test_figure_2_has_one_solution_with_weight_ln_6(solver):
    fit = um.solve(FIGURE_2, [[1, 0, 0]], solver=solver)
    assert_allclose(fit.p, [0.75, 0.125, 0.125], atol=1e-8)
    assert_allclose(fit.weights, [np.log(6)], atol=1e-7)
    assert fit.identified is True
    assert fit.optimal is (solver == "newton")


def test_program_6_is_optimal_but_not_identified_in_figure_2():
    fit = um.solve(FIGURE_2)
    assert_allclose(fit.p, [0.4375, 0.125, 0.4375], atol=1e-9)
    assert (fit.status, fit.identified, fit.weights.shape) == ("optimal", False, (0,))


def test_theorem_1_fails_with_two_tied_solutions():
    fit = um.solve(TWO_ROOTS, [[-1, 0, 1]])
    assert_allclose(fit.p * 7, [4, 2, 1], atol=1e-8)
    assert_allclose(fit.alternatives * 7, [[1, 2, 4]], atol=1e-8)
    assert (fit.status, fit.identified) == ("best found, tied", False)


def test_finding_no_other_solution_is_not_called_a_proof():
    channel, features, truth = random_problem(0, n_features=2)
    fit = um.solve(exact(channel, truth), features)
    assert_allclose(fit.p, truth, atol=1e-8)
    assert (fit.status, fit.identified, len(fit.alternatives)) == ("best found", None, 0)


def test_a_tiny_probability_is_not_taken_for_proof_of_identification():
    problems = draw(9, 9, 144, rng=99)
    fit = um.solve(um.Observed(problems.channel, probs=problems.probs), problems.features)
    proved = fit.identified.astype(bool)
    assert 20 < proved.sum() < 144
    assert_allclose(fit.p[proved], problems.truth[proved], atol=1e-5)


@seeded
@given(seeds)
def test_theorem_2_an_invertible_channel_gives_classic_maxent(seed):
    channel, features, truth = random_problem(seed, n_signals=8)
    fit = um.solve(exact(channel, truth), features)
    assert_allclose(fit.p, um.maxent(features, probs=truth).p, atol=1e-7)
    assert fit.optimal and fit.identified


@seeded
@given(seeds, st.integers(1, 7), st.integers(2, 8))
def test_entropy_lies_between_the_truths_and_program_6s(seed, n_features, n_signals):
    channel, features, truth = random_problem(seed, n_features, n_signals)
    seen = exact(channel, truth)
    fit = um.solve(seen, features)
    assert entropy(truth) - 1e-7 <= fit.entropy <= um.solve(seen).entropy + 1e-7
    assert_allclose(channel @ fit.p, seen.probs, rtol=0, atol=1e-9)
    assert_allclose(softmax(fit.weights @ features), fit.p, atol=1e-9)


@seeded
@given(seeds)
def test_permuting_states_and_rescaling_features_changes_nothing(seed):
    channel, features, truth = random_problem(seed, n_features=4, n_signals=3)
    order = np.random.default_rng(seed).permutation(8)
    scale = np.array([1e-9, 1, -1e3, 1e12])
    fit = um.solve(exact(channel, truth), features)
    moved = um.solve(
        exact(channel[:, order], truth[order]), (features[:, order] + 50) * scale[:, None]
    )
    assert_allclose(moved.p, fit.p[order], atol=1e-6)
    assert_allclose(moved.weights * scale, fit.weights, rtol=1e-4, atol=1e-4)


def test_newton_agrees_with_nlopt_and_is_never_worse():
    problems = draw(4, 3, 12, rng=0)
    seen = um.Observed(problems.channel, probs=problems.probs)
    ours = um.solve(seen, problems.features)
    theirs = um.solve(seen, problems.features, solver="slsqp", check=False)
    assert (ours.entropy >= theirs.entropy - 1e-6)[theirs.ok].all()
    assert (np.abs(ours.p - theirs.p).max(axis=1) < 1e-4).sum() >= 10


def test_redundant_and_constant_features_get_the_weights_of_least_norm():
    features = np.array([[1, 0, 0], [2, 0, 0], [5, 5, 5], [0, 1000, 1000]])
    fit = um.solve(FIGURE_2, features)
    direction = np.array([1, 2, 0, -1000])
    assert_allclose(fit.weights, np.log(6) * direction / (direction @ direction), rtol=1e-7)


def test_a_prior_is_kept_where_the_signals_are_silent_and_its_zeros_stay_zero():
    fit = um.solve(um.Observed([[1, 1, 1, 0], [0, 0, 0, 1]], probs=[0.8, 0.2]), prior=[3, 1, 0, 9])
    assert_allclose(fit.p, [0.6, 0.2, 0, 0.2], atol=1e-9)
    assert fit.p[2] == 0 and not fit.boundary


def test_a_second_channel_identifies_what_one_cannot():
    truth = np.array([0.5, 0.3, 0.2])
    first, second = np.array([[1, 0, 0], [0, 1, 1]]), np.array([[1, 1, 0], [0, 0, 1]])
    assert um.solve(exact(first, truth)).identified is False
    for seen in (
        [exact(first, truth), exact(second, truth)],
        exact(um.channels.joint(first, second), truth),
    ):
        fit = um.solve(seen)
        assert_allclose(fit.p, truth, atol=1e-9)
        assert fit.identified is True


@pytest.mark.parametrize("features", [None, [[1.8, 0.9, -2.2]], [[0, 0, 1], [1, 0, 0]]])
def test_an_optimum_at_infinite_weights_is_returned_as_its_limit(features):
    fit = um.solve(um.Observed([[1, 1, 0.5], [0, 0, 0.5]], probs=[1, 0]), features)
    # One ordered feature cannot empty the last state without emptying the second.
    expected = [1, 0, 0] if features and len(features) == 1 else [0.5, 0.5, 0]
    assert_allclose(fit.p, expected, atol=1e-9)
    assert fit.p[2] == 0 and fit.boundary and "boundary" in fit.status
    assert np.isfinite(fit.weights).all()


def test_a_far_tail_is_not_mistaken_for_a_boundary():
    x = np.linspace(-30, 30, 241)
    truth = softmax(-0.5 * ((x - 3) / 0.5) ** 2)
    fit = um.solve(exact(np.asarray(um.channels.blur(241, 2.0)), truth), [x, x**2])
    assert_allclose(fit.weights, [12, -2], rtol=1e-5)
    assert not fit.boundary


def test_a_point_that_just_misses_the_tolerance_is_not_taken_for_a_root():
    x = np.arange(-4.0, 5)
    half = np.random.default_rng(3).dirichlet(np.ones(4), (20, 5)).mT
    channel = np.concatenate([half, half[..., -2::-1]], axis=-1)
    for lean in (0.01, 0.015, 0.02, 0.03):
        assert um.solve(exact(channel, softmax(lean * x + 0.37 * x**2)), [x, x**2]).ok.all()


def test_a_root_across_a_flat_valley_is_found():
    x = np.arange(-4.0, 5)
    half = np.random.default_rng(3).dirichlet(np.ones(4), (40, 5)).mT
    channel = np.concatenate([half, half[..., -2::-1]], axis=-1)
    truth = softmax(0.02 * x + 0.3 * x**2)
    fit = um.solve(exact(channel, truth), [x, x**2])
    assert (fit.entropy >= entropy(truth) - 1e-5).all()


def test_identification_is_not_claimed_from_a_signal_unseen_or_digits_not_given():
    unseen = um.Observed(um.channels.grouping([0, 0, 1]), counts=[0, 3])
    assert um.solve(unseen, method="ml").identified is not True
    blur = np.asarray(um.channels.blur(20, 2), dtype=np.float32)
    probs = blur @ np.float32(softmax(np.linspace(0, 1, 20)))
    assert um.solve(um.Observed(blur, probs=probs)).identified is not True


def test_lost_events_are_conditioned_on_detection():
    fit = um.solve(um.Observed(um.channels.detector([[0.9, 0], [0, 0.3]]), probs=[0.75, 0.25]))
    assert_allclose(fit.p, [0.5, 0.5], atol=1e-9)


def test_an_answer_does_not_depend_on_its_batch_or_its_chunk():
    channel, features, truth = random_problem(1, n_features=5, n_signals=3, batch=(3, 4))
    features[0, 0, 1:] = features[0, 0, 0]
    truth[0, 0] = softmax(features[0, 0, 0])
    whole = um.solve(exact(channel, truth), features)
    many = np.broadcast_to(truth, (200, *truth.shape))  # These take more than one chunk.
    assert_allclose(um.solve(exact(channel, many), features).p[-1], whole.p, atol=1e-10)
    for index in np.ndindex(3, 4):
        alone = um.solve(exact(channel[index], truth[index]), features[index])
        assert_allclose(alone.p, whole.p[index], atol=1e-10)
        assert alone.status == whole.status[index]


def test_the_same_call_gives_the_same_answer_and_a_generator_is_accepted():
    channel, features, truth = random_problem(2, n_features=5, n_signals=3)
    first, second = (um.solve(exact(channel, truth), features).p for _ in range(2))
    assert (first == second).all()
    other = um.solve(exact(channel, truth), features, rng=np.random.default_rng(5))
    assert_allclose(other.p, first, atol=1e-7)


@pytest.mark.parametrize(
    ("seen", "features"),
    [
        (um.Observed(THREE[:, :2], probs=[0.5, 0.3, 0.2]), None),
        (um.Observed(TWO, probs=[0.95, 0.05]), None),
        ([um.Observed(np.eye(2), probs=p) for p in ([0.3, 0.7], [0.6, 0.4])], None),
        (um.Observed([[0, 1, 0], [1, 0, 1]], probs=[0.5, 0.5]), [[-1, 0, 1]]),
    ],
)
def test_signals_that_nothing_produces_are_refused_with_the_misfit(seen, features):
    with pytest.raises(um.InfeasibleError, match=r"misses .* by 0\.\d+.*counts="):
        um.solve(seen, features)
    fit = um.solve(seen, features, check=False)
    assert (fit.ok, fit.status, fit.optimal) == (False, "infeasible", False)


def test_a_failure_in_a_batch_carries_the_other_results():
    with pytest.raises(um.InfeasibleError, match=r"1 of 2 problems.*\(1,\)") as caught:
        um.solve(um.Observed(TWO, probs=[[0.55, 0.45], [0.95, 0.05]]))
    assert caught.value.fit.ok.tolist() == [True, False]
    assert_allclose(caught.value.fit.p[0], [0.5, 0.5], atol=1e-9)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"method": "chi"}, "method must be one of"),
        ({"solver": "ipopt"}, "solver must be one of"),
        ({"p_value": 5}, "p_value"),
        ({"slack": -1}, "slack"),
        ({"rng": "seed"}, "rng"),
        ({"solver": "slsqp"}, 'needs method="chi2"'),
    ],
)
def test_a_bad_option_is_named(option, message):
    with pytest.raises(ValueError, match=message):
        um.solve(um.Observed(TWO, counts=[55, 45]), **option)


def folded(n_states):
    """A channel that cannot tell the two halves of a grid apart, and a Gaussian on that grid."""
    x = np.linspace(-1, 1, n_states)
    features = np.array([x, x**2])
    return np.tile(np.eye(n_states // 2), 2), features, softmax([0.5, -2] @ features)


def test_the_search_goes_on_when_its_starts_do_not_fit_in_memory_together():
    channel, features, truth = folded(512)
    for seen in (exact(channel, truth), um.Observed(channel, counts=1e8 * channel @ truth)):
        assert_allclose(um.solve(seen, features).weights, [0.5, -2], atol=1e-3)


def test_a_fit_shares_no_array_with_its_caller():
    features = np.array([[1.0, 0, 0]])
    fit = um.solve(FIGURE_2, features)
    features *= 2
    fit.p[:] = 0
    assert_allclose(fit.weights, [np.log(6)], atol=1e-7)
    assert fit.entropy == pytest.approx(entropy([6, 1, 1]))


def test_a_broad_distribution_with_a_vanishing_tail_is_not_emptied():
    x = np.linspace(-1, 1, 200)
    features = x ** np.arange(1, 5)[:, None]
    channel = softmax(np.outer([0, -0.9, 0.2, 1.1, 0.6], np.sin(4 * x)), axis=0)
    truth = softmax([2.4, -0.5, 1.5, -2.3] @ features)
    assert um.solve(exact(channel, truth), features).entropy >= entropy(truth) - 1e-7


def test_a_truth_with_probabilities_of_1e_minus_14_is_feasible():
    features = np.array([list(row) for row in ("010100", "110101", "100010", "010000", "111101")])
    features = features.astype(float)
    truth = softmax([1.626, 0.325, 30.3, -11.79, 3.429] @ features)
    channels = np.random.default_rng(0).dirichlet([0.3] * 4, (100, 6)).mT
    assert um.solve(um.Observed(channels, probs=channels @ truth), features).residual.max() < 1e-9


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("single", [False, True])
def test_rounded_signals_still_leave_equal_states_in_the_priors_ratio(seed, single):
    # Rounding puts these signals just outside what the blur can give.
    blur = softmax(-(np.subtract.outer(range(12), range(12)) ** 2) / 12.5, axis=0)
    truth = np.random.default_rng(seed).dirichlet([0.05] * 12) / 2 + np.eye(12)[5] / 2
    probs = (blur @ truth).astype(np.float32) if single else (blur @ truth).round(10)
    seen = um.Observed(blur[:, [*range(12), 5]], probs=probs)
    fit = um.solve(seen, prior=[1] * 12 + [9])
    assert fit.p[12] / fit.p[5] == pytest.approx(9, rel=1e-3)
