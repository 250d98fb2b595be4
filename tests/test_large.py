"""Sparse and operator channels, and features too large to copy."""

import tracemalloc

import numpy as np
import pytest
from examples import TWO, random_problem
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import aslinearoperator
from scipy.special import rel_entr, softmax

import umaxent as um


def ring(n_states):
    return csr_array(
        0.8 * eye_array(n_states)
        + 0.2 * eye_array(n_states, k=-1)
        + 0.2 * eye_array(n_states, k=n_states - 1)
    )


def spins(n_bits):
    return 2.0 * (np.arange(2**n_bits) >> np.arange(n_bits)[:, None] & 1) - 1


@pytest.mark.parametrize("form", [csr_array, csr_array.toarray, aslinearoperator])
def test_a_ring_of_2000_states_is_inverted_in_any_form(form):
    channel, answer = form(ring(2000)), [0.00025, 0.00075] * 1000
    seen = um.Observed(channel, counts=[140, 260] * 1000)
    assert_allclose(um.solve(seen, method="ml").p, answer, rtol=1e-6)
    # A standard error is 10% of the smaller probability.
    assert_allclose(um.solve(seen).p, answer, rtol=0.1)


def test_program_6_through_an_operator_is_solved_or_refuted():
    truth = softmax(np.sin(np.arange(5000)))
    fit = um.solve(um.Observed(ring(5000), probs=ring(5000) @ truth))
    assert_allclose(fit.p, truth, rtol=1e-6)
    with pytest.raises(um.InfeasibleError):
        um.solve(um.Observed(ring(5000), probs=np.tile([0.1, 0.9], 2500) / 2500))


@pytest.mark.parametrize("method", ["exact", "auto", "ml", "chi2"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_features_used_as_they_stand_give_the_same_fit(monkeypatch, method, form):
    channel, features, truth = random_problem(0, n_features=5, n_signals=30, n_states=40)
    features = np.vstack([features, 3 * features[0] + 1, np.ones(40)])
    counts = np.random.default_rng(0).multinomial(10**5, channel @ truth)
    seen = um.Observed(
        channel, **({"probs": channel @ truth} if method == "exact" else {"counts": counts})
    )
    options = {} if method == "exact" else {"method": method}
    usual = um.solve(seen, features, **options)
    weights = usual.weights
    for limit in ("core.model.ENTRIES", "core.model.EXACT_ENTRIES", "inputs.ENTRIES"):
        monkeypatch.setattr(f"umaxent.{limit}", 0)
    wide = um.solve(seen, form(features), **options)
    assert_allclose(wide.p, usual.p, atol=1e-4)
    assert_allclose(wide.weights, weights, atol=1e-3)


@pytest.mark.parametrize("with_features", [False, True])
def test_a_product_channel_is_never_expanded(with_features):
    features, channel = spins(16), um.channels.product(*[TWO] * 16)
    truth = softmax(np.full(16, 1.5) @ features)
    counts = np.random.default_rng(0).multinomial(10**5, channel @ truth)
    tracemalloc.start()
    fit = um.solve(um.Observed(channel, counts=counts), features if with_features else None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * truth.nbytes
    assert rel_entr(fit.p, truth).sum() < (
        1e-3 if with_features else 0.5 * rel_entr(channel @ truth, truth).sum()
    )


def test_too_many_features_are_refused_at_once():
    with pytest.raises(ValueError, match="past the limit of 2,000"):
        um.solve(um.Observed(ring(5000), counts=np.ones(5000)), eye_array(3000, 5000))


def test_a_long_solve_shows_progress_unless_told_not_to(monkeypatch, capsys):
    seen = um.Observed(TWO, counts=[55, 40])
    um.solve(seen)
    monkeypatch.setattr("umaxent.progress.PATIENCE", 0)
    um.solve(seen, progress=False).interval()
    assert capsys.readouterr().err == ""
    fit = um.solve(seen)
    assert "steps" in capsys.readouterr().err
    fit.interval()
    assert "steps" in capsys.readouterr().err


@pytest.mark.parametrize("channel", [eye_array(257), um.channels.blur(257, 1.0)])
def test_program_6_through_an_operator_copes_with_probabilities_over_many_decades(channel):
    truth = softmax(-0.5 * np.linspace(-6, 6, 257) ** 2)
    assert_allclose(um.solve(um.Observed(channel, probs=channel @ truth)).p, truth, atol=1e-6)


def test_far_more_states_than_counts_still_give_a_test_of_fit():
    counts = np.zeros(20_000)
    counts[::200] = 1
    x = np.linspace(0, 1, 20_000)
    fit = um.solve(um.Observed(eye_array(20_000), counts=counts), [x, x**2])
    assert fit.deviance == pytest.approx(200 * np.log(200), rel=1e-3)


def test_what_would_exhaust_the_memory_is_refused_at_once():
    with pytest.raises(ValueError, match="states is past the limit"):
        um.Observed(um.channels.product(*[TWO] * 40), counts={0: 1})
    for solver in (um.dmaxent, um.mlmaxent):
        with pytest.raises(ValueError, match="use solve"):
            solver(um.Observed(ring(8000), counts=np.ones(8000)))
