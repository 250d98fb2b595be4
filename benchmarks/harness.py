"""How every benchmark takes a time and reports it against its target."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def timed(job: Callable[[], T], *, repeats: int = 1) -> tuple[float, T]:
    """Return the least processor time of `repeats` runs, in seconds, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        best = min(best, time.process_time() - start)
    return best, result


def report(
    name: str, value: float, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print one measurement, and whether it meets its target if it has one."""
    verdict = ""
    if at_least is not None:
        verdict = f"target >= {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"target <= {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    print(f"{name:<72} {value:>10.4g}  {verdict}", flush=True)
