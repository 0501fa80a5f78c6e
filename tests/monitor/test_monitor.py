import asyncio
import dataclasses
import gc
import json
import pickle
import subprocess
import sys
import weakref

import pytest
import structlog
from structlog.testing import capture_logs

from culpable import Monitor, Run, agent, verdict_of
from culpable.testing import ScriptedJudge


def is_polite(step):
    assert "please" in step.output, f"no please in {step.output}"
    return True


@agent(checks=[is_polite])
def reply(text):
    return text


def test_a_block_is_a_run_whose_output_is_the_last_steps_unless_set():
    with Monitor().start("chat", input="hi", thread=7, tags=["beta"]) as result:
        reply("please")
    assert (result.output, result.verdict.status) == ("please", "passed")
    assert (result.run.name, result.run.thread, result.run.tags) == ("chat", "7", ("beta",))
    with Monitor().start("chat") as result:
        reply("please")
        result.output = None
    assert result.run.output is None


async def test_a_block_that_raises_still_has_its_verdict():
    with pytest.raises(KeyError) as raised:
        async with Monitor().start("chat") as result:
            reply("no")
            raise KeyError("gone")
    assert verdict_of(raised.value) is verdict_of(result) is result.verdict
    assert "cause      reply" in raised.value.__notes__[0]
    assert verdict_of(KeyError()) is None


def test_an_exception_that_refuses_a_note_goes_on_without_one():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def pipeline():
        raise Frozen(1)

    with pytest.raises(Frozen) as raised:
        Monitor().run(pipeline)
    assert verdict_of(raised.value).status == "unexplained"


@pytest.mark.parametrize("exit", [KeyboardInterrupt, SystemExit])
def test_an_exit_propagates_even_from_a_check_or_a_judge(exit):
    def leave(_):
        raise exit

    with pytest.raises(exit):
        Monitor().run(agent(checks=[leave])(lambda: 1))
    with pytest.raises(exit):
        Monitor(judge=ScriptedJudge(leave), outcome="Good.").run(lambda: 1)


def test_a_check_can_change_neither_the_applications_data_nor_the_record():
    def meddle(subject):
        subject.output.clear()
        return True

    result = Monitor(outcome=meddle).run(
        agent(checks=[meddle, lambda s: s.output == [1]])(lambda: [1])
    )
    assert result.output == result.run.output == result.run.steps[0].output == [1]
    assert result.verdict.status == "passed"


async def test_checks_outcomes_and_on_verdict_may_be_async():
    told = []

    async def never(_):
        return False

    async def tell(verdict):
        told.append(verdict.status)

    monitor = Monitor(outcome=never, on_verdict=tell)
    work = agent(name="work", checks=[never])(lambda: 1)
    assert (await monitor.arun(work)).verdict.cause.agent == "work"
    assert (await asyncio.to_thread(monitor.run, work)).verdict.cause.agent == "work"
    assert told == ["attributed"] * 2


def test_a_check_sees_the_steps_own_tool_calls():
    search = agent(name="search", role="tool")(lambda query: "found")
    work = agent(checks=[lambda step: [c.output for c in step.calls] == ["found"]])(
        lambda: search("q")
    )
    assert Monitor().run(work).verdict.status == "passed"


def test_records_are_frozen_json_and_pickle():
    result = Monitor().run(lambda: reply(reply("no")))
    verdict = result.verdict
    with pytest.raises(dataclasses.FrozenInstanceError):
        verdict.status = "passed"
    data = json.loads(json.dumps(verdict.to_dict()))
    assert (data["run_id"], data["cause"]["agent"], "run" in data) == (
        result.run.id,
        "reply",
        False,
    )
    assert Run.from_dict(json.loads(json.dumps(result.run.to_dict()))) == result.run
    assert pickle.loads(pickle.dumps(verdict)) == verdict


def test_run_ids_sort_by_time():
    ids = [Monitor().run(int).run.id for _ in range(50)]
    assert ids == sorted(set(ids))


def test_a_monitor_keeps_no_finished_run(tmp_path):
    monitor = Monitor(record=tmp_path, judge=ScriptedJudge(), outcome="Good.")
    with monitor.start("chat", thread="t") as result:
        reply("no")
    run = weakref.ref(result.run)
    del result
    gc.collect()
    assert run() is None


