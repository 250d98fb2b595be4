"""The examples in the README and the manual run, and their links lead somewhere."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def sections_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_in_order(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(compile("\n".join(examples_in(page)), page.name, "exec"), {})
    plt.close("all")


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
def test_local_links_exist(page):
    text = page.read_text("utf-8")
    if page.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    for file, section in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not section or target.suffix != ".md" or section in sections_of(target), file


def test_the_index_points_to_every_other_notebook():
    index = (ROOT / "notebooks/index.ipynb").read_text("utf-8")
    assert [path.name for path in NOTEBOOKS if f"({path.name})" not in index] == ["index.ipynb"]
