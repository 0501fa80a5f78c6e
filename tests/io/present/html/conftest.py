import shutil

import pytest
from tests.io.present.html.pages import report_on
from tests.io.present.traffic import record


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "These tests need chromium on PATH."
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def open_report(browser):
    """Fails the test if a page logs an error, breaks its policy or asks for anything."""
    complaints, pages = [], []

    def opened(file, width=1400, link="", **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, **options))
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda r: r.url.startswith(file.as_uri()) or complaints.append(r.url))
        page.goto(file.as_uri() + link)
        return page

    yield opened
    for page in pages:
        page.close()
    assert complaints == []


@pytest.fixture(scope="session")
def drifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drifted")
    healthy = record(folder / "healthy", 300)
    return report_on(record(folder / "now", 300, drift=0.3, seed=1), "--baseline", healthy)
