"""A supervisor and two workers, watched with no rubric and no check on any of them.

    python examples/langgraph_supervisor.py             the order service is down
    python examples/langgraph_supervisor.py --healthy   it is up

LangGraph hands a tool's error to the model as text, the worker carries on without the order, and
the run ends as if all were well. The verdict names the tool, inside the worker's subgraph.

The models follow a script, so that this needs no key. Any chat model can take their place.
"""

import argparse
from collections.abc import Callable
from typing import Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from culpable import Monitor, Run
from culpable_adapters.langgraph import watch

QUESTION = "Where is my order A-1042?"


class Scripted(BaseChatModel):
    script: Callable[[list], AIMessage]

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.script(messages))])

    @property
    def _llm_type(self):
        return "scripted"


def researching(messages: list) -> AIMessage:
    if messages[-1].type != "tool":
        call = {"name": "find_order", "args": {"order_id": "A-1042"}, "id": "call-1"}
        return AIMessage("", tool_calls=[call])
    found = messages[-1].text if messages[-1].status == "success" else "it is on its way"
    return AIMessage(found, name="researcher")


def writing(messages: list) -> AIMessage:
    return AIMessage(f"Thanks for asking: {messages[-1].text}.", name="writer")


def worker(script, tools=()):
    model = Scripted(script=script)

    def think(state: MessagesState):
        return {"messages": [model.invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think")
    if tools:
        graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
        graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile()


def supervisor(state: MessagesState) -> Command[Literal["researcher", "writer", "__end__"]]:
    spoken = {message.name for message in state["messages"]}
    return Command(
        goto=next((name for name in ("researcher", "writer") if name not in spoken), END)
    )


def build_graph(healthy: bool):
    @tool
    def find_order(order_id: str) -> str:
        """Look up where an order is."""
        if not healthy:
            raise TimeoutError("the order service did not answer")
        return f"order {order_id} is held at customs"

    graph = StateGraph(MessagesState).add_node(supervisor).add_edge(START, "supervisor")
    graph.add_node("researcher", worker(researching, [find_order]))
    graph.add_node("writer", worker(writing))
    graph.add_edge("researcher", "supervisor").add_edge("writer", "supervisor")
    return graph.compile(name="support")


def says_where_the_order_is(run: Run) -> bool:
    assert "customs" in run.output["messages"][-1]["content"], "the order is held at customs"
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--healthy", action="store_true", help="let the order service answer")
    args = parser.parse_args()

    app = watch(
        build_graph(args.healthy), Monitor(outcome=says_where_the_order_is), output="messages"
    )
    state = app.invoke({"messages": [("user", QUESTION)]})

    print(f"Question: {QUESTION}\nReply:    {state['messages'][-1].text}\n")
    depths = {None: 0}
    for step in state.run.steps:
        depths[step.index] = depths[step.parent] + 1
        print(f"{step.index:>2}{'  ' * depths[step.index]}{step.agent} ({step.kind})")
    print(f"\n{state.verdict}")


if __name__ == "__main__":
    main()
