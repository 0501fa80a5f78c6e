"""Finding and reading runs in the report, in Chromium."""

import json
import random
import shlex
from pathlib import Path

import pytest
from tests.io.present.html.pages import HOSTILE, one_step, report_on, written

from culpable import Edge, Monitor, Run, Step, agent
from culpable._cli import main

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

SHARED = Path(__file__).parents[5] / "shared"
CALL = {"id": "c", "type": "function", "function": {"name": "track", "arguments": '{"order": 17}'}}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": f"Where is my order?\n{HOSTILE}\u202e"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "In Leeds."},
    {"role": "assistant", "content": "It is in Leeds."},
    {"role": "user", "content": "Thank you."},
]


def printed_by(command, capsys):
    """What a command that the page gives prints, when it is run as it stands."""
    capsys.readouterr()
    assert main(shlex.split(command.inner_text())[1:]) == 0
    return capsys.readouterr().out


def noise(seed, length):
    return " ".join(f"{n:x}" for n in random.Random(seed).sample(range(2**20, 2**24), length // 7))


@pytest.mark.parametrize("width", [1400, 390])
def test_a_run_is_found_by_its_id_or_by_words_deep_in_it(open_report, tmp_path, width):
    runs = [one_step(f"run-{n:03}", {"notes": [noise(n, 3000)]}) for n in range(60)]
    runs[7] = one_step("run-007", {"notes": [noise(7, 3000) + " a Walnut desk"], "order": 90417})
    page = open_report(report_on(written(tmp_path / "runs.jsonl", *runs)), width)
    rows = page.locator("#run-list .row code")
    page.get_by_role("button", name="Find a run").click()
    search = page.get_by_role("searchbox")
    expect(search).to_be_focused()
    for query, found in (("n-042", "run-042"), ("desk walnut 90417", "run-007")):
        search.fill(query)
        expect(rows).to_have_text([found])
    search.fill('"desk walnut"')
    expect(page.locator("#run-list")).to_contain_text("No run in this page matches.")
    search.fill("run-05")
    search.press("Enter")
    expect(page.locator("#inspector h2")).to_have_text("run-059")
    page.get_by_role("link", name="Next run").click()
    expect(page.locator("#inspector h2")).to_have_text("run-058")


def test_a_long_payload_opens_in_place_and_numbers_stay_as_recorded(open_report, tmp_path):
    given = {"text": noise(0, 30_000) + " the end", "rows": [f"row {n}" for n in range(300)]}
    given |= {"2": 1.0, "1": 2**63 + 1}
    file = written(tmp_path / "runs.jsonl", one_step("r", given, "Oops: no"))
    pane = open_report(report_on(file)).locator(".payloads figure").first
    expect(pane).to_contain_text('"2": 1.0"1": 9223372036854775809')
    for hidden, opener in (("the end", "more characters"), ('"row 150"', "260 more")):
        expect(pane).not_to_contain_text(hidden)
        pane.get_by_role("button", name=opener).click()
        expect(pane).to_contain_text(hidden)
    expect(pane).to_contain_text(given["text"])


def test_failures_get_the_room_first_and_the_rest_has_its_command(open_report, tmp_path, capsys):
    runs = [
        one_step(f"bad-{n:02}", noise(n, 150_000 if n else 50_000) + " the end", "Oops: no")
        for n in range(83)
    ]
    runs += [one_step(f"good {n:02}", noise(100 + n, 40_000)) for n in range(90)]
    records = tmp_path / "it's here.jsonl"
    file = report_on(written(records, *runs))
    assert 9_000_000 < file.stat().st_size < 10_000_000
    page = open_report(file, link="#run=bad-00")
    expect(page.locator("#run-list p.foot")).to_contain_text("with 83 of the 83 that failed")
    page.get_by_role("button", name="more characters").click()
    expect(page.locator(".payloads")).to_contain_text("the end")
    expect(page.locator(".left-out")).to_have_count(0)

    page.evaluate("location.hash = 'run=bad-82'")
    expect(page.locator(".cut")).to_contain_text("more characters, not in this page")
    assert "the end" in printed_by(page.locator(".left-out .command"), capsys)

    page.get_by_role("searchbox").fill("good")
    page.get_by_role("button", name="Show more of the other").click()
    page.get_by_role("button", name="Show more of the other").click()
    page.locator("#run-list .row", has_text="not in this page").last.click()
    expect(page.get_by_role("alert")).to_contain_text("The run good 00 is not in this page.")
    assert "(run good 00)" in printed_by(page.locator("#inspector .command"), capsys)


def test_a_drift_opens_a_run_of_the_baseline(open_report, drifted, capsys):
    page = open_report(drifted)
    page.locator("#drifts a", has_text="new value").click()
    page.locator("dt:has-text('baseline') + dd a").first.click()
    expect(page.locator(".heading .pill").last).to_have_text("baseline")
    expect(page.locator("mark").first).to_contain_text('"category"')
    expect(page.locator(".payloads")).not_to_contain_text("refund_issue")
    assert "support" in printed_by(page.locator("#inspector .command"), capsys)


def test_a_baseline_run_is_not_taken_for_todays_of_the_same_id(open_report, tmp_path):
    before = written(tmp_path / "before.jsonl", one_step("r", "last week"))
    file = report_on(written(tmp_path / "now.jsonl", one_step("r", "today")), "--baseline", before)
    for kind, given in (("run", "today"), ("baseline", "last week")):
        page = open_report(file, link=f"#{kind}=r&step=0")
        expect(page.locator(".payloads")).to_contain_text(given)


def test_a_conversation_reads_as_a_chat_and_its_text_stays_text(open_report, tmp_path):
    page = open_report(report_on(written(tmp_path / "chat.jsonl", {"messages": CHAT})))
    speakers = ["system", "user", "assistant", "track", "assistant", "user"]
    expect(page.locator(".speaker b")).to_have_text(speakers)
    assert page.locator(".user .prose").first.inner_text().splitlines() == [
        "Where is my order?",
        f"{HOSTILE}\\u202e",
    ]
    expect(page.locator(".turn").nth(2)).to_contain_text('calls track {"order": 17}')
    expect(page.locator(".steps .preview")).to_have_text(
        ["track(order: 17)", "In Leeds.", "It is in Leeds."]
    )
    page.get_by_role("searchbox").fill(HOSTILE)
    expect(page.locator("#run-list .row")).to_contain_text("</script><script>")
    page.evaluate("id => { location.hash = new URLSearchParams({ run: id }); }", HOSTILE)
    expect(page.get_by_role("alert")).to_contain_text(HOSTILE)
    assert shlex.split(page.locator("#inspector .command").inner_text())[-1] == HOSTILE
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_messages_in_a_payload_are_a_chat_that_also_shows_as_recorded(open_report, tmp_path):
    said = [{"type": "human", "content": "Hi.", "id": "m1"}, {"type": "ai", "content": "Hello."}]
    file = written(tmp_path / "runs.jsonl", one_step("r", {"messages": said, "turn": 2}))
    pane = open_report(report_on(file), link="#run=r&step=0").locator("figure").first
    expect(pane.locator(".turn")).to_have_text(["userHi.", "assistantHello."])
    pane.get_by_role("button", name="As recorded").click()
    expect(pane).to_contain_text('"id": "m1"')
    expect(pane.locator(".turn")).to_have_count(0)


def test_the_pane_enlarges_and_goes_from_step_to_step(open_report, drifted):
    page = open_report(drifted)
    pane, title = page.locator(".payloads"), page.locator("figcaption").first
    small = pane.bounding_box()["width"]
    page.get_by_role("button", name="Enlarge").click()
    assert pane.bounding_box()["width"] > 1.4 * small
    page.get_by_role("link", name="Next step").click()
    expect(title).to_have_text("route (step 1) received")
    page.keyboard.press("ArrowRight")
    expect(title).to_have_text("technical (step 2) received")
    page.get_by_role("link", name="Previous step").click()
    expect(title).to_have_text("route (step 1) received")
    expect(title).to_be_in_viewport()
    page.keyboard.press("Escape")
    assert pane.bounding_box()["width"] == small


def test_warnings_are_counted_listed_and_shown_with_their_advice(open_report, tmp_path):
    search = agent(name="search", role="tool")(lambda query: [] if query == "lamp" else ["A page."])
    answer = agent(name="answer")(lambda pages: f"I found {len(pages)} pages.")
    monitor = Monitor(record=tmp_path / "runs")
    results = [monitor.run(lambda q: answer(search(q)), q) for q in ("desk", "lamp", "sofa")]
    (warning,) = results[1].verdict.warnings
    page = open_report(report_on(tmp_path / "runs"))
    page.locator(".lede p", has_text="Warnings in 1 run").get_by_role("button").click()
    page.locator("#run-list .row", has_text=f"Warning: search: {warning.reason}").click()
    expect(page.locator("#run-list .row")).to_have_count(1)
    expect(page.locator(".finding .reason")).to_have_text([warning.reason, warning.advice])
    expect(page.locator(".step", has_text="search").locator(".pill")).to_have_text("warning")


@pytest.mark.parametrize("count", [130, 700])
def test_a_long_run_keeps_every_step(open_report, tmp_path, count):
    steps = tuple(Step(index=n, agent=f"a{n % 7}", output=f"page {n}") for n in range(count))
    page = open_report(report_on(written(tmp_path / "runs.jsonl", Run(id="r", steps=steps))))
    if count > 500:
        page.get_by_role("button", name="200 more steps").click()
    assert page.locator(".steps .preview").all_inner_texts() == [each.output for each in steps]


def test_on_a_phone_close_and_the_baselines_figures_stay_in_reach(open_report, drifted):
    page = open_report(drifted, 360)
    expect(page.locator("#edges tr", has_text="triage → route").get_by_text("was")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#causes .row").first.click()
    page.locator(".steps a").last.scroll_into_view_if_needed()
    assert page.locator("#inspector").evaluate("each => each.scrollTop") > 100
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)


def test_on_a_phone_a_wide_graph_opens_on_an_agent(open_report, tmp_path):
    steps = tuple(Step(index=n, agent=f"a specialist in matter {n % 12}.{n}") for n in range(24))
    edges = tuple(Edge(source=n, target=n + 12) for n in range(12))
    file = report_on(written(tmp_path / "runs.jsonl", Run(id="r", steps=steps, edges=edges)))
    page = open_report(file, 360)
    page.locator(".canvas").scroll_into_view_if_needed()
    assert page.locator(".canvas").evaluate("each => each.scrollWidth") > 2000
    expect(page.locator(".canvas a.node").first).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("folder", ["traces", "who-and-when"])
def test_every_real_run_opens_whole(open_report, tmp_path, folder):
    if not (SHARED / folder).is_dir():
        pytest.skip("there is no folder `shared` beside the checkout")
    assert main(["report", str(SHARED / folder), "-o", str(tmp_path / "report.html")]) == 0
    page = open_report(tmp_path / "report.html")
    runs = json.loads(page.locator("#runs").text_content())
    assert len(runs) > 10
    for line, details in runs:
        page.evaluate("id => { location.hash = new URLSearchParams({ run: id }); }", line["id"])
        expect(page.locator("#inspector .command")).to_contain_text([line["id"]])
        expect(page.locator(".steps .preview")).to_have_count(details["stepCount"])
        expect(page.locator(".left-out")).to_have_count(0)
