"""Our own graphs as OpenInference, Phoenix, LangSmith and Langfuse recorded them."""

import functools
import json
from typing import Literal

import pytest
from pydantic import BaseModel
from tests.io.formats.samples import EXPORTS, VENDORS, names
from tests.io.formats.stories import STORIES

import culpable
from culpable import Monitor, agent
from culpable_adapters.langgraph import watch

pytestmark = pytest.mark.parametrize("vendor", VENDORS)


@functools.cache
def imported(vendor):
    runs = culpable.read(EXPORTS / f"{vendor}.jsonl", on_problem=pytest.fail)
    return {run.name: run for run in runs}


def watched(story):
    build, state = STORIES[story]
    return watch(build()).invoke(state).run


def shape_of(run):
    steps = {s.agent: (s.kind, s.parent, s.input, s.output, s.goto) for s in run.steps}
    names = [step.agent for step in run.steps]
    return steps, {(names[e.source], names[e.target], e.fields) for e in run.edges if e.observed}


@pytest.mark.parametrize("story", ["stale_page", "drifted_word"])
def test_an_export_has_the_steps_and_handoffs_that_watch_saw(vendor, story):
    run, live = imported(vendor)[story], watched(story)
    assert shape_of(run) == shape_of(live)
    assert (run.input, run.output, run.output_from) == (live.input, live.output, live.output_from)


def test_an_export_cannot_show_that_the_bystanders_work_went_unread(vendor):
    steps, handoffs = shape_of(watched("loud_bystander"))
    received_but_unread = ("analytics", "draft", ("metrics",))
    assert shape_of(imported(vendor)["loud_bystander"]) == (steps, handoffs | {received_but_unread})


def test_a_broken_contract_blames_the_handoff_from_triage(vendor):
    class Routable(BaseModel):
        category: Literal["billing", "technical"]

    run = imported(vendor)["drifted_word"]
    cause = Monitor().diagnose(run, agents={"route": agent(accepts=Routable)}).cause
    assert (cause.kind, cause.agent, cause.consumer) == ("handoff", "triage", "route")
    assert (cause.problems[0].path, cause.problems[0].got) == ("category", "refund_issue")


def test_checks_by_agent_name_blame_the_retriever_and_not_the_drafter(vendor):
    agents = {
        "retrieve": agent(checks=[lambda s: "current" in s.output["documents"][0]["title"]]),
        "draft": agent(
            checks=[lambda s: str(s.input["documents"][0]["days"]) in s.output["reply"]]
        ),
        "comply": agent(checks=[lambda s: s.output["approved"] == ("30" in s.input["reply"])]),
    }
    verdict = Monitor().diagnose(imported(vendor)["stale_page"], agents=agents)
    assert verdict.cause.agent == "retrieve"
    assert [cause.agent for cause in verdict.secondary] == ["comply"]


def test_a_node_that_only_passes_on_its_tools_error_is_not_the_cause(vendor):
    run = imported(vendor)["crash"]
    _, fetch, look_up = run.steps
    assert (fetch.error_from, look_up.error_from, run.error_from) == (2, None, 2)
    assert look_up.error.removeprefix("LookupError: ") == "no order A-1"
    assert Monitor().diagnose(run).cause.agent == "look_up"


def test_an_interrupt_is_no_failure(vendor):
    run = imported(vendor)["pause"]
    assert [(s.ending, s.error) for s in run.steps] == [("returned", None), ("paused", None)]
    assert Monitor().diagnose(run).status == "paused"


def test_commands_subgraphs_and_sends_keep_their_shape(vendor):
    supervisor, research, _, router, one, other, merge = imported(vendor)["fan_out"].steps
    assert (supervisor.output, supervisor.goto) == ({"category": "refund"}, ("research",))
    assert (router.kind, router.goto) == ("router", ("summarise",))
    assert one.parent == other.parent == research.index
    assert one.after == other.after == (router.index,)
    assert merge.after == (research.index,)


def test_tokens_are_counted_once_and_secrets_are_not_kept(vendor):
    run = imported(vendor)["tool_loop"]
    assert names(run, "tool") == ["look_up", "look_up"]
    assert sum(step.tokens_in or 0 for step in run.steps) == 40
    assert sum(step.tokens_out or 0 for step in run.steps) == 10
    assert "not-a-real-key" not in json.dumps([run.to_dict() for run in imported(vendor).values()])


def test_each_run_keeps_its_thread(vendor):
    assert [run.thread for run in imported(vendor).values()] == [f"thread-{n}" for n in STORIES]
