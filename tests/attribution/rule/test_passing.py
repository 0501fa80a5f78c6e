"""`passed` means that the result was checked."""

from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from culpable import Monitor, agent
from culpable_adapters.langgraph import watch


class Reply(BaseModel):
    text: str


def has_output(step):
    return bool(step.output)


CHECKED = {"checks": [has_output]}


def status_of(pipeline, **options):
    return Monitor(**options).run(pipeline, "When do you open?").verdict.status


def test_an_annotation_alone_passes_no_run():
    @agent
    def answer(question) -> Reply:
        return Reply(text="")

    verdict = Monitor().run(answer, "When do you open?").verdict
    assert (verdict.status, [check.status for check in verdict.checks]) == ("unchecked", ["pass"])
    assert "1 passed, but none covers the result" in str(verdict)
    assert Monitor().diagnose(verdict.run).status == "unchecked"
    assert status_of(answer, outcome=lambda run: True) == "passed"


@pytest.mark.parametrize("standard", [CHECKED, {"returns": str}, {"accepts": str}])
@pytest.mark.parametrize(("on", "status"), [("search", "unchecked"), ("draft", "passed")])
def test_only_a_standard_on_the_step_that_wrote_the_result_passes_it(standard, on, status):
    options = {"search": {}, "draft": {}} | {on: standard}
    search = agent(name="search", **options["search"])(lambda question: "Open 9 to 5.")
    draft = agent(name="draft", **options["draft"])(lambda page: "At nine.")
    assert status_of(lambda question: draft(search(question))) == status


@pytest.mark.parametrize(("edit", "status"), [(str, "passed"), (str.upper, "unchecked")])
def test_a_checked_draft_passes_only_if_it_goes_out_unchanged(edit, status):
    draft = agent(name="draft", **CHECKED)(lambda question: "At nine.")
    send = agent(name="send")(lambda text: edit(text))
    desk = agent(name="desk")(lambda question: edit(draft(question)))
    assert status_of(lambda question: send(draft(question))) == status
    assert status_of(desk) == status


@pytest.mark.parametrize("output", ["reply", None])
@pytest.mark.parametrize(("on", "status"), [("triage", "unchecked"), ("write", "passed")])
def test_in_a_graph_it_is_the_node_that_wrote_the_output(output, on, status):
    graph = StateGraph(TypedDict("State", {"topic": str, "reply": str}))
    graph.add_node("triage", lambda state: {"topic": "hours"})
    graph.add_node("write", lambda state: {"reply": f"Our {state['topic']} are 9 to 5."})
    graph.add_edge(START, "triage").add_edge("triage", "write")
    app = watch(graph.compile(), output=output, agents={on: agent(**CHECKED)})
    assert app.invoke({}).verdict.status == status


@pytest.mark.parametrize(("on", "status"), [("greet", "unchecked"), ("answer", "passed")])
def test_in_a_chat_it_is_the_last_speaker(on, status):
    graph = StateGraph(MessagesState)
    graph.add_node("greet", lambda state: {"messages": [AIMessage("One moment.")]})
    graph.add_node("answer", lambda state: {"messages": [AIMessage("At nine.")]})
    graph.add_edge(START, "greet").add_edge("greet", "answer")
    app = watch(graph.compile(), output="messages", agents={on: agent(**CHECKED)})
    assert app.invoke({"messages": [("user", "When do you open?")]}).verdict.status == status
