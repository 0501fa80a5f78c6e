"""Signs and warnings, `expected=`, a monitor's `agents=` and `"*"`."""

import asyncio
import logging
import pickle
from pathlib import Path
from typing import TypedDict

import agents as sdk
import pytest
from agents.testing import ScriptedModel, assistant_message
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from tests.evidence.detectors.kit import asker, calls, chat_model, disliked, line

from culpable import HandoffViolation, Monitor, Signal, agent, verdict_of
from culpable._evidence.detectors import DETECTORS
from culpable._io.formats import read_verdicts
from culpable.testing import ScriptedJudge
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch
from culpable_adapters.openai_agents import Runner

sdk.set_tracing_disabled(True)

DOWN = [Signal(kind="rating", value=0)]


def support(search=None, draft=None, found=()):
    find = agent(name="search", role="tool", **search or {})(lambda question: list(found))
    write = agent(name="draft", **draft or {})(lambda pages: "Most shops allow it.")
    return lambda question: write(find(question))


def test_a_sign_warns_in_the_log_and_the_store_and_changes_neither_status_nor_level(
    events, tmp_path
):
    verdict = Monitor(outcome=lambda run: True, record=tmp_path).run(support(), "May I?").verdict
    (warning,), (record,) = verdict.warnings, events("verdict")
    assert (verdict.status, record.levelno) == ("passed", logging.INFO)
    assert (warning.agent, warning.basis, record.warnings) == (
        "search",
        "observed",
        "search nothing_found",
    )
    assert warning.advice in str(verdict) and warning.advice.endswith(".")
    assert next(read_verdicts(tmp_path)).warnings == (warning,)
    assert pickle.loads(pickle.dumps(Monitor().run(support(), "Hm?").verdict)).warnings


def test_a_failed_check_outranks_an_earlier_sign():
    verdict = Monitor().run(support(draft={"checks": [lambda step: False]}), "May I?").verdict
    verdict = Monitor().diagnose(verdict.run, signals=DOWN)
    assert (verdict.cause.agent, verdict.cause.advice, verdict.warnings[0].agent) == (
        "draft",
        "",
        "search",
    )


def test_a_sign_that_cannot_have_reached_the_result_is_no_cause():
    class State(TypedDict, total=False):
        pages: list
        reply: str

    graph = line(State, search=lambda state: {"pages": []}, draft=lambda state: {"reply": "Yes."})
    assert disliked(watch(graph, output="reply").invoke({}).verdict).status == "unexplained"


def test_a_sign_stands_if_the_judge_gives_no_answer():
    def generate(prompt, schema):
        raise ConnectionError("down")

    run = Monitor().run(support(), "May I?").run
    verdict = Monitor(judge=ScriptedJudge(generate=generate)).diagnose(run, signals=DOWN)
    assert (verdict.cause.agent, verdict.cause.basis) == ("search", "suspected")


def test_suspects_give_their_evidence_or_say_that_there_is_none():
    run = Monitor().run(support(found=["A page."]), "May I?").run
    assert "nothing in the run points anywhere" in str(Monitor().diagnose(run, signals=DOWN))
    guess = agent(name="guess")(lambda question: "I will assume that the shop allows it.")
    verdict = disliked(Monitor().run(guess, "May I?").verdict)
    assert verdict.suspects[0].reason.startswith("invention") and verdict.suspects[0].reason in str(
        verdict
    )


def look(page: str) -> str:
    """Read a page."""
    return "All is well."


def test_plumbing_is_no_suspect():
    graph = create_agent(chat_model(calls("look", page="home"), "Fine."), [look])
    verdict = disliked(watch(graph).invoke({"messages": [("user", "Well?")]}).verdict)
    assert {each.agent for each in verdict.suspects} == {"model", "look"}
    assert sum(each.share for each in verdict.suspects) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "search"),
    [
        ({"expected": ["nothing_found"]}, {}),
        ({}, {"expected": "nothing_found"}),
        ({"agents": {"search": agent(expected=["nothing_found"])}}, {}),
    ],
)
def test_an_expected_sign_neither_warns_nor_accuses_in_any_process(tmp_path, options, search):
    verdict = Monitor(record=tmp_path, **options).run(support(search), "May I?").verdict
    later = Monitor(record=tmp_path).feedback(verdict.run_id, rating=False)
    assert (verdict.warnings, later.status, later.suspects[0].reason) == ((), "unexplained", "")


def test_what_one_agent_expects_is_not_expected_of_another():
    verdict = Monitor().run(support(draft={"expected": ["nothing_found"]}), "May I?").verdict
    assert [each.agent for each in verdict.warnings] == ["search"]


