"""The reproduction report: every claim in full, and the short form that the README shows."""

from collections.abc import Iterable, Mapping

import pandas as pd

from umaxent.paper.claims import Claim
from umaxent.paper.runs import Runs
from umaxent.paper.style import ALGORITHMS

BEGIN, END = "<!-- reproduction: begin -->", "<!-- reproduction: end -->"
COLUMNS = {
    "where": "Where",
    "what": "Claim",
    "paper": "Paper",
    "ours": "Ours",
    "verdict": "Verdict",
}


def tabulate(claims: Iterable[Claim]) -> pd.DataFrame:
    """Give each claim its verdict, and keep a reason only where we differ."""
    table = pd.DataFrame(claims)
    agrees = table.pop("agrees").astype(bool)
    table.insert(4, "verdict", agrees.map({True: "agrees", False: "differs"}))
    return table.assign(why=table["why"].mask(agrees, ""))


def failures(sweeps: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Count each sweep's solves and failures. With samples, uMaxEnt may rightly be infeasible."""
    rows = []
    for name, results in sweeps.items():
        errors = results[[c for c in results if c.startswith(tuple(ALGORITHMS))]]
        failed = errors.isna().sum()
        text = "; ".join(
            f"{algorithm}: {count:,}" for algorithm, count in failed[failed > 0].items()
        )
        rows.append(
            {"Sweep": name, "Solves": f"{errors.size:,}", "Failed or infeasible": text or "none"}
        )
    return pd.DataFrame(rows)


def full(table: pd.DataFrame, failed: pd.DataFrame, runs: Runs) -> str:
    """Write the whole report as Markdown."""
    caution = " At this scale many verdicts are chance." if runs.scale == "quick" else ""
    size = f", {runs.n_problems} problems a cell" if runs.n_problems else ""
    return f"""\
# Reproduction report

"The Principle of Uncertain Maximum Entropy" (arXiv:2305.09868), checked by `umaxent reproduce` at
{runs.scale} scale (solver `{runs.solver}`, seed {runs.seed}{size}).{caution} {_score(table)}

Errors are D_KL(estimate ‖ truth) in nats, and ± is one standard error. A number agrees if it is
within two standard errors of the difference, taking the paper's sampling error to equal ours. A
table agrees if 85% of its cells do. Where the paper gives only words, we chose the threshold.

{_markdown(table[[*COLUMNS, "why"]].rename(columns=COLUMNS | {"why": "Why"}))}

## Failed solves

They are left out of every average, and count as not recovered. With finite samples, the
ellipsoid may hold no member of the family: those are the paper's infeasible runs.

{_markdown(failed)}
"""


def short(table: pd.DataFrame) -> str:
    """Write the headline claims as Markdown, between the markers that the README also has."""
    headlines = _markdown(table.loc[table["headline"], list(COLUMNS)].rename(columns=COLUMNS))
    return f"{BEGIN}\n{_score(table)} These are the main ones:\n\n{headlines}\n{END}\n"


def _score(table: pd.DataFrame) -> str:
    agreeing = (table["verdict"] == "agrees").sum()
    return (
        f"Of {len(table)} checks of the paper, {agreeing} agree and {len(table) - agreeing} differ."
    )


def _markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)
