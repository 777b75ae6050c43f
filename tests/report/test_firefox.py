"""The page in the system's Firefox. Playwright drives only its own build, so selenium does."""

import json
import shutil

import pytest

from evalharness.report.page import write_run_page
from tests.report.test_pages import saved_run
from tests.report.test_views import episode_page, lossy_pair

webdriver = pytest.importorskip("selenium.webdriver")

# Nothing but the page is loaded.
_OFF = [
    "toolkit.telemetry.enabled",
    "datareporting.policy.dataSubmissionEnabled",
    "datareporting.healthreport.uploadEnabled",
    "app.normandy.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "browser.region.update.enabled",
    "dom.push.connection.enabled",
]


def start_firefox(downloads):
    program, driver = shutil.which("firefox-esr"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("install firefox-esr and geckodriver to test the pages in Firefox")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    saving = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    for name, value in (dict.fromkeys(_OFF, False) | saving).items():
        options.set_preference(name, value)
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def firefox(downloads):
    with start_firefox(downloads) as browser:
        browser.implicitly_wait(15)
        yield browser


def find(firefox, selector):
    return firefox.find_element("css selector", selector)


def until(firefox, condition):
    from selenium.webdriver.support.wait import WebDriverWait

    WebDriverWait(firefox, 15, poll_frequency=0.05).until(lambda _: condition())


def shows(firefox, text, section="samples"):
    until(firefox, lambda: find(firefox, f"#{section} output").text.startswith(text))


def test_a_search_and_an_open_sample_survive_a_reload_and_go_back(firefox, tmp_path):
    firefox.get(write_run_page(saved_run(tmp_path / "a", [1, 0] * 50)).as_uri())
    shows(firefox, "1–20 of 100")
    find(firefox, "[name=search]").send_keys("reply  43")
    shows(firefox, "1 sample")
    find(firefox, "#samples .row summary").click()

    firefox.refresh()
    assert find(firefox, ".response mark").text == "Reply 43"
    assert find(firefox, ".response msup").size["height"] > 0
    find(firefox, "[name=typeset]").click()
    assert find(firefox, ".response").text == "So $x^2$ is it. Reply 43."
    firefox.back()
    firefox.back()
    shows(firefox, "1–20 of 100")


def test_a_cause_is_filtered_and_exported(firefox, downloads, tmp_path):
    firefox.get(lossy_pair(tmp_path))
    find(firefox, "#causes a[href*=cut_off]").click()
    shows(firefox, "2 problems", "differences")
    find(firefox, "[data-export=jsonl]").click()

    saved = downloads / "differences.jsonl"
    until(firefox, lambda: saved.exists() and saved.stat().st_size)
    assert [json.loads(line)["id"] for line in saved.read_text().splitlines()] == ["p0", "p1"]


def test_an_episode_shows_its_call_and_its_verdict(firefox, tmp_path):
    firefox.get(episode_page(tmp_path) + "#open=0")
    assert find(firefox, ".call").text == "python\ncode:\na = 1\nf(a)"
    assert find(firefox, ".verdict b").text == "Verdict: correct"
