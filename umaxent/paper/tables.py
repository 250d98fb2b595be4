"""Summaries of the sweeps: the numbers behind each figure and table.

A failed solve is NaN in a sweep. It is left out of every average here, and counted beside it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr

from umaxent.paper.problems import CELLS, DET, SHARPNESSES, SIGNAL_COUNTS

CELL = ["n_features", "n_signals"]
# The paper counts a problem as recovered at this error or less, and tests at this level.
RECOVERED = 1e-7
LEVEL = 0.05
QUANTILES = {"5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95}
SQUARE_ALGORITHMS = [
    "MaxEnt",
    "uMaxEnt",
    "dMaxEnt",
    "dMaxEnt by L-BFGS",
    "dMaxEnt by unbounded L-BFGS",
    "mlMaxEnt",
]


def summarise(results: pd.DataFrame, by: Sequence[str], algorithms: Sequence[str]) -> pd.DataFrame:
    """Describe each algorithm's column in each group: mean, standard error, quantiles, failures."""
    long = results.melt(list(by), list(algorithms), var_name="algorithm")
    groups = long.groupby(["algorithm", *by], sort=False)["value"]
    columns = {"solved": groups.count(), "failed": groups.size() - groups.count()}
    columns |= {"mean": groups.mean(), "se": groups.sem()}
    return pd.DataFrame(columns | {name: groups.quantile(q) for name, q in QUANTILES.items()})


def advantage(results: pd.DataFrame, by: Sequence[str], better: str, worse: str) -> pd.DataFrame:
    """Test in each group whether `better` has the lower error: a right-tailed paired t-test.

    Recovered problems count as having no error, or else rounding alone could be significant.
    """
    errors = results[[better, worse]]
    errors = errors.mask(errors <= RECOVERED, 0)
    gains = results[list(by)].assign(gain=errors[worse] - errors[better])
    table = summarise(gains, by, ["gain"]).loc["gain", ["solved", "failed", "mean", "se"]]
    p_value = stdtr(table["solved"] - 1, -table["mean"] / table["se"]).fillna(1.0)
    return table.assign(p_value=p_value, significant=p_value < LEVEL)


def recovered(errors: pd.Series) -> pd.Series:
    """Give the share of problems recovered, with its standard error. A failure is not recovered."""
    hits = errors <= RECOVERED
    return pd.Series({"share": hits.mean(), "se": hits.sem(), "problems": len(hits)})


def split(exact: pd.DataFrame, square: pd.DataFrame) -> pd.DataFrame:
    """Give the share recovered, under each reading of how often α_y = DET occurs.

    Those problems need |Y| = 10. Three combinations of α_x and α_y have it and leave Y ≠ W, against
    twelve for each |Y| that do not. They may occur once, or once for each of the nine |Y|.
    """
    noisy = recovered(exact["uMaxEnt"])
    direct = recovered(square.loc[(square.alpha_y == DET) & (square.alpha_x != DET), "uMaxEnt"])
    n_direct, n_noisy = len(SHARPNESSES), len(SHARPNESSES) * (len(SHARPNESSES) + 1)
    weights = {
        "left out": 0,
        "once": n_direct / (n_direct + n_noisy * len(SIGNAL_COUNTS)),
        "once for each |Y|": n_direct / (n_direct + n_noisy),
        "alone": 1,
    }
    w = pd.Series(weights).rename_axis("alpha_y = DET")
    share = (1 - w) * noisy["share"] + w * direct["share"]
    return pd.DataFrame({"share": share, "se": np.hypot((1 - w) * noisy["se"], w * direct["se"])})


def modes(exact: pd.DataFrame) -> pd.DataFrame:
    """Count the problems in each corner of Figure 6."""
    errors = exact[["uMaxEnt", "uMaxEnt, 2 channels"]]
    names = np.select([errors <= RECOVERED, errors > RECOVERED], ["low", "high"], "failed")
    counts = (
        pd.DataFrame(names, columns=["one channel", "two channels"]).value_counts().sort_index()
    )
    return pd.DataFrame({"problems": counts, "share": counts / len(exact)})


def table1(square: pd.DataFrame) -> pd.DataFrame:
    """Summarise the errors when Y = W, and when only the sizes are equal."""
    same = (square.alpha_x == DET) & (square.alpha_y == DET)
    labelled = square.assign(channel=np.where(same, "Y = W", "|Y| = |W|"))
    return summarise(labelled.sort_values("channel", kind="stable"), ["channel"], SQUARE_ALGORITHMS)


def table2(sampled: pd.DataFrame) -> pd.DataFrame:
    """Average over all finite N at each p-value.

    One problem's solves share a sample, so the standard errors are taken between problems.
    """
    finite = sampled[np.isfinite(sampled.power)]
    values = finite.assign(error=finite["uMaxEnt"], feasible=100 * finite["uMaxEnt"].notna())
    columns = ["error", "feasible", "uniform"]
    each = values.groupby(["p_value", "replicate", "problem"], sort=False)[columns].mean()
    means = values.groupby("p_value", sort=False)[columns].mean()
    return means.join(each.groupby("p_value").sem(), rsuffix="_se").sort_index(axis=1)


def table3(exact: pd.DataFrame, worse: str = "program 6") -> pd.DataFrame:
    """Test uMaxEnt against program 6 in each cell, on the problems with α = 3."""
    tests = advantage(exact[exact.alpha == 3], CELL, "uMaxEnt", worse)
    # A very small run may draw no such problem in some cell.
    tests = tests.reindex(pd.MultiIndex.from_tuples(CELLS, names=CELL))
    return tests.fillna({"solved": 0, "failed": 0}).assign(significant=tests["p_value"] < LEVEL)


def table4(sampled: pd.DataFrame) -> pd.DataFrame:
    """Find in each cell the power of 2 from which uMaxEnt stays significantly better than dMaxEnt.

    "first" is the first significant power, which among 25 tests is often chance. Each is inf if
    there is none. "infeasible" counts the solves left out.
    """
    finite = sampled[np.isfinite(sampled.power)]
    tests = advantage(finite, [*CELL, "power"], "uMaxEnt", "dMaxEnt")
    significant = tests["significant"].unstack("power")
    lasting = significant.iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1]
    first = {"power": lasting, "first": significant}
    table = pd.DataFrame(
        {k: v.idxmax(axis=1).where(v.any(axis=1), np.inf) for k, v in first.items()}
    )
    totals = tests.groupby(CELL)[["solved", "failed"]].sum()
    return table.assign(solved=totals["solved"], infeasible=totals["failed"])


def rounded(table: pd.DataFrame, decimals: int = 3) -> pd.DataFrame:
    """Round to digits that are the same on every machine, with no −0."""
    return table.round(decimals) + 0
