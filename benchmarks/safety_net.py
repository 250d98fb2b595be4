"""Solve thousands of seeded problems with a given commit and with the working tree, and compare.

    python -m benchmarks.safety_net COMMIT [--seed N] [--scale X] [--only KIND ...]

It uses public calls only. For each kind of problem it lists those whose objective got worse, whose
interval lost a point of its region, or whose status changed, beside the number that got better.
A problem whose call the commit lacks is counted as new.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.seeded import Result, problems

ROOT = Path(__file__).parents[1]
# A smaller change in an interval's end is not listed.
END = 5e-3


class Change(NamedTuple):
    """How some problems fared."""

    worse: list[str]
    better: int
    new: int
    time: float  # as a ratio, over the problems that both sides solved


def work(path):
    """Solve the problems in a file, with whichever umaxent comes first on the path."""
    results = []
    for _, call, data in pickle.loads(Path(path).read_bytes()):
        start = time.process_time()
        try:
            found = call(**data)
        except Exception as error:  # A crash is a result too.
            found = Result(repr(error), -np.inf)
        results.append((found, time.process_time() - start))
    Path(path).write_bytes(pickle.dumps(results))


def run(tree, listed, timeout=None):
    """Return each problem's result and time, by the package in `tree`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problems")
        path.write_bytes(pickle.dumps(listed))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree), str(ROOT)])}
        command = [sys.executable, "-P", "-W", "ignore", __file__, "--work", path]
        subprocess.run(command, env=environment, check=True, timeout=timeout)
        return pickle.loads(path.read_bytes())


def lost_point(data, before, after):
    """Return how far inside the old ends the new ones lie, where the old are in the region."""
    gaps = (after - before) * [1, -1]
    (channel, kind, counts), *others = data["seen"]
    plain = data.get("features") is None and data["interval"] == "states" and kind == "counts"
    if others or not plain or gaps.max() <= END:
        return gaps.max()
    # With no features the region is convex, so an independent solver can say who is right.
    from benchmarks.intervals import scipy_profile

    state = gaps.max(axis=1).argmax()
    true = scipy_profile(counts, lambda: channel, np.eye(len(gaps))[[state]])[0]
    return ((after[state] - true) * [1, -1]).max()


def compare(listed, before, after, rows):
    worse, better, new, seconds = [], 0, 0, np.full(2, 1e-9)
    for i in rows:
        (old, then), (found, now) = before[i], after[i]
        if str(old.ok).startswith(("AttributeError", "TypeError")) and found.ok is True:
            new += 1
            continue
        if found.ok != old.ok:
            worse += [f"{i}: {old.ok} -> {found.ok}"[:80]] * (found.ok is not True)
            better += found.ok is True
            continue
        seconds += then, now
        if found.ok is not True:
            continue
        gain = np.subtract(found.scores, old.scores)
        if not gain.min() >= -old.tolerance:
            worse.append(f"{i}: score {gain.min():.2g}")
        elif old.ends is not None and (gap := lost_point(listed[i][2], old.ends, found.ends)) > END:
            worse.append(f"{i}: end {gap:.2g}")
        else:
            wider = old.ends is not None and ((old.ends - found.ends) * [1, -1]).max() > 10 * END
            better += bool(gain.max() > old.tolerance or wider)
    return Change(worse, better, new, seconds[1] / seconds[0])


def report(listed, before, after):
    print(f"{'kind':<30} problems    new  worse better   time  worse in")
    kinds = [kind for kind, *_ in listed]
    for kind in [*sorted(set(kinds)), "all"]:
        rows = [i for i, name in enumerate(kinds) if kind in (name, "all")]
        worse, better, new, ratio = compare(listed, before, after, rows)
        counts = f"{len(rows):>8} {new:>6} {len(worse):>6} {better:>6}"
        print(f"{kind:<30} {counts} {ratio:>6.2f} ", *worse[: 8 * (kind != "all")], sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of problems")
    parser.add_argument("--only", nargs="*", default=[""], help="how the kinds to run begin")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.work)
    listed = [
        p for p in problems(options.seed, options.scale) if p[0].startswith(tuple(options.only))
    ]
    with tempfile.TemporaryDirectory() as tree, ThreadPoolExecutor() as pool:
        archive = subprocess.check_output(["git", "archive", options.commit, "umaxent"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        report(listed, *pool.map(run, (tree, ROOT), (listed, listed)))


if __name__ == "__main__":
    main()
