"""MaxEntClassifier against scikit-learn: time to the same objective, memory, and noisy labels.

    python -m benchmarks.classifier [--seed N] [--nigeria CSV] [DATA ...]

We run with default settings. Each scikit-learn solver runs at the loosest tolerance, to a factor of
about 3, that ends within 1e-6 (relative) of the best objective, and the fastest of them counts.
Our defaults end about a thousand times closer than that, so we also run with `tol=1e-6`.
"""

import argparse
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import umaxent as um
from benchmarks.harness import report, timed

GAP = 1e-6
TOLERANCES = 10.0 ** -np.arange(2, 12.5, 0.5)


def draw(scores, rng):
    """Draw a class for each row from the softmax of its scores."""
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def dense(n_rows, n_columns, n_classes, rng, decades=1.0):
    """Return X, y and the true scores. Neighbouring columns have correlation 0.7."""
    lags = np.abs(np.subtract.outer(range(n_columns), range(n_columns)))
    X = rng.standard_normal((n_rows, n_columns)) @ np.linalg.cholesky(0.7**lags).T
    scores = X @ rng.normal(scale=2 / np.sqrt(n_columns), size=(n_columns, n_classes))
    return X * 10 ** rng.uniform(-decades, decades, n_columns), draw(scores, rng), scores


def text(rng, n_rows=50_000, n_words=20_000, n_classes=20, length=60, n_topics=50):
    """Return tf-idf rows of Zipf-distributed words, which topics make correlated, and labels."""
    topics = rng.integers(n_topics, size=n_rows)
    words = np.empty((n_rows, length), dtype=np.int32)
    for topic in range(n_topics):
        rates = rng.lognormal(size=n_words) / (np.arange(n_words) + 5)
        shape = np.sum(topics == topic), length
        words[topics == topic] = rng.choice(n_words, shape, p=rates / rates.sum())
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), length)
    counts = sparse.csr_array((np.ones(words.size), (rows, words.ravel())), (n_rows, n_words))
    X = TfidfTransformer().fit_transform(counts)
    return X, draw(X @ rng.normal(scale=3, size=(n_words, n_classes)), rng)


def unevenly_scaled(X, y, rng):
    return X @ sparse.diags_array(rng.lognormal(size=X.shape[1])), y


def skewed(rng, n_rows=100_000):
    """Return log-normal and 0/1 columns with a rare class, which suit the Gaussian start less."""
    X = np.hstack([rng.lognormal(size=(n_rows, 15)), rng.random((n_rows, 15)) < 0.1])
    scores = (X - X.mean(axis=0)) @ rng.normal(scale=0.3, size=30) - 3
    return X, (rng.logistic(size=n_rows) < scores).astype(int)


def digits(divisor):
    X, y = load_digits(return_X_y=True)
    return X / divisor, y


# The three with even or rescaled columns are better conditioned, and have no target.
DATA = {
    "digits": lambda rng: digits(1),
    "tall": lambda rng: dense(100_000, 30, 8, rng)[:2],
    "wide": lambda rng: dense(20_000, 100, 10, rng)[:2],
    "sparse": lambda rng: unevenly_scaled(*text(rng), rng),
    "digits-rescaled": lambda rng: digits(16),
    "wide-even": lambda rng: dense(20_000, 100, 10, rng, decades=0)[:2],
    "sparse-even": text,
    "binary-small": lambda rng: dense(1000, 10, 2, rng)[:2],
    "binary-tall": lambda rng: dense(100_000, 30, 2, rng)[:2],
    "binary-skewed": skewed,
}
TARGETS = ("digits", "tall", "wide", "sparse", "binary-small", "binary-tall", "binary-skewed")


def objective(model, X, y):
    scores = X @ model.coef_.T + model.intercept_
    log_p = log_softmax(scores if scores.shape[1] > 1 else scores * [0, 1], axis=1)
    return np.sum(model.coef_**2) / 2 - log_p[np.arange(len(y)), y].sum()


