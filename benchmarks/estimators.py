"""The error of the default estimate from counts, beside the paper's relaxation and other rivals.

python -m benchmarks.estimators [--seed N]
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import gmean

import umaxent as um
from benchmarks.harness import report
from umaxent.paper import problems
from umaxent.paper.experiments import error


def apply(channel, p):
    """A channel is one matrix, perhaps sparse, or one for each row of p."""
    return np.matvec(channel, p) if channel.ndim == 3 else p @ channel.T


def unfold(channel, counts, steps):
    """Iterative Bayesian unfolding: EM with no features, from the uniform distribution."""
    p = np.full((len(counts), channel.shape[-1]), 1 / channel.shape[-1])
    frequencies = counts / counts.sum(axis=-1, keepdims=True)
    for _ in range(steps):
        back = channel.mT if channel.ndim == 3 else channel.T
        p = p * apply(back, frequencies / np.maximum(apply(channel, p), 1e-300))
    return p


def faithful(n_states, part):
    return part * np.eye(n_states) + (1 - part) / n_states


def blur(n_bins, sigma):
    bins = np.arange(n_bins)
    return softmax(-0.5 * ((bins[:, None] - bins) / sigma) ** 2, axis=0)


def spectra(n_bins, count, rng):
    """Two bumps on a low floor."""
    centres, widths = rng.uniform(0.2, 0.8, (count, 2, 1)), rng.uniform(0.07, 0.15, (count, 2, 1))
    bumps = np.exp(-0.5 * ((np.linspace(0, 1, n_bins) - centres) / widths) ** 2)
    density = 0.05 + np.vecmat(rng.uniform(0.5, 1, (count, 2)), bumps)
    return density / density.sum(axis=-1, keepdims=True)


def readout(n_qubits, rng):
    flips = rng.uniform(0.02, 0.08, (n_qubits, 2))
    return np.asarray(um.channels.product(*[[[1 - a, b], [a, 1 - b]] for a, b in flips]))


def two_peaks(n_states, count, rng):
    truth = 0.05 * rng.dirichlet(np.ones(n_states), count)
    truth[:, [0, -1]] += 0.475
    return truth


class Regime(NamedTuple):
    name: str
    channel: np.ndarray
    features: np.ndarray | None
    truth: np.ndarray  # a row for each run
    sizes: tuple[int, ...]
    sums: np.ndarray  # the natural sums, a row of scores for each
    blurred: bool = False  # a blur or a weak channel, where shrinking should pay


def mean_and_half(n_states):
    return np.array([np.linspace(0, 1, n_states), np.arange(n_states) < n_states // 2])


def regimes(rng, runs) -> Iterator[Regime]:
    test = np.array([[0.95, 0.1], [0.05, 0.9]])
    for n_strata, size in ((40, 1000), (100, 1000)):
        ill = expit(rng.normal(-0.9, 0.4, (runs, n_strata, 1)))
        truth = np.concatenate([1 - ill, ill], axis=-1).reshape(runs, -1) / n_strata
        channel, sums = np.kron(np.eye(n_strata), test), np.tile([[0.0, 1]], n_strata)
        main = np.asarray(um.features.factors((n_strata, 2)))
        yield Regime(f"{n_strata} strata", channel, None, truth, (size,), sums)
        if n_strata == 40:
            yield Regime("40 strata, main effects", channel, main, truth, (size,), sums)
    sizes = rng.dirichlet(np.full(40, 2), runs)[..., None]
    ill = expit(rng.normal(-0.7, 0.3, (runs, 40, 1)))
    truth = (sizes * np.concatenate([1 - ill, ill], axis=-1)).reshape(runs, -1)
    for part, size in ((0.4, 2000), (0.15, 20_000)):
        channel, sums = np.kron(np.eye(40), faithful(2, part)), np.tile([[0.0, 1]], 40)
        yield Regime(f"40 unequal strata, {part:.0%} faithful", channel, None, truth, (size,), sums)
    falling = softmax(rng.normal(0, 0.5, (runs, 100)) - np.linspace(0, 3, 100), axis=1)
    for name, features in (("", None), (", splines", np.asarray(um.features.splines(100, 12)))):
        yield Regime(
            f"100 states seen{name}", np.eye(100), features, falling, (200,), mean_and_half(100)
        )
    bits = np.asarray(um.features.factors((2,) * 6, 2))
    peaks = np.eye(64)[[0]] + np.eye(64)[-1]
    yield Regime(
        "6 qubits, two peaks", readout(6, rng), None, two_peaks(64, runs, rng), (500, 4000), peaks
    )
    ising = softmax(
        rng.normal(0, 0.2, (runs, 21)) @ bits + 4 * (bits[:6].mean(axis=0) - 0.5) ** 2 * 4, axis=1
    )
    yield Regime("6 qubits, two peaks, pairs", readout(6, rng), bits, ising, (500,), peaks)
    for name, channel, size, height, reach in (
        ("a lone peak, seen", np.eye(100), 5000, 1.7, 0),
        ("a lone dip, seen", np.eye(100), 5000, 0.02, 0),
        ("a lone peak, 10% faithful", faithful(50, 0.1), 50_000, 3.5, 0),
        ("a lone peak, blurred", blur(100, 1.5), 5000, 2.8, 4),
    ):
        away = np.abs(np.arange(len(channel)) - 30)
        flat = np.tile(softmax(np.log(height) * (away == 0)), (runs, 1))
        yield Regime(name, channel, None, flat, (size,), 1.0 * (away <= reach)[None], reach > 0)
    response = faithful(20, (np.e - 1) / (np.e + 19))
    uneven = rng.dirichlet(np.linspace(2, 0.3, 20), runs)
    yield Regime("randomized response", response, None, uneven, (10**4,), mean_and_half(20))
    zipf = np.tile(softmax(-1.5 * np.log(np.arange(1, 51))), (runs, 1))
    yield Regime("Zipf's law", faithful(50, 0.7), None, zipf, (200, 10**5), mean_and_half(50))
    yield Regime(
        "two states",
        faithful(2, 0.5),
        None,
        rng.dirichlet([1, 1], 4 * runs),
        (20, 2000),
        np.eye(2)[:1],
    )
    for name, channel in (
        ("12 x 12", rng.dirichlet([0.3] * 12, 12).T),
        ("5 x 10", rng.dirichlet([3] * 5, 10).T),
    ):
        truth = rng.dirichlet(np.full(channel.shape[1], 1.5), runs)
        yield Regime(
            f"random {name}", channel, None, truth, (256, 10**5), mean_and_half(len(truth.T)), True
        )
    smooth, splines = spectra(40, runs, rng), np.asarray(um.features.splines(40, 8))
    yield Regime("blur", blur(40, 2), None, smooth, (1000, 10**5), mean_and_half(40), True)
    yield Regime(
        "blur, splines", blur(40, 2), splines, smooth, (200, 10**4), mean_and_half(40), True
    )
    long = softmax(
        -0.5 * (np.linspace(-3, 2, 2000) * rng.uniform(0.5, 1, (runs // 20, 1))) ** 2, axis=1
    )
    yield Regime(
        "blur, 2,000 bins",
        um.channels.blur(2000, 2).matrix,
        None,
        long,
        (40_000,),
        mean_and_half(2000),
        True,
    )
    yield Regime("slight blur", blur(40, 0.7), None, smooth, (3000,), mean_and_half(40), True)
    yield Regime("wide blur", blur(40, 8), None, smooth, (10**6,), mean_and_half(40), True)
    laplace = softmax(-np.abs(np.arange(40)[:, None] - np.arange(40)) / 2, axis=0)
    yield Regime("Laplace blur", laplace, None, smooth, (1000, 10**5), mean_and_half(40), True)
    steep = softmax(-rng.uniform(4, 9, (runs, 1)) * np.linspace(0, 1, 60), axis=1)
    yield Regime(
        "blur, falling", blur(60, 1.5), None, steep, (2000, 10**6), mean_and_half(60), True
    )
    lines = 0.1 * rng.dirichlet(np.full(30, 5), runs) + 0.45 * (np.eye(30)[8] + np.eye(30)[19])
    near = (np.abs(np.arange(30)[:, None] - [8, 19]) <= 3).any(axis=1)[None] * 1.0
    yield Regime("blur, two lines", blur(30, 2), None, lines, (1000,), near, True)
    drawn = problems.draw(3, 5, 2 * runs, rng=rng, alpha=[3])
    yield Regime(
        "paper's channels",
        drawn.channel,
        drawn.features,
        drawn.truth,
        (256, 65536),
        mean_and_half(10),
        True,
    )
    yield Regime(
        "60% faithful, features",
        faithful(10, 0.6),
        drawn.features,
        drawn.truth,
        (100, 10**4),
        mean_and_half(10),
    )
    for scale in (0.1, 1.5):
        features = rng.standard_normal((12, 30))
        truth = softmax(rng.normal(0, scale / 12**0.5, (runs, 12)) @ features, axis=1)
        yield Regime(
            f"12 features, spread {scale}",
            faithful(30, 0.4),
            features,
            truth,
            (200, 10**4),
            features[:2],
        )


def compare(regime: Regime, size, rng, quick):
    """Return the default's errors over its rivals', and how often it falls outside an interval."""
    _, channel, features, truth, _, sums, _ = regime
    seen = um.Observed(channel, counts=rng.multinomial(size, apply(channel, truth)))
    fits = {
        m: um.solve(seen, features, method=m, check=m != "chi2", progress=False)
        for m in ("auto", "ml", "chi2")
    }
    found = {name: error(fit.p, truth).mean() for name, fit in fits.items()}
    rival = min(
        found["ml"],
        found["chi2"],
        *(error(unfold(channel, seen.counts, n), truth).mean() for n in (4, 200)),
    )
    ours, theirs = (
        np.sqrt((((fits[m].p - truth) @ sums.T) ** 2).mean(axis=0)) for m in ("auto", "ml")
    )
    outside = np.nan
    if not quick:  # The maximum's interval has the same ends, and needs no stretching to hold it.
        ends, value = fits["ml"].interval(of=sums), fits["auto"].p @ sums.T
        outside = ((value < ends[..., 0] - 1e-9) | (value > ends[..., 1] + 1e-9)).mean(axis=0).max()
    return (ours / theirs).max(), outside, found["auto"] / found["ml"], found["auto"] / rival


def bayes_limit(drawn, counts, rng, n_draws=20_000):
    """Return exp E[log p], normalised, under the generator's own prior on the weights."""
    estimates = np.empty((*counts.shape[:2], problems.N_STATES))
    for b, (features, channel) in enumerate(zip(drawn.features, drawn.channel, strict=True)):
        weights = drawn.settings["alpha"][b] * rng.uniform(-1, 1, (n_draws, len(features)))
        p = softmax(weights @ features, axis=1)
        posterior = softmax(counts[:, b] @ np.log(p @ channel.T).T, axis=1)
        estimates[:, b] = softmax(posterior @ np.log(p), axis=1)
    return estimates


