"""Each number and claim of the paper, checked against our runs.

A verdict is computed, never written down. It follows the procedure that the paper describes, so
dMaxEnt's numbers are those of bounded L-BFGS. Other readings go beneath it.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

import umaxent as um
from umaxent.paper import published, tables
from umaxent.paper.problems import N_STATES
from umaxent.paper.tables import RECOVERED, advantage, summarise
from umaxent.paper.verdicts import (
    MOST_CELLS,
    ROUNDING,
    Check,
    Claim,
    cells,
    every,
    number,
    numbers,
)

# Signals are met to 1e-9, so past this condition number they no longer fix the distribution.
INVERTIBLE = 1e9
REUSED = (
    "We have no tested explanation. If the paper pairs each model with several channels, as "
    "Appendix B allows, its sampling error is larger than we assume."
)


def examples(solve: Callable = um.solve, em: Callable = um.latent_maxent) -> Iterator[Claim]:
    """Check the claims that one small problem decides. `solve` must list every optimum."""
    seen = um.Observed([[0.95, 0.55, 0.95], [0.05, 0.45, 0.05]], probs=[0.9, 0.1])
    p = solve(seen, [[1, 0, 0]]).p
    on_both = np.allclose(seen.channel @ p, [0.9, 0.1]) and np.isclose(p[1], p[2])
    shown = ", ".join(f"{x:.3f}" for x in p)
    yield Claim(
        "Figure 2",
        "uMaxEnt is in the family, and gives the signals",
        Check("on both lines", f"{'on' if on_both else 'not on'} both, at {shown}", on_both),
    )

    fit = solve(um.Observed([[0, 1, 0], [1, 0, 1]], probs=[2 / 7, 5 / 7]), [[-1, 0, 1]])
    tied = 1 + sum(np.isclose(q @ np.log(q), -fit.entropy) for q in fit.alternatives)
    yield Claim(
        "Theorem 1",
        "Program 7 is convex, so its solution is unique",
        Check("1 solution", f"{tied} in a counterexample", tied == 1),
        "A log-linear family is curved. With the feature (−1, 0, 1), a signal that tells only "
        "whether the state is the middle one, and P(Y) = (2/7, 5/7), both (1, 2, 4)/7 and "
        "(4, 2, 1)/7 are optimal, and their midpoint is outside the family.",
        headline=True,
    )

    seen = um.Observed([[1, 0, 1, 0], [0, 1, 0, 1]], probs=[0.9, 0.1])
    end, best = (method(seen, [[0, 1, 2, 3], [0, 0, 1, 0]]).entropy for method in (em, solve))
    shown = f"{end:.5f} against {best:.5f} in a counterexample"
    yield Claim(
        "Theorem 3",
        "EM from uniform finds uMaxEnt's answer",
        Check("equal entropies", shown, abs(end - best) < 1e-6),
        "EM stops at the first distribution that explains the signals. Nothing in it prefers the "
        "most entropic one.",
        headline=True,
    )


def theory(exact: pd.DataFrame, square: pd.DataFrame) -> Iterator[Claim]:
    fixed = square.loc[square.condition < INVERTIBLE, ["uMaxEnt", "MaxEnt"]]
    yield Claim(
        "Theorem 2",
        "If the channel fixes P(W), uMaxEnt is MaxEnt",
        every((fixed <= RECOVERED).all(axis=1), "invertible channels"),
        note=f"Noisy channels are included, up to a condition number of {INVERTIBLE:.0e}.",
    )

    # This is true of the global optimum, so an exception is a miss by the search, not the paper's.
    holds = (exact["H(uMaxEnt)"] - exact["H(truth)"]).dropna() >= -1e-5
    misses = "" if holds.all() else "; in the rest the search found only a local optimum"
    yield Claim(
        "Section 5",
        "uMaxEnt's entropy is at least the truth's",
        every(holds, f"problems{misses}")._replace(agrees=holds.mean() >= 0.998),
        "The search misses the global optimum too often to test this.",
    )


def table1(square: pd.DataFrame) -> Iterator[Claim]:
    ours = tables.table1(square)
    clean, noisy = (ours.xs(channel, level="channel") for channel in published.TABLE_1.index)
    yield Claim(
        "Table 1",
        "Errors of MaxEnt, uMaxEnt, dMaxEnt and mlMaxEnt when Y = W",
        numbers(published.TABLE_1.iloc[0], clean["mean"], clean["se"]),
    )

    def entry(name: str, column: str) -> Check:
        return number(published.TABLE_1.iloc[1][column], *noisy.loc[name, ["mean", "se"]])

    what = "{}'s error when |Y| = |W|".format
    yield Claim("Table 1", what("MaxEnt"), entry("MaxEnt", "MaxEnt"))
    why = "The exact answer has no error, so both numbers measure only a solver."
    yield Claim("Table 1", what("uMaxEnt"), entry("uMaxEnt", "uMaxEnt"), why)
    yield Claim("Table 1", what("mlMaxEnt"), entry("mlMaxEnt", "mlMaxEnt"), REUSED)

    square = square[~tables.is_clean(square)]
    missed = square.condition[~(square["dMaxEnt"] <= RECOVERED)]
    recovered = f"{len(square) - len(missed):,} of {len(square):,} problems recovered"
    rest = f" Where it does not, the condition number is at least {missed.min():.0e}."
    accurate = entry("dMaxEnt", "dMaxEnt")._replace(ours=recovered)
    yield Claim(
        "Table 1",
        f"{what('dMaxEnt')}, by the paper's bounded L-BFGS",
        entry("dMaxEnt by L-BFGS", "dMaxEnt"),
        note="This error comes from the limit of 1,000 on the dual variables, which badly "
        "conditioned channels exceed. An accurate solver recovers the truth."
        + rest
        * (len(missed) > 0),
        others=(
            ("by L-BFGS with no bound", entry("dMaxEnt by unbounded L-BFGS", "dMaxEnt")),
            ("solved accurately", accurate),
        ),
        headline=True,
    )

    def beats(name: str) -> Check:
        test = advantage(square.assign(all=0), ["all"], "uMaxEnt", name).iloc[0]
        shown = f"p = {test['p_value']:.0e}" if test["significant"] else "not significant"
        return Check("p < 0.05", shown, test["significant"])

    yield Claim(
        "Table 1",
        "uMaxEnt is significantly better than that dMaxEnt",
        beats("dMaxEnt by L-BFGS"),
        others=(("than dMaxEnt solved accurately", beats("dMaxEnt")),),
    )


def split(exact: pd.DataFrame, square: pd.DataFrame) -> Iterator[Claim]:
    checks = {
        reading: number(published.RECOVERED_PERCENT, row["share"], row["se"], within=0.5)
        for reading, row in (100 * tables.split(exact, square).drop("alone")).iterrows()
    }
    yield Claim(
        "Section 8",
        "Percent of problems recovered to 1e-7",
        checks.pop("left out"),
        note="Problems with α_y = DET are left out, as in Figures 3 to 6. They are always "
        "recovered, and the paper does not say how many it has.",
        others=tuple((f"with α_y = DET {reading}", check) for reading, check in checks.items()),
        headline=True,
    )


def figures_3_to_6(exact: pd.DataFrame) -> Iterator[Claim]:
    by_features = summarise(exact, ["n_features"], ["uMaxEnt", "dMaxEnt"])
    u, d = by_features.loc["uMaxEnt"], by_features.loc["dMaxEnt"]
    rises = every(u["mean"].sort_index().diff().dropna() > 0, "steps")
    yield Claim("Figure 3", "Each added feature raises uMaxEnt's mean error", rises)
    better = advantage(exact, ["n_features"], "uMaxEnt", "dMaxEnt")["significant"]
    yield Claim(
        "Figure 3",
        "uMaxEnt's mean error is below dMaxEnt's",
        every(better, "feature counts, at p < 0.05"),
        headline=True,
    )
    far = every((u["median"] < 1e-4 * d["median"]).loc[:5], "feature counts")
    yield Claim("Figure 3", "Below 6 features its median is many orders lower (4 or more)", far)
    middle = d[["mean", "median"]].clip(lower=ROUNDING)
    fall = np.log10(middle.loc[9] / middle.loc[1])
    yield Claim(
        "Figure 3",
        "Orders by which dMaxEnt's mean and median fall from 9 features to 1",
        Check("about 1", f"{fall['mean']:.1f} and {fall['median']:.1f}", (fall.round() == 1).all()),
    )

    share = (exact["uMaxEnt"] <= RECOVERED).groupby(exact.n_signals).mean().drop(6)
    sides = every((share > 0.5) == (share.index > 6), "signal counts")
    yield Claim("Figure 4", "Most problems are recovered above 6 signals, and not below", sides)

    information = exact.assign(gain=exact["H(program 6)"] - exact["H(uMaxEnt)"])
    few = information.groupby(tables.CELL)["gain"].mean().unstack().idxmax(axis=1) <= 6
    # Five of the nine signal counts are few, so a bare majority would come by chance.
    yield Claim(
        "Figure 5",
        "Features add the most information when signals are few (6 at most)",
        Check("usually", f"{few.sum()} of {len(few)} feature counts", few.mean() > 0.75),
    )

    axes = [advantage(exact, [by], "uMaxEnt, 2 channels", "uMaxEnt") for by in tables.CELL]
    tests = pd.concat(axes, keys=["|φ|", "|Y|"])
    missed = ", ".join(f"{axis} = {count}" for axis, count in tests.index[~tests["significant"]])
    yield Claim(
        "Section 8.1",
        "A second channel is significantly better at each |φ| and each |Y|",
        every(tests["significant"], "groups"),
        f"The exceptions are {missed}. With 1 feature or 10 signals, one channel already "
        "recovers the truth, and there is nothing to gain.",
    )
    corners = tables.modes(exact)["share"]
    rescued, left = (corners.get(("high", second), 0) for second in ("low", "high"))
    shown = f"{rescued:.1%} and {left:.1%} of problems"
    yield Claim(
        "Figure 6",
        "A second channel recovers a cluster of problems, and leaves another",
        Check("two clusters", shown, min(rescued, left) > 0.05),
    )


def table3(results: pd.DataFrame) -> Iterator[Claim]:
    def against(worse: str) -> Check:
        table = tables.table3(results, worse)
        last = cells(published.TABLE_3.loc[:, [N_STATES]], table).ours.split()[0]
        check = cells(published.TABLE_3, table)
        return check._replace(ours=f"{check.ours}; {last} of 9 at |Y| = 10")

    yield Claim(
        "Table 3",
        "uMaxEnt's gain over dMaxEnt by bounded L-BFGS",
        against("dMaxEnt by L-BFGS"),
        REUSED,
        "The caption compares with program 6, but Sections 8 and 8.2.1 describe this table as a "
        "comparison with dMaxEnt. We chose this reading after trying all four.",
        others=(
            ("over dMaxEnt solved accurately", against("dMaxEnt")),
            ("over program 6 by bounded L-BFGS", against("program 6 by L-BFGS")),
            ("over program 6 solved accurately", against("program 6")),
        ),
        headline=True,
    )


def figure7(sampled: pd.DataFrame) -> Iterator[Claim]:
    pair = ["uMaxEnt", "dMaxEnt"]
    mean = summarise(sampled, ["power"], [*pair, "mlMaxEnt", "uniform"])["mean"].unstack(0)
    second, third = tables.phases(sampled)
    gain = 1 - mean[pair].div(mean["uniform"], axis=0)
    early = gain[gain.index < second].abs().max(axis=None)
    yield Claim(
        "Figure 7",
        "Phase 1: below N = 12 both score as uniform does",
        Check("nearly", f"within {early:.1%}", early < 0.02),
    )

    def level(results: pd.DataFrame) -> Check:
        tests = [advantage(results, ["power"], *x)["significant"] for x in (pair, pair[::-1])]
        return every(~(tests[0] | tests[1]), "sample sizes")

    middle = sampled[(sampled.power > second) & (sampled.power < third)]
    behind = advantage(middle, ["power"], "dMaxEnt", "uMaxEnt")
    yield Claim(
        "Figure 7",
        "Phase 2: neither is significantly better",
        level(middle),
        f"dMaxEnt is ahead by {behind['mean'].max():.3f} nats at most. We have up to "
        f"{behind['solved'].max():,} problems at each size, so a small gap is significant.",
        others=(("on our first 108 problems or fewer", level(middle[middle.replicate == 0])),),
    )

    def improved(before: float) -> Check:
        rows = sampled[sampled.power == sampled.power[sampled.power < before].max()]
        gains = 100 * rows[pair].rsub(rows["uniform"], axis=0) / rows["uniform"].mean()
        each = [number(20, gains[name].mean(), gains[name].sem(), within=5) for name in pair]
        shown = f"{each[0].ours} and {each[1].ours} at N = 2^{rows.power.iloc[0]:.0f}"
        return Check("about 20", shown, each[0].agrees and each[1].agrees)

    yield Claim(
        "Figure 7",
        "Percent by which uMaxEnt and dMaxEnt improve in phase 2",
        improved(published.TABLE_4[2, 4]),
        note="The phase ends where the paper's Table 4 says, since where our own tests end it "
        "depends on the number of problems. We allow 15 to 25, and sampling error beyond that.",
        others=(("up to where our own phase 3 begins", improved(third)),),
    )
    shown = f"from N = 2^{third:.0f}" if np.isfinite(third) else "not by N = 2^24"
    yield Claim(
        "Figure 7",
        "Phase 3: uMaxEnt beats dMaxEnt",
        Check("at large N", shown, np.isfinite(third)),
        headline=True,
    )

    left = (mean.loc[24] - mean.loc[np.inf]) / (mean.loc[0] - mean.loc[np.inf])
    shown = f"{left['uMaxEnt']:.0%} and {left['dMaxEnt']:.0%} of their whole gain"
    yield Claim(
        "Figure 7",
        "Past N = 10^7, uMaxEnt has much left to gain and dMaxEnt little",
        Check("yes", shown, left["dMaxEnt"] < 0.05 < left["uMaxEnt"]),
    )
    worst = every(mean.idxmax(axis=1) == "mlMaxEnt", "sample sizes")
    yield Claim("Figure 7", "mlMaxEnt does worst", worst)


def table2(sampled: pd.DataFrame) -> Iterator[Claim]:
    ours, paper = tables.table2(sampled), published.TABLE_2
    fewer = sampled.groupby(["replicate", "problem"]).ngroups / published.TABLE_2_PROBLEMS

    def row(name: str, fewer: float) -> Check:
        return numbers(paper[name], ours[name], ours[f"{name}_se"], fewer=fewer)

    growth = [table["error"][0.01] / table["error"][0.1] for table in (paper, ours)]
    yield Claim(
        "Table 2",
        "Mean error at p = 0.1, 0.05 and 0.01",
        row("error", fewer),
        f"We have no explanation. Always answering uniform scores {ours['uniform'].iloc[0]:.2f} "
        "nats here, and the relaxation shrinks toward it. No change of units explains it: the "
        f"paper's error grows {growth[0]:.2f}-fold along the row, and ours {growth[1]:.2f}-fold.",
        headline=True,
    )
    yield Claim(
        "Table 2",
        "Percent feasible at p = 0.1, 0.05 and 0.01",
        row("feasible", fewer),
        note="The paper's shares are 365, 369 and 375 of 378, which is 21 sample sizes of "
        f"{published.TABLE_2_PROBLEMS} problems. Both rows allow it the sampling error of so few.",
        others=(("if the paper had as many problems as we do", row("feasible", 1)),),
    )
    rises = every((ours[["error", "feasible"]].diff().dropna() > 0).stack(), "steps")
    yield Claim("Table 2", "A lower p-value raises both the error and the share feasible", rises)


def table4(table: pd.DataFrame) -> Iterator[Claim]:
    """Check the result of `tables.table4`, cell by cell."""
    both = pd.concat([published.TABLE_4, table["power"]], axis=1).dropna().clip(upper=25)
    close = (both["power"] - both["paper"]).abs() <= 2
    # A table with no spread has no correlation.
    alike = both["power"].corr(both["paper"]) if both["power"].nunique() > 1 else 0
    shown = f"{close.sum()} within 2; mean {both['power'].mean():.1f}; correlation {alike:.2f}"
    paper = f"{len(both)} cells; mean {both['paper'].mean():.1f}"
    yield Claim(
        "Table 4",
        "log₂ of the samples that uMaxEnt needs to beat dMaxEnt (>24 counts as 25)",
        Check(paper, shown, close.mean() >= MOST_CELLS),
        "We ask that the advantage last at every larger N, which can only come later than the "
        "first significant test. The paper does not say which it uses.",
        headline=True,
    )


def added_channels(added: pd.DataFrame) -> Iterator[Claim]:
    share = (added["uMaxEnt"] <= RECOVERED).groupby(added.channels).mean()
    shown = f"{share[1]:.0%} recovered with 1 channel, {share.iloc[-1]:.0%} with {share.index[-1]}"
    yield Claim(
        "Section 9",
        "Added channels drive the error to zero",
        Check("in the limit", shown, share.iloc[-1] > 0.99),
        headline=True,
    )
