"""Listing, searching and linking to runs in the report, in Chromium."""

import pytest
from tests.io.present.html.pages import one_step, report_on, written

from culpable import Monitor, agent

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

TODAYS, BASELINES = "18f4739016a308141bac4e8368", "18f4739016a3081483d2f78e3f"


@pytest.fixture
def two_days(tmp_path):
    before = written(tmp_path / "before.jsonl", one_step(BASELINES, "an oak desk"))
    runs = one_step(TODAYS, "a walnut desk"), one_step("failed", "a pine desk", "Oops: no")
    return report_on(written(tmp_path / "now.jsonl", *runs), "--baseline", before)


def chats(folder, *texts):
    def chat(text):
        turns = [("system", "Mind the baggage rules."), ("user", "Hello.")]
        turns += [("assistant", "One moment.\n" * 200), ("user", "Well?"), ("assistant", text)]
        return {"messages": [{"role": role, "content": said} for role, said in turns]}

    return report_on(written(folder / "chats.jsonl", *map(chat, texts)))


def test_a_cause_lists_its_own_runs_and_not_those_of_another_field(open_report, tmp_path):
    numbers = {"properties": {"category": {"type": "integer"}, "priority": {"type": "integer"}}}
    triage = agent(name="triage")(lambda field: {"category": 1, "priority": 2, field: "?"})
    route = agent(name="route", accepts=numbers)(len)
    for field in ["category"] * 8 + ["priority"] * 7:
        Monitor(record=tmp_path / "runs").run(lambda field: route(triage(field)), field)
    page = open_report(report_on(tmp_path / "runs"))
    for field, count in (("category", 8), ("priority", 7)):
        page.locator("#causes .row", has_text=field).click()
        page.get_by_role("button", name="List them").click()
        expect(page.locator("#run-list .row")).to_contain_text([f"{field} is"] * count)
        expect(page.locator("#run-list .row")).to_have_count(count)


@pytest.mark.parametrize(
    ("short", "given"),
    [
        (TODAYS[-10:], "walnut"),
        (TODAYS[-6:], "walnut"),
        (BASELINES, "oak"),
        (BASELINES[-6:], "oak"),
    ],
)
def test_an_id_as_the_page_shows_it_opens_the_run(open_report, two_days, short, given):
    page = open_report(two_days, link=f"#run={short}&step=0")
    expect(page.locator(".payloads")).to_contain_text(given)


def test_a_short_id_that_two_runs_share_offers_both(open_report, tmp_path):
    runs = written(tmp_path / "runs.jsonl", one_step("a-123456"), one_step("b-123456"))
    page = open_report(report_on(runs), link="#run=123456")
    expect(page.locator("#inspector .row")).to_have_count(2)
    expect(page.locator(".payloads")).to_have_count(0)


@pytest.mark.parametrize(("query", "found"), [("walnut", TODAYS), (BASELINES[-10:], BASELINES)])
def test_a_match_outside_the_filter_is_offered(open_report, two_days, query, found):
    page = open_report(two_days)
    page.get_by_role("combobox").select_option("failed")
    page.get_by_role("searchbox").fill(query)
    expect(page.locator("#run-list")).not_to_contain_text("No run")
    page.get_by_role("button", name="1 match outside this filter").click()
    expect(page.locator("#run-list .row code")).to_have_text([found[-10:]])


def test_plain_and_typographic_signs_find_each_other(open_report, tmp_path):
    typeset, plain = "I\u2019d like May\u202f17, after the mix\u2011up.", "It's a follow-up."
    page = open_report(chats(tmp_path, typeset, plain))
    for query, hit in (
        ("MIX-UP", "mix\u2011up"),
        ('"I\'d like"', "I\u2019d like"),
        ("“may 17”", "May 17"),
        ("it\u2019s", "It's"),
        ("follow\u2013up", "follow-up"),
    ):
        page.get_by_role("searchbox").fill(query)
        expect(page.locator("#run-list .row .hit")).to_have_text([hit])
    page.get_by_role("searchbox").fill("m.x (")
    expect(page.locator("#run-list .row")).to_have_count(0)


def test_a_system_prompt_is_searched_only_on_request(open_report, tmp_path):
    page = open_report(chats(tmp_path, "Your baggage is lost.", "Goodbye.", "Good day."))
    page.get_by_role("searchbox").fill("baggage")
    expect(page.locator("#run-list .excerpt")).to_have_text(["Your baggage is lost."])
    page.locator("#run-list .row").click()
    expect(page.locator(".conversation .hit")).to_have_count(1)
    expect(page.locator(".conversation .hit")).to_be_in_viewport()
    page.get_by_role("button", name="2 matches only in a system prompt").click()
    expect(page.locator("#run-list .row")).to_have_count(3)


def test_a_match_opens_at_its_hit_however_deep_that_is_folded(open_report, tmp_path):
    rows = [f"row {n}" for n in range(300)]
    rows[150] = "and so on " * 500 + "a walnut desk"
    page = open_report(report_on(written(tmp_path / "runs.jsonl", one_step("r", {"rows": rows}))))
    page.get_by_role("searchbox").fill("walnut")
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator(".payloads .hit")).to_be_in_viewport()


def test_the_address_holds_the_search_and_the_filter(open_report, two_days):
    page = open_report(two_days)
    page.get_by_role("combobox").select_option("failed")
    page.get_by_role("searchbox").fill("desk")
    links = [page.evaluate("location.hash")]
    page.locator("#run-list .row").click()
    links.append(page.evaluate("location.hash"))
    page.get_by_role("searchbox").fill("sofa")
    page.go_back()
    for each in (page, *(open_report(two_days, link=link) for link in links)):
        expect(each.get_by_role("searchbox")).to_have_value("desk")
        expect(each.locator("#run-list .row code")).to_have_text(["failed"])
        expect(each.get_by_role("alert")).to_have_count(0)
