"""An interrupt is no failure, and a resume carries on the same run."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from tests.adapters.langgraph.features import BAD, GOOD, TICKET, State, chain, reply
from tests.adapters.langgraph.test_features import THREAD, is_current, plain, saved

from culpable import Monitor, agent
from culpable_adapters.langgraph import watch

CHECKED = {"quote": agent(checks=[is_current]), "reply": agent(returns={"required": ["reply"]})}
YES = Command(resume="yes")


def approve(state):
    return {"notes": [interrupt("send it?")]}


def desk(window=BAD):
    return chain(quote=lambda state: {"window": window}, approve=approve, reply=reply)


def watched(graph, monitor=None, agents=CHECKED, **options):
    compiled = graph.compile(**{"checkpointer": InMemorySaver(), **options})
    return watch(compiled, monitor, output="reply", agents=agents)


def test_a_paused_run_returns_and_checkpoints_what_the_bare_one_does():
    bare, app = desk().compile(checkpointer=InMemorySaver()), watched(desk())
    for given in (TICKET, YES):
        assert plain([app.invoke(given, THREAD)]) == plain([bare.invoke(given, THREAD)])
        assert saved(app) == saved(bare)


@pytest.mark.parametrize(("window", "status"), [(BAD, "attributed"), (GOOD, "passed")])
def test_there_is_one_verdict_over_the_whole_run(window, status):
    verdicts = []
    app = watched(desk(window), Monitor(on_verdict=verdicts.append))
    paused = app.invoke(TICKET, THREAD).verdict
    assert (paused.status, verdicts) == ("paused", [])
    state = app.invoke(YES, THREAD)
    assert (verdicts, state.verdict.status) == ([state.verdict], status)
    assert (state.run.id, state.run.input, state.run.thread) == (paused.run.id, TICKET, "t")
    assert [(edge.source, edge.target, edge.fields) for edge in state.run.edges] == [
        (0, 3, ("window",))
    ]
    assert len(paused.run.steps) == 2


@pytest.mark.parametrize("option", ["interrupt_before", "interrupt_after"])
def test_a_static_interrupt_pauses_too(option):
    graph = chain(quote=lambda s: {"window": BAD}, count=lambda s: {"stats": 1}, reply=reply)
    app = watched(graph, **{option: ["count"]})
    assert app.invoke(TICKET, THREAD).verdict.status == "paused"
    state = app.invoke(None, THREAD)
    assert state.verdict.cause.agent == "quote"
    assert [step.after for step in state.run.steps] == [(), (0,), (1,)]


def test_a_value_that_a_person_replaced_during_the_pause_is_unheard():
    app = watched(chain(quote=lambda s: {"window": BAD}, reply=reply), interrupt_before=["reply"])
    app.invoke(TICKET, THREAD)
    verdict = app.invoke(None, app.update_state(THREAD, {"window": GOOD})).verdict
    assert (verdict.cause, [each.agent for each in verdict.bystanders]) == (None, ["quote"])


@pytest.mark.parametrize("with_the_resume", [False, True])
def test_a_persons_edit_that_breaks_a_contract_is_not_laid_at_a_step(with_the_resume):
    agents = {"reply": agent(accepts={"properties": {"window": {"type": "string"}}})}
    graph = chain(quote=lambda state: {"window": GOOD}, reply=reply)
    app = watched(graph, agents=agents, interrupt_before=["reply"])
    app.invoke(TICKET, THREAD)
    if not with_the_resume:
        app.update_state(THREAD, {"window": 30})
    state = app.invoke(Command(update={"window": 30}) if with_the_resume else None, THREAD)
    assert (state.verdict.cause.kind, state.run.input) == ("input", TICKET)


def test_each_turn_of_a_thread_is_a_new_run():
    app = watched(chain(quote=lambda state: {"window": GOOD}, reply=reply))
    turns = [app.invoke(given, THREAD) for given in (TICKET, TICKET, Command(goto="quote"))]
    assert len({state.run.id for state in turns}) == 3
    assert [(len(s.run.steps), s.verdict.status) for s in turns] == [(2, "passed")] * 3


def test_a_new_input_leaves_a_paused_run_behind():
    app = watched(desk())
    first, second = (app.invoke(TICKET, THREAD).run.id for _ in range(2))
    assert first != second == app.invoke(YES, THREAD).run.id


def test_an_earlier_part_that_is_out_of_reach_is_a_gap():
    saver = InMemorySaver()
    watched(desk(), checkpointer=saver).invoke(TICKET, THREAD)
    verdict = watched(desk(), checkpointer=saver).invoke(YES, THREAD).verdict
    assert verdict.status == "unchecked"
    assert "out of reach" in verdict.gaps[0].reason


def test_within_other_runs_a_resume_is_whole_only_in_the_run_that_paused():
    app, monitor = watched(desk(GOOD)), Monitor()
    both = monitor.run(lambda: [app.invoke(given, THREAD) for given in (TICKET, YES)])
    app.invoke(TICKET, THREAD)
    second_half = monitor.run(app.invoke, YES, THREAD)
    assert (both.verdict.status, both.verdict.gaps) == ("passed", ())
    assert "earlier steps" in second_half.verdict.gaps[0].reason


def test_another_monitor_finds_the_earlier_part_in_the_store(tmp_path):
    saver = InMemorySaver()
    watched(desk(), Monitor(record=tmp_path), checkpointer=saver).invoke(TICKET, THREAD)
    state = watched(desk(), Monitor(record=tmp_path), checkpointer=saver).invoke(YES, THREAD)
    assert (state.verdict.cause.agent, state.verdict.gaps) == ("quote", ())


@pytest.mark.parametrize("pause_is_inside", [False, True])
def test_a_fault_in_a_subgraph_is_found_across_a_pause(pause_is_inside):
    quote = {"quote": lambda state: {"window": BAD}}
    if pause_is_inside:
        graph = chain(desk=chain(**quote, approve=approve).compile(), reply=reply)
    else:
        graph = chain(desk=chain(**quote).compile(), approve=approve, reply=reply)
    app = watched(graph)
    assert app.invoke(TICKET, THREAD).verdict.status == "paused"
    state = app.invoke(YES, THREAD)
    assert state.verdict.cause.agent == "quote"
    assert [step.agent for step in state.run.steps].count("quote") == 1


def test_a_branch_that_ended_beside_the_interrupt_keeps_its_edges():
    graph = StateGraph(State).add_node("quote", lambda state: {"window": BAD}).add_node(approve)
    graph.add_node(reply).add_edge(START, "quote").add_edge(START, "approve")
    app = watched(graph.add_edge(["quote", "approve"], "reply"))
    app.invoke(TICKET, THREAD)
    state = app.invoke(YES, THREAD)
    assert state.verdict.cause.agent == "quote"
    assert {state.run.steps[i].agent for i in state.run.steps[-1].after} == {"quote", "approve"}


def test_one_item_of_a_send_can_pause():
    def quote(item):
        return {"notes": [interrupt("window?") if item["page"] == 1 else GOOD]}

    graph = StateGraph(State).add_node(quote).add_edge("quote", "reply")
    graph.add_node("reply", lambda state: {"reply": " ".join(state["notes"])})
    graph.add_conditional_edges(START, lambda _: [Send("quote", {"page": n}) for n in range(3)])
    app = watched(graph)
    app.invoke(TICKET, THREAD)
    state = app.invoke(Command(resume=BAD), THREAD)
    assert state.run.steps[state.verdict.cause.step].input == {"page": 1}
    assert len(state.run.steps[-1].after) == 3


def test_a_task_that_ended_before_the_pause_is_one_step():
    @task
    def quote(ticket):
        return BAD

    @entrypoint(checkpointer=InMemorySaver())
    def workflow(ticket):
        window = quote(ticket).result()
        return {"reply": window, "approved": interrupt(window)}

    app = watch(workflow, agents={"quote": CHECKED["quote"]})
    assert app.invoke("refund?", THREAD).verdict.status == "paused"
    state = app.invoke(YES, THREAD)
    assert state.verdict.cause.agent == "quote"
    assert [step.agent for step in state.run.steps] == ["workflow", "quote", "workflow"]


async def test_a_reader_may_resume_as_soon_as_it_sees_the_interrupt():
    app = watched(desk())
    stream = app.astream(TICKET, THREAD)
    async for chunk in stream:
        if "__interrupt__" in chunk:
            break
    state = await app.ainvoke(YES, THREAD)
    assert (stream.verdict.status, state.verdict.cause.agent) == ("paused", "quote")
    await stream.aclose()

    for chunk in app.stream(TICKET, THREAD):
        if "__interrupt__" in chunk:
            assert app.invoke(YES, THREAD).verdict.cause.agent == "quote"


def test_a_watched_subgraph_of_a_bare_graph_pauses_and_resumes():
    verdicts = []
    inner = watch(desk().compile(), Monitor(on_verdict=verdicts.append), agents=CHECKED)
    outer = chain(desk=inner).compile(checkpointer=InMemorySaver())
    assert "__interrupt__" in outer.invoke(TICKET, THREAD)
    outer.invoke(YES, THREAD)
    assert [(each.cause.agent, each.gaps) for each in verdicts] == [("quote", ())]


def test_a_reader_may_resume_at_once_after_a_routers_interrupt():
    builder = chain(quote=lambda state: {"window": BAD}).add_node(reply)
    builder.add_conditional_edges("quote", lambda state: interrupt("where to?"))
    app = watch(builder.compile(checkpointer=InMemorySaver()), agents=CHECKED)
    stream = app.stream(TICKET, THREAD)
    while "__interrupt__" not in next(stream):
        pass
    assert stream.verdict.status == "paused"
    verdict = app.invoke(Command(resume="reply"), THREAD).verdict
    stream.close()
    assert not verdict.gaps
    assert [step.ending for step in verdict.run.steps if step.kind == "router"] == [
        "paused",
        "returned",
    ]
