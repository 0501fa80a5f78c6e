"""Where the report opens, what it unfolds, and what its colours say, in Chromium."""

import contextlib
import json

import pytest
from tests.io.present.html.pages import chat_run, one_step, report_on, reviewed, written

from culpable import Cause, Edge, Monitor, Run, Step, Verdict, agent
from culpable._io.store.folder import Store

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

LONG_CHAT = [{"role": "system", "content": "Be kind.\n" * 400}] + [
    {"role": ("user", "assistant")[n % 2], "content": f"Turn {n}. " + "And so on. " * 40}
    for n in range(60)
]


def colour(element):
    return element.evaluate("each => getComputedStyle(each).color")


def test_a_chat_with_only_warnings_opens_at_the_first(open_report, tmp_path):
    run = chat_run(tmp_path, LONG_CHAT)
    page = open_report(reviewed(tmp_path, run, 20, harm=False), link=f"#run={run.id}")
    expect(page.locator(".remark .pill")).to_have_text("warning")
    expect(page.get_by_text("Turn 41.").first).to_be_in_viewport()


def test_back_and_enlarge_keep_the_readers_place(open_report, tmp_path):
    run = chat_run(tmp_path, LONG_CHAT)
    page = open_report(reviewed(tmp_path, run, 2), link=f"#run={run.id}")
    page.get_by_role("button", name="more characters").click()
    turn = page.locator(".conversation .turn", has_text="Turn 41.")
    turn.evaluate("each => { each.parentElement.scrollTop = each.offsetTop - 20; }")

    def assert_in_place():
        expect(turn).to_be_in_viewport()
        expect(page.get_by_role("button", name="more characters")).to_have_count(0)

    page.get_by_role("button", name="Enlarge").click()
    assert_in_place()
    page.get_by_role("button", name="Close").click()
    assert_in_place()
    turn.get_by_role("link").click()
    expect(page.locator("figcaption").first).to_contain_text("(step 20)")
    page.go_back()
    assert_in_place()


def test_json_in_a_string_is_laid_out_and_still_shows_as_recorded(open_report, tmp_path):
    reply = json.dumps({"message": 'Dear Ann,\nwe said "no" to the café.'})
    file = report_on(written(tmp_path / "runs.jsonl", one_step("r", {"reply": reply})))
    pane = open_report(file, link="#run=r&step=0").locator("figure").first
    expect(pane).to_contain_text('"reply": JSON in a string')
    assert '"message": "Dear Ann,\nwe said \\"no\\" to the café."' in pane.text_content()
    pane.get_by_role("button", name="As recorded").click()
    expect(pane).to_contain_text(json.dumps(reply))


def test_one_click_opens_all_that_is_folded(open_report, tmp_path):
    given = [{"row": n, "parts": [f"part {n}.{m}" for m in range(9)]} for n in range(600)]
    given[300]["text"] = "and so on " * 500 + "the end"
    file = report_on(written(tmp_path / "runs.jsonl", one_step("r", given)))
    page = open_report(file, link="#run=r&step=0")
    page.get_by_role("button", name="Open all").click()
    shown = page.locator(".payloads").text_content()
    assert shown.count('"part ') == 5400
    assert "the end" in shown
    expect(page.locator(".open-all")).to_be_hidden()


def test_no_rate_of_passes_is_given_where_no_run_passed_a_check(open_report, tmp_path):
    runs = [one_step(f"r{n}", error=None if n else "Oops: no") for n in range(77)]
    page = open_report(report_on(written(tmp_path / "runs.jsonl", *runs)))
    expect(page.locator(".tiles > *").first).not_to_contain_text("%")
    expect(page.locator(".tiles > *").nth(2)).to_contain_text("76")


def test_the_cause_is_red_and_a_recovered_error_is_not(open_report, tmp_path):
    @agent(role="tool")
    def fetch(attempt):
        if not attempt:
            raise TimeoutError("try again")
        return "A page."

    answer = agent(name="answer", checks=[lambda step: step.output > 0])(lambda page, n: n)

    def pipeline(n):
        with contextlib.suppress(TimeoutError):
            fetch(0)
        return answer(fetch(1), n)

    for n in range(20):
        Monitor(record=tmp_path / "runs").run(pipeline, n)
    page = open_report(report_on(tmp_path / "runs"))
    expect(page.locator(".node.bad .name")).to_have_text(["answer"])
    expect(page.locator(".node.fair .name")).to_have_text(["fetch"])
    expect(page.locator("#nodes tr:has(.bad) a")).to_have_text(["answer"])
    page.locator(".step", has_text="fetch").first.click()
    expect(page.locator("figcaption").last).to_have_text("fetch (step 0) raised")
    expect(page.locator(".step:has(.bad) b")).to_have_text(["answer"])
    expect(page.locator(".checks .bad")).to_have_count(0)


def test_a_good_value_in_the_baseline_is_not_red(open_report, drifted):
    page = open_report(drifted)
    page.locator("#drifts a", has_text="new value").click()
    red = colour(page.locator("h1 a"))
    assert colour(page.locator("mark").first) == red
    page.locator("dt:has-text('baseline') + dd a").first.click()
    expect(page.locator(".heading .pill").last).to_have_text("baseline")
    assert colour(page.locator("mark").first) != red


def test_a_large_graph_is_one_stop_on_the_way_to_the_causes(open_report, tmp_path):
    steps = tuple(Step(index=n, agent=f"agent {n}") for n in range(30))
    edges = tuple(Edge(source=0, target=n) for n in range(1, 30))
    runs = Run(id="wide", steps=steps, edges=edges), one_step("r", error="Oops: no")
    page = open_report(report_on(written(tmp_path / "runs.jsonl", *runs)))
    focused = []
    for _ in range(9):
        page.keyboard.press("Tab")
        focused.append(page.evaluate("document.activeElement.closest('section')?.id"))
    assert focused.count("pipeline") == 1
    assert "causes" in focused


def test_a_suspected_cause_reads_as_a_likely_one(open_report, tmp_path):
    cause = Cause(kind="step", agent="work", step=0, basis="suspected", reason="it found nothing")
    Store(tmp_path / "runs").write(Verdict(status="attributed", run=one_step("r"), cause=cause))
    page = open_report(report_on(tmp_path / "runs"))
    expect(page.locator("h1")).to_have_text("work likely caused the one failed run")
    expect(page.locator("#run-list .row")).to_contain_text("(likely) it found nothing")


def test_the_code_and_the_applications_keys_are_shown_and_searched(open_report, tmp_path):
    steps = (Step(index=0, agent="work", source="desk/work.py:12"),)
    run = Run(id="r", steps=steps, metadata={"customer": "<b>Acme</b>", "release": 7})
    cause = Cause(kind="step", agent="work", step=0, source="desk/work.py:12")
    Store(tmp_path / "runs").write(Verdict(status="attributed", run=run, cause=cause))
    Store(tmp_path / "runs").write(Verdict(status="passed", run=one_step("other")))
    page = open_report(report_on(tmp_path / "runs"), link="#run=r&step=0")
    expect(page.locator(".heading .tag")).to_have_text(["customer=<b>Acme</b>", "release=7"])
    expect(page.locator(".source")).to_have_text(["desk/work.py:12"] * 2)
    page.get_by_role("searchbox").fill("release=7")
    expect(page.locator("#run-list .row code")).to_have_text(["r"])
