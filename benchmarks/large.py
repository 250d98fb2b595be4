"""Large problems: a million states, a long banded channel, and real qubit readout.

python -m benchmarks.large [GHZ_JSON]

The optional file holds GHZ counts from ibmq_brooklyn (Yang, Raymond and Uno), which may not be
redistributed: `runs[n]` with `counts` and `qubit_channels`, and `published[n]` and `recomputed[n]`.
"""

import json
import resource
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

import umaxent as um
from benchmarks.estimators import error
from benchmarks.harness import report, timed


def million_states(rng, n_qubits=20):
    """An Ising chain, read through independent bit flips."""
    features = np.empty((2 * n_qubits - 1, 2**n_qubits))
    for qubit in range(n_qubits):
        features[qubit] = 2 * (np.arange(2**n_qubits) >> qubit & 1) - 1
    np.multiply(features[: n_qubits - 1], features[1:n_qubits], out=features[n_qubits:])
    truth = softmax(rng.normal(0, 0.4, len(features)) @ features)
    flips = rng.uniform(0.02, 0.1, (n_qubits, 2))
    channel = um.channels.product(*[[[1 - a, b], [a, 1 - b]] for a, b in flips])
    counts = rng.multinomial(10**5, channel @ truth)

    def by_scipy():
        forward, backward = channel.matrix, channel.matrix.T
        seen = np.flatnonzero(counts)
        frequencies = counts[seen] / counts.sum()

        def loss(weights):
            p = softmax(weights @ features)
            q, ratio = (forward @ p)[seen], np.zeros(len(counts))
            ratio[seen] = frequencies / q
            return -frequencies @ np.log(q), features @ (p * (1 - backward @ ratio))

        found = minimize(loss, np.zeros(len(features)), jac=True, method="L-BFGS-B")
        return softmax(found.x @ features)

    ours, fit = timed(lambda: um.solve(um.Observed(channel, counts=counts), features), repeats=2)
    theirs, p = timed(by_scipy, repeats=2)
    print(f"2^20 states: {ours:.2f} s against {theirs:.2f} s")
    return ours, theirs, error(fit.p, truth), error(p, truth)


def several_millions(rng):
    """SciPy's number of steps varies much from problem to problem, so add up over five."""
    ours, theirs, our_error, their_error = np.sum([million_states(rng) for _ in range(5)], axis=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("2^20 states: speed against SciPy L-BFGS-B", theirs / ours, at_least=1)
    report("2^20 states: error / SciPy's", our_error / their_error)
    report("2^20 states: peak memory of the process, GB", peak, at_most=1.5)


def banded(rng):
    costs = []
    for n_states in (10**4, 10**5):
        bins = np.arange(n_states)
        channel = um.channels.blur(n_states, 1.5)
        truth = softmax(np.sin(bins / 7) + np.cos(bins / 50))
        seen = um.Observed(channel, counts=rng.multinomial(100 * n_states, channel @ truth))
        seconds, _ = timed(lambda seen=seen: um.solve(seen), repeats=3)
        tracemalloc.start()
        um.solve(seen)
        costs.append((seconds, tracemalloc.get_traced_memory()[1] / 2**20))
        tracemalloc.stop()
        print(f"banded, {n_states} states: {seconds:.2f} s, {costs[-1][1]:.0f} MB")
    for name, small, large in zip(("time", "memory"), *costs, strict=True):
        report(f"banded: growth in {name} for ten times the states", large / small, at_most=15)


def ghz(path):
    data = json.loads(Path(path).read_text())
    for n_qubits, run in data["runs"].items():
        counts = np.zeros(2 ** int(n_qubits))
        counts[[int(bits, 2) for bits in run["counts"]]] = list(run["counts"].values())
        seen = um.Observed(um.channels.product(*run["qubit_channels"][::-1]), counts=counts)
        found = {}
        for method in ("auto", "ml"):
            seconds, fit = timed(lambda m=method, s=seen: um.solve(s, method=m, progress=False))
            assert fit.p.min() >= 0 and abs(fit.p.sum() - 1) < 1e-9
            found[method] = fit.p[0] + fit.p[-1]
            print(f"GHZ, {n_qubits} qubits, {method}: {found[method]:.4f} in {seconds:.2f} s")
        print(f"GHZ, {n_qubits} qubits, mthree: {data['published'][n_qubits]['mthree_lu']:.4f}")
        reference = data["recomputed"][n_qubits]["ML_on_observed_strings_500_EM_steps"]
        report(f"GHZ, {n_qubits} qubits: |ml - EM|", abs(found["ml"] - reference), at_most=0.005)


if __name__ == "__main__":
    generator = np.random.default_rng(2305)
    several_millions(generator)
    banded(generator)
    if len(sys.argv) > 1:
        ghz(sys.argv[1])
