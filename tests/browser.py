"""A page in headless Chromium. Import both fixtures: `from tests.browser import chromium, page`."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

LAPTOP = {"width": 1366, "height": 768}
PATIENCE_MS = 300_000
"""It only ends a hang. On a crowded machine a sound page has taken over a minute to load its plots."""
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch():
    """The browser that $CHROMIUM names, or else the one on PATH."""
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "These tests need Chromium: apt install chromium, or set CHROMIUM to its path."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_OFFLINE) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with launch() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    """Fails the test on a console error, an uncaught exception, or a request that would leave this machine.

    A test that provokes one takes it out of `page.problems`.
    """
    with chromium.new_context(viewport=LAPTOP) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.problems = problems = []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack or str(error)))
        page.on(
            "request", lambda request: _is_local(request.url) or problems.append(f"Asked for {request.url}")
        )
        yield page
    assert not problems, problems


def _is_local(url):
    parts = urlsplit(url)
    return parts.scheme in ("file", "data", "blob") or parts.hostname in ("127.0.0.1", "localhost", "::1")
