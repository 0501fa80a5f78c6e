import itertools
import operator
from collections import Counter
from typing import Annotated, TypedDict

import langgraph.types
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel
from tests.replay.refunds import gaps_of

from culpable import Monitor, Repair, agent, read, verdict_of
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

MEND = Repair.output("retrieve", {"days": 30})
THREAD = {"configurable": {"thread_id": "7"}}


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


class MonitorConfig(TypedDict, total=False):
    ticket: str
    days: int
    reply: str
    approved: bool
    notes: Annotated[list[str], operator.add]


def retrieve(state):
    return {"days": 90}


def draft(state):
    return {"reply": f"You have {state['days']} days."}


def says_30(run):
    return "30 days" in run.output["reply"]


def chain(*nodes, schema=MonitorConfig, **options):
    graph = StateGraph(schema)
    for node in nodes:
        graph.add_node(node, **options)
    for pair in itertools.pairwise([START, *(node.__name__ for node in nodes)]):
        graph.add_edge(*pair)
    return graph


def replayed(graph, *repairs, outcome=says_30, input=None, config=None, **options):
    monitor = Monitor(outcome=outcome)
    app = watch(graph, monitor, **options)
    run = app.invoke(input or {"ticket": "hello"}, config).run
    return monitor.diagnose(run, replay=app, repairs=repairs or [MEND])


def is_confirmed(verdict, name):
    assert verdict.cause, str(verdict)
    return (verdict.cause.agent, verdict.cause.basis) == (name, "replayed")


@pytest.mark.parametrize("output", ["reply", None])
def test_the_retriever_is_confirmed_and_the_writer_of_the_reply_is_not(output):
    calls = Counter()

    def classify(state):
        calls["classify"] += 1

    def comply(state):
        return {"approved": bool(state["reply"])}

    graph = chain(classify, retrieve, draft, comply).compile()
    right_reply = Repair.output("draft", {"reply": "You have 30 days."})
    verdict = replayed(graph, right_reply, MEND, output=output)
    assert is_confirmed(verdict, "retrieve")
    assert (verdict.secondary, calls["classify"]) == ((), 1)
    assert "would mend any run" in gaps_of(verdict)


def test_evidence_blames_the_node_that_wrote_the_key():
    def note(state):
        return {"notes": ["seen"]}

    graph = chain(retrieve, note, draft).compile()
    assert is_confirmed(replayed(graph, Repair.evidence("draft", {"days": 30})), "retrieve")


def test_a_removed_node_writes_nothing():
    def policy(state):
        return {"days": 30}

    graph = chain(policy, retrieve, draft).compile()
    assert is_confirmed(replayed(graph, Repair.remove("retrieve")), "retrieve")


@pytest.mark.parametrize(
    ("how", "blamed"),
    [("router", "pick"), ("router", "triage"), ("command", "triage"), ("edge", "triage")],
)
def test_a_route_goes_there_and_nowhere_else(how, blamed):
    def pick(state):
        return False

    update = {"days": 30}
    graph = StateGraph(MonitorConfig)
    graph.add_node(
        "triage", lambda _: Command(update=update, goto="general") if how == "command" else update
    )
    graph.add_node("general", lambda _: {"reply": "Please wait."})
    graph.add_node("refunds", draft)
    graph.add_edge(START, "triage")
    if how == "router":
        graph.add_conditional_edges("triage", pick, {False: "general", True: "refunds"})
    elif how == "edge":
        graph.add_edge("triage", "general")
    assert is_confirmed(replayed(graph.compile(), Repair.route(blamed, "refunds")), blamed)
    with pytest.raises(ValueError, match="Did you mean 'refunds'"):
        replayed(graph.compile(), Repair.route(blamed, "refund"))


@pytest.mark.parametrize("by_command", [False, True])
def test_one_item_of_a_send_is_repaired_by_its_index(by_command):
    def spread(state):
        sends = [Send("look", {"ticket": each}) for each in "abc"]
        return Command(goto=sends) if by_command else sends

    graph = StateGraph(MonitorConfig)
    graph.add_node("look", lambda item: {"notes": [item["ticket"].replace("b", "?")]})
    graph.add_node("join", lambda state: {"reply": "".join(state["notes"])})
    graph.add_edge("look", "join")
    if by_command:
        graph.add_node(spread).add_edge(START, "spread")
    else:
        graph.add_conditional_edges(START, spread)
    monitor = Monitor(outcome=lambda run: run.output["reply"] == "abc")
    app = watch(graph.compile(), monitor, output="reply")
    run = app.invoke({"ticket": "hello"}).run
    (step,) = (each for each in run.steps if each.input == {"ticket": "b"})
    repair = Repair.output(step.index, {"notes": ["b"]})
    assert monitor.diagnose(run, replay=app, repairs=[repair]).cause.step == step.index


