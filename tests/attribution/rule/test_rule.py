import asyncio
import contextlib
from typing import TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph

from culpable import Answer, Monitor, Signal, agent, verdict_of
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch


def fine(step):
    return step.output != "bad"


def says(name, output, **options):
    return agent(name=name, **{"checks": [fine]} | options)(lambda given=None: output)


def raises(name, **options):
    def work(given=None):
        raise RuntimeError("boom")

    return agent(name=name, **options)(work)


def names(causes):
    return [cause.agent for cause in causes]


def test_the_earliest_failure_is_the_cause_and_later_ones_are_secondary():
    verdict = Monitor().run(lambda: says("a", "bad")(says("z", "bad")())).verdict
    assert (verdict.status, verdict.cause.agent, names(verdict.secondary)) == (
        "attributed",
        "z",
        ["a"],
    )
    assert (verdict.cause.category, verdict.cause.basis) == ("fine", "observed")


def test_a_child_comes_before_its_parent():
    parent = agent(name="a", checks=[fine])(lambda: says("z", "bad")())
    assert Monitor().run(parent).verdict.cause.agent == "z"


def test_a_parent_that_only_passes_on_an_exception_is_not_nominated():
    @agent
    def wrapping():
        try:
            raises("child")()
        except RuntimeError as error:
            raise ValueError("wrapped") from error

    with pytest.raises(ValueError, match="wrapped") as raised:
        Monitor().run(agent(lambda: wrapping()))
    verdict = verdict_of(raised.value)
    assert (verdict.cause.agent, verdict.cause.category, verdict.secondary) == (
        "child",
        "RuntimeError",
        (),
    )


def attempts(*calls):
    def pipeline():
        for function, value in calls:
            with contextlib.suppress(RuntimeError):
                function(value)

    return Monitor().run(pipeline).verdict


@pytest.mark.parametrize(
    "calls",
    [
        [(says("a", "bad"), "x"), (says("a", "good"), "x")],
        [(raises("a"), "x"), (says("fallback", "good"), "x")],
        [(raises("a", role="tool"), "x"), (says("a", "good", role="tool"), "y")],
        [(agent(name="b")(lambda x: raises("a")("inner")), "x"), (says("b", "good"), "x")],
    ],
    ids=["retry", "fallback", "same tool", "retry of the parent"],
)
def test_work_that_a_later_step_replaced_is_a_bystander(calls):
    verdict = attempts(*calls)
    assert (verdict.status, names(verdict.bystanders)) == ("passed", ["a"])
    assert verdict.bystanders[0].note.startswith("recovered")


@pytest.mark.parametrize(
    "calls",
    [
        [(says("a", "bad"), "x"), (says("a", "good"), "y")],
        [(raises("a"), 1), (says("a", "good"), True)],
        [(says("a", "bad"), "x"), (says("other", "good"), "x")],
        [(says("a", "bad"), "x"), (says("a", "good", checks=[lambda step: None]), "x")],
        [(says("a", "good"), "x"), (says("a", "bad"), "x")],
    ],
    ids=["another item", "1 is not True", "no error", "unchecked retry", "earlier pass"],
)
def test_anything_else_recovers_nothing(calls):
    assert attempts(*calls).cause.agent == "a"


def test_a_retry_that_returns_a_mistake_is_blamed_for_that_and_not_for_the_exception():
    cause = attempts((raises("a"), "x"), (says("a", "bad"), "x")).cause
    assert (cause.step, cause.category) == (1, "fine")


def test_nothing_recovers_what_the_run_died_of():
    def pipeline():
        try:
            raises("a")("x")
        finally:
            says("cleanup", "good")("x")

    with pytest.raises(RuntimeError) as raised:
        Monitor().run(pipeline)
    assert verdict_of(raised.value).cause.agent == "a"


def test_in_plain_python_an_unused_output_is_not_cleared():
    assert attempts((says("a", "bad"), 1), (says("b", "bad"), 2)).cause.agent == "a"


