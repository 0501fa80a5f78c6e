"""Chats through LangChain's `create_agent`, with a checkpointer."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool
from langchain_core.tracers import LangChainTracer
from langfuse.langchain import CallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from chats.contenders import Contender, Fuse, Interface, Ours, Say, Setting, Smith
from chats.script import Chat, Message, ToolResults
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


def _bare(setting: Setting, **options: Any) -> Contender:
    return Contender(partial(open_chat, asynchronous=setting.asynchronous, **options))


def _ours(setting: Setting, store: Path | None) -> Contender:
    our = Ours(store)
    return our.watching(_bare(setting, monitor=our.monitor))


def _idle_handler(setting: Setting) -> Contender:
    return _bare(setting, handler=BaseCallbackHandler())


def _langfuse(setting: Setting) -> Contender:
    fuse = Fuse(setting)
    traced = _bare(setting, handler=CallbackHandler())
    return replace(traced, flush=fuse.flush, provider=fuse.provider)


def _langsmith(setting: Setting) -> Contender:
    smith = Smith(setting)
    return replace(_bare(setting, handler=LangChainTracer(client=smith.client)), flush=smith.flush)


GRAPH = Interface(
    _bare,
    _ours,
    peers={"Langfuse's handler": _langfuse},
    others={"a handler that does nothing": _idle_handler, "LangChain's tracer": _langsmith},
)
