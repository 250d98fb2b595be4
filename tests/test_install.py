"""The package without its extras, in a notebook, and after an install that failed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from nbclient import execute
from nbformat import v4

ROOT = Path(__file__).parents[1]


def test_only_the_reference_solver_needs_nlopt():
    script = """
import sys
sys.modules["nlopt"] = None
import umaxent as um
seen = um.Observed([[0.9, 0.2], [0.1, 0.8]], probs=[0.55, 0.45])
print(um.solve(seen).ok)
um.solve(seen, solver="slsqp")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "True\n"
    assert 'need NLopt: pip install "nlopt>=2.11"' in run.stderr


def test_a_plot_shows_once_however_a_cell_ends(monkeypatch):
    for name in "MPLBACKEND", "PYTHONSTARTUP":  # The notebook tests display figures their own way.
        monkeypatch.delenv(name, raising=False)
    cells = [
        "import umaxent as um; fit = um.solve(um.Observed([[1, 0], [0, 1]], counts=[5, 5]))",
        "fit.plot()",
        "figure = fit.plot()",
        "fit.plot().axes[0].set_title('mine')",
    ]
    notebook = execute(v4.new_notebook(cells=list(map(v4.new_code_cell, cells))))
    shown = [
        [x for x in cell.outputs if "image/png" in x.get("data", ())] for cell in notebook.cells
    ]
    assert list(map(len, shown)) == [0, 1, 1, 1]


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize("own", [False, True], ids=["made by make", "the user's own"])
def test_make_starts_afresh_after_a_failed_install(tmp_path, monkeypatch, own):
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    for name in "Makefile", "pyproject.toml", "environment.yml":
        shutil.copy(ROOT / name, tmp_path)
    for name in "false", "true":  # A Python whose environments' installs fail, or succeed.
        link = f"ln -s {shutil.which(name)} $3/bin/python"
        (tmp_path / name).write_text(f"mkdir -p $3/bin && {link}")
    if own:
        (tmp_path / "env").mkdir()
        (tmp_path / "env/notes").touch()

    def make(python):
        command = ["make", "VENV=env", f"PYTHON=sh {python}", "env/has-test"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode

    assert make("./false") != 0
    assert (make("./true") == 0) != own
    assert (tmp_path / "env/notes").exists() == own
