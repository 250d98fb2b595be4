"""The time of intervals and standard errors, alone or against another checkout.

python -m benchmarks.interval_speed [--against PATH] [--ghz GHZ_JSON] [--only NAME ...]

The targets are against version 0.1.0. Each time leaves out the fit. `benchmarks.large` describes
the file of GHZ counts.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax

import umaxent as um
from benchmarks.harness import report, timed

ROOT = Path(__file__).parents[1]


def sampled(channel, size):
    rng = np.random.default_rng(2305)
    truth = softmax(rng.standard_normal(channel.shape[1]))
    seen = um.Observed(channel, counts=rng.multinomial(size, channel @ truth))
    return um.solve(seen, progress=False)


def noisy(n_states):
    others = np.random.default_rng(0).dirichlet(np.ones(n_states), n_states).T
    return 0.7 * np.eye(n_states) + 0.3 * others


def peaks(path, method):
    run = json.loads(Path(path).read_text())["runs"]["20"]
    counts, scores = np.zeros((2, 2**20))
    counts[[int(bits, 2) for bits in run["counts"]]] = list(run["counts"].values())
    scores[[0, -1]] = 1
    seen = um.Observed(um.channels.product(*run["qubit_channels"][::-1]), counts=counts)
    return partial(um.solve(seen, method=method, progress=False).interval, of=scores)


def ratio(counts):
    fit = um.solve(um.Observed(np.eye(4), counts=counts))
    return lambda: fit.estimate(lambda p: (p[0] - p[1]) / (p[2] - p[3]))


def cases(ghz):
    """Yield each case's name, its target speed, its repeats, and what makes the call to time."""
    yield "errors of 2,000 states", 10, 1, lambda: sampled(noisy(2000), 10**6).standard_errors
    yield "intervals of 100 states, N=10^5", 1, 3, lambda: sampled(noisy(100), 10**5).interval
    yield "intervals of 100 states, N=1,000", 1, 3, lambda: sampled(noisy(100), 1000).interval
    blur = np.asarray(um.channels.blur(100, 2))
    yield "intervals of 100 states, a blur", 1, 3, lambda: sampled(blur, 10**4).interval
    yield "ratio with no pole", None, 3, partial(ratio, [150, 60, 160, 55])
    yield "ratio with a pole", None, 3, partial(ratio, [150, 60, 120, 95])
    for method in ("ml", "auto") if ghz else ():
        yield f'20 qubits, one interval after "{method}"', 10, 1, partial(peaks, ghz, method)


def seconds(tree, name, ghz):
    """Time one case in a new process, with the umaxent of `tree`. NaN if it lacks the call."""
    command = [sys.executable, "-P", __file__, "--work", name, *(["--ghz", ghz] if ghz else [])]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    return float(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="the root of another checkout")
    parser.add_argument("--ghz")
    parser.add_argument("--only", nargs="*", default=[""], help="how the cases to run begin")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name, target, repeats, prepare in cases(options.ghz):
        if name == options.work:
            lacking = name.startswith("ratio") and not hasattr(um.Fit, "estimate")
            print(np.nan if lacking else timed(prepare(), repeats=repeats)[0])
        elif not options.work and name.startswith(tuple(options.only)):
            report(f"{name}: seconds", ours := seconds(ROOT, name, options.ghz))
            if options.against:
                theirs = seconds(options.against, name, options.ghz)
                report(f"{name}: speed against {theirs:.3g} s", theirs / ours, at_least=target)


if __name__ == "__main__":
    main()