def test_a_good_outcome_clears_everyone_but_a_step_with_effects():
    monitor = Monitor(outcome=lambda run: True)
    result = monitor.run(says("a", "bad"))
    assert (result.verdict.status, names(result.verdict.bystanders)) == ("passed", ["a"])
    assert monitor.run(says("pay", "bad", effects=True)).verdict.cause.agent == "pay"
    assert monitor.diagnose(result.run, signals=[Signal(kind="rating", value=0)]).cause.agent == "a"


@pytest.mark.parametrize(
    ("kinds", "status"),
    [
        (["retry"], "passed"),
        (["retry", "retry"], "passed"),
        (["retry", "confusion"], "unexplained"),
        (["escalation"], "unexplained"),
    ],
)
def test_signals_can_make_a_run_bad(kinds, status):
    run = Monitor().run(says("a", "good")).run
    assert Monitor().diagnose(run, signals=[Signal(kind=kind) for kind in kinds]).status == status


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "passed"),
        ({"checks": []}, "unchecked"),
        ({"rubric": "There is no judge."}, "unchecked"),
        ({"checks": [fine, lambda step: None]}, "unchecked"),
        ({"checks": [lambda step: "yes"]}, "unchecked"),
        ({"checks": [lambda step: 1 / 0]}, "unchecked"),
    ],
)
def test_what_could_not_be_checked_is_never_a_pass(options, status):
    assert Monitor().run(says("a", "good", **options)).verdict.status == status


def test_a_bad_run_with_no_nominee_is_reviewed_and_a_handoff_may_be_its_cause():
    dropped = {"reason": "It dropped the allergy.", "category": "bad_handoff"}
    first, second = says("a", "cake"), says("b", "baked")
    monitor = Monitor(
        judge=ScriptedJudge(review={"a": dropped}), outcome=lambda run: run.input == "good"
    )
    assert monitor.run(lambda x: second(first(x)), "good").verdict.status == "passed"

    cause = monitor.run(lambda x: second(first(x)), "nut-free cake").verdict.cause
    assert (cause.kind, cause.agent, cause.consumer, cause.basis) == ("handoff", "a", "b", "judged")


def test_needs_is_judged_on_every_run():
    judge = ScriptedJudge({"a -> b": "No deadline."})
    verdict = (
        Monitor(judge=judge)
        .run(lambda: says("b", "ok", needs="The deadline.")(says("a", "x")()))
        .verdict
    )
    assert (verdict.cause.agent, judge.questions[0].rubric) == ("a", "The deadline.")


def test_a_bad_run_that_nothing_explains_names_suspects_and_no_cause():
    verdict = Monitor(outcome=lambda run: False).run(says("a", "good")).verdict
    assert (verdict.status, verdict.cause, names(verdict.suspects)) == ("unexplained", None, ["a"])


BRANCHES = st.lists(
    st.lists(st.sampled_from(["good", "bad", "judged bad", "error"]), min_size=1, max_size=3),
    min_size=2,
    max_size=4,
)


async def race(branches, delays, judge):
    def step(name, output):
        async def work(given):
            for _ in range(delays.get(name, 0)):
                await asyncio.sleep(0)
            if output == "error":
                raise RuntimeError(name)
            return {"text": output, "mark": f"<{name}>"}

        return agent(name=name, rubric="Good.", checks=[lambda s: s.output["text"] != "bad"])(work)

    async def branch(name, outputs, value):
        for _ in range(delays.get(name, 0)):
            await asyncio.sleep(0)
        for place, output in enumerate(outputs):
            value = await step(f"{name}{9 - place}", output)(value)
        return value

    async def pipeline():
        start = await step("start", "good")(None)
        runs = [
            branch(name, outputs, start) for name, outputs in zip("dcba", branches, strict=False)
        ]
        return await step("end", "good")(await asyncio.gather(*runs, return_exceptions=True))

    return (await Monitor(judge=judge).arun(pipeline)).verdict


DELAYS = st.dictionaries(st.from_regex(r"[a-d][789]?", fullmatch=True), st.integers(0, 9))


