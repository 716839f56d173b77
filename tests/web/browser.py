"""A real Chromium: the one on PATH, or else the one that `playwright install chromium` fetches.

Run as a program, this exits with 1 if there is none.
"""

import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

ADVICE = "Install chromium, or run: .venv/bin/playwright install chromium"
MAC_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
NAMES = ("chromium", "chromium-browser", "google-chrome", MAC_CHROME)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-sync", "--no-proxy-server"]


def _program(playwright):
    candidates = (*NAMES, playwright.chromium.executable_path)
    return next(filter(None, map(shutil.which, candidates)), None)


@contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        program = _program(playwright)
        assert program, ADVICE
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


def sign_in(page, address, token, name="Ada"):
    page.goto(address)
    page.get_by_label("Token").fill(token)
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


if __name__ == "__main__":
    with sync_playwright() as playwright:
        found = _program(playwright)
    sys.exit(0 if found else f"The tests marked `browser` have no browser. {ADVICE}")
