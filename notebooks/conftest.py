"""What nbval lacks: a check of each figure's data, and sweeps shared between notebooks."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

# Far above the solvers' rounding, and far below anything that a reader could see.
TOLERANCE = 1e-6


def pytest_configure(config):
    patch, cache = pytest.MonkeyPatch(), tempfile.TemporaryDirectory()
    config.add_cleanup(patch.undo)
    config.add_cleanup(cache.cleanup)
    patch.setenv("PYTHONSTARTUP", str(Path(__file__).parents[1] / "tests" / "record_figures.py"))
    patch.delenv("MPLBACKEND", raising=False)
    patch.setenv("UMAXENT_CACHE", cache.name)
    patch.setenv("UMAXENT_JOBS", "1")  # At quick scale, starting workers costs more than it saves.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if getattr(item, "test_outputs", None):
        committed, fresh = figure_data(item.cell.outputs), figure_data(item.test_outputs)
        if len(committed) != len(fresh) or not np.allclose(
            fresh, committed, rtol=TOLERANCE, atol=TOLERANCE
        ):
            item.raise_cell_error(
                "A figure's data differs from the committed notebook's. If it should, "
                f"run `make notebooks ONLY={item.path.stem}`."
            )
    return result


def figure_data(outputs):
    digests = (output.get("metadata", {}).get("figure_data", "") for output in outputs)
    return [float(number) for digest in digests for number in digest.split()]
