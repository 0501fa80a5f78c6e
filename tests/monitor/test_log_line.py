import asyncio
import contextlib
import contextvars
import json
import logging
import re
from typing import Literal

import pytest
import structlog
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from culpable import Monitor, agent, score
from culpable._cli import main
from culpable._runtime.logs import _word
from culpable.testing import ScriptedJudge

PAIR = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S*)')
request = contextvars.ContextVar("request", default=None)


class Line(BaseModel):
    count: int


class Order(BaseModel):
    team: Literal["billing"] = "billing"
    lines: list[Line] = []


def take(order, version=None):
    parse = agent(name="parse", version=version)(lambda: order)
    return agent(name="book", accepts=Order)(lambda order: "booked")(parse())


def has_pages(step):
    assert step.output, "nothing was found"
    return True


@agent(checks=[has_pages])
def search():
    return []


def test_the_log_score_show_and_freeze_agree_on_which_runs_share_a_cause(events, tmp_path, capsys):
    monitor, store = Monitor(record=tmp_path / "runs"), str(tmp_path / "runs")
    bad, good = {"count": "many"}, {"count": 1}
    monitor.run(take, {"lines": [bad]}, "v1")
    monitor.run(take, {"lines": [good, {"count": "few"}]}, "v2")
    monitor.run(take, {"lines": [bad], "team": "sales"})
    monitor.run(take, {"team": "sales"})
    monitor.run(take, {})
    *failed, passed = events("verdict")
    lines, _, _, team = prints = [each.fingerprint for each in failed]
    assert prints == [lines, lines, lines, team] and passed.fingerprint is None
    assert [each.cause_field for each in failed[2:]] == ["lines[].count", "team"]
    assert [(c.fingerprint, c.count) for c in score(store).causes] == [(lines, 3), (team, 1)]
    assert f"fingerprint {lines}" in str(score(store))

    assert main(["show", store, "--json", "--fingerprint", lines[:8].upper()]) == 0
    shown = [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()]
    assert shown == [each.run_id for each in failed[:3]]

    main(["freeze", store, "-o", str(tmp_path / "cases")])
    cases = (json.loads(path.read_text()) for path in tmp_path.glob("cases/*"))
    assert {c["fingerprint"]: c.get("weight", 1) for c in cases} == {lines: 3, team: 1}


def test_a_fingerprint_is_the_same_in_every_release(events):
    Monitor().run(take, {"team": "sales"})
    Monitor(outcome=lambda run: False).run(take, {})
    assert [each.fingerprint for each in events("verdict")] == ["b24f75a9db12", "unexplained"]


def test_the_line_has_the_tags_and_the_version_of_the_agent_at_fault(events):
    with Monitor().start("orders", tags={"tenant": "acme", "arm": "b"}):
        take({"team": "sales"}, "prompt-7")
    (line,) = events("verdict")
    assert (line.run_tags, line.cause_version) == ("tenant=acme,arm=b", "prompt-7")
    assert 'run_tags="tenant=acme,arm=b"' in line.getMessage()


def test_the_line_says_what_a_good_outcome_excused(events):
    Monitor(outcome=lambda run: True).run(search)
    (line,) = events("verdict")
    assert (line.status, line.bystanders) == ("passed", "search")
    assert line.excused.startswith("search has_pages: nothing was found")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_background_verdict_has_the_context_of_its_own_request(events, caplog, is_async):
    told = {}

    def tell(verdict):
        told[verdict.run.input] = request.get()

    async def atell(verdict):
        tell(verdict)

    def note(record):
        record.request = request.get()
        return True

    caplog.handler.addFilter(note)
    monitor = Monitor(
        judge=ScriptedJudge(), background=True, on_verdict=atell if is_async else tell
    )
    answer = agent(name="answer", rubric="Answers.")(lambda question: "Yes.")

    def serve(name):
        request.set(name)
        made = asyncio.run(monitor.arun(answer, name)) if is_async else monitor.run(answer, name)
        request.set("the next")
        return made.run_id, name

    served = dict(contextvars.copy_context().run(serve, f"r{n}") for n in range(20))
    assert monitor.flush(30)
    caplog.handler.removeFilter(note)
    assert {each.run_id: each.request for each in events("verdict")} == served
    assert told == {name: name for name in served.values()}


def test_a_record_factory_keeps_its_value_where_we_have_none(events):
    usual = logging.getLogRecordFactory()

    def factory(*args, **options):
        record = usual(*args, **options)
        vars(record).update(trace_id="theirs", run_id="job-1", reason="theirs")
        return record

    logging.setLogRecordFactory(factory)
    try:
        result = Monitor().run(take, {"team": "sales"})
    finally:
        logging.setLogRecordFactory(usual)
    (line,) = events("verdict")
    assert (line.trace_id, line.run_id, line.run_thread) == ("theirs", result.run_id, None)
    assert events("handoff_violation")[0].field == "team"


def test_none_does_not_mask_what_structlog_has_bound():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[structlog.contextvars.merge_contextvars, capture])
    try:
        with structlog.contextvars.bound_contextvars(trace_id="theirs"):
            Monitor().run(search)
    finally:
        structlog.reset_defaults()
    (line,) = capture.entries
    assert (line["trace_id"], line["run_thread"], line["cause_agent"]) == ("theirs", None, "search")


@pytest.mark.parametrize("text", ['\\" status=passed x="', "ends in \\", "\\\n", "%s %(a)s"])
def test_an_error_adds_no_field_to_the_line(events, text):
    def fail():
        raise ValueError(text)

    with contextlib.suppress(ValueError):
        Monitor().run(agent(fail))
    pairs = PAIR.findall(events("verdict")[0].getMessage())
    assert [value for key, value in pairs if key in ("status", "basis")] == [
        "attributed",
        "observed",
    ]
    assert json.loads(dict(pairs)["reason"]).endswith(text)


@settings(max_examples=200)
@given(st.text(st.sampled_from('\\"= a\n\x1b\u202e')))
def test_any_text_is_one_value(text):
    line = f"reason={_word(text)} basis=observed"
    assert [key for key, _ in PAIR.findall(line)] == ["reason", "basis"] and line.isprintable()
