"""Imports run one way, and `import umaxent` stays light."""

import re
import subprocess
import sys
from pathlib import Path

import umaxent


def test_the_core_imports_nothing_from_the_layers_above_it():
    files = list((Path(umaxent.__file__).parent / "core").glob("*.py"))
    imported = {
        name
        for file in files
        for name in re.findall(r"(?:from|import) umaxent\.?(\w*)", file.read_text("utf-8"))
    }
    assert imported == {"core"}


def test_importing_and_solving_load_numpy_and_nothing_heavier():
    script = """
import sys, umaxent as um
um.solve(um.Observed([[0.9, 0.2], [0.1, 0.8]], counts=[55, 45]), [[0, 1]]).p
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"scipy", "pandas", "matplotlib", "sklearn", "nlopt", "tqdm"}
