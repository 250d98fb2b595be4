"""Size and scale choose the linear algebra, and never change the answer."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, diags_array, vstack
from scipy.sparse.linalg import aslinearoperator
from scipy.special import softmax

import umaxent as um
from benchmarks.sizes import SWITCHES, difference
from tests.examples import TWO
from umaxent import channels

seeded = settings(derandomize=True, deadline=None, max_examples=2, database=None)


def distance(p, q):
    return np.abs(p - q).sum() / 2


def fitted(channel, counts, *more, method="ml"):
    return um.solve(um.Observed(channel, counts=counts), *more, method=method)


@pytest.mark.parametrize("name", [name for name, switch in SWITCHES.items() if switch.tested])
def test_both_sides_of_a_switch_give_the_same_answer(name):
    build, tolerance, _ = SWITCHES[name]
    assert difference(build(False)(), build(True)()) < tolerance


@pytest.mark.parametrize("n_states", [100, 40_000, 1_100_000])
def test_maxent_measures_its_residual_alike_at_every_size(n_states):
    """The nearest mean to 1.25 is 1, and the feature's far end is 1.25 away."""
    feature = csr_array([np.arange(n_states) % 2.0])
    assert um.maxent(feature, [1.25], check=False).residual == pytest.approx(0.2, abs=1e-3)


def banded(seed, n_states):
    """A sparse channel of uneven columns, and counts that leave some states empty."""
    rng = np.random.default_rng(seed)
    bands = [
        rng.uniform(low, 2 * low, n_states - abs(k)) for k, low in ((0, 1), (1, 0.2), (-2, 0.1))
    ]
    channel = diags_array(bands, offsets=[0, 1, -2]).tocsr()
    channel = channel @ diags_array(1 / channel.sum(axis=0))
    truth = softmax(np.sin(np.arange(n_states) / 40) + rng.normal(0, 0.5, n_states))
    return rng, channel, rng.multinomial(20 * n_states, channel @ truth)


@pytest.mark.parametrize("method", ["auto", "ml"])
@pytest.mark.parametrize(("n_states", "smooth"), [(40, False), (2500, False), (2500, True)])
@seeded
@given(seed=st.integers(0, 2**32))
def test_order_splitting_and_form_change_nothing(seed, n_states, smooth, method):
    rng, channel, counts = banded(seed, n_states)
    features = np.asarray(um.features.splines(n_states, 6)) if smooth else None
    usual = fitted(channel, counts, features, method=method).p
    signals, states = rng.permuted([np.arange(n_states)] * 2, axis=1)
    moved = features[:, states] if smooth else None
    shuffled = fitted(channel[signals][:, states], counts[signals], moved, method=method).p
    part = rng.binomial(counts, 0.3)
    split = [um.Observed(channel, counts=some) for some in (part, counts - part)]
    others = [
        shuffled[states.argsort()],
        um.solve(split, features, method=method).p,
        fitted(aslinearoperator(channel), counts, features, method=method).p,
    ]
    # The default's effective number of parameters is estimated past 64 signals.
    assert max(distance(p, usual) for p in others) < (1e-6 if method == "ml" else 5e-3)


@pytest.mark.parametrize("method", ["auto", "ml"])
@pytest.mark.parametrize("n_states", [3, 400])
def test_a_rows_scale_is_immaterial(n_states, method):
    rng, channel, counts = banded(0, n_states)
    row, found = rng.random((1, n_states)), []
    for scale in (1e-10, 1e-140):
        both = vstack([channel, csr_array(scale * row)])
        found += [fitted(form, [*counts, 20], method=method).p for form in (both, both.toarray())]
    assert max(distance(p, found[0]) for p in found) < (1e-6 if method == "ml" else 2e-3)


def test_a_signal_of_1e_minus_140_counts_like_any_other():
    p = fitted([[0.9, 0.2], [0.1, 0.8], [1e-140, 9e-140]], [55, 45, 20]).p
    assert p[0] == pytest.approx(0.3665, abs=1e-4)


