"""How soon the explorer answers a drag in a real JupyterLab, in every preset and mode.

The clock runs in the browser, from the pointer's event to the first frame after the new picture is
in the page. Needs the `browser` extra, and chromium on PATH.
"""

from itertools import product

import numpy as np

from benchmarks.harness import report
from tests.browser.lab import Reader, notebook_page
from umaxent.paper.simplex import PRESETS

N_MOVES, TARGET_MS = 40, 100
STOPWATCH = """root => {
    root.addEventListener("pointermove", (event) => { window.moved = event.timeStamp }, true);
    new MutationObserver(() => requestAnimationFrame(() => {
        if (root.getAttribute("aria-busy") == "false") window.answered?.(performance.now() - moved);
    })).observe(root, { attributeFilter: ["data-answer"] });
}"""
# A promise, since polling would take processor time from the page. Earlier frames pass first.
RESET = """async () => {
    await new Promise(requestAnimationFrame);
    window.delay = new Promise((resolve) => { window.answered = resolve });
}"""


def delays(reader: Reader, points: np.ndarray) -> list[float]:
    """Hold the button down, and time a move to each point."""
    page, times = reader.page, []
    pixels = [reader.pixel(p) for p in points]
    page.mouse.move(*pixels[-1])
    page.mouse.down()
    reader.settle()
    for pixel in pixels:
        page.evaluate(RESET)
        page.mouse.move(*pixel)
        times.append(page.evaluate("delay"))
    page.mouse.up()
    return times


def main() -> None:
    rng, everything = np.random.default_rng(0), []
    with notebook_page() as page:
        reader = Reader(page)
        reader.root.evaluate(STOPWATCH)
        for preset, *ticks in product(PRESETS, ("", "second"), ("", "n_samples")):
            reader.preset(preset)
            for name in filter(None, ticks):
                reader.tick(name)
            # Some points fall outside the triangle, and so on its edges and corners.
            times = delays(reader, 1.15 * rng.dirichlet(np.ones(3), N_MOVES) - 0.05)
            mode = ", ".join(filter(None, [preset, *ticks]))
            report(f"{mode}: ms, 95th percentile", np.percentile(times, 95), at_most=TARGET_MS)
            everything += times
    report("all moves: ms, median", np.median(everything))
    report("all moves: ms, slowest", max(everything), at_most=TARGET_MS)


if __name__ == "__main__":
    main()
