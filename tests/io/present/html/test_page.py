"""The report in headless Chromium, opened from a file as a user would."""

import json
import re

import pytest
from tests.io.present.html.pages import HOSTILE, report_on

from culpable import Monitor, Run, agent

pytestmark = pytest.mark.browser
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

BROKEN = '"category": "refund_issue"'


def edge(page):
    return page.get_by_role("link", name=re.compile(r"^Handoff triage → route: \d"))


def assert_the_broken_field_shows(page):
    sent, received = page.locator(".payloads figure").all()
    expect(sent.locator("figcaption")).to_have_text("triage (step 0) sent")
    expect(received.locator("figcaption")).to_have_text("route (step 1) received")
    for side in (sent, received):
        expect(side.locator("mark")).to_have_text([BROKEN])
        expect(side.locator("mark")).to_be_in_viewport()
    expect(received).to_contain_text("expected 'billing' or 'technical'")


@pytest.mark.parametrize("width", [1400, 390])
def test_a_click_on_an_edge_score_leads_to_the_broken_field(open_report, drifted, width):
    page = open_report(drifted, width)
    page.get_by_role("link", name="Agent retrieve").click()
    expect(page.locator("#inspector h2")).to_have_text("retrieve")
    expect(page.locator("mark")).to_have_count(0)
    page.keyboard.press("Escape")
    edge(page).click()
    expect(page.locator("#inspector h2")).to_have_text("triage → route")
    assert_the_broken_field_shows(page)
    assert page.locator(".trail a").all_inner_texts()[:4] == [
        "input",
        "triage",
        "route",
        "technical",
    ]
    expect(page.locator(".trail .bad")).to_have_text("triage")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [1400, 390])
def test_the_keyboard_alone_gets_there_and_back(open_report, drifted, width):
    page = open_report(drifted, width)
    for _ in range(7):  # Two buttons, the headline, three totals, and the graph.
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(edge(page)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#inspector h2")).to_be_focused()
    assert_the_broken_field_shows(page)
    second = page.locator(".examples a").nth(1)
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(second).to_have_attribute("aria-current", "true")
    expect(second).to_be_focused()
    page.keyboard.press("Escape")
    expect(edge(page)).to_be_focused()


def test_every_figure_opens_a_run(open_report, drifted):
    page = open_report(drifted)
    rows = page.locator("#figures [data-figure]").all()
    assert len(rows) > 20
    for row in rows:
        row.click()
        expect(page.locator("#inspector h2")).to_have_text(row.locator("b, a").first.inner_text())
        expect(page.locator(".payloads figure")).to_have_count(2)


def test_drift_leads_to_the_new_value(open_report, drifted):
    page = open_report(drifted)
    page.locator("#drifts a", has_text="new value").click()
    expect(page.locator("mark")).to_have_text([BROKEN, BROKEN])
    expect(page.locator(".note")).to_contain_text("a new value 'refund_issue'")


def test_an_edge_that_its_producer_broke_leads_to_the_field_too(open_report, tmp_path):
    producer = agent(name="a", returns={"properties": {"n": {"type": "integer"}}})(
        lambda: {"n": "5"}
    )
    consumer = agent(name="b")(lambda given, more: 1)
    Monitor(record=tmp_path / "runs").run(lambda: consumer(producer(), "x"))
    page = open_report(report_on(tmp_path / "runs"))
    page.get_by_role("link", name="Handoff a → b").click()
    expect(page.locator("#inspector .label").first).to_have_text("Handoff")
    expect(page.locator("mark")).to_have_text(['"n": "5"', '"n": "5"'])


def test_a_step_opens_and_the_address_keeps_the_place(open_report, drifted):
    page = open_report(drifted)
    page.locator(".steps a", has=page.get_by_text("draft", exact=True)).first.click()
    expect(page.locator(".checks")).to_contain_text("says_something")
    page.reload()
    expect(page.locator("figcaption").first).to_have_text("draft (step 3) received")
    page.go_back()
    expect(page.locator("figcaption").first).to_have_text("triage (step 0) sent")


def test_a_tool_with_no_checks_is_not_shown_as_always_failing(open_report, drifted):
    node = open_report(drifted).get_by_role("link", name="Agent account")
    expect(node.locator(".rate")).to_have_text(re.compile(r"^\d+ failed$"))


def test_the_theme_follows_the_system_and_the_button(open_report, drifted):
    def brightness(page):
        return int(
            re.search(r"\d+", page.evaluate("getComputedStyle(document.body).background"))[0]
        )

    assert brightness(open_report(drifted, color_scheme="light")) > 200
    page = open_report(drifted, color_scheme="dark")
    assert brightness(page) < 50
    page.get_by_role("button", name="Light / dark").click()
    assert brightness(page) > 200


def test_recorded_markup_stays_text(open_report, tmp_path):
    producer = agent(name=HOSTILE, version=HOSTILE)(lambda text: {HOSTILE: text + "\u202e\ud800"})
    consumer = agent(name="consumer", accepts={"additionalProperties": {"type": "integer"}})(len)
    with Monitor(record=tmp_path / "runs").start(HOSTILE, thread=HOSTILE, tags=[HOSTILE]):
        consumer(producer(HOSTILE))
    page = open_report(report_on(tmp_path / "runs"))
    for row in page.locator("#figures [data-figure]").all():
        row.click()
    page.locator("#pipeline .edge").click()
    for part in ("h1", "#inspector h2", ".finding", "mark >> nth=0", "mark >> nth=1"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    expect(page.locator("mark").first).to_contain_text("\\u202e")
    assert page.title().startswith("</script><script>")
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [
        None,
        4,
        0,
    ]


def test_the_policy_stops_a_script_that_is_not_ours(browser, drifted, tmp_path):
    file = tmp_path / "tampered.html"
    file.write_bytes(drifted.read_bytes().replace(b"</body>", b"<script>window.ran=1</script>"))
    with browser.new_page() as page:
        page.goto(file.as_uri())
        expect(page.locator("h1")).to_contain_text("caused")
        assert page.evaluate("window.ran") is None


def test_a_run_with_no_steps_still_makes_a_page(open_report, tmp_path):
    (file := tmp_path / "run.json").write_text(json.dumps(Run(id="r", error="Oops: no").to_dict()))
    page = open_report(report_on(file))
    expect(page.locator("h1")).to_have_text("1 run failed, and no cause was found")
    expect(page.locator(".payloads")).to_contain_text("Oops: no")
