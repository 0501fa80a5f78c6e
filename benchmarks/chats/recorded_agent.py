"""A `create_agent` graph that plays a recorded chat. It needs no other tracer installed."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from chats.script import Chat, Message, Say, ToolResults
from culpable import Monitor
from culpable_adapters.langgraph import watch


class Recorded(GenericFakeChatModel):
    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": "recorded"}

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self.bind(tools=[{"name": each.name} for each in tools])


def agent_for(chat: Chat) -> Any:
    """An agent whose model and tools say what the chat's did."""
    results = ToolResults(chat)
    tools = [
        StructuredTool(name=name, description=name, func=results.function(name), args_schema={})
        for name in results.names
    ]
    replies = [{**each, "content": each["content"] or ""} for each in chat.replies]
    return create_agent(
        Recorded(messages=iter(convert_to_messages(replies))),
        tools,
        system_prompt=chat.policy,
        checkpointer=InMemorySaver(),
    )


def open_chat(
    chat: Chat,
    thread: str,
    *,
    asynchronous: bool = False,
    monitor: Monitor | None = None,
    handler: BaseCallbackHandler | None = None,
) -> Say:
    app = agent_for(chat)
    config: dict[str, Any] = {"configurable": {"thread_id": thread}}
    if monitor:
        app = watch(app, monitor)
    if handler:
        config["callbacks"] = [handler]

    def say(message: Message) -> str:
        return app.invoke({"messages": [message]}, config)["messages"][-1].content

    async def say_async(message: Message) -> str:
        state = await app.ainvoke({"messages": [message]}, config)
        return state["messages"][-1].content

    return say_async if asynchronous else say
