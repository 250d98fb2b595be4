"""What is committed matches what runs: the guards that nbval and notebooks/conftest.py rely on."""

from pathlib import Path

import nbformat
import pandas as pd
import pytest

from umaxent.paper import cli, experiments, runs, tables

ROOT = Path(__file__).parents[1]
every_notebook = pytest.mark.parametrize(
    "path", sorted(cli.NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem
)


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


@every_notebook
def test_a_notebook_is_committed_executed_from_top_to_bottom(path):
    cells = code_cells(path)
    outputs = [output for cell in cells for output in cell.outputs]
    advice = f"run `make notebooks ONLY={path.stem}`"
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1)), advice
    assert outputs and all(output.output_type != "error" for output in outputs), advice
    assert all(output.get("name") != "stderr" for output in outputs), "it prints a warning"


@every_notebook
def test_a_notebook_escapes_no_check_and_saves_nothing_by_default(path):
    for cell in code_cells(path):
        assert "nbval" not in f"{cell.source} {cell.metadata}".lower()
    defaults = cli.declared_parameters(path.stem)
    assert defaults.get("out") is None and defaults.get("scale", "quick") == "quick"


def test_the_committed_figures_hold_what_the_code_gives_in_one_cell():
    size = runs.SIZES["exact"][1]
    fresh = experiments.exact(2, 4, n_problems=size, solver="newton", seed=0)
    fresh = fresh.assign(n_features=2, n_signals=4)
    for name, value in {
        "figure5": fresh["information"].mean(),
        "table3": tables.table3(fresh).loc[(2, 4), "mean"],
    }.items():
        saved = pd.read_csv(ROOT / "figures" / f"{name}.csv", index_col=tables.CELL)
        assert saved.loc[(2, 4), "mean"] == pytest.approx(value, abs=1e-5), "run `make figures`"


def test_the_readme_shows_the_generated_summary():
    readme, summary = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "figures/summary.md")
    )
    assert summary in readme, "copy figures/summary.md into the README, markers included"