def test_a_node_in_a_subgraph_is_repaired():
    graph = (
        StateGraph(MonitorConfig).add_node("research", chain(retrieve).compile()).add_node(draft)
    )
    graph.add_edge(START, "research").add_edge("research", "draft")
    assert is_confirmed(replayed(graph.compile(), output="reply"), "retrieve")


@pytest.mark.skipif(not hasattr(langgraph.types, "Overwrite"), reason="a later feature")
def test_an_overwrite_is_not_repeated_as_an_append():
    def reset(state):
        return {"notes": langgraph.types.Overwrite(["days"])}

    def draft(state):
        return {"reply": f"{state['days']} {' '.join(state['notes'])}"}

    graph = chain(reset, retrieve, draft).compile()
    assert is_confirmed(replayed(graph, input={"notes": ["old"]}), "retrieve")


def test_repeated_nodes_may_refer_to_messages_that_now_have_other_ids():
    class Chat(MessagesState):
        days: int
        reply: str

    calls = []

    def greet(state):
        return {"messages": [*state["messages"], AIMessage("Hello")]}

    def trim(state):
        calls.append(1)
        return {"messages": [RemoveMessage(state["messages"][-1].id)]}

    def draft(state):
        (only,) = state["messages"]
        return {"reply": f"{only.content}: {state['days']} days"}

    graph = chain(greet, trim, retrieve, draft, schema=Chat).compile()
    assert is_confirmed(replayed(graph, input={"messages": [("user", "hi")]}), "retrieve")
    assert len(calls) == 1


class Page(BaseModel):
    days: int


class Typed(BaseModel):
    ticket: str
    unit: Page | None = None
    pages: list[Page] = []
    reply: str = ""


async def test_an_async_graph_is_replayed_from_the_store_with_its_state_rebuilt(tmp_path):
    async def load(state):
        return {"unit": Page(days=1)}

    async def retrieve(state):
        return {"pages": [Page(days=90)]}

    async def draft(state):
        return {"reply": f"{state.pages[0].days * state.unit.days} days"}

    app = watch(chain(load, retrieve, draft, schema=Typed).compile(), Monitor(record=tmp_path))
    await app.ainvoke({"ticket": "hello"})
    (run,) = read(tmp_path)
    monitor = Monitor(outcome=says_30)
    options = {"replay": app, "repairs": [Repair.output("retrieve", {"pages": [{"days": 30}]})]}
    assert is_confirmed(await monitor.adiagnose(run, **options), "retrieve")
    assert is_confirmed(monitor.diagnose(run, **options), "retrieve")
    assert is_confirmed(monitor.diagnose(run, **options | {"replay": app.ainvoke}), "retrieve")


def test_a_later_turn_is_replayed_with_what_earlier_turns_left_in_the_state():
    def draft(state):
        return {"reply": f"{state['days']} days after {state['notes']}"}

    monitor = Monitor(outcome=lambda run: run.output["reply"] == "30 days after ['a', 'b']")
    app = watch(chain(retrieve, draft).compile(checkpointer=InMemorySaver()), monitor)
    app.invoke({"notes": ["a"]}, THREAD)
    run = app.invoke({"notes": ["b"]}, THREAD).run
    assert is_confirmed(monitor.diagnose(run, replay=app, repairs=[MEND]), "retrieve")


@pytest.mark.parametrize("through_a_function", [False, True])
@pytest.mark.parametrize("inner_config", [None, {"configurable": {"thread_id": "inner"}}])
def test_nothing_that_production_uses_is_touched(
    tmp_path, caplog, through_a_function, inner_config
):
    touched, verdicts = [], []

    def spy(kind):
        class Spied(kind):
            def __getattribute__(self, name):
                if name in ("put", "put_writes", "get_tuple", "batch", "get", "set"):
                    touched.append((kind, name))
                return super().__getattribute__(name)

        return Spied()

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, *args, **kwargs):
            touched.append((Listener, "start"))

    def remember(state, *, store):
        store.put(("desk",), "days", {"days": state["days"]})

    def shared():
        return {
            "checkpointer": spy(InMemorySaver),
            "store": spy(InMemoryStore),
            "cache": spy(InMemoryCache),
        }

    inner = chain(remember, draft, cache_policy=CachePolicy()).compile(**shared())

    def write(state):
        return {"reply": inner.invoke({"days": state["days"]}, inner_config)["reply"]}

    graph = chain(retrieve, write, cache_policy=CachePolicy()).compile(**shared())
    monitor = Monitor(outcome=says_30, record=tmp_path, on_verdict=verdicts.append)
    app = watch(graph.with_config(callbacks=[Listener()]), monitor)
    run = app.invoke({"ticket": "hello"}, THREAD).run
    assert {kind for kind, _ in touched} == {InMemorySaver, InMemoryStore, InMemoryCache, Listener}

    touched.clear()
    caplog.clear()
    replay = (lambda state: app.invoke(state, THREAD)) if through_a_function else app
    assert is_confirmed(monitor.diagnose(run, replay=replay, repairs=[MEND]), "retrieve")
    assert (touched, len(verdicts), len(list(read(tmp_path))), caplog.records) == ([], 1, 1, [])


