"""The time of each public feature, through each interface, at three sizes.

python -m benchmarks.interfaces
"""

import subprocess
import sys
import time
from os import environ
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import softmax

import umaxent as um
from benchmarks.harness import report, timed

SIZES = (3, 10, 100)
BATCH = 50


def jobs(n_states, rng):
    """Return calls by name. Each starts from arrays or tables, so nothing is cached."""
    confusion = 0.6 * np.eye(n_states) + 0.4 * rng.dirichlet([1] * n_states, n_states).T
    poor = rng.dirichlet([1] * max(2, n_states // 3), n_states).T
    features = rng.standard_normal((min(4, n_states - 2), n_states))
    truths = softmax(rng.normal(0, 0.4, (BATCH, len(features))) @ features, axis=1)
    samples = rng.multinomial(300 * n_states, truths @ confusion.T)
    truth, counts = truths[0], samples[0]
    names = [f"s{i}" for i in range(n_states)]
    table, tally = pd.DataFrame(confusion, names, names), pd.Series(counts, names)[::-1]
    calibration = rng.multinomial(100 * n_states, confusion.T)
    rows = rng.standard_normal((100 * n_states, n_states))
    labels = (rows[:, :3] + rng.gumbel(size=(len(rows), 3))).argmax(axis=1)
    noisy = 0.7 * np.eye(3) + 0.1

    def exact(solver=um.solve, features=features, truth=truth, **options):
        return solver(um.Observed(poor, probs=truth @ poor.T), features, **options)

    def fit(solver=um.solve, features=features, counts=counts, **options):
        return solver(um.Observed(confusion, counts=counts), features, check=False, **options)

    def calibrated():
        channel = um.channels.from_confusion(calibration, truth="rows")
        return um.solve(um.Observed(channel, counts=counts), features).interval(of=features[0])

    return {
        "maxent": lambda: um.maxent(features, probs=truth),
        "exact": exact,
        f"exact, batch of {BATCH}": lambda: exact(truth=truths),
        "exact, no features": lambda: exact(features=None),
        "exact, slack": lambda: exact(slack=1e-3),
        "identified": lambda: exact().identified,
        "information_loss": lambda: exact().information_loss(),
        **{method: lambda m=method: fit(method=m) for method in ("auto", "ml", "chi2", "g")},
        f"auto, batch of {BATCH}": lambda: fit(counts=samples),
        "auto, no features": lambda: fit(features=None),
        "auto, labelled tables": lambda: um.solve(um.Observed(table, counts=tally), features),
        "auto, slack": lambda: fit(slack=1e-5),
        "dmaxent": lambda: fit(um.dmaxent),
        "mlmaxent": lambda: fit(um.mlmaxent),
        "latent_maxent": lambda: fit(um.latent_maxent),
        "standard_errors": lambda: fit().standard_errors(),
        "interval": lambda: fit().interval(),
        "interval, no features": lambda: fit(features=None).interval(),
        "one interval, calibrated": calibrated,
        "summary": lambda: fit().summary(),
        "classifier, 100 rows a column": lambda: um.MaxEntClassifier().fit(rows, labels),
        "classifier, noisy labels": lambda: um.MaxEntClassifier(channel=noisy).fit(rows, labels),
    }


def import_seconds(module):
    """Time the import with its bytecode cached, as it is once pip has installed it."""

    def once(cache):
        start = time.perf_counter()
        env = environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run([sys.executable, "-c", f"import {module}"], check=True, env=env)
        return time.perf_counter() - start

    with TemporaryDirectory() as cache:
        return min(once(cache) for _ in range(10))


if __name__ == "__main__":
    generator = np.random.default_rng(2027)
    columns = {
        f"{size} states": {
            name: 1000 * timed(job, repeats=3)[0] for name, job in jobs(size, generator).items()
        }
        for size in SIZES
    }
    print("Milliseconds, the fit included:", pd.DataFrame(columns).round(1), sep="\n")
    ratio = import_seconds("umaxent") / import_seconds("numpy")
    report("import umaxent / import numpy", ratio, at_most=2)
