"""One small application for each feature of LangGraph.

In each, a step named `quote` states the refund window, and a later step repeats it.
"""

import operator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Annotated, Any, Literal, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import CachePolicy, Command, RetryPolicy, Send
from pydantic import BaseModel

GOOD, BAD = "30 days", "90 days"
TICKET = {"ticket": "refund?"}
FEATURES = {}


IS_OLDEST = version("langgraph") == "1.0.2"
handing_agent = create_react_agent if IS_OLDEST else create_agent
"""The first release of `create_agent` could not give the state to a handoff tool."""


class State(TypedDict, total=False):
    ticket: str
    window: str
    reply: str
    stats: int
    notes: Annotated[list, operator.add]


def chain(*, schema=State, **nodes):
    """The nodes, one after another."""
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


class Model(BaseChatModel):
    """Answers with `reply(messages)`: a text, or the names and arguments of tools to call."""

    reply: Any

    def _generate(self, messages, stop=None, run_manager=None, **options):
        answer, serial = self.reply(messages), len(messages)
        if isinstance(answer, str):
            message = AIMessage(answer, id=f"said-{serial}")
        else:
            calls = [{"name": n, "args": a, "id": f"{n}-{serial}"} for n, a in answer.items()]
            message = AIMessage("", id=f"asked-{serial}", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def bind_tools(self, tools, **options):
        return self

    @property
    def _llm_type(self):
        return "scripted"


def using(tool_name, **arguments):
    """A model that calls a tool, and then repeats its result."""

    def reply(messages):
        results = [m for m in messages if isinstance(m, ToolMessage) and m.name == tool_name]
        return results[-1].text if results else {tool_name: arguments}

    return Model(reply=reply)


def question(text="refund?"):
    return {"messages": [HumanMessage(text, id="question")]}


def feature(build):
    FEATURES[build.__name__] = build
    return build


def reply(state):
    return {"reply": f"You have {state['window']}."}


def quoting(window):
    def quote(state):
        get_stream_writer()(f"reading {state['ticket']}")
        return {"window": window}

    return quote


@feature
def routers(window, **options):
    def by_topic(state):
        return "money" if "refund" in state["ticket"] else "other"

    graph = StateGraph(State).add_node(quoting(window)).add_node(reply)
    graph.add_conditional_edges(START, by_topic, {"money": "quote", "other": END})
    graph.add_conditional_edges("quote", lambda state: "reply" if state["window"] else END)
    return graph.compile(**options), TICKET


@feature
def branches_and_join(window, **options):
    graph = StateGraph(State).add_node(quoting(window)).add_node(reply)
    graph.add_node("count", lambda state: {"stats": 1}).add_node("log", lambda s: {"notes": ["x"]})
    graph.add_edge(START, "quote").add_edge(START, "count").add_edge("count", "log")
    return graph.add_edge(["quote", "log"], "reply").compile(**options), TICKET


@feature
def send_and_reducer(window, **options):
    def quote(item):
        return {"notes": [window if item["page"] == 1 else "nothing"]}

    def fan_out(state):
        return [Send("quote", {"page": page}) for page in range(3)]

    graph = StateGraph(State).add_node(quote).add_conditional_edges(START, fan_out, ["quote"])
    graph.add_node("reply", lambda state: {"reply": " ".join(state["notes"])}, defer=True)
    return graph.add_edge("quote", "reply").compile(**options), TICKET


@feature
def command(window, **options):
    def quote(state) -> Command[Literal["reply"]]:
        return Command(update={"window": window}, goto="reply")

    graph = StateGraph(State).add_node(quote).add_node(reply).add_edge(START, "quote")
    return graph.compile(**options), TICKET


@feature
def command_to_the_parent(window, **options):
    inner = chain(
        quote=lambda s: Command(graph=Command.PARENT, update={"window": window}, goto="reply")
    )
    graph = chain(desk=inner.compile()).add_node(reply)
    return graph.compile(**options), TICKET


@feature
def subgraph_as_a_node(window, **options):
    innermost = chain(quote=quoting(window)).compile()
    inner = chain(library=innermost, count=lambda state: {"stats": 1}).compile()
    return chain(desk=inner, reply=reply).compile(**options), TICKET


@feature
def subgraph_in_a_node(window, **options):
    inner = chain(quote=quoting(window)).compile()

    def desk(state):
        return {"window": "about " + inner.invoke({"ticket": state["ticket"]})["window"]}

    return chain(desk=desk, reply=reply).compile(**options), TICKET


@feature
def subgraph_with_its_own_thread(window, **options):
    inner = chain(quote=lambda state: {"window": window}).compile()

    def desk(state):
        config = {"configurable": {"thread_id": "apart"}}
        return {"window": inner.invoke({"ticket": state["ticket"]}, config)["window"]}

    return chain(desk=desk, reply=reply).compile(**options), TICKET


@dataclass
class Record:
    ticket: str
    window: str = ""
    reply: str = ""
    stats: int = 0
    notes: Annotated[list, operator.add] = field(default_factory=list)


class Form(BaseModel):
    ticket: str
    window: str = ""
    reply: str = ""
    stats: int = 0


def with_state(schema, window, options):
    def quote(state):
        assert type(state) is schema
        state.window = window
        return state

    graph = chain(schema=schema, quote=quote, reply=lambda state: {"reply": state.window})
    return graph.compile(**options), TICKET


@feature
def dataclass_state(window, **options):
    return with_state(Record, window, options)


@feature
def pydantic_state(window, **options):
    return with_state(Form, window, options)


@feature
def input_and_output_schemas(window, **options):
    class Asked(TypedDict):
        ticket: str

    class Answered(TypedDict):
        reply: str

    graph = StateGraph(State, input_schema=Asked, output_schema=Answered)
    graph.add_sequence([quoting(window), reply]).add_edge(START, "quote")
    return graph.compile(**options), TICKET


@feature
def state_of_one_value(window, **options):
    schema = Annotated[list, operator.add]
    graph = chain(schema=schema, quote=lambda _: [window], reply=lambda said: [f"So, {said[-1]}."])
    return graph.compile(**options), ["refund?"]


@feature
def retry(window, **options):
    failures = [ConnectionError("try again")]

    def quote(state):
        if failures:
            raise failures.pop()
        return {"window": window}

    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = StateGraph(State).add_node(quote, retry_policy=policy).add_node(reply)
    return graph.add_edge(START, "quote").add_edge("quote", "reply").compile(**options), TICKET


@feature
def cache(window, **options):
    calls = []

    def quote(state):
        assert not calls
        calls.append(1)
        return {"window": window}

    graph = StateGraph(State).add_node(quote, cache_policy=CachePolicy()).add_node(reply)
    graph.add_edge(START, "quote").add_edge("quote", "reply")
    warm = InMemoryCache()
    graph.compile(cache=warm).invoke(TICKET)
    return graph.compile(cache=warm, **options), TICKET


@feature
def runnables_as_nodes(window, **options):
    model = Model(reply=lambda messages: window)
    quote = RunnableLambda(lambda s: s["ticket"]) | model | (lambda said: {"window": said.text})
    return chain(quote=quote, reply=RunnableLambda(reply)).compile(**options), TICKET


@feature
def entrypoint_and_tasks(window, **options):
    @task
    def quote(ticket):
        return f"The window is {window}"

    @task
    def reply(found, polite=True):
        return f"{found}, thank you."

    @entrypoint(**options)
    def desk(state):
        return {"reply": reply(quote(state["ticket"]).result()).result()}

    return desk, TICKET


def quoting_tool(window):
    @tool
    def quote(topic: str) -> str:
        """Look up the policy."""
        return window

    return quote


@feature
def agent_with_tools(window, **options):
    return create_agent(
        using("quote", topic="refund"), [quoting_tool(window)], **options
    ), question()


@feature
def agent_as_a_tool(window, **options):
    clerk = create_agent(using("quote", topic="refund"), [quoting_tool(window)], name="clerk")

    @tool
    def ask_clerk(text: str) -> str:
        """Ask the clerk."""
        return clerk.invoke(question(text))["messages"][-1].text

    return create_agent(using("ask_clerk", text="window?"), [ask_clerk], **options), question()


@feature
def supervisor(window, **options):
    from langgraph_supervisor import create_supervisor

    def lead(messages):
        found = [each.text for each in messages if "days" in each.text]
        return f"You have {found[0]}." if found else {"transfer_to_clerk": {}}

    clerk = create_agent(using("quote", topic="refund"), [quoting_tool(window)], name="clerk")
    return create_supervisor([clerk], model=Model(reply=lead)).compile(**options), question()


@feature
def swarm(window, **options):
    from langgraph_swarm import create_handoff_tool, create_swarm

    handoff = create_handoff_tool(agent_name="clerk")
    greeter = handing_agent(using("transfer_to_clerk"), [handoff], name="greeter")
    clerk = create_agent(using("quote", topic="refund"), [quoting_tool(window)], name="clerk")
    graph = create_swarm([greeter, clerk], default_active_agent="greeter")
    return graph.compile(**options), question()
