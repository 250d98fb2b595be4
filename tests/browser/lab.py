"""Run the explorer's notebook in a real JupyterLab on loopback, in the Chromium on PATH."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "explorer.ipynb"
START_SECONDS = 120
OPTIONS = [
    "--no-browser",
    "--ip=127.0.0.1",
    "--ServerApp.allow_root=True",
    "--LabApp.expose_app_in_browser=True",
    # These two, and the news in SETTINGS, would reach for the internet.
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
SETTINGS = "apputils-extension/notification.jupyterlab-settings", {"fetchNews": "false"}


@contextmanager
def server():
    """Serve a copy of the notebook with none of the user's settings, and yield its address."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(NOTEBOOK, folder)
        settings = folder / "config/lab/user-settings/@jupyterlab" / SETTINGS[0]
        settings.parent.mkdir(parents=True)
        settings.write_text(json.dumps(SETTINGS[1]))
        homes = {f"JUPYTER_{k.upper()}_DIR": str(folder / k) for k in ("config", "data", "runtime")}
        command = [sys.executable, "-m", "jupyterlab", *OPTIONS]
        with open(folder / "log", "w") as log:
            process = subprocess.Popen(command, cwd=folder, env=os.environ | homes, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not any(folder.glob("runtime/jpserver-*-open.html")):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"JupyterLab did not start:\n{(folder / 'log').read_text()}")
                time.sleep(0.1)
            info = json.loads(next(folder.glob("runtime/jpserver-*.json")).read_text())
            yield f"{info['url']}lab/tree/{NOTEBOOK.name}?token={info['token']}"
        finally:
            process.terminate()
            process.wait()


@contextmanager
def notebook_page():
    """Yield a page with the notebook open, and not yet run."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        raise RuntimeError("no chromium on PATH; on Debian, apt-get install chromium")
    with server() as address, sync_playwright() as playwright:
        # With no screen a GPU would be emulated, which is slower than drawing without one.
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.goto(address, timeout=START_SECONDS * 1000)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'",
            timeout=START_SECONDS * 1000,
        )
        yield page
        browser.close()


class Reader:
    """Run the notebook, then do what a reader does. Each action waits for Python's answer."""

    def __init__(self, page):
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        self.page, self.root = page, page.locator(".simplex-explorer")
        self.root.evaluate("e => e.scrollIntoView({block: 'center'})", timeout=START_SECONDS * 1000)

    def settle(self):
        self.page.wait_for_selector(".simplex-explorer[aria-busy=false]")

    def pixel(self, p):
        """Return where a distribution lies on the screen, from the triangle that is drawn there."""
        box = self.root.evaluate("e => e.querySelector('.frame').getBoundingClientRect().toJSON()")
        return box["x"] + box["width"] * (p[0] / 2 + p[2]), box["y"] + box["height"] * (1 - p[0])

    def drag(self, start, end, steps=10):
        self.page.mouse.move(*self.pixel(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.pixel(end), steps=steps)
        self.page.mouse.up()
        self.settle()

    def preset(self, name):
        self.root.get_by_role("button", name=name).click()
        self.settle()

    def tick(self, name):
        self.root.locator(f"[type=checkbox][name={name}]").click()
        self.settle()

    def box(self, name, kind="text"):
        return self.root.locator(f"[type={kind}][name='{name}']")

    def type(self, name, text):
        self.box(name).click(click_count=3)
        self.page.keyboard.press("Backspace")
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")
        self.settle()

    def text(self, selector):
        return self.root.locator(selector).inner_text()

    def table(self):
        rows = [row.strip().split("\t") for row in self.text("tbody").strip().splitlines()]
        return {name: cells for name, *cells in filter(any, rows)}
