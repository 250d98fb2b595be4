"""Seeded problems of every kind, and the public calls that solve them.

A problem is the name of one of the calls below and plain data, so that any version of the package
can be given it. `benchmarks.safety_net` and `benchmarks.ablation` compare the results.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

import umaxent as um
from benchmarks import estimators, sizes
from benchmarks.classifier import dense, digits, text, unevenly_scaled
from benchmarks.exact_cases import KINDS, mirrored, paper_cases
from benchmarks.units import mixture, panel
from umaxent.paper.problems import CELLS
from umaxent.paper.problems import draw as draw_batch


class Result(NamedTuple):
    ok: bool | str  # whether it is a solution, or the error that was raised
    scores: object  # one number or several; higher is better
    ends: np.ndarray | None = None  # of intervals, (m, 2)
    tolerance: float = 1e-4  # a smaller change in a score is not counted


def observe(matrix, kind, values):
    if kind == "units":
        return um.Observed(likelihoods=matrix)
    if kind == "raters":
        return um.Observed(um.channels.joint(*map(um.channels.unknown, matrix)), ratings=values)
    if kind == "calibrated":
        matrix = um.channels.from_confusion(matrix, truth="columns")
    elif kind == "lossy":
        matrix = um.channels.detector(matrix)
    elif kind == "product":
        matrix = um.channels.product(*matrix)
    return um.Observed(matrix, **{"probs" if kind == "probs" else "counts": values})


def solve(seen, features=None, prior=None, method="ml", slack=0.0, interval=None, limit=False):
    """Score the objective. The default has none, and a calibrated channel's is its deviance.

    Exact signals also score a point for a proof, and for finding the `limit` that the truth is at.
    """
    options = {"method": method, "slack": slack, "check": False, "progress": False}
    fit, kind = um.solve([observe(*part) for part in seen], features, prior, **options), seen[0][1]
    scores = [fit.entropy if prior is None else entr(fit.p / prior) @ prior / prior.sum()]
    if kind == "probs":
        scores += [1.0 * fit.optimal, 1.0 * (limit and fit.boundary)]
    elif kind == "calibrated":
        scores = [-fit.deviance / 2]
    elif method in ("ml", "auto"):
        scores = [0.0 if method == "auto" else fit.loglik]
    ends = None
    if fit.ok and interval == "states":
        ends = fit.interval()
    elif fit.ok and interval == "ratios":
        found = fit.estimate(lambda p: [p[0] / p[1], (p[0] - p[1]) / (p[2] - p[3])])
        ends = np.arctan(np.transpose([found.low, found.high]))
    return Result(bool(fit.ok), scores, ends)


def batch(seen, features):
    fit = um.solve(observe(*seen), features, method="chi2", check=False, progress=False)
    return Result(True, np.where(fit.ok, fit.entropy, -1))


def default(channel, counts, features, truth, sums):
    """Score a batch by minus the logarithms of its mean D_KL and of each sum's error."""
    fit = um.solve(um.Observed(channel, counts=counts), features, check=False, progress=False)
    errors = np.sqrt((((fit.p - truth) @ sums.T) ** 2).mean(axis=0))
    scores = -np.log([estimators.error(fit.p, truth).mean(), *errors])
    return Result(bool(fit.ok.all()), scores, tolerance=0.1)


def maxent(features, moments):
    fit = um.maxent(features, moments, check=False)
    return Result(bool(fit.ok), fit.entropy)


def regression(X, labels, channel, calibrated):
    n_classes = len(channel)
    features = np.einsum("ij,kl->iklj", X, np.eye(n_classes)[:, 1:]).reshape(len(X), n_classes, -1)
    if calibrated:
        channel = um.channels.from_confusion(np.rint(60 * channel), truth="columns")
    fit = um.conditional_maxent(features, labels, channel=channel, check=False)
    # A calibrated table's own counts are not in `loglik`.
    return Result(fit.status != "not converged", 0.0 if calibrated else fit.loglik)


def classifier(X, labels, channel, C):
    with warnings.catch_warnings(action="ignore"):
        model = um.MaxEntClassifier(C=C, channel=channel).fit(X, labels)
    score = model.loglik(X, labels) - (model.coef_**2).sum() / (2 * C)
    return Result(model.status_ != "not converged", score, tolerance=1e-2)


def weak(rng, features=True):
    """Real features, a random channel and few counts, which leave a large and crooked region."""
    n_states, n_signals = rng.choice([4, 8, 20, 40]), rng.integers(2, 9)
    rows = rng.standard_normal((rng.integers(1, min(n_states, 5)), n_states))
    channel = rng.dirichlet(np.full(n_signals, rng.choice([0.3, 2])), n_states).T
    truth = softmax(rng.normal(0, 0.7, len(rows)) @ rows)
    counts = rng.multinomial(rng.choice([20, 200, 2000, 10**6]), channel @ truth)
    return {"seen": [(channel, "counts", counts)], "features": rows if features else None}, truth


def exactly(case):
    seen = [(channel, "probs", channel @ case.truth) for channel in case.channels]
    return {"seen": seen, "features": case.features}


