"""Run an experiment over a grid: in parallel, resumably, and never from stale results.

Three environment variables, which `umaxent reproduce` sets, say where the work is done. None of
them changes a result.

UMAXENT_JOBS   the number of worker processes; all cores by default
UMAXENT_DASK   the address of a Dask scheduler, to use instead of local processes
UMAXENT_CACHE  a folder that keeps each finished task; by default nothing is kept
"""

import hashlib
import itertools
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from tqdm import tqdm

Experiment = Callable[..., pd.DataFrame]


def fingerprint(package: Path) -> str:
    """Hash everything but its parameters that a result depends on."""
    digest = hashlib.sha256()
    for library in ("numpy", "scipy", "nlopt", "pandas"):
        digest.update(version(library).encode())
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken at import, so that it describes the code that this process runs, whatever is edited later.
CODE = fingerprint(Path(__file__).parents[1])


def sweep(
    experiment: Experiment, over: Mapping[str, Iterable], *, progress: bool = False, **fixed: Any
) -> pd.DataFrame:
    """Call `experiment` with `fixed` and each combination of `over`, and stack its tables.

    Each table gains the parameters in `over` as columns. The experiment must seed itself from its
    parameters, and then the result does not depend on the workers or on the order of their work.
    Only this package's experiments are cached, since only its code is fingerprinted.

    Examples
    --------
    >>> sweep(lambda a, b: pd.DataFrame({"sum": [a + b]}), {"a": [1, 2]}, b=10)
       a  sum
    0  1   11
    1  2   12
    """
    grid = [dict(zip(over, values, strict=True)) for values in itertools.product(*over.values())]
    name = f"{experiment.__module__}.{experiment.__name__}"
    cache = os.environ.get("UMAXENT_CACHE") if name.startswith("umaxent.") else None

    def path_of(task: int, code: str) -> Path:
        return Path(cache or "", f"{joblib.hash([code, name, grid[task] | fixed])}.pickle")

    kept = [task for task in range(len(grid)) if cache and path_of(task, CODE).exists()]
    tables = {task: pd.read_pickle(path_of(task, CODE)) for task in kept}
    calls = [
        joblib.delayed(_run)(task, experiment, point | fixed)
        for task, point in enumerate(grid)
        if task not in tables
    ]
    bar = tqdm(
        desc=experiment.__name__,
        total=len(grid),
        initial=len(kept),
        disable=not (progress and calls),
    )
    with bar, _workers() as parallel:
        for task, code, table in parallel(calls) if calls else ():
            tables[task] = table
            if cache:
                _keep(table, path_of(task, code))
            bar.update()
    labelled = (tables[task].assign(**point) for task, point in enumerate(grid))
    return pd.concat(labelled, ignore_index=True)[[*over, *tables[0]]]


def _run(task: int, experiment: Experiment, parameters: dict) -> tuple[int, str, pd.DataFrame]:
    # A worker may have loaded other code than its parent, so it names the code that it ran.
    return task, CODE, experiment(**parameters)


def _keep(table: pd.DataFrame, path: Path) -> None:
    """Write the whole file or none of it, even if interrupted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    table.to_pickle(partial)
    partial.replace(path)


@contextmanager
def _workers() -> Iterator[joblib.Parallel]:
    options: dict[str, Any] = {"return_as": "generator_unordered", "batch_size": 1}
    if address := os.environ.get("UMAXENT_DASK"):
        from distributed import Client

        with Client(address), joblib.parallel_config(backend="dask"):
            yield joblib.Parallel(n_jobs=-1, **options)
    else:
        # Jupyter interrupts a kernel's children too, even at shutdown. Workers leave that to it.
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        with joblib.parallel_config(backend="loky", **deaf):
            yield joblib.Parallel(n_jobs=int(os.environ.get("UMAXENT_JOBS", -1)), **options)
