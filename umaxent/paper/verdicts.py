"""How one of our results is compared with one of the paper's."""

from typing import NamedTuple

import numpy as np
import pandas as pd

# Errors this small are all rounding, and count as equal.
ROUNDING = 1e-12
# Chance alone would put 5% of a table's cells outside their sampling error.
MOST_CELLS = 0.85


class Check(NamedTuple):
    paper: str
    ours: str
    agrees: bool | np.bool_


class Claim(NamedTuple):
    """One claim, with one verdict. `others` are other readings of it, which are not counted.

    `why` is shown only if the verdict is "differs", and `note` always.
    """

    where: str
    what: str
    check: Check
    why: str = "We have no explanation."
    note: str = ""
    others: tuple[tuple[str, Check], ...] = ()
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
    paper: float, mean: float, se: float, *, within: float = ROUNDING, fewer: float = 1
) -> Check:
    """Ask for a difference of at most two standard errors, beyond the paper's rounding `within`.

    The paper gives no standard errors. We take it to have `fewer` times fewer problems than we do.
    """
    close = abs(mean - paper) <= 2 * np.sqrt(1 + fewer) * se + within
    return Check(f"{paper:g}", estimate(mean, se), close)


def numbers(paper: pd.Series, mean: pd.Series, se: pd.Series, *, fewer: float = 1) -> Check:
    """Ask that each of a few numbers agree."""
    each = [number(paper[key], mean[key], se[key], fewer=fewer) for key in paper.index]
    papers, ours, agree = zip(*each, strict=True)
    return Check(", ".join(papers), ", ".join(ours), all(agree))


def cells(paper: pd.Series, table: pd.DataFrame) -> Check:
    """Ask that most cells of a table of means and standard errors agree."""
    ours = table.loc[paper.index]
    close = np.array([number(*x).agrees for x in zip(paper, ours["mean"], ours["se"], strict=True)])
    text = f"{close.sum()} within sampling error; mean {ours['mean'].mean():.3f}"
    return Check(f"{len(paper)} cells; mean {paper.mean():.3f}", text, close.mean() >= MOST_CELLS)


def every(holds: pd.Series, of: str) -> Check:
    """Check a claim that the paper makes for all of some groups. With no groups it fails."""
    return Check("always", f"{holds.sum():,} of {len(holds):,} {of}", holds.mean() == 1)
