"""The system's Chromium, with its own network traffic turned off."""

import shutil

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--no-pings"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("install chromium to test the pages in a browser")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def page(browser):
    """A tab that fails the test on a script error or on any request but the page's own."""
    tab, faults = browser.new_page(), []
    tab.set_default_timeout(15_000)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("request", lambda r: r.url.endswith("report.html") or faults.append(r.url))
    yield tab
    tab.close()
    assert not faults
