"""A graph that has not changed is never called broken, and one that acts differently is."""

import operator
import sqlite3
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel
from tests.adapters.langchain.scripted import says
from tests.adapters.langgraph.features import IS_OLDEST
from tests.monitor.verify.test_verify import counts, reason

from culpable import Monitor, Repair, agent, read
from culpable._model import evolve
from culpable_adapters.langgraph import watch

ASK = {"messages": [{"role": "user", "content": "Refund the rug."}]}
GOOD = {"still_good": 1}


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


def one_node(node, monitor=None, state=MessagesState, store=None, **options):
    graph = StateGraph(state, **options).add_node("answer", node).add_edge(START, "answer")
    return watch(graph.compile(store=store), monitor)


def saying(text):
    return {"messages": [AIMessage(text)]}


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        [{"type": "human", "content": "Hi"}],
        [("user", "Hi")],
        ("user", "Hi"),
        "Hi",
    ],
)
def test_each_message_comes_back_as_its_speakers(messages):
    seen = []

    def answer(state):
        seen.append([(each.type, each.content) for each in state["messages"]])
        return saying("Hello.")

    app = one_node(answer)
    assert counts(Monitor().verify(app.invoke({"messages": messages}), app)) == GOOD
    assert seen[0] == seen[1]


def test_a_plain_message_that_no_reducer_converts_stays_plain():
    class Chat(TypedDict):
        messages: Annotated[list[AnyMessage], operator.add]

    app = one_node(lambda state: saying(state["messages"][0]["role"]), state=Chat)
    assert counts(Monitor().verify(app.invoke(ASK), app)) == GOOD


def refunds(paid, *amounts, answer="Refunded.", agents=None, **options):
    @tool
    def refund(amount: float) -> str:
        """Pays a refund."""
        paid.append(amount)
        return "paid"

    vars(refund).update(options)
    model = says(*([("refund", {"amount": each})] for each in amounts), answer)
    return watch(create_agent(model, [refund]), output="messages", agents=agents)


@pytest.mark.parametrize(("answer", "finding"), [("Refunded.", "still_good"), ("No.", "unchecked")])
def test_a_streamed_answer_is_compared_by_its_words(answer, finding):
    stream = refunds([], 40).stream(ASK, stream_mode="messages")
    list(stream)
    assert counts(Monitor().verify(stream.verdict, refunds([], 40, answer=answer))) == {finding: 1}


def test_a_tool_that_is_asked_for_another_amount_is_a_finding():
    paid = []
    run = refunds(paid, 40).invoke(ASK)
    found = Monitor().verify(run, refunds(paid, 999), allow_unchecked=1)
    assert counts(found) == {"changed": 1} and "amount=999 (was 40)" in str(found)
    capped = {"refund": agent(accepts={"properties": {"amount": {"maximum": 100}}})}
    assert Monitor().verify(run, refunds(paid, 999, agents=capped)).newly_broken == 1
    loose = refunds(paid, 999, agents={"refund": agent(accepts={"type": "object"})})
    assert Monitor().verify(run, loose, agents=capped).newly_broken == 1
    assert paid == [40]


@pytest.mark.parametrize("options", [{}, {"handle_validation_error": True}])
@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_call_that_the_schema_refused_is_refused_again(options, way):
    paid = []
    run = refunds(paid, "lots", 40, **options).invoke(ASK)
    today = getattr(refunds(paid, "lots", 40, **options), way)
    assert counts(Monitor().verify(run, today)) == GOOD
    assert paid == [40]


def test_a_model_that_now_writes_a_valid_call_has_fixed_the_run():
    paid = []
    run = refunds(paid, "lots").invoke(ASK)
    assert counts(Monitor().verify(run, refunds(paid, "lots"))) == {"still_failing": 1}
    answered = [Repair.output("refund", "paid")]
    assert counts(Monitor().verify(run, refunds(paid, 40), repairs=answered)) == {"fixed": 1}
    assert paid == []


@dataclass
class Customer:
    name: str
    api_key: Any = None
    db: Any = None


class Shopper(BaseModel):
    name: str


