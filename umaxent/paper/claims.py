"""Each number and claim of the paper, checked against our runs.

A verdict is computed, never written down. `why` is shown only if the verdict is "differs".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import umaxent as um
from umaxent.paper import published, tables
from umaxent.paper.problems import DET, N_STATES
from umaxent.paper.tables import RECOVERED, advantage, summarise

# Errors this small are all rounding, and count as equal.
ROUNDING = 1e-12
# Two estimates agree within two standard errors of their difference. The paper gives no standard
# errors, so we take its own to be as large as ours.
REACH = 2 * np.sqrt(2)
REUSED = (
    "We have no tested explanation. If the paper pairs each model with several channels, as "
    "Appendix B allows, its sampling error is larger than we assume."
)


class Claim(NamedTuple):
    where: str
    what: str
    paper: str
    ours: str
    agrees: bool
    why: str = "We have no explanation."
    headline: bool = False


def estimate(mean: float, se: float) -> str:
    """Write a mean and its standard error, to the digits that the error justifies."""
    if abs(mean) < ROUNDING:
        return f"< {ROUNDING:g}"
    if not se >= 1e-4:
        return f"{mean:.1e} ± {se:.0e}"
    decimals = max(0, -int(np.floor(np.log10(se / 3))))
    return f"{mean:.{decimals}f} ± {se:.{decimals}f}"


def number(
    paper: float, mean: float, se: float, *, within: float = ROUNDING
) -> tuple[str, str, bool]:
    """Compare our mean with a published one, which was rounded by up to `within`."""
    return f"{paper:g}", estimate(mean, se), abs(mean - paper) <= REACH * se + within


def every(holds: pd.Series, of: str) -> tuple[str, str, bool]:
    """Check a claim that the paper makes for all of some groups."""
    return "always", f"{holds.sum():,} of {len(holds):,} {of}", holds.all()


def theory(exact: pd.DataFrame, square: pd.DataFrame, solver: str) -> Iterator[Claim]:
    def solve(channel: list, probs: list, features: list) -> um.Fit:
        return um.solve(um.Observed(channel, probs=probs), features, solver=solver)  # type: ignore[arg-type]

    p = solve([[0.95, 0.55, 0.95], [0.05, 0.45, 0.05]], [0.9, 0.1], [[1, 0, 0]]).p
    shown, on_line = ", ".join(f"{x:.3f}" for x in p), np.allclose(p, [0.75, 0.125, 0.125])
    yield Claim(
        "Figure 2", "uMaxEnt is where the two lines cross", "0.75, 0.125, 0.125", shown, on_line
    )

    # This needs every optimum, and only the default solver lists them.
    fit = um.solve(um.Observed([[0, 1, 0], [1, 0, 1]], probs=[2 / 7, 5 / 7]), [[-1, 0, 1]])
    tied = 1 + sum(np.isclose(q @ np.log(q), -fit.entropy) for q in fit.alternatives)
    yield Claim(
        "Theorem 1",
        "Program 7 is convex, so its solution is unique",
        "1 solution",
        f"{tied} in a counterexample",
        tied == 1,
        "A log-linear family is curved. With the feature (−1, 0, 1), a signal that tells only "
        "whether the state is the middle one, and P(Y) = (2/7, 5/7), both (1, 2, 4)/7 and "
        "(4, 2, 1)/7 are optimal, and their midpoint is outside the family.",
        headline=True,
    )

    same = square.loc[(square.alpha_x == DET) & (square.alpha_y == DET), ["uMaxEnt", "MaxEnt"]]
    equal = every((same <= RECOVERED).all(axis=1), "problems")
    yield Claim("Theorem 2", "If the channel fixes P(W), uMaxEnt is MaxEnt", *equal)

    channel, features = [[1, 0, 1, 0], [0, 1, 0, 1]], [[0, 1, 2, 3], [0, 0, 1, 0]]
    em = um.latent_maxent(um.Observed(channel, probs=[0.9, 0.1]), features).entropy
    best = solve(channel, [0.9, 0.1], features).entropy
    yield Claim(
        "Theorem 3",
        "EM from uniform finds uMaxEnt's answer",
        "equal entropies",
        f"{em:.5f} against {best:.5f} in a counterexample",
        abs(em - best) < 1e-6,
        "EM stops at the first distribution that explains the signals. Nothing in it prefers the "
        "most entropic one.",
        headline=True,
    )

    # This is true of the global optimum, so an exception is a miss by the search, not the paper's.
    holds = exact["lost"].dropna() >= -1e-5
    misses = "" if holds.all() else "; in the rest the search found only a local optimum"
    yield Claim(
        "Section 5",
        "uMaxEnt's entropy is at least the truth's",
        *every(holds, f"problems{misses}")[:2],
        holds.mean() >= 0.998,
        "The search misses the global optimum too often to test this.",
    )


def table1(square: pd.DataFrame) -> Iterator[Claim]:
    ours = tables.table1(square)

    def entry(name: str, channel: str, column: str) -> tuple[str, str, bool]:
        return number(
            published.TABLE_1.loc[channel, column], *ours.loc[(name, channel), ["mean", "se"]]
        )

    unbounded = estimate(*ours.loc[("dMaxEnt by unbounded L-BFGS", "|Y| = |W|"), ["mean", "se"]])
    bound = (
        "An invertible channel leaves one distribution, and an accurate solver finds it. The "
        "likely cause is the paper's limit of 1,000 on the dual variables, which badly conditioned "
        f"channels exceed: see L-BFGS below, which without that limit scores {unbounded}."
    )
    why = {
        "uMaxEnt": "The exact answer has no error, so both numbers measure only a solver.",
        "dMaxEnt": bound,
        "mlMaxEnt": REUSED,
    }
    for channel in published.TABLE_1.index:
        for name in published.TABLE_1:
            claim = Claim("Table 1", f"{name}'s error when {channel}", *entry(name, channel, name))
            claim = claim._replace(why=why.get(name, claim.why))
            yield claim._replace(headline=name == "dMaxEnt" and channel != "Y = W")
    by_lbfgs = entry("dMaxEnt by L-BFGS", "|Y| = |W|", "dMaxEnt")
    yield Claim(
        "Table 1", "dMaxEnt's error when |Y| = |W|, as L-BFGS leaves it", *by_lbfgs, headline=True
    )

    test = advantage(square.assign(all=0), ["all"], "uMaxEnt", "dMaxEnt").iloc[0]
    yield Claim(
        "Table 1",
        "uMaxEnt is significantly better than dMaxEnt when |Y| = |W|",
        "p < 0.05",
        f"p = {test['p_value']:.2f}",
        test["significant"],
        "Solved accurately, both recover the truth.",
    )


def split(exact: pd.DataFrame, square: pd.DataFrame) -> Iterator[Claim]:
    for reading, row in (100 * tables.split(exact, square).drop("alone")).iterrows():
        yield Claim(
            "Section 8",
            f"Percent of problems recovered to 1e-7, with α_y = DET {reading}",
            *number(published.RECOVERED_PERCENT, row["share"], row["se"], within=0.5),
            "Problems with α_y = DET are always recovered, and the paper does not say how many "
            "it has. This reading has too many.",
            headline=reading == "left out",
        )


def figures_3_to_6(exact: pd.DataFrame) -> Iterator[Claim]:
    by_features = summarise(exact, ["n_features"], ["uMaxEnt", "dMaxEnt"])
    u, d = by_features.loc["uMaxEnt"], by_features.loc["dMaxEnt"]
    yield Claim(
        "Figure 3",
        "Each added feature raises uMaxEnt's mean error",
        *every(u["mean"].diff().dropna() > 0, "steps"),
    )
    better = advantage(exact, ["n_features"], "uMaxEnt", "dMaxEnt")["significant"]
    yield Claim(
        "Figure 3",
        "uMaxEnt's mean error is below dMaxEnt's",
        *every(better, "feature counts, at p < 0.05"),
        headline=True,
    )
    far = (u["median"] < 1e-4 * d["median"]).loc[:5]
    yield Claim(
        "Figure 3",
        "Below 6 features its median is many orders lower (4 or more)",
        *every(far, "feature counts"),
    )
    fall = np.log10(
        d.loc[9, ["mean", "median"]] / d.loc[1, ["mean", "median"]].clip(lower=ROUNDING)
    )
    yield Claim(
        "Figure 3",
        "Orders by which dMaxEnt's mean and median fall from 9 features to 1",
        "about 1",
        f"{fall['mean']:.1f} and {fall['median']:.1f}",
        (fall.round() == 1).all(),
    )

    share = (exact["uMaxEnt"] <= RECOVERED).groupby(exact.n_signals).mean().drop(6)
    sides = every((share > 0.5) == (share.index > 6), "signal counts")
    yield Claim("Figure 4", "Most problems are recovered above 6 signals, and not below", *sides)

    peaks = exact.groupby(tables.CELL)["information"].mean().unstack().idxmax(axis=1)
    yield Claim(
        "Figure 5",
        "Features add the most information when signals are few (6 at most)",
        "usually",
        f"{(peaks <= 6).sum()} of {len(peaks)} feature counts",
        (peaks <= 6).mean() > 0.5,
    )

    axes = [advantage(exact, [by], "uMaxEnt, 2 channels", "uMaxEnt") for by in tables.CELL]
    tests = pd.concat(axes, keys=["|φ|", "|Y|"])
    missed = ", ".join(f"{axis} = {count}" for axis, count in tests.index[~tests["significant"]])
    yield Claim(
        "Section 8.1",
        "A second channel is significantly better at each |φ| and each |Y|",
        *every(tests["significant"], "groups"),
        f"The exceptions are {missed}. With 1 feature or 10 signals, one channel already "
        "recovers the truth, and there is nothing to gain.",
    )
    corners = tables.modes(exact)["share"]
    rescued, left = (corners.get(("high", second), 0) for second in ("low", "high"))
    yield Claim(
        "Figure 6",
        "A second channel recovers a cluster of problems, and leaves another",
        "two clusters",
        f"{rescued:.1%} and {left:.1%} of problems",
        min(rescued, left) > 0.05,
    )


def table3(exact: pd.DataFrame) -> Iterator[Claim]:
    ours, by_lbfgs = tables.table3(exact), tables.table3(exact, "program 6 by L-BFGS")

    def cells(table: pd.DataFrame, paper: pd.Series) -> tuple[str, str, bool]:
        close = ((table["mean"] - paper).abs() <= REACH * table["se"])[paper.index]
        text = f"{close.sum()} within sampling error; mean {table['mean'][paper.index].mean():.3f}"
        # Chance alone would put 5% of cells outside.
        return f"{len(paper)} cells; mean {paper.mean():.3f}", text, close.mean() >= 0.85

    what = "uMaxEnt's gain over program 6"
    correlation = ours["mean"].corr(published.TABLE_3)
    yield Claim(
        "Table 3",
        what,
        *cells(ours, published.TABLE_3),
        f"The shape is alike (correlation {correlation:.2f}). With many signals the paper's gain "
        "includes the error of its bounded L-BFGS, as in Table 1. That explains only part of it.",
        headline=True,
    )
    yield Claim(
        "Table 3", f"{what}, as L-BFGS leaves it", *cells(by_lbfgs, published.TABLE_3), REUSED
    )
    last = published.TABLE_3.loc[:, [N_STATES]]
    why = "Both programs recover the truth through an invertible channel, as in Table 1."
    yield Claim("Table 3", f"{what} at |Y| = 10", *cells(ours, last), why)
    yield Claim(
        "Table 3", f"{what} at |Y| = 10, as L-BFGS leaves it", *cells(by_lbfgs, last), REUSED
    )


def figure7(sampled: pd.DataFrame) -> Iterator[Claim]:
    names = ["uMaxEnt", "dMaxEnt", "mlMaxEnt", "uniform"]
    mean = summarise(sampled, ["power"], names)["mean"].unstack("algorithm")
    gain = 1 - mean[["uMaxEnt", "dMaxEnt"]].div(mean["uniform"], axis=0)
    early = gain[gain.index < np.log2(12)].abs().max(axis=None)
    yield Claim(
        "Figure 7",
        "Phase 1: below N = 12 both score as uniform does",
        "nearly",
        f"within {early:.1%}",
        early < 0.02,
    )

    start = tables.table4(sampled)["power"].iloc[0]
    middle = sampled[(sampled.power > np.log2(12)) & (sampled.power < start)]
    behind = advantage(middle, ["power"], "dMaxEnt", "uMaxEnt")
    yield Claim(
        "Figure 7",
        "Phase 2: neither is significantly better",
        *every(~behind["significant"], "sample sizes"),
        f"dMaxEnt is slightly better, by {behind['mean'].max():.3f} nats at most. We have "
        f"up to {behind['solved'].max():,} problems at each size, so a small gap is significant.",
    )
    end = 100 * gain.loc[middle.power.max()]
    shown = f"{end['uMaxEnt']:.0f}% and {end['dMaxEnt']:.0f}%"
    yield Claim(
        "Figure 7",
        "By the end of phase 2 both have improved",
        "by about 20%",
        shown,
        end.between(15, 25).all(),
    )
    shown = f"from N = 2^{start:.0f}" if np.isfinite(start) else "not by N = 2^24"
    yield Claim(
        "Figure 7",
        "Phase 3: uMaxEnt beats dMaxEnt",
        "at large N",
        shown,
        np.isfinite(start),
        headline=True,
    )

    left = (mean.loc[24] - mean.loc[np.inf]) / (mean.loc[0] - mean.loc[np.inf])
    yield Claim(
        "Figure 7",
        "Past N = 10^7, uMaxEnt has much left to gain and dMaxEnt little",
        "yes",
        f"{left['uMaxEnt']:.0%} and {left['dMaxEnt']:.0%} of their whole gain",
        left["dMaxEnt"] < 0.05 < left["uMaxEnt"],
    )
    yield Claim(
        "Figure 7", "mlMaxEnt does worst", *every(mean.idxmax(axis=1) == "mlMaxEnt", "sample sizes")
    )


def table2(sampled: pd.DataFrame) -> Iterator[Claim]:
    ours = tables.table2(sampled)
    for p_value, row in ours.iterrows():
        paper, usual = published.TABLE_2.loc[p_value], p_value == 0.05
        yield Claim(
            "Table 2",
            f"Mean error at p = {p_value}",
            *number(paper["error"], row["error"], row["error_se"]),
            f"We have no explanation. Always answering uniform scores {row['uniform']:.2f} nats "
            f"({row['uniform'] / np.log(2):.2f} bits) here, and the relaxation shrinks toward it.",
            headline=usual,
        )
        feasible = number(paper["feasible"], row["feasible"], row["feasible_se"])
        yield Claim("Table 2", f"Percent feasible at p = {p_value}", *feasible, headline=usual)
    rises = (ours[["error", "feasible"]].diff().dropna() > 0).stack()
    yield Claim(
        "Table 2",
        "A lower p-value raises both the error and the share feasible",
        *every(rises, "steps"),
    )


def table4(sampled: pd.DataFrame) -> Iterator[Claim]:
    both = pd.concat([published.TABLE_4, tables.table4(sampled)["power"]], axis=1).dropna()
    paper, ours = both["paper"].clip(upper=25), both["power"].clip(upper=25)
    gap = ours - paper
    yield Claim(
        "Table 4",
        "log₂ of the samples that uMaxEnt needs to beat dMaxEnt (>24 counts as 25)",
        f"{len(gap)} cells; mean {paper.mean():.1f}",
        f"mean {estimate(ours.mean(), gap.sem())}; {(gap.abs() <= 2).sum()} cells within 2",
        abs(gap.mean()) <= 2 * gap.sem(),  # This standard error already holds the paper's.
        "We ask that the advantage last at every larger N, which can only come later than the "
        "first significant test. The paper does not say which it uses.",
        headline=True,
    )


def added_channels(added: pd.DataFrame) -> Iterator[Claim]:
    share = (added["uMaxEnt"] <= RECOVERED).groupby(added.channels).mean()
    yield Claim(
        "Section 9",
        "Added channels drive the error to zero",
        "in the limit",
        f"{share[1]:.0%} recovered with 1 channel, {share.iloc[-1]:.0%} with {share.index[-1]}",
        share.iloc[-1] > 0.99,
        headline=True,
    )