def fastest_rival(X, y, best):
    """Return the time and name of scikit-learn's fastest way to within GAP of `best`."""
    # A sparse problem's Hessian would take a terabyte, which rules out newton-cholesky.
    solvers = (
        ["newton-cg", "lbfgs"] if sparse.issparse(X) else ["newton-cholesky", "newton-cg", "lbfgs"]
    )
    record = np.inf, "none"
    for solver in solvers:
        for tol in TOLERANCES:
            fit = partial(LogisticRegression(solver=solver, tol=tol, max_iter=100_000).fit, X, y)
            with warnings.catch_warnings(action="ignore"):
                seconds, model = timed(fit)
                if objective(model, X, y) <= best * (1 + GAP):
                    seconds = min(seconds, timed(fit, repeats=4)[0]) if seconds < 0.5 else seconds
                    record = min(record, (seconds, f"{solver}, tol {tol:.0e}"))
                    break
            if seconds > record[0]:  # A tighter tolerance would be slower still.
                break
    return record


def race(name, X, y):
    best = objective(um.MaxEntClassifier(tol=0).fit(X, y), X, y)
    seconds, model = timed(lambda: um.MaxEntClassifier().fit(X, y), repeats=5)
    rival, solver = fastest_rival(X, y, best)
    target = 2 if name in TARGETS else None
    report(
        f"{name}: speed-up, {seconds:.3g} s to {rival:.3g} s ({solver})",
        rival / seconds,
        at_least=target,
    )
    report(f"{name}: our objective's relative gap", objective(model, X, y) / best - 1, at_most=GAP)
    seconds, model = timed(lambda: um.MaxEntClassifier(tol=GAP).fit(X, y), repeats=5)
    report(f"{name}: speed-up with tol={GAP:g}", rival / seconds, at_least=target)
    report(f"{name}: its relative gap", objective(model, X, y) / best - 1, at_most=GAP)
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sparse.issparse(X) else X.nbytes
    tracemalloc.start()
    um.MaxEntClassifier().fit(X, y)
    report(f"{name}: peak memory / input", tracemalloc.get_traced_memory()[1] / size)
    tracemalloc.stop()


def noisy_labels(n_classes, rng, n_rows=20_000, noise=0.4):
    X, y, scores = dense(3 * n_rows, 10, n_classes, rng)
    same = np.eye(n_classes)
    channel = (1 - noise) * same + noise * (1 - same) / (n_classes - 1)
    labels = draw(np.log(channel.T[y[:n_rows]]), rng)
    truth = log_softmax(scores[n_rows:], axis=1)

    def excess(model):
        log_p = model.fit(X[:n_rows], labels).predict_log_proba(X[n_rows:])
        return np.mean(np.sum(np.exp(truth) * (truth - log_p), axis=1))

    ours = excess(um.MaxEntClassifier(channel=channel))
    plain = excess(LogisticRegression(solver="newton-cholesky"))
    name = f"40% noise, {n_classes} classes: excess log-loss, {ours:.2g} / {plain:.2g}"
    report(name, ours / plain, at_most=0.2)


def nigeria(path):
    """Print the regression of Blair, Imai and Zhou (2015), from the `rr` R package's data."""
    rows = pd.read_csv(path).dropna()
    age = rows["cov.age"] / 100
    columns = ["cov.asset.index", "cov.married", "age", "age2", "cov.education", "cov.female"]
    X = rows.assign(age=age, age2=age**2)[columns]
    channel = np.array([[5, 1], [1, 5]]) / 6
    model = um.MaxEntClassifier(C=np.inf, channel=channel).fit(X, rows["rr.q1"])
    print(pd.Series([*model.intercept_, *model.coef_[0]], ["const", *columns]).to_string())
    print("log-likelihood", model.loglik(X, rows["rr.q1"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=[*DATA, "noise"], help=f"of {[*DATA, 'noise']}")
    parser.add_argument("--seed", type=int, default=2305)
    parser.add_argument("--nigeria", help="the randomized-response survey, as CSV")
    arguments = parser.parse_args()
    if arguments.nigeria:
        nigeria(arguments.nigeria)
    for name in arguments.data:
        rng = np.random.default_rng(arguments.seed)
        if name == "noise":
            for n_classes in (2, 3, 10):
                noisy_labels(n_classes, rng)
        else:
            race(name, *DATA[name](rng))


if __name__ == "__main__":
    # Processor time would otherwise charge each library for its idle threads.
    with threadpool_limits(1):
        main()
