"""What the report says is so: its headline, reasons, paths, links and rates, in Chromium."""

import contextlib
import functools
import re

import pytest
from tests.io.present.html.pages import one_step, report_on, written

from culpable import Cause, Monitor, Run, Step, Verdict, agent, score
from culpable._io.store.folder import Store

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

NUMBERS = {"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}


@agent
def look_up(message):
    raise RuntimeError(message)


def raising(folder, messages):
    for message in messages:
        with contextlib.suppress(RuntimeError):
            Monitor(record=folder).run(look_up, message)
    return folder


def test_the_headline_adds_up_the_fields_of_a_handoff(open_report, tmp_path):
    plan = agent(name="plan")(lambda field: {"a": 1, "b": 2, field: "no number"})
    act = agent(name="act", accepts=NUMBERS)(len)
    runs = raising(tmp_path / "runs", ["down"] * 25)
    for field in "ab" * 20:
        Monitor(record=runs).run(lambda field: act(plan(field)), field)
    page = open_report(report_on(runs))
    expect(page.locator("h1")).to_have_text("plan → act caused 40 of 65 failed runs")
    expect(page.locator("#causes .what > b")).to_have_text(["plan → act", "plan → act", "look_up"])
    expect(page.locator("#causes .amount b")).to_have_text(["20", "20", "25"])
    page.get_by_role("button", name="List them").click()
    expect(page.locator("option:checked")).to_have_text("Caused by plan → act: a (20)")


def test_the_headline_says_when_most_failures_are_unexplained(open_report, tmp_path):
    runs = raising(tmp_path / "runs", ["down"])
    for _ in range(49):
        Monitor(record=runs, outcome=lambda run: False).run(agent(name="echo")(len), "Hello.")
    page = open_report(report_on(runs))
    expect(page.locator("h1")).to_have_text("49 of 50 failed runs are unexplained look_up caused 1")


def test_a_cause_shows_and_opens_its_commonest_message(open_report, tmp_path):
    runs = raising(tmp_path / "runs", ["connection refused"] * 20 + ["quota exceeded"])
    page = open_report(report_on(runs))
    expect(page.locator("#causes .reason")).to_have_text(
        ["RuntimeError: connection refused (20 runs)", "RuntimeError: quota exceeded (1 run)"]
    )
    expect(page.locator(".finding")).to_contain_text("connection refused")


def test_the_path_marks_where_steps_are_left_out(open_report, tmp_path):
    chain = [agent(name=f"a{n}")(lambda given: {"was": given}) for n in range(9)]
    chain.append(agent(name="a9", returns=int)(lambda given: "no number"))
    run_all = functools.partial(functools.reduce, lambda given, step: step(given), chain)
    Monitor(record=tmp_path / "runs").run(lambda text: run_all(text), "Go.")
    expect(open_report(report_on(tmp_path / "runs")).locator(".trail li")).to_have_text(
        ["input", "a0", "… 4 steps", "a5", "a6", "a7", "a8", "a9"]
    )


def test_the_path_draws_no_arrow_between_steps_that_never_met(open_report, tmp_path):
    run = Run(id="r", steps=(Step(index=0, agent="left"), Step(index=1, agent="right")))
    cause = Cause(kind="step", agent="left", step=0, related=(0, 1))
    Store(tmp_path / "runs").write(Verdict(status="attributed", run=run, cause=cause), False)
    page = open_report(report_on(tmp_path / "runs"))
    expect(page.locator(".trail li")).to_have_text(["input", "left", "no handoff", "right"])


def test_a_link_opens_the_same_run_in_a_rebuilt_report_or_says_that_it_cannot(
    open_report, tmp_path
):
    def rebuilt(*runs):
        return report_on(written(tmp_path / "runs.jsonl", *runs))

    mine = one_step("a/b&c #1", "my question", "KeyError: 'x'")
    page = open_report(rebuilt(mine))
    page.locator(".examples a").click()
    link = page.evaluate("location.hash")
    others = [one_step(f"z{n}", "another question", "ValueError: no") for n in range(9)]

    page = open_report(rebuilt(*others, mine), link=link)
    expect(page.locator(".payloads")).to_contain_text("my question")
    expect(page.locator(".facts")).to_contain_text("1, 10.0% of all that failed")
    expect(page.get_by_role("alert")).to_have_count(0)

    page = open_report(rebuilt(*others), link=link)
    expect(page.get_by_role("alert")).to_contain_text(
        ["a figure that is not in this report", "The run a/b&c #1 is not in this page."]
    )
    expect(page.locator(".payloads")).to_have_count(0)
    for dead, said in (("#0/1", "not in this report"), ("#run=z0&step=7", "has no step 7")):
        expect(open_report(rebuilt(*others), link=dead).get_by_role("alert")).to_contain_text(said)


def test_a_tile_that_counts_no_run_opens_none(open_report, drifted):
    page = open_report(drifted)
    page.locator(".tiles > *", has_text="Passed").click()
    expect(page.locator(".heading .pill")).to_have_text("passed")
    tile = page.locator(".tiles > *", has_text="Unchecked")
    expect(tile.locator(".value")).to_have_text("0")
    expect(page.get_by_role("link", name=re.compile("^Unchecked"))).to_have_count(0)
    tile.click()
    expect(page.locator(".heading .pill")).to_have_text("passed")


def test_rates_read_as_score_prints_them(open_report, tmp_path):
    runs = raising(tmp_path / "runs", ["down"] * 14)
    for given in (5, "five"):
        Monitor(record=runs).run(agent(name="count", returns=int)(lambda given: given), given)
    page = open_report(report_on(runs))
    # 6.25 is where JavaScript rounds up and Python down.
    expect(page.locator(".tiles .value").first).to_have_text("6.2%")
    expect(page.locator("#causes .amount .muted")).to_have_text(["· 93.3%", "· 6.7%"])
    assert all(rate in str(score(runs)) for rate in ("Score 6.2%", "93.3%", "6.7%"))


def test_blocks_and_retries_are_counted_by_rule_and_open_their_step(open_report, tmp_path, drifted):
    def under_the_cap(step):
        return step.input <= 500

    pay = agent(name="pay", role="tool", requires=[under_the_cap])(lambda amount: "paid")

    @agent(returns=int, retries=1)
    def count(text, feedback=None):
        return 5 if feedback else "five"

    def pipeline(text):
        for amount in (100, 600, 700):
            with contextlib.suppress(ValueError):
                pay(amount)
        return count(text)

    Monitor(record=tmp_path / "runs").run(pipeline, "Go.")
    page = open_report(report_on(tmp_path / "runs"))
    expect(page.locator("#guards .row b")).to_have_text(
        ["pay blocked by under_the_cap", "2", "count retried by returns", "1"]
    )
    for row, shown in zip(page.locator("#guards .row").all(), ("600", '"five"'), strict=True):
        row.click()
        expect(page.locator(".payloads")).to_contain_text(shown)
    expect(open_report(drifted).locator("#guards")).to_have_count(0)
