"""The error of the default estimate from counts, beside the paper's relaxation and other rivals.

python -m benchmarks.estimators [SEED]
"""

import sys
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

import umaxent as um
from benchmarks.harness import report
from umaxent.paper import problems
from umaxent.paper.experiments import error

N_PROBLEMS = 144


def unfold(channel, counts, steps):
    """Iterative Bayesian unfolding: EM with no features, from the uniform distribution."""
    p = np.full((len(counts), channel.shape[-1]), 1 / channel.shape[-1])
    frequencies = counts / counts.sum(axis=-1, keepdims=True)
    for _ in range(steps):
        p = p * np.vecmat(frequencies / np.maximum(np.matvec(channel, p), 1e-300), channel)
    return p


def errors(channel, features, truth, counts):
    """Return each method's mean error. An infeasible region counts at its nearest point."""
    seen = um.Observed(channel, counts=counts)
    found = {}
    for method in ("auto", "chi2", "ml"):
        fit = um.solve(seen, features, method=method, check=method != "chi2", progress=False)
        found[method] = error(fit.p, truth).mean()
    found["unfolding"] = min(error(unfold(channel, counts, n), truth).mean() for n in (4, 200))
    return found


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


def usual_regimes(rng) -> Iterator[tuple]:
    """Yield (name, channel, features, truth, sample sizes)."""
    drawn = problems.draw(3, 5, 5 * N_PROBLEMS, rng=rng, alpha=[3])
    yield "paper's channels, K=3, Y=5", drawn.channel, drawn.features, drawn.truth, (256, 65536)
    yield "60% faithful, K=3", faithful(10, 0.6), drawn.features, drawn.truth, (100, 10**4)
    yield "blur, 40 bins", blur(40, 2), None, spectra(40, 40, rng), (1000, 10**5)
    yield "6 qubits, two peaks", readout(6, rng), None, two_peaks(64, 40, rng), (4000,)
    response = faithful(20, (np.e - 1) / (np.e + 19))
    yield "randomized response, 20 states", response, None, rng.dirichlet([1] * 20, 100), (10**4,)


def other_regimes(rng) -> Iterator[tuple]:
    zipf = softmax(-1.5 * np.log(rng.permuted(np.tile(np.arange(1, 51), (40, 1)), axis=1)), axis=1)
    yield "Zipf's law, 50 states, 70% faithful", faithful(50, 0.7), None, zipf, (200, 10**5)
    yield "no noise, 30 states", np.eye(30), None, rng.dirichlet([2] * 30, 100), (30, 3000)
    yield "two states", faithful(2, 0.5), None, rng.dirichlet([1, 1], 400), (20, 2000)
    confusion = rng.dirichlet([0.3] * 12, 12).T
    yield "random 12 x 12 channel", confusion, None, rng.dirichlet([1] * 12, 100), (300, 10**5)
    yield (
        "4 signals, 12 states",
        rng.dirichlet([1] * 4, 12).T,
        None,
        rng.dirichlet([3] * 12, 100),
        (1000,),
    )
    falling = softmax(-rng.uniform(4, 9, (20, 1)) * np.linspace(0, 1, 60), axis=1)
    yield "blur, falling spectrum", blur(60, 1.5), None, falling, (2000, 10**6)
    splines = np.asarray(um.features.splines(40, 8))
    yield "blur, 8 splines", blur(40, 2), splines, spectra(40, 40, rng), (200, 10**4)
    for scale in (0.1, 1.5):
        features = rng.standard_normal((60, 12, 30))
        truth = softmax(np.vecmat(rng.normal(0, scale / 12**0.5, (60, 12)), features), axis=1)
        yield f"12 real features, spread {scale}", faithful(30, 0.4), features, truth, (200, 10**4)
    yield "9 qubits, two peaks", readout(9, rng), None, two_peaks(512, 3, rng), (4000,)
    yield "blur, 400 bins", blur(400, 4), None, spectra(400, 2, rng), (10**5,)


def compare(regimes, rng) -> Iterator[tuple[str, dict]]:
    for name, channel, features, truth, sizes in regimes:
        for size in sizes:
            counts = rng.multinomial(size, np.matvec(channel, truth))
            yield f"{name}, N={size}", errors(channel, features, truth, counts)


def bayes_limit(drawn, counts, rng, n_draws=20_000):
    """Return exp E[log p], normalised, under the generator's own prior on the weights."""
    estimates = np.empty((*counts.shape[:2], problems.N_STATES))
    for b, (features, channel) in enumerate(zip(drawn.features, drawn.channel, strict=True)):
        weights = drawn.settings["alpha"][b] * rng.uniform(-1, 1, (n_draws, len(features)))
        p = softmax(weights @ features, axis=1)
        posterior = softmax(counts[:, b] @ np.log(p @ channel.T).T, axis=1)
        estimates[:, b] = softmax(posterior @ np.log(p), axis=1)
    return estimates


def main(seed: int) -> None:
    rng = np.random.default_rng(seed)
    sizes = 4 ** np.arange(1, 11)
    for n_features, n_signals in ((2, 4), (3, 5)):
        drawn = problems.draw(n_features, n_signals, 3 * N_PROBLEMS, rng=rng, alpha=[3])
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
    for regimes, bound in ((usual_regimes, 1.5), (other_regimes, 2.5)):
        for name, found in compare(regimes(rng), rng):
            ours = found.pop("auto")
            best = min(found, key=found.get)
            ratio, gap = ours / found[best], ours - found[best]
            if regimes is other_regimes and ratio > bound:
                report(f"{name}: nats above {best} ({ratio:.1f} times)", gap, at_most=0.005)
            else:
                report(f"{name}: {ours:.2g} nats / {best}'s", ratio, at_most=bound)
            if name.startswith("60%"):
                report(f"{name}: chi2's error / default's", found["chi2"] / ours, at_least=4)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2027)
