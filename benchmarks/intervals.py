"""Coverage, width and speed of the 95% intervals.

python -m benchmarks.intervals [SEED]
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax, xlogy
from scipy.stats import chi2

import umaxent as um
from benchmarks.estimators import blur, faithful, spectra
from benchmarks.harness import report, timed
from umaxent.paper import problems

SAMPLES, PROFILED = 600, 6


def scipy_profile(counts, channel, targets, *, features=None, tables=(), starts=(), level=0.95):
    """Return profile-likelihood intervals by SLSQP, with none of the package's code.

    `channel` maps the matrices behind the calibration counts `tables` to the channel. `starts` are
    further values of p, or of the weights, to search from.
    """
    n_states = targets.shape[1]
    first = np.full(n_states, 1 / n_states) if features is None else np.zeros(len(features))
    cuts = np.cumsum([len(first), *(table.size for table in tables)])[:-1]

    def unpack(x):
        head, *rest = np.split(x, cuts)
        p = head if features is None else softmax(head @ features)
        return p, [entries.reshape(t.shape) for entries, t in zip(rest, tables, strict=True)]

    def deviance(x):
        p, matrices = unpack(x)
        total = 0.0
        for seen, q in zip([counts, *tables], [channel(*matrices) @ p, *matrices], strict=True):
            q = np.maximum(q, 1e-14)
            total += 2 * xlogy(seen, seen / seen.sum(axis=0) / (q / q.sum(axis=0))).sum()
        return total

    def sums(x):
        p, matrices = unpack(x)
        return np.concatenate([[p.sum()] * (features is None), *(m.sum(0) for m in matrices)]) - 1

    rest = [((table + 0.01) / (table + 0.01).sum(axis=0)).ravel() for table in tables]
    points = [np.concatenate([head, *rest]) for head in (first, *starts)]
    bounds = [
        (0, 1) if features is None or i >= len(first) else (-30, 30) for i in range(len(points[0]))
    ]
    equal = [{"type": "eq", "fun": sums}] if len(sums(points[0])) else []
    solve = partial(
        minimize, method="SLSQP", bounds=bounds, options={"ftol": 1e-11, "maxiter": 300}
    )
    size = counts.sum()
    points = [solve(lambda x: 100 * deviance(x) / size, x, constraints=equal).x for x in points]
    limit = min(map(deviance, points)) + chi2.ppf(level, 1)
    points = [x for x in points if deviance(x) <= limit]
    inside = [{"type": "ineq", "fun": lambda x: (limit - deviance(x)) / size**0.5}, *equal]
    ends = []
    for aim in (*targets, *-targets):
        for x in points:
            # SLSQP can stop early beside a bound, so it is started again from where it stopped.
            for _ in range(3):
                x = solve(lambda x, aim=aim: aim @ unpack(x)[0], x, constraints=inside).x
                ends.append(x)
    found = [x for x in points + ends if deviance(x) <= limit + 1e-4 and np.allclose(sums(x), 0)]
    values = np.array([targets @ unpack(x)[0] for x in found])
    return np.stack([values.min(axis=0), values.max(axis=0)], axis=-1)


class Regime(NamedTuple):
    kind: str
    name: str
    channel: np.ndarray
    truth: np.ndarray
    sizes: tuple[int, ...]
    features: Any = None
    calibration: int = 0  # how often each state is calibrated


def regimes(rng) -> Iterator[Regime]:
    even, sparse = rng.dirichlet([4] * 10), np.r_[0.5, 0.3, 0.2, np.zeros(7)]
    clear, x = faithful(10, 0.6), np.linspace(-1, 1, 10)
    curve = np.array([x, x**2])
    bump = softmax([0.8, -1.5] @ curve)
    yield Regime("interior", "10 states", clear, even, (15, 100, 10**4))
    yield Regime("interior", "no noise", np.eye(10), even, (30, 300))
    yield Regime("interior", "2 features", clear, bump, (30, 3000), curve)
    yield Regime("boundary", "7 of 10 empty", clear, sparse, (40, 4000))
    yield Regime("boundary", "one state has all", clear, np.eye(10)[0], (1000,))
    yield Regime(
        "boundary", "rare", np.array([[0.99, 0.15], [0.01, 0.85]]), np.r_[0.998, 0.002], (1000,)
    )
    yield Regime("weak", "10% faithful", faithful(5, 0.1), rng.dirichlet([4] * 5), (300, 10**5))
    yield Regime("weak", "2 features", faithful(10, 0.05), bump, (3000,), curve)
    few = rng.dirichlet([1] * 3, 6).T
    yield Regime("unidentified", "3 signals, 6 states", few, rng.dirichlet([2] * 6), (100, 10**6))
    folded = np.eye(5)[:, [0, 1, 2, 3, 4, 4, 3, 2, 1, 0]]
    yield Regime("unidentified", "mirrored", folded, bump, (5000,), curve)
    test = np.array([[0.99, 0.15], [0.01, 0.85]])
    yield Regime("calibrated", "rare, 200 each", test, np.r_[0.98, 0.02], (3000,), None, 200)
    yield Regime(
        "calibrated",
        "4 states, 30 each",
        faithful(4, 0.8),
        rng.dirichlet([4] * 4),
        (100, 10**5),
        None,
        30,
    )


def measure(regime: Regime, size: int, rng) -> tuple[np.ndarray, float]:
    """Return each state's coverage, and the width over that of SciPy's profile intervals."""
    _, _, matrix, truth, _, features, calibration = regime
    counts, channel = rng.multinomial(size, matrix @ truth, SAMPLES), matrix
    if calibration:
        tables = rng.multinomial(calibration, matrix.T, (SAMPLES, len(truth))).mT
        channel = um.channels.from_confusion(tables, truth="columns")
    ends = um.solve(um.Observed(channel, counts=counts), features, progress=False).interval()
    profile = partial(
        scipy_profile,
        targets=np.eye(len(truth)),
        features=features,
        starts=() if features is None else ([1, 0], [-1, 0]),
    )
    theirs = [
        profile(counts[i], lambda table: table, tables=[tables[i]])
        if calibration
        else profile(counts[i], lambda: matrix)
        for i in range(PROFILED)
    ]
    covered = (ends[..., 0] <= truth) & (truth <= ends[..., 1])
    return covered.mean(axis=0), np.diff(ends[:PROFILED]).sum() / np.diff(theirs).sum()


def coverage(rng) -> None:
    for regime in regimes(rng):
        for size in regime.sizes:
            covered, width = measure(regime, size, rng)
            name = f"{regime.kind}, {regime.name}, N={size}"
            least = 0.92 if regime.calibration else 0.93
            report(
                f"{name}: coverage (worst state {covered.min():.2f})",
                covered.mean(),
                at_least=least,
            )
            report(f"{name}: width / profile's", width, at_most=1.2)


def with_intervals(seen, features):
    return um.solve(seen, features, progress=False).interval()


def weak_problem(rng, n_states, n_features, n_signals, size):
    """Return real features, a channel and few counts, which leave a large and crooked region."""
    features = rng.standard_normal((n_features, n_states))
    channel = rng.dirichlet(np.full(n_signals, rng.choice([0.3, 2])), n_states).T
    truth = softmax(rng.normal(0, 0.7, n_features) @ features)
    return features, channel, rng.multinomial(size, channel @ truth)


def shortfall(seen, features, p):
    """Return how far outside the intervals lies any row of `p` that is within the 95% region."""
    fit = um.solve(seen, features, method="ml")
    loglik = xlogy(seen.counts, p @ np.asarray(seen.channel).T).sum(axis=1)
    inside = p[loglik >= max(loglik.max(), fit.loglik) - chi2.ppf(0.95, 1) / 2]
    low, high = um.solve(seen, features).interval().T
    return np.maximum(low - inside, inside - high).max(initial=0)


def reach(rng, count=100) -> None:
    """Compare the search for the ends with 400,000 random members of the family."""
    for n_features in (1, 2, 3, 4):
        gaps = []
        for _ in range(count):
            sizes = rng.choice([8, 20, 40]), n_features, rng.integers(2, 7)
            features, channel, counts = weak_problem(rng, *sizes, rng.choice([20, 200, 2000]))
            scales = np.exp(rng.uniform(-1, 3.5, (400_000, 1)))
            p = softmax(scales * rng.standard_normal((len(scales), n_features)) @ features, axis=1)
            gaps.append(shortfall(um.Observed(channel, counts=counts), features, p))
        name = f"{count} weak problems, {n_features} features"
        report(f"{name}: those with an end short by over 0.01", np.sum(np.array(gaps) > 0.01))
        report(f"{name}: the worst shortfall", max(gaps))


def speed(rng) -> None:
    drawn = problems.draw(3, 5, 60, rng=rng)
    clear = np.broadcast_to(faithful(10, 0.6), (60, 10, 10))
    for name, channels, features in (
        ("paper's channels, K=3", drawn.channel, drawn.features),
        ("60% faithful, K=3", clear, drawn.features),
        ("60% faithful, no features", clear, [None] * 60),
    ):
        times, moved = [], []
        sizes = np.resize([10**2, 10**3, 10**4, 10**5, 10**6], len(channels))
        for channel, rows, truth, size in zip(channels, features, drawn.truth, sizes, strict=True):
            seen = um.Observed(channel, counts=rng.multinomial(size, channel @ truth))
            paper = partial(um.solve, seen, rows, method="chi2", solver="slsqp", check=False)
            seconds, fit = timed(paper, repeats=2)
            times.append([timed(partial(with_intervals, seen, rows), repeats=2)[0], seconds])
            moved.append(np.ptp(fit.p) > 1e-9)
        # Where the uniform distribution is inside its ellipsoid, the paper's procedure just stops.
        subsets = {"all": np.array(times), "not uniform": np.array(times)[moved]}
        for which, subset in list(subsets.items())[: 1 if all(moved) else 2]:
            ours, theirs = 1e3 * subset.T
            label = f"{name}, {which} ({len(ours)})"
            print(f"{label}: {ours.mean():.1f} ms with intervals; slsqp {theirs.mean():.1f} ms")
            report(f"{label}: total time / slsqp's", ours.sum() / theirs.sum(), at_most=1)
            report(f"{label}: median time / slsqp's", np.median(ours / theirs))
    for n_bins in (40, 100):
        channel = blur(n_bins, n_bins / 20)
        seen = um.Observed(
            channel, counts=rng.multinomial(10**4, channel @ spectra(n_bins, 1, rng)[0])
        )
        for name, features in (
            ("8 splines", um.features.splines(n_bins, 8)),
            ("no features", None),
        ):
            seconds, _ = timed(partial(with_intervals, seen, features), repeats=2)
            report(f"{n_bins} bins, {name}: seconds for a fit and every interval", seconds)


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 2305)
    speed(generator)
    coverage(generator)
    reach(generator)
