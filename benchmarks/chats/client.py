"""Chats through a loop of plain functions over the `openai` client's Chat Completions.

Each tracer records the same things: the turn, each model call and each tool call.
"""

import importlib
import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import langfuse
import langsmith
from langsmith.wrappers import wrap_openai
from openinference.instrumentation import using_session
from openinference.instrumentation.openai import OpenAIInstrumentor

from chats.contenders import Contender, Fuse, Interface, OpenInference, Ours, Setting, Smith
from chats.script import Chat, Message, Say, ToolResults
from chats.server import MODEL, client_for
from culpable import agent
from culpable_adapters.openai import wrap


@dataclass(frozen=True)
class Tracing:
    """What a tracer has its user add to the loop."""

    client: Callable[[Any], Any] = lambda client: client
    agent: Callable[[Callable], Callable] = lambda function: function
    tool: Callable[[Callable], Callable] = lambda function: function
    turn: Callable[[Message, str], Any] = lambda message, thread: nullcontext()
    """Given the user's message and the thread, it returns a context manager for the turn."""


def open_chat(chat: Chat, thread: str, *, asynchronous: bool, tracing: Tracing) -> Say:
    results = ToolResults(chat)
    tools = {name: tracing.tool(results.function(name)) for name in results.names}
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    completions = tracing.client(client_for(chat, asynchronous)).chat.completions
    history = [{"role": "system", "content": chat.policy}]

    def run_tools(reply: Any) -> bool:
        """Add a reply and its tools' results to the history. Return whether it called any."""
        history.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls or ():
            result = tools[call.function.name](**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return bool(reply.tool_calls)

    @tracing.agent
    def support(message: Message) -> str:
        history.append(message)
        while True:
            completion = completions.create(model=MODEL, messages=history, tools=offered)
            if not run_tools(completion.choices[0].message):
                return completion.choices[0].message.content or ""

    @tracing.agent
    async def support_async(message: Message) -> str:
        history.append(message)
        while True:
            completion = await completions.create(model=MODEL, messages=history, tools=offered)
            if not run_tools(completion.choices[0].message):
                return completion.choices[0].message.content or ""

    def say(message: Message) -> str:
        with tracing.turn(message, thread):
            return support(message)

    async def say_async(message: Message) -> str:
        async with AsyncExitStack() as stack:
            turn = tracing.turn(message, thread)
            if isinstance(turn, AbstractAsyncContextManager):
                await stack.enter_async_context(turn)
            else:
                stack.enter_context(turn)
            return await support_async(message)

    return say_async if asynchronous else say


def _traced(setting: Setting, tracing: Tracing) -> Callable[[Chat, str], Say]:
    return partial(open_chat, asynchronous=setting.asynchronous, tracing=tracing)


def _bare(setting: Setting) -> Contender:
    return Contender(_traced(setting, Tracing()))


def _ours(setting: Setting, store: Path | None) -> Contender:
    our = Ours(store)
    tracing = Tracing(
        client=wrap,
        agent=agent,
        tool=agent(role="tool"),
        turn=lambda message, thread: our.monitor.start("chat", message, thread=thread),
    )
    return our.watching(Contender(_traced(setting, tracing)))


def _langfuse(setting: Setting) -> Contender:
    fuse = Fuse(setting)
    importlib.import_module("langfuse.openai")  # This patches the `openai` package.
    tracing = Tracing(
        agent=langfuse.observe(as_type="agent"),
        tool=langfuse.observe(as_type="tool"),
        turn=lambda message, thread: langfuse.propagate_attributes(session_id=thread),
    )
    return Contender(_traced(setting, tracing), fuse.flush)


def _langsmith(setting: Setting) -> Contender:
    smith = Smith(setting)
    tracing = Tracing(
        client=wrap_openai,
        agent=langsmith.traceable,
        tool=langsmith.traceable(run_type="tool"),
        turn=lambda message, thread: langsmith.tracing_context(
            enabled=True, client=smith.client, metadata={"thread_id": thread}
        ),
    )
    return Contender(_traced(setting, tracing), smith.flush)


def _openinference(setting: Setting) -> Contender:
    spans = OpenInference()
    OpenAIInstrumentor().instrument(tracer_provider=spans.provider)
    tracer = spans.provider.get_tracer("chat")
    tracing = Tracing(
        agent=tracer.agent, tool=tracer.tool, turn=lambda message, thread: using_session(thread)
    )
    return Contender(_traced(setting, tracing), spans.flush, provider=spans.provider)


CLIENT = Interface(
    _bare,
    _ours,
    peers={
        "Langfuse's wrapper": _langfuse,
        "LangSmith's wrapper": _langsmith,
        "OpenInference": _openinference,
    },
)