def main(seed: int, runs: int, quick: bool) -> None:
    rng = np.random.default_rng(seed)
    sizes = 4 ** np.arange(1, 11)
    for n_features, n_signals in ((2, 4), (3, 5)):
        drawn = problems.draw(n_features, n_signals, 2 * runs, rng=rng, alpha=[3])
        counts = problems.draw_samples(drawn, sizes, rng=rng)[1]
        limit = error(bayes_limit(drawn, counts, rng), drawn.truth).mean()
        seen = um.Observed(drawn.channel, counts=counts)
        ours, theirs = (
            error(
                um.solve(seen, drawn.features, method=m, check=False, progress=False).p, drawn.truth
            ).mean()
            for m in ("auto", "chi2")
        )
        name = f"paper's generator, K={n_features}"
        print(f"{name}: default {ours:.3f}, chi2 {theirs:.3f}, Bayes limit {limit:.3f} nats")
        report(
            f"{name}: default's excess / chi2's", (ours - limit) / (theirs - limit), at_most=0.25
        )
    print(f"{'regime':<40} sums / ml's  outside  D_KL / ml's  / best rival's")
    table, blurred = [], []
    for regime in regimes(rng, runs):
        for size in regime.sizes:
            table.append(compare(regime, size, rng, quick))
            blurred += [table[-1][-1]] * regime.blurred
            print(
                f"{f'{regime.name}, N={size}':<40}", *(f"{x:10.3f}" for x in table[-1]), flush=True
            )
    sums, outside, against_ml, _ = np.max(table, axis=0)
    report("worst error of a natural sum / ml's", sums, at_most=1.35)
    if not quick:
        report("worst share of sums outside their interval", outside, at_most=0.01)
    report("worst D_KL / ml's", against_ml, at_most=1.05)
    report(
        "blurs and weak channels: D_KL / best rival's, geometric mean", gmean(blurred), at_most=1.5
    )
    report("blurs and weak channels: D_KL / best rival's, worst", max(blurred), at_most=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--runs", type=int, default=200, help="of each regime")
    parser.add_argument("--quick", action="store_true", help="leave out the intervals")
    main(**vars(parser.parse_args()))