@pytest.mark.parametrize("effects", [None, False])
@pytest.mark.parametrize(
    ("schema", "context"),
    [(Customer, Customer("Ada")), (Customer, {"name": "Ada"}), (Shopper, Shopper(name="Ada"))],
)
def test_a_tool_gets_the_recorded_context(tmp_path, schema, context, effects):
    def desk(monitor):
        @tool
        def who(runtime: ToolRuntime[schema]) -> str:
            """Names the customer."""
            return runtime.context.name

        graph = create_agent(says([("who", {})], "Hello."), [who], context_schema=schema)
        return watch(graph, monitor, agents={"who": agent(effects=effects)})

    desk(Monitor(record=tmp_path)).invoke(ASK, context=context)
    assert counts(Monitor().verify(tmp_path, desk(None))) == GOOD


@pytest.mark.skipif(IS_OLDEST, reason="this LangGraph drops its own config where a call has one")
def test_a_node_gets_the_recorded_config_and_todays_defaults():
    def answer(state, config):
        return saying("{greeting} {user} of {shop}".format(**config["configurable"]))

    app = one_node(answer)
    served = app.with_config(configurable={"greeting": "Hi", "user": "nobody", "shop": "Oslo"})
    run = served.invoke(ASK, {"configurable": {"user": "Ada"}})
    assert counts(Monitor().verify(run, app)) == GOOD
    monitor = Monitor(outcome=lambda run: run.output["messages"][-1]["content"] == "Yo Ada of Oslo")
    today = app.with_config(configurable={"greeting": "Yo", "user": "nobody"})
    assert monitor.verify(run, today).fixed == 1


@pytest.mark.parametrize(
    ("use", "finding"),
    [
        (lambda context: context.name, "still_good"),
        (lambda context: f"{len(context.api_key)} letters", "unchecked"),
        (lambda context: str(context.db.execute("select 1").fetchone()), "unchecked"),
        (lambda context: "".join(["key ", context.api_key])[:3], "unchecked"),
    ],
)
def test_a_secret_or_a_client_is_not_stored_and_matters_only_if_it_is_used(tmp_path, use, finding):
    def answer(state, runtime):
        return saying(use(runtime.context))

    app = one_node(answer, Monitor(record=tmp_path), context_schema=Customer)
    with sqlite3.connect(":memory:") as db:
        app.invoke(ASK, context=Customer("Ada", "hunter2hunter2", db))
    db.close()
    assert not any("hunter2" in each.read_text() for each in tmp_path.rglob("*.jsonl"))
    assert counts(Monitor().verify(read(tmp_path), app)) == {finding: 1}


@pytest.mark.parametrize(
    "node",
    [
        lambda state, runtime: saying(runtime.context.name),
        lambda state, config: saying(config["configurable"]["user"]),
    ],
)
def test_a_run_whose_context_is_out_of_reach_is_unchecked(node):
    app = one_node(node, context_schema=Customer)
    run = app.invoke(ASK, {"configurable": {"user": "Ada"}}, context=Customer("Ada")).run
    assert counts(Monitor().verify(evolve(run, context=None), app)) == {"unchecked": 1}
    assert counts(Monitor().verify(run, lambda state: app.invoke(state))) == {"unchecked": 1}


def test_a_crash_is_still_a_break_where_the_context_is_on_record():
    run = one_node(lambda state: saying("Hi"), context_schema=Customer).invoke(ASK)
    today = one_node(lambda state, runtime: runtime.context.name, context_schema=Customer)
    assert Monitor().verify(run, today).newly_broken == 1


def test_a_node_that_reads_the_store_is_neither_broken_nor_blamed():
    store = InMemoryStore()
    store.put(("users",), "ada", {"name": "Ada"})

    def answer(state, runtime):
        found = runtime.store.get(("users",), "ada")
        return saying(found.value["name"] if found else "Stranger")

    def greets(name):
        return Monitor(outcome=lambda run: run.output["messages"][-1]["content"] == name)

    app = one_node(answer, store=store)
    run = app.invoke(ASK).run
    found = greets("Ada").verify(run, app)
    assert counts(found) == {"unchecked": 1} and "store" in reason(found)
    verdict = greets("Bob").diagnose(run, replay=app, repairs=[Repair.remove("answer")])
    assert verdict.cause is None


THREAD = {"configurable": {"thread_id": "t"}}


