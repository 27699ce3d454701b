#!/usr/bin/env python3
"""Takes the manual's picture of the page of --html, and times how long that page takes to open.

It needs Chromium and playwright. The model is scripts/benchmarks/models.py's bert12.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

ROOT = Path(__file__).parents[1]
# Milliseconds from the start of the navigation to the frame after the first that has the graph.
UNTIL_DRAWN = """() => new Promise((done) =>
    requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now()))))"""


def opening_seconds(browser: Browser, address: str) -> float:
    """In a new browser context, which has no caches."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(address)
        page.wait_for_selector(".box", state="attached")
        return float(page.evaluate(UNTIL_DRAWN)) / 1000


def take_picture(browser: Browser, address: str, output: Path) -> None:
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.goto(address)
    page.locator(".box", has_text="max_and_exp_sum").first.click()
    page.wait_for_selector("#details h2")
    page.locator("#viewport").evaluate("viewport => viewport.scrollTop = 0")
    page.mouse.move(0, 0)
    page.screenshot(path=output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--binary", type=Path, default=ROOT / "build/bin/cinn_like")
    parser.add_argument("--output", type=Path, default=ROOT / "docs/page.png")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        html = Path(folder, "plan.html")
        flags = ["--dims=batch=8,sequence=512", f"--html={html}"]
        subprocess.run([args.binary, "explain", args.model, *flags], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        seconds = statistics.median(opening_seconds(browser, html.as_uri()) for _ in range(5))
        print(f"The page has {html.stat().st_size / 1e6:.1f} MB, and opens in {seconds:.2f} s.")
        take_picture(browser, html.as_uri(), args.output)


if __name__ == "__main__":
    main()