def on_the_papers_cases(rng, count):
    cases = [("paper", case) for case in paper_cases(max(1, round(count / 10)), rng)]
    cases += [(name, draw(rng)) for name, draw in KINDS.items() for _ in range(count)]
    for name, case in cases:
        yield f"exact, {name}", exactly(case)
    for method in ("chi2", "g", "ml", "auto"):
        for _, case in cases[:: 6 if method != "chi2" else 3]:
            size = 10 ** rng.integers(1, 8)
            seen = [(c, "counts", rng.multinomial(size, c @ case.truth)) for c in case.channels]
            yield method, {"seen": seen, "features": case.features, "method": method}
    for number in range(count):
        case = cases[-1 - number * 7 % len(cases)][1]
        yield "slack", exactly(case) | {"slack": 10.0 ** -(1 + number % 6)}
        # The truth lies at infinite weights, or the prior spans many orders of magnitude.
        truth = case.truth * (case.features[0] == case.features[0].min())
        yield "exact, a limit", exactly(case._replace(truth=truth / truth.sum())) | {"limit": True}
        prior = softmax(rng.normal(0, 5, len(case.features)) @ np.sign(case.features))
        yield "exact, an uneven prior", exactly(case) | {"prior": prior} if number % 2 else None


def symmetric(rng, count):
    """A search misses few of these, so it takes many to compare two."""
    for _ in range(10 * count):
        yield "symmetric", exactly(mirrored(rng))


def in_batches(rng, count):
    for cell in CELLS[::4]:
        drawn = draw_batch(*cell, count, rng=rng)
        counts = rng.multinomial(10 ** rng.integers(1, 8, count), drawn.probs)
        for name, kind, values in ("exact", "probs", drawn.probs), ("chi2", "counts", counts):
            data = {"seen": (drawn.channel, kind, values), "features": drawn.features}
            yield f"batches, {name}", data | {"call": batch}


def on_weak_channels(rng, count):
    for number in range(count):
        for method in ("chi2", "ml", "auto"):
            yield f"{method}, no features", weak(rng, False)[0] | {"method": method}
        yield "ml, weak", weak(rng)[0]
        for features in (True, False):
            yield f"intervals, {features=}", weak(rng, features)[0] | {"interval": "states"}
        if number % 4 == 0:
            yield "intervals of ratios", weak(rng, number % 8)[0] | {"interval": "ratios"}
        truth = rng.dirichlet(np.full(rng.integers(5, 60), rng.choice([0.02, 1])))
        channel = estimators.blur(len(truth), rng.uniform(0.5, 4))[:: 1 + number % 2]
        channel /= channel.sum(axis=0)
        yield (
            "exact, no features",
            {"seen": [(channel, "probs", channel @ truth)], "limit": truth.min() < 1e-20},
        )

        options = {"method": "auto" if number % 4 > 1 else "ml"}
        options["interval"] = "states" if number % 8 < 2 else None
        problem, truth = weak(rng, number % 2)
        margin = np.eye(2)[:, np.arange(len(truth)) % 2]
        problem["seen"].append((margin, "probs", margin @ truth))
        yield "counts beside exact signals", problem | options
        problem, truth = weak(rng, number % 2)
        channel = problem["seen"][0][0] * rng.uniform(0.1, 1, len(truth))
        problem["seen"] = [(channel, "lossy", rng.poisson(2000 * channel @ truth))]
        yield "lost events", problem | options


def with_tables(rng, count):
    for number in range(count):
        options, size = {"method": "auto" if number % 4 > 1 else "ml"}, rng.integers(2, 5)
        channel = 0.7 * np.eye(size) + 0.3 * rng.dirichlet(np.ones(size), size).T
        table = rng.multinomial(rng.choice([20, 200]), channel.T).T + np.eye(size)
        counts = rng.multinomial(10 ** rng.integers(2, 7), channel @ rng.dirichlet(np.ones(size)))
        yield (
            "calibrated",
            {"seen": [(table, "calibrated", counts)], "interval": "states"} | options,
        )
        # Half of these samples are at odds with their calibration.
        problem, truth = weak(rng, number % 2)
        ((channel, _, counts),) = problem["seen"]
        table = rng.multinomial(rng.choice([10, 100]), channel.T).T
        seen = [(table, "calibrated", rng.permutation(counts) if number % 4 > 1 else counts)]
        yield "calibrated, weak", problem | {"seen": seen} if len(truth) < 40 else None
        size, n_raters = rng.integers(2, 5), rng.integers(3, 8)
        shares, n_items = rng.dirichlet(np.full(size, 2)), rng.choice([30, 200, 2000])
        guesses = [0.5 * np.eye(size) + 0.5 / size] * n_raters
        ratings = panel(rng, shares, n_items, n_raters, rng.choice([0.6, 1])).to_numpy()
        yield "learned raters", {"seen": [(guesses, "raters", ratings)]} if number % 2 else None


