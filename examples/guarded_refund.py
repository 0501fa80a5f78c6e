"""A precondition stops the refund of the wrong item. The desk is told why, and puts it right.

    python examples/guarded_refund.py

The desk's model is scripted, so that it makes its mistake every time. No key is needed.
"""

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from culpable import agent
from culpable_adapters.langgraph import watch


class CarelessModel(BaseChatModel):
    """Refunds the order's first item, and the second only once it has been told off."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        if last.type == "human":
            reply = asking_for("get_order", order="O-17")
        elif last.name == "get_order":
            reply = asking_for("refund", item="I-1")
        elif last.status == "error":
            print(f"The model is told: {last.content}")
            reply = asking_for("refund", item="I-2")
        else:
            reply = AIMessage("Your refund is on its way.")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def asking_for(name: str, **arguments: str) -> AIMessage:
    call_id = "-".join([name, *arguments.values()])
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])


@tool
def get_order(order: str) -> dict:
    """Looks up the items of an order."""
    return {"I-1": "lamp", "I-2": "rug"}


@tool
def refund(item: str) -> str:
    """Refunds one item."""
    print(f"Refunded {item}.")
    return "Paid."


def is_the_item_named(step, run) -> bool:
    name = run.results("get_order")[-1][step.input["item"]]
    said = " ".join(each["content"] for each in run.messages if each["role"] == "user")
    assert name in said, f"{step.input['item']} is the {name}, which the customer did not name"
    return True


def main() -> None:
    desk = create_agent(CarelessModel(), [get_order, refund])
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk").compile()
    app = watch(graph, agents={"refund": agent(effects=True, requires=[is_the_item_named])})

    state = app.invoke({"messages": [("user", "Please refund the rug from order O-17.")]})
    print(state["messages"][-1].content)
    print(state.verdict)


if __name__ == "__main__":
    main()