def test_a_node_with_effects_never_runs_again():
    sent = []

    def send(state):
        sent.append(state["reply"])

    graph = chain(retrieve, draft, send).compile()
    verdict = replayed(graph, output="reply", agents={"send": agent(effects=True)})
    assert is_confirmed(verdict, "retrieve")
    assert sent == ["You have 90 days."]


def test_a_graph_on_a_thread_of_its_own_cannot_let_a_tool_run():
    paid = []

    @tool
    def pay(days: int) -> str:
        """Pays."""
        paid.append(days)
        return "paid"

    def settle(state):
        return {"notes": [pay.invoke({"days": state["days"]})]}

    inner = chain(settle).compile(checkpointer=InMemorySaver())

    def delegate(state):
        inner.invoke({"days": state["days"]}, {"configurable": {"thread_id": "inner"}})

    verdict = replayed(chain(retrieve, delegate, draft).compile())
    assert paid == [90]
    assert "at pay, a tool" in gaps_of(verdict)


def test_a_repair_of_a_node_that_did_not_run_is_a_gap():
    graph = chain(retrieve, draft).add_node("pay", print).compile()
    verdict = replayed(graph, Repair.remove("pay"), MEND)
    assert is_confirmed(verdict, "retrieve")
    assert "pay did not run" in gaps_of(verdict)


def test_a_route_to_a_node_with_effects_that_never_ran_is_a_gap():
    paid = []
    graph = chain(retrieve, draft).add_node("pay", paid.append).compile()
    verdict = replayed(graph, Repair.route("retrieve", "pay"), agents={"pay": agent(effects=True)})
    assert (paid, verdict.cause) == ([], None)
    assert "at pay, which has effects" in gaps_of(verdict)


def test_a_node_that_waits_for_approval_does_not_run_without_it():
    paid = []
    graph = chain(retrieve, draft).add_node("pay", paid.append)
    verdict = replayed(graph.compile(interrupt_before=["pay"]), Repair.route("draft", "pay"))
    assert paid == []
    assert "interrupted" in gaps_of(verdict)


@pytest.mark.parametrize("asks_first", [True, False])
def test_an_answered_interrupt_is_repeated_and_a_new_one_is_a_gap(asks_first):
    def ask(state):
        return {"approved": interrupt("Go on?")}

    nodes = (ask, retrieve, draft) if asks_first else (retrieve, ask, draft)
    monitor = Monitor(outcome=says_30)
    app = watch(chain(*nodes).compile(checkpointer=InMemorySaver()), monitor)
    app.invoke({"ticket": "hello"}, THREAD)
    run = app.invoke(Command(resume=True), THREAD).run
    verdict = monitor.diagnose(run, replay=app, repairs=[MEND])
    assert is_confirmed(verdict, "retrieve") if asks_first else "interrupted" in gaps_of(verdict)


def test_a_loop_that_hit_the_recursion_limit_is_mended():
    graph = chain(retrieve, draft)
    graph.add_conditional_edges("draft", lambda state: END if state["days"] == 30 else "draft")
    monitor = Monitor(outcome=says_30)
    app = watch(graph.compile(), monitor)
    with pytest.raises(RecursionError) as raised:
        app.invoke({"ticket": "hello"}, {"recursion_limit": 8})
    verdict = monitor.diagnose(verdict_of(raised.value).run, replay=app, repairs=[MEND])
    assert is_confirmed(verdict, "retrieve")


def test_a_task_of_the_functional_api_is_repaired():
    @task
    def look_up(ticket: str) -> Page:
        return Page(days=90)

    @task
    def write(page: Page) -> str:
        return f"{page.days} days"

    @entrypoint()
    def support(request: Typed):
        return {"reply": write(look_up(request.ticket).result()).result()}

    verdict = replayed(support, Repair.output("look_up", {"days": 30}), input=Typed(ticket="hi"))
    assert is_confirmed(verdict, "look_up")


def test_the_judge_chooses_among_a_routers_routes():
    def generate(prompt, schema):
        return {"route": schema["properties"]["route"]["enum"][-1]}

    graph = chain(retrieve).add_node(draft).add_node("policy", lambda _: {"reply": "30 days"})
    graph.add_conditional_edges("retrieve", lambda state: "draft", ["draft", "policy"])
    app = watch(graph.compile(), output="reply")
    monitor = Monitor(outcome=says_30, judge=ScriptedJudge(generate=generate))
    verdict = monitor.diagnose(app.invoke({"ticket": "hello"}).run, replay=app)
    assert is_confirmed(verdict, "route_from_retrieve")
