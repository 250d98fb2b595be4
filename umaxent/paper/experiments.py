"""The paper's experiments, each on one cell: draw problems, solve them, and tabulate the errors.

Each returns one row for each problem. A column named for an algorithm holds its error,
D_KL(estimate ‖ truth) in nats, and NaN where the solve failed. Each seeds itself from its own
parameters, so a cell gives the same table wherever and whenever it runs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr, kl_div

import umaxent as um
from umaxent.paper import lbfgs
from umaxent.paper.problems import (
    DET,
    N_STATES,
    SHARPNESSES,
    Problems,
    draw,
    draw_extra_channel,
    draw_samples,
)

# Keeps the random streams of the experiments apart.
EXACT, SQUARE, ADDED, SAMPLED = range(4)

# Failures are tabulated, and the sweep shows the progress.
solve = partial(um.solve, check=False, progress=False)


def error(estimate: um.Fit | np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return D_KL(estimate ‖ truth) over the last axis, and NaN for a fit that failed."""
    if isinstance(estimate, um.Fit):
        return np.where(estimate.ok, error(estimate.p, truth), np.nan)
    # The terms of kl_div are each >= 0 but for rounding, so tiny errors do not cancel to noise.
    return kl_div(estimate, truth).clip(min=0).sum(axis=-1)


def exact(
    n_features: int, n_signals: int, *, n_problems: int, solver: Any, seed: int
) -> pd.DataFrame:
    """Solve with exact P(Y) through one channel and through two: Figures 3 to 6 and Table 3.

    The column "information" is program 6's entropy less uMaxEnt's, and "lost" is uMaxEnt's less
    the truth's.
    """
    rng = np.random.default_rng([seed, EXACT, n_features, n_signals])
    problems = draw(n_features, n_signals, n_problems, rng=rng)
    seen = um.Observed(problems.channel, probs=problems.probs)
    both = [seen, _seen_again(problems, rng)]
    one = solve(seen, problems.features, solver=solver)
    free = solve(seen)
    estimates = {
        "uMaxEnt": one,
        "uMaxEnt, 2 channels": solve(both, problems.features, solver=solver),
        "dMaxEnt": um.dmaxent(seen, problems.features, check=False),
        "program 6": free,
        "program 6 by L-BFGS": _by_lbfgs(problems),
    }
    information = np.where(one.ok & free.ok, free.entropy - one.entropy, np.nan)
    lost = np.where(one.ok, one.entropy - entr(problems.truth).sum(axis=-1), np.nan)
    return _tabulate(problems, estimates).assign(information=information, lost=lost)


def square(n_features: int, *, n_problems: int, solver: Any, seed: int) -> pd.DataFrame:
    """Solve with as many signals as states, either stage of the channel perhaps DET: Table 1."""
    rng = np.random.default_rng([seed, SQUARE, n_features])
    problems = draw(n_features, N_STATES, n_problems, rng=rng, alpha_y=(DET, *SHARPNESSES))
    features, seen = problems.features, um.Observed(problems.channel, probs=problems.probs)
    bounded, unbounded = _by_lbfgs(problems), _by_lbfgs(problems, bound=np.inf)
    estimates = {
        "MaxEnt": um.maxent(features, probs=problems.truth, check=False),
        "uMaxEnt": solve(seen, features, solver=solver),
        "dMaxEnt": um.dmaxent(seen, features, check=False),
        "dMaxEnt by L-BFGS": um.maxent(features, probs=bounded, check=False),
        "dMaxEnt by unbounded L-BFGS": um.maxent(features, probs=unbounded, check=False),
        "mlMaxEnt": um.mlmaxent(seen, features, check=False),
    }
    return _tabulate(problems, estimates).assign(condition=np.linalg.cond(problems.channel))


def added(
    n_features: int, n_signals: int, *, n_channels: int, n_problems: int, solver: Any, seed: int
) -> pd.DataFrame:
    """Solve the same problems through 1, 2, ... `n_channels` channels: Section 9."""
    rng = np.random.default_rng([seed, ADDED, n_features, n_signals])
    problems = draw(n_features, n_signals, n_problems, rng=rng)
    seen = [um.Observed(problems.channel, probs=problems.probs)]
    seen += [_seen_again(problems, rng) for _ in range(n_channels - 1)]
    tables = []
    for count in range(1, n_channels + 1):
        fit = solve(seen[:count], problems.features, solver=solver)
        tables.append(_tabulate(problems, {"uMaxEnt": fit}).assign(channels=count))
    return pd.concat(tables, ignore_index=True)


def sampled(
    n_features: int,
    n_signals: int,
    *,
    alpha: float,
    powers: Sequence[int],
    p_value: float,
    controls: bool,
    n_problems: int,
    solver: Any,
    seed: int,
    replicate: int = 0,
) -> pd.DataFrame:
    """Solve from the first 2^power samples, and from exact P(Y): Figure 7 and Tables 2 and 4.

    There is a row for each problem and each power, which is inf for exact P(Y). `controls` adds
    MaxEnt, which sees the states themselves, and mlMaxEnt. The problems and their samples do not
    depend on `p_value`. Each `replicate` is a fresh set of them.
    """
    rng = np.random.default_rng([seed, SAMPLED, n_features, n_signals, replicate])
    problems = draw(n_features, n_signals, n_problems, rng=rng, alpha=[alpha])
    states, signals = draw_samples(problems, [2**power for power in powers], rng=rng)
    features = problems.features

    def solve_all(kind: str, states: np.ndarray, signals: np.ndarray) -> pd.DataFrame:
        seen = um.Observed(problems.channel, **{kind: signals})
        options: dict[str, Any] = {"method": "chi2", "p_value": p_value, "solver": solver}
        estimates = {
            "uMaxEnt": solve(seen, features, **options),
            "dMaxEnt": um.dmaxent(seen, features, check=False),
            "uniform": np.full(states.shape, 1 / N_STATES),
        }
        if controls:
            estimates["MaxEnt"] = um.maxent(features, **{kind: states}, check=False)
            estimates["mlMaxEnt"] = um.mlmaxent(seen, features, check=False)
        return _tabulate(problems, estimates)

    tables = [
        solve_all("counts", states, signals),
        solve_all("probs", problems.truth, problems.probs),
    ]
    return pd.concat(tables, ignore_index=True).assign(
        power=np.repeat([*powers, np.inf], n_problems)
    )


def _by_lbfgs(problems: Problems, **options: float) -> np.ndarray:
    pairs = zip(problems.channel, problems.probs, strict=True)
    return np.array([lbfgs.program_6(channel, probs, **options) for channel, probs in pairs])


def _seen_again(problems: Problems, rng: np.random.Generator) -> um.Observed:
    n_problems, n_signals = problems.probs.shape
    channel = draw_extra_channel(n_signals, n_problems, rng=rng)
    return um.Observed(channel, probs=np.matvec(channel, problems.truth))


def _tabulate(problems: Problems, estimates: dict[str, Any]) -> pd.DataFrame:
    """Put each problem's settings beside its errors, repeating them along any leading axis."""
    errors = {name: error(estimate, problems.truth) for name, estimate in estimates.items()}
    columns = {"problem": np.arange(len(problems.truth)), **problems.settings, **errors}
    flat = map(np.ravel, np.broadcast_arrays(*columns.values()))
    return pd.DataFrame(dict(zip(columns, flat, strict=True)))