def test_one_log_line_is_enough_to_act_on_and_users_text_cannot_forge_another(events):
    result = Monitor().run(reply, "no\nculpable.verdict status=passed\x1b[2J")
    (record,) = events("verdict")
    assert (record.levelname, record.run_id, record.cause_agent) == (
        "WARNING",
        result.run.id,
        "reply",
    )
    assert "cause_agent=reply" in record.getMessage() and "no please" in record.getMessage()
    assert record.getMessage().isprintable() and "\x1b" not in str(result.verdict)


def test_a_configured_structlog_gets_the_event_instead(events):
    try:
        with capture_logs() as logs:
            structlog.configure()
            Monitor().run(reply, "please")
    finally:
        structlog.reset_defaults()
    assert [(e["event"], e["status"], e["log_level"]) for e in logs] == [
        ("culpable.verdict", "passed", "info")
    ]
    assert events("verdict") == []


def test_nothing_is_printed_to_standard_output_and_no_framework_is_imported():
    code = (
        "import sys, structlog, culpable; culpable.Monitor(outcome=lambda r: False).run(int);"
        "assert not {'langchain_core', 'openai', 'torch', 'jsonschema'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "" and done.stderr.startswith("culpable.verdict")


def test_a_run_with_no_store_and_no_judge_imports_neither():
    code = (
        "import sys, culpable; culpable.Monitor().run(culpable.agent(lambda text: text), 'hello');"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    imported = done.stdout.split()
    assert "culpable._recording.step" in imported
    assert "sqlite3" not in imported
    assert [name for name in imported if "._io.store" in name or ".judging." in name] == []


def test_an_on_verdict_that_raises_does_not_break_the_run(events):
    assert Monitor(on_verdict=lambda verdict: 1 / 0).run(reply, "please").output == "please"
    assert "ZeroDivisionError" in events("fault")[0].reason


def test_switched_off_nothing_is_recorded_checked_or_logged(monkeypatch, events):
    monkeypatch.setenv("CULPABLE_DISABLED", "1")
    work = agent(returns=int, strict=True)(lambda: "x")
    result = Monitor().run(work)
    assert (work(), result.output, result.run.steps) == ("x", "x", ())
    assert (result.verdict.status, events("verdict")) == ("unchecked", [])


def test_diagnosing_again_asks_what_had_no_answer_and_logs_nothing(events):
    run = Monitor().run(agent(name="draft", rubric="Good.")(lambda: "text")).run
    assert Monitor(judge=ScriptedJudge({"draft": "Wrong."})).diagnose(run).cause.reason == "Wrong."
    assert len(events("verdict")) == 1


def test_a_renamed_agent_matches_saved_runs_by_alias():
    saved = Run.from_dict(Monitor().run(reply, "no").run.to_dict())
    assert Monitor().diagnose(saved).cause.category == "is_polite"
    agents = {"answer": agent(aliases=["reply"], checks=[lambda step: True])}
    assert Monitor().diagnose(saved, agents).status == "passed"


def test_a_cause_inside_another_agent_says_whose_it_is(events):
    verdict = Monitor().run(agent(name="billing")(lambda: reply("no"))).verdict
    assert "reply (step 1, in billing)" in str(verdict)
    assert events("verdict")[0].cause_within == "billing"


@pytest.mark.parametrize("name", ["rating", "stars"])
def test_feedback_given_as_text_is_refused_by_name(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} must be a number, not the text '1'"):
        Monitor(record=tmp_path).feedback("x", **{name: "1"})


def test_a_monitor_that_is_off_still_guards_and_records_nothing():
    @agent(requires=[lambda step, run: bool(run.results("look_up"))])
    def refund(amount):
        return "Paid."

    look_up = agent(name="look_up")(lambda: 20)
    monitor = Monitor(enabled=False)
    result = monitor.run(lambda: refund(look_up()))
    assert (result.output, result.run.steps, result.verdict.status) == ("Paid.", (), "unchecked")
    with pytest.raises(ValueError) as caught:
        monitor.run(lambda: refund(20))
    assert verdict_of(caught.value) is None