def large(rng, count):
    def sampled(channel):
        return channel, "counts", rng.multinomial(10**5, channel @ sizes.truth_of(channel.shape[1]))

    def known(channel):
        return channel, "probs", channel @ sizes.truth_of(channel.shape[1])

    flips = [[[1 - a, b], [a, 1 - b]] for a, b in rng.uniform(0.02, 0.08, (16, 2))]
    peaks = np.eye(1, 2**16)[0] / 2 + np.eye(1, 2**16)[0, ::-1] / 2
    qubits = flips, "product", rng.multinomial(4000, um.channels.product(*flips) @ peaks)
    spins = 2.0 * (np.arange(2**16) >> np.arange(16)[:, None] & 1) - 1
    spins = np.vstack([spins, spins[1:] * spins[:-1]])
    truth = softmax(rng.normal(0, 0.4, len(spins)) @ spins)
    chain = flips, "product", rng.multinomial(10**5, um.channels.product(*flips) @ truth)
    blur = um.channels.blur(1000, 2).matrix
    for options in ({"method": "ml"}, {"method": "auto"}):
        yield "large, qubits", {"seen": [qubits]} | options
        yield "large, dense", {"seen": [sampled(sizes.dense(400, 400))]} | options
        yield "large, sparse", {"seen": [sampled(blur)]} | options
        yield "large, a margin", {"seen": [sampled(blur), known(sizes.dense(5, 1000))]} | options
        yield "large, features", {"seen": [chain], "features": spins} | options
    yield "large, exact", {"seen": [known(sizes.banded(1000, 10**5))]}
    yield "large, exact", {"seen": [known(blur)]}
    table = rng.multinomial(5000, sizes.dense(50, 50).T).T
    seen = [(table, "calibrated", sampled(sizes.dense(50, 50))[2])]
    yield "large, calibrated", {"seen": seen, "features": sizes.powers(4, 50)}
    ratings = panel(rng, np.full(4, 0.25), 5000, 20, 1).to_numpy()
    yield "large, raters", {"seen": [([0.5 * np.eye(4) + 0.125] * 20, "raters", ratings)]}
    rows = mixture(rng, 30_000, 100, "scales")
    yield "large, units", {"seen": [(rows, "units", None)]}
    seen = [(rows[:, ::2].repeat(2, axis=1), "units", None)]
    yield "large, tied units", {"seen": seen, "prior": np.resize([1.0, 2], 100)}


def with_covariates(rng, count):
    tables = [("digits", digits(1), C) for C in (1, 10**4)]
    tables += [("words", unevenly_scaled(*text(rng, 5000, 3000, 10), rng), C) for C in (1, 100)]
    shapes = (1000, 10, 2), (50_000, 30, 2), (10_000, 60, 8), (50_000, 20, 8)
    tables += [("tall", dense(*shape, rng)[:2], 1) for shape in shapes]
    for name, (X, labels), C in tables:
        data = {"X": X, "labels": labels, "channel": None, "C": C}
        yield f"classifier, {name}", data | {"call": classifier}
    for number in range(count):
        n_rows, n_classes = rng.choice([60, 300, 3000]), rng.integers(2, 4)
        X = rng.standard_t(rng.choice([2, 30]), (n_rows, rng.integers(1, 5)))
        scores = X @ rng.normal(0, rng.choice([0.5, 3]), (X.shape[1], n_classes))
        truth = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        channel = estimators.faithful(n_classes, rng.uniform(0.2, 0.8))
        labels = rng.multinomial(1, channel.T[truth]).argmax(axis=1)
        data = {"X": X, "labels": labels, "channel": channel}
        yield "classifier, noisy", data | {"call": classifier, "C": rng.choice([1, 100])}
        if number % 2:
            data["X"] = np.column_stack([np.ones(n_rows), X])
            yield "regression", data | {"call": regression, "calibrated": number % 4 == 1}
        n_states = rng.choice([10, 1000, 30_000], p=[0.5, 0.3, 0.2])
        x = rng.standard_normal(n_states)
        features = rng.standard_normal((rng.integers(1, 9), n_states)) + 2 * x
        features = features if number % 2 else x ** np.arange(1, len(features) + 1)[:, None]
        moments = features @ softmax(rng.choice([0.5, 3]) * x - x**2)
        yield "maxent", {"call": maxent, "features": features, "moments": moments}


def of_the_default(rng, count):
    for _, channel, features, truth, samples, sums, _ in estimators.regimes(rng, max(count, 20)):
        for size in samples:
            counts = rng.multinomial(size, estimators.apply(channel, truth))
            data = {"channel": channel, "counts": counts, "features": features, "truth": truth}
            yield "default's errors", data | {"call": default, "sums": sums}


def problems(seed, scale):
    """Yield each problem's kind, its call, and the call's arguments."""
    groups = on_the_papers_cases, on_weak_channels, with_tables, large, with_covariates
    for number, group in enumerate((*groups, of_the_default, symmetric, in_batches)):
        for kind, data in group(np.random.default_rng([seed, number]), round(100 * scale)):
            if data:
                yield kind, data.pop("call", solve), data