@pytest.mark.parametrize("n_states", [30, 3000, 30_000, 600_000])
def test_raking_spreads_each_group_evenly(n_states):
    fit = um.solve(um.Observed(channels.grouping(np.arange(n_states) % 3), probs=[0.2, 0.3, 0.5]))
    assert_allclose(fit.p * n_states / 3, np.resize([0.2, 0.3, 0.5], n_states), rtol=1e-7)


@pytest.mark.parametrize("side", [4, 16, 17, 60])
@pytest.mark.parametrize("tilted", [False, True])
def test_both_margins_as_counts_give_iterative_proportional_fitting(side, tilted):
    rows = 100 * (1 + np.arange(side) % 5)
    table = np.exp(tilted * np.random.default_rng(0).normal(size=(side, side)))
    margins = (channels.margin((side, side), axis) for axis in (0, 1))
    seen = [um.Observed(m, counts=c) for m, c in zip(margins, (rows, rows[::-1]), strict=True)]
    p = um.solve(seen, prior=table.ravel(), method="ml").p
    for _ in range(200):
        table *= (rows / table.sum(axis=1))[:, None]
        table *= rows[::-1] / table.sum(axis=0)
    assert_allclose(p, table.ravel() / rows.sum(), rtol=1e-6)


@pytest.mark.parametrize("n_states", [1000, 400_000])
def test_plain_powers_of_years_fit_as_orthogonal_ones_do(n_states):
    years, group = np.linspace(1990, 2020, n_states), np.arange(n_states) * 50 // n_states
    truth = softmax(np.sin((years - 1990) / 5))
    counts = np.random.default_rng(0).multinomial(10**5, np.bincount(group, truth))
    plain, orthogonal = (
        fitted(channels.grouping(group), counts, um.features.polynomial(years, 4, orthogonal=o))
        for o in (False, True)
    )
    assert plain.loglik == pytest.approx(orthogonal.loglik, abs=0.05)


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_column_generation_gives_the_answer_of_the_whole_matrix(method):
    channel, rng = channels.product(*[[[0.97, 0.06], [0.03, 0.94]]] * 10), np.random.default_rng(0)
    counts = rng.multinomial(200, channel @ (np.eye(1024)[0] + np.eye(1024)[-1]) / 2)
    lazy, whole = (fitted(form, counts, method=method) for form in (channel, np.asarray(channel)))
    assert distance(lazy.p, whole.p) < (1e-6 if method == "ml" else 2e-3)
    assert_allclose(*(fit.interval(of=np.eye(1024)[0]) for fit in (lazy, whole)), atol=1e-3)


def test_column_generation_shares_equally_among_states_that_look_alike():
    channel = channels.product(*[TWO] * 9, np.full((2, 2), 0.5))
    p = fitted(channel, np.bincount([0, 0, 0, 1023, 1023, 40], minlength=1024)).p
    assert_allclose(p[::2], p[1::2], atol=1e-5)


def test_maximum_likelihood_converges_through_a_long_blur():
    channel = channels.blur(2049, 2)
    counts = np.random.default_rng(0).multinomial(10**5, channel @ softmax(np.linspace(0, 3, 2049)))
    ratio = counts / (channel @ fitted(channel, counts).p + (counts == 0))
    assert (ratio @ channel.matrix).max() - 10**5 < 1e-3


def test_dmaxent_needs_no_square_matrix_over_the_signals():
    rng = np.random.default_rng(0)
    channel = rng.dirichlet(np.ones(100_000), 5).T
    seen = um.Observed(channel, counts=rng.multinomial(10**8, channel @ [0.4, 0.3, 0.1, 0.1, 0.1]))
    tracemalloc.start()
    p = um.dmaxent(seen).p
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * channel.nbytes and p[0] == pytest.approx(0.4, abs=0.01)
