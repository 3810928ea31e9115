import pytest
from playwright.sync_api import sync_playwright

from rackcheck.store import files
from tests.support.programs import require
from tests.support.simulation import simulate

SCREENS = {"phone": (390, 844), "desktop": (1280, 800)}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def runbooks():
    return files.runbooks()


@pytest.fixture(scope="session")
def healthy():
    return simulate(2)


@pytest.fixture(scope="session")
def faulty():
    """r01 and r04 are sound, r02 has a dead link and r03 a slow NIC."""
    return simulate(4, "nvlink-down:r02-t07/gpu2/link11", "nic-slow:r03-t12/nic1")


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module", params=SCREENS)
def tab(browser, request):
    width, height = SCREENS[request.param]
    context = browser.new_context(viewport={"width": width, "height": height})
    context.set_default_timeout(10_000)
    yield context.new_page()
    context.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must log nothing and ask for nothing."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    path, heard = tmp_path / "report.html", []

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        tab = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda message: heard.append(str(message)))
        tab.on("request", lambda request: request.url == path.as_uri() or heard.append(request.url))
        tab.goto(path.as_uri())
        return tab

    yield open_page
    context.close()
    assert heard == []
