"""The page in real headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE = 60_000  # milliseconds


@pytest.fixture(scope="module")
def open_page(tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE)
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")

    @contextmanager
    def opened(html, before="", **device):
        """Fails on any error, dialog or request while the page is open."""
        path, trouble = tmp_path_factory.mktemp("page") / "report.html", []
        path.write_text(html, encoding="utf-8")
        page = browser.new_page(offline=True, **device)
        page.set_default_timeout(PATIENCE)
        own = (path.as_uri(), "blob:")
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.add_init_script(before)
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        yield page
        page.close()
        assert trouble == []

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield opened
        browser.close()