def approving(paid, amount, asks=True):
    @tool
    def refund(amount: float) -> str:
        """Pays a refund."""
        paid.append(amount)
        return "paid"

    model = says([("refund", {"amount": amount})], "Refunded.")
    middleware = [HumanInTheLoopMiddleware({"refund": asks})]
    return watch(create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver()))


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize(
    ("amount", "asks", "finding"),
    [(40, True, "still_good"), (999, True, "changed"), (40, False, "unchecked")],
)
def test_a_persons_approval_is_given_again(amount, asks, finding, way):
    paid = []
    app = approving(paid, 40)
    app.invoke(ASK, THREAD)
    run = app.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    found = Monitor().verify(run, getattr(approving(paid, amount, asks), way))
    assert (counts(found), paid) == ({finding: 1}, [40])


class Order(TypedDict, total=False):
    text: str
    name: str
    reply: str


def two_nodes(first, **options):
    graph = StateGraph(Order).add_node("first", first).add_edge(START, "first")
    graph.add_node("greet", lambda state: {"reply": f"Hi {state['name']}"})
    return watch(graph.add_edge("first", "greet").compile(InMemorySaver(), **options))


def test_a_run_whose_state_a_person_changed_is_unchecked():
    app = two_nodes(lambda state: {"text": "read"}, interrupt_before=["greet"])
    app.invoke({"text": "Hi"}, THREAD)
    app.update_state(THREAD, {"name": "Ada"})
    assert "a person changed" in reason(Monitor().verify(app.invoke(None, THREAD), app))


def test_a_turn_begins_with_the_keys_that_its_first_node_did_not_see():
    class Text(TypedDict):
        text: str

    def first(state: Text):
        return {"text": state["text"].strip()}

    app = two_nodes(first)
    app.invoke({"text": "I am Ada.", "name": "Ada"}, THREAD)
    assert counts(Monitor().verify(app.invoke({"text": "Who am I?"}, THREAD), app)) == GOOD


def test_a_later_turn_of_a_graph_that_a_function_calls_is_not_broken():
    app = two_nodes(lambda state: {"text": state["text"].strip()})

    def serve(state):
        return app.invoke(state, THREAD)["reply"]

    turns = [Monitor().run(serve, each) for each in ({"text": "a", "name": "Ada"}, {"text": "b"})]
    found = Monitor().verify(turns, serve)
    assert counts(found) == {"still_good": 1, "unchecked": 1} and "earlier turns" in reason(found)


def test_a_resume_does_not_take_over_another_graphs_paused_run():
    monitor = Monitor()

    def paused_at(name):
        graph = StateGraph(Order).add_node(f"before_{name}", lambda state: {"text": name})
        graph.add_node(name, lambda state: {"reply": name}).add_edge(f"before_{name}", name)
        graph.add_edge(START, f"before_{name}")
        app = watch(graph.compile(InMemorySaver(), interrupt_before=[name]), monitor)
        app.invoke({"text": ""}, THREAD)
        return app

    billing, _ = paused_at("billing"), paused_at("shipping")
    verdict = billing.invoke(None, THREAD).verdict
    assert [step.agent for step in verdict.run.steps] == ["billing"]
    assert "out of reach" in str(verdict)


@pytest.mark.parametrize(
    ("artifact", "title", "finding"),
    [
        ({"title": "Rugs"}, operator.itemgetter("title"), "still_good"),
        (Shopper(name="Rugs"), operator.attrgetter("name"), "unchecked"),
    ],
)
def test_a_tools_artifact_comes_back_with_its_answer(artifact, title, finding):
    @tool(response_format="content_and_artifact")
    def search(word: str):
        """Searches."""
        return "One page.", artifact

    call = {"name": "search", "args": {"word": "rug"}, "id": "c1"}
    graph = StateGraph(MessagesState).add_sequence(
        [
            ("ask", lambda state: {"messages": [AIMessage("", tool_calls=[call])]}),
            ("tools", ToolNode([search])),
            ("cite", lambda state: saying(title(state["messages"][-1].artifact))),
        ]
    )
    app = watch(graph.add_edge(START, "ask").compile())
    assert counts(Monitor().verify(app.invoke(ASK), app)) == {finding: 1}


def test_a_message_that_a_person_added_in_a_pause_makes_the_run_unchecked():
    graph = StateGraph(MessagesState).add_sequence(
        [
            ("draft", lambda state: saying("A draft.")),
            ("send", lambda state: saying(state["messages"][-1].content)),
        ]
    )
    app = watch(graph.add_edge(START, "draft").compile(InMemorySaver(), interrupt_before=["send"]))
    app.invoke(ASK, THREAD)
    app.update_state(THREAD, saying("A better draft."))
    assert "a person changed" in reason(Monitor().verify(app.invoke(None, THREAD), app))