@settings(max_examples=60)
@given(BRANCHES, DELAYS, DELAYS)
def test_the_verdict_does_not_depend_on_who_finishes_first(branches, delays, others):
    def summary(delays):
        judge = ScriptedJudge(lambda q: Answer(passed=q.output["text"] != "judged bad"))
        verdict = asyncio.run(race(branches, delays, judge))
        causes = [verdict.cause, *verdict.secondary] if verdict.cause else []
        return verdict.status, [(c.agent, c.basis) for c in causes], names(verdict.bystanders)

    status, causes, _ = one = summary(delays)
    assert one == summary(others)
    assert (status == "passed") == all(output == "good" for each in branches for output in each)
    first_faults = [next((o for o in each if o != "good"), None) for each in branches]
    if {"bad", "error"} & set(first_faults):
        assert causes[0][1] == "observed"


@settings(max_examples=40)
@given(BRANCHES, DELAYS)
def test_no_steps_question_holds_anything_produced_after_it(branches, delays):
    judge = ScriptedJudge()
    run = asyncio.run(race(branches, delays, judge)).run
    place = {step.agent: step.index for step in run.steps}
    assert judge.questions
    for question in judge.questions:
        assert f"<{question.agent}>" in question.prompt
        for later in run.steps[place[question.agent] + 1 :]:
            assert f"<{later.agent}>" not in question.prompt


@pytest.mark.parametrize("fault", ["check", "error"])
def test_a_generator_comes_before_the_step_that_reads_it(fault):
    @agent(checks=[lambda step: False])
    def source():
        yield "part"
        if fault == "error":
            raise OSError

    reader = agent(name="reader", checks=[lambda step: False])(lambda parts: list(parts))
    with contextlib.suppress(OSError), Monitor().start() as result:
        reader(source())
    assert result.verdict.cause.agent == "source"
    assert names(result.verdict.secondary) == ["reader"] * (fault == "check")
    assert [(e.source, e.target, e.observed) for e in result.run.edges] == [(0, 1, True)]


def test_objects_with_no_json_form_are_the_same_input_only_if_they_are_the_same_object():
    one, other = object(), object()
    assert attempts((says("a", "bad"), one), (says("a", "good"), other)).status == "attributed"
    assert attempts((says("a", "bad"), one), (says("a", "good"), one)).status == "passed"


def test_a_tool_call_for_another_item_of_a_batch_recovers_nothing():
    fetch = agent(name="fetch", role="tool")(lambda number: 1 / number)

    @agent
    def item(number):
        with contextlib.suppress(ZeroDivisionError):
            return fetch(number)

    assert Monitor().run(lambda: [item(n) for n in range(2)]).verdict.cause.agent == "fetch"


def test_work_that_was_used_anyway_or_had_its_effect_is_not_recovered():
    def keeps_the_first():
        first, _ = says("a", "bad")("x"), says("a", "good")("x")
        return says("b", "done")(first)

    assert Monitor().run(keeps_the_first).verdict.cause.step == 0
    assert attempts((says("a", "bad", effects=True), "x"), (says("a", "good"), "x")).cause.step == 0
    assert attempts((raises("a", effects=True), "x"), (says("a", "good"), "x")).cause is None


@pytest.mark.parametrize(("reads", "cause"), [("page", "write"), ("count", "plan")])
def test_a_broken_field_that_only_a_dead_end_read_is_a_bystander(reads, cause):
    graph = StateGraph(TypedDict("State", {"count": int, "page": str, "stats": int, "reply": str}))
    graph.add_node("plan", lambda state: {"count": "many", "page": "text"})
    graph.add_node("analytics", lambda state: {"stats": state["count"]})
    graph.add_node("write", lambda state: {"reply": state[reads]})
    for source, target in [(START, "plan"), ("plan", "analytics"), ("plan", "write")]:
        graph.add_edge(source, target)
    agents = {
        "analytics": agent(accepts=TypedDict("Counted", {"count": int})),
        "write": agent(checks=[lambda step: False]),
    }
    assert (
        watch(graph.compile(), output="reply", agents=agents).invoke({}).verdict.cause.agent
        == cause
    )