def test_an_expected_fault_of_a_model_call_is_a_bystander():
    ask = asker({"content": "In short, the", "finish_reason": "length"})
    verdict = Monitor().run(agent(name="teaser", expected=["cut_off"])(ask), "Hm?").verdict
    assert (verdict.cause, verdict.bystanders[0].excuse) == (None, "expected")


@pytest.mark.parametrize(
    ("expected", "status"),
    [(LookupError, "unchecked"), ("KeyError", "unchecked"), (OSError, "attributed")],
)
@pytest.mark.parametrize("on", ["agent", "monitor"])
def test_an_expected_exception_or_its_subclass_is_recorded_and_makes_no_bad_run(
    expected, status, on
):
    own, shared = ({"expected": [expected]} if on == each else {} for each in ("agent", "monitor"))
    cache = agent(name="cache", role="tool")(lambda key: {}[key])
    with pytest.raises(KeyError) as raised:
        Monitor(**shared).run(agent(name="load", **own)(lambda key: cache(key)), "a")
    verdict = verdict_of(raised.value)
    assert (verdict.status, verdict.run.steps[1].error) == (status, "KeyError: 'a'")
    stored = type(verdict.run).from_dict(verdict.run.to_dict())
    assert Monitor().diagnose(stored).status == status


def test_expected_takes_only_categories_and_exception_types():
    with pytest.raises(TypeError, match="categories and exception types"):
        Monitor(expected=[KeyError("a")])


def seen_by(names):
    return agent(checks=[lambda step: not names.append(step.agent)])


def test_a_monitors_agents_are_laid_over_the_decorators_and_hold_live():
    pipeline = support(draft={"checks": [lambda step: False]}, found=["A page."])
    verdict = Monitor(agents={"draft": agent(version=2)}).run(pipeline, "May I?").verdict
    assert (verdict.cause.agent, verdict.run.steps[1].version) == ("draft", "2")
    with pytest.raises(HandoffViolation, match="search -> draft"):
        Monitor(strict=True, agents={"draft": agent(accepts=str)}).run(pipeline, "May I?")


def test_a_wildcard_adds_to_an_agents_own_checks_live_and_on_a_saved_run():
    names, pipeline = [], support(draft={"checks": [lambda step: False]})
    verdict = Monitor(agents={"*": seen_by(names)}).run(pipeline, "May I?").verdict
    assert (names, verdict.cause.agent) == (["draft"], "draft")

    def is_polite(step):
        return not names.append(step.agent)

    stored = type(verdict.run).from_dict(Monitor().run(pipeline, "May I?").run.to_dict())
    for monitor, agents in (
        (Monitor(), {"*": agent(checks=[is_polite])}),
        (Monitor(agents={"*": agent(checks=[is_polite])}), None),
    ):
        names.clear()
        assert (monitor.diagnose(stored, agents).cause.agent, names) == ("draft", ["draft"])


@pytest.mark.parametrize("through", ["adapter", "monitor"])
def test_a_wildcard_is_every_agent_and_nothing_else_in_each_adapter(through):
    names = []
    given = {"*": seen_by(names)}
    monitor, agents = (Monitor(), given) if through == "adapter" else (Monitor(agents=given), None)
    worker = create_agent(chat_model(calls("look", page="home"), "Fine."), [look])
    graph = line(worker.builder.state_schema, research=worker, write=lambda state: {})
    watch(graph, monitor, agents=agents).invoke({"messages": [("user", "Well?")]})
    chain = RunnableLambda(str.upper, name="shout") | chat_model("Fine.")
    chain.invoke("Well?", {"callbacks": [CallbackHandler(monitor, agents=agents)]})
    billing = sdk.Agent("billing", model=ScriptedModel([[assistant_message("Fine.")]]))
    asyncio.run(Runner(monitor, agents=agents).run(billing, "Well?"))
    assert names == ["research", "write", "shout", "billing"]


def test_what_watch_says_of_an_agent_stands_over_the_monitor():
    class State(TypedDict):
        reply: str

    monitor = Monitor(agents={"draft": agent(version=1, role="synthesizer")})
    app = watch(line(State, draft=lambda state: {}), monitor, agents={"draft": agent(version=2)})
    (step,) = app.invoke({"reply": ""}).run.steps
    assert (step.version, step.role) == ("2", "synthesizer")


def test_each_detector_is_listed_under_its_grade_in_the_docs_and_each_that_counts_has_advice():
    page = (Path(__file__).parents[2] / "docs" / "detectors.md").read_text(encoding="utf-8")
    for name, detector in DETECTORS.items():
        section = page.partition(f"### {detector.grade.title()}s\n")[2].partition("\n#")[0]
        assert f"`{name}`" in section
        assert bool(detector.advice) == (detector.grade != "hint"), name
