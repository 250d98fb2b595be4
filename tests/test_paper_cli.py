"""`umaxent reproduce`: names, parameters, where it writes, and what a failure leaves."""

from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from umaxent.paper import cli


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["figur3"], "no notebook 'figur3'. Did you mean figure3?"),
        (["-p", "sovler", "slsqp"], "no parameter 'sovler'. Did you mean solver?"),
        (["figure3", "-p", "p_value", "0.1"], "no parameter 'p_value'"),
        (["figure7", "-p", "p_value", "0,1"], "p_value should be like 0.05, not '0,1'"),
        (["figure7", "-p", "n_signals", "four"], "n_signals should be like 4, not 'four'"),
        (["-p", "out", "here"], "with --out"),
        (["--jobs", "0"], "--jobs must be at least 1"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(arguments, message, tmp_path):
    with pytest.raises(SystemExit) as exit:
        cli.main(["reproduce", *arguments])
    assert message in exit.value.code and not list(tmp_path.iterdir())


def test_two_names_of_one_notebook_run_it_once_with_parameters_of_their_own_type():
    given = {"p_value": "1e-2", "n_problems": "12", "solver": "slsqp"}
    plan = cli.make_plan(["figure7", "table2", "figure1.ipynb"], given, "quick")
    sampled = {"p_value": 0.01, "n_problems": 12, "solver": "slsqp", "scale": "quick", "out": None}
    assert plan == {"figure7_table2": sampled, "figure1": {"solver": "slsqp", "out": None}}


@pytest.mark.parametrize(
    ("names", "given", "scale", "folder"),
    [
        (cli.PAPER, {}, "paper", "figures"),
        (["figure3"], {"seed": "0"}, "paper", "figures"),
        (["figure3"], {"seed": "1"}, "paper", "reproduced"),
        (cli.PAPER, {}, "quick", "reproduced"),
        (["your_data"], {}, "paper", "reproduced"),
    ],
)
def test_only_the_papers_own_run_goes_to_figures(names, given, scale, folder):
    assert cli.default_out(cli.make_plan(names, given, scale), scale) == Path(folder)


def test_a_figure_is_written_beside_its_numbers(tmp_path):
    cli.main(["reproduce", "figure1"])
    written = sorted(path.name for path in (tmp_path / "figures").iterdir())
    assert written == ["figure1.csv", "figure1.pdf", "figure1.png"]
    assert b"CreationDate" not in (tmp_path / "figures" / "figure1.pdf").read_bytes()


def test_a_failure_leaves_the_earlier_files_whole(tmp_path, monkeypatch):
    write = (
        "import pathlib; pathlib.Path(out, 'a.txt').write_text(pathlib.Path(source).read_text())"
    )
    for name, code in {"writes": write, "fails": "1 / 0"}.items():
        first = new_code_cell("source = ''\nout = None", metadata={"tags": ["parameters"]})
        cells, metadata = [first, new_code_cell(code)], {"language_info": {"name": "python"}}
        nbformat.write(new_notebook(cells=cells, metadata=metadata), f"{name}.ipynb")
    monkeypatch.setattr(cli, "NOTEBOOKS", tmp_path)
    Path("old").write_text("old")
    Path("new").write_text("new")

    cli.main(["reproduce", "writes", "-p", "source", "old", "--out", "o"])
    before = {path.name: path.read_text() for path in Path("o").iterdir()}
    assert before.keys() == {"a.txt", "writes.ipynb"} and before["a.txt"] == "old"
    with pytest.raises(SystemExit, match=r"fails failed.*ZeroDivisionError"):
        cli.main(["reproduce", "writes", "fails", "-p", "source", "new", "--out", "o"])
    assert {path.name: path.read_text() for path in Path("o").iterdir()} == before
