"""Pages in headless Chromium and Firefox. A test module takes the fixtures with

from support.browser import chromium, open_page  # noqa: F401
"""

import gc
import os
import shutil
from pathlib import Path

import pytest

# Otherwise Chromium itself calls home, whatever the page does.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Marionette switches off Firefox's own services. Without names, nothing else gets out either.
FIREFOX = {
    "network.dns.disabled": True,
    "network.connectivity-service.enabled": False,
    # Back then loads a page anew and refills its boxes, as Chromium does with a file.
    "browser.sessionhistory.max_total_viewers": 0,
}
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}


def _missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the browser tests need {what}")


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        _missing("`chromium` on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        _missing("`pip install playwright`")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """A Marionette session, since Playwright drives only its own build of Firefox."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        _missing("`firefox` on PATH")
    try:
        from marionette_driver.marionette import Marionette
    except ImportError:
        _missing("`pip install marionette_driver`")
    log = str(tmp_path_factory.mktemp("firefox") / "log")
    session = Marionette(bin=program, headless=True, port=0, gecko_log=log, prefs=FIREFOX)
    session.start_session()
    yield session
    session.quit()
    session.cleanup()
    # Its profile's finalizer fails if it is left until Python shuts down.
    session.instance = None
    gc.collect()


@pytest.fixture
def open_page(chromium):
    """`open_page(path, **options of Playwright's new_context)` gives the loaded page.

    The test fails if the page asks for anything but itself, logs an error or opens a dialog.
    """
    contexts, faults = [], []

    def open_(path, **options):
        address = Path(path).resolve().as_uri()
        contexts.append(chromium.new_context(offline=True, **options))
        page = contexts[-1].new_page()

        def requested(request):
            if request.url != address and not request.url.startswith(("data:", "blob:")):
                faults.append(f"request: {request.url}")

        def logged(message):
            if message.type == "error":
                faults.append(f"console: {message.text}")

        def asked(dialog):
            faults.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        page.on("request", requested)
        page.on("console", logged)
        page.on("dialog", asked)
        page.on("pageerror", lambda error: faults.append(f"exception: {error}"))
        page.on("websocket", lambda socket: faults.append(f"socket: {socket.url}"))
        page.goto(address)
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not faults
