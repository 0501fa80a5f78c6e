"""Chats through the OpenAI Agents SDK, with its model on the real client's Responses API."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import agents
from langsmith.integrations.openai_agents_sdk import OpenAIAgentsTracingProcessor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

from chats.contenders import Contender, Interface, OpenInference, Ours, Setting, Smith
from chats.script import Chat, Message, Say, ToolResults
from chats.server import MODEL, client_for
from culpable_adapters.openai_agents import Runner


def agent_for(chat: Chat) -> agents.Agent:
    """An agent whose model and tools say what the chat's did."""
    results = ToolResults(chat)

    def tool(name: str) -> agents.FunctionTool:
        answer = results.function(name)

        async def invoke(context: Any, arguments: str) -> str:
            return answer(**json.loads(arguments))

        return agents.FunctionTool(name, name, {"type": "object"}, invoke, strict_json_schema=False)

    return agents.Agent(
        "support",
        instructions=chat.policy,
        tools=[tool(name) for name in results.names],
        model=agents.OpenAIResponsesModel(MODEL, client_for(chat, asynchronous=True)),
    )


def open_chat(chat: Chat, thread: str, *, asynchronous: bool, session: bool, runner: Any) -> Say:
    """With a `session` the SDK keeps the history, in SQLite. Without, the caller passes it in."""
    agent, history = agent_for(chat), []
    options = {"max_turns": None, "run_config": agents.RunConfig(group_id=thread)}
    if session:
        options["session"] = agents.SQLiteSession(thread)

    def reply_in(result: agents.RunResult) -> str:
        if not session:
            history[:] = result.to_input_list()
        return result.final_output

    def say(message: Message) -> str:
        return reply_in(runner.run_sync(agent, [*history, _item(message)], **options))

    async def say_async(message: Message) -> str:
        return reply_in(await runner.run(agent, [*history, _item(message)], **options))

    return say_async if asynchronous else say


def _item(message: Message) -> Message:
    """A user's message in the shape of the Responses API."""
    if isinstance(message["content"], str):
        return message
    parts = []
    for part in message["content"]:
        if part["type"] == "text":
            parts.append({"type": "input_text", "text": part["text"]})
        else:
            parts.append({"type": "input_image", "image_url": part["image_url"]["url"]})
    return {"role": "user", "content": parts}


def _interface(session: bool) -> Interface:
    def chats(setting: Setting, runner: Any = agents.Runner) -> Any:
        return partial(open_chat, asynchronous=setting.asynchronous, session=session, runner=runner)

    def bare(setting: Setting) -> Contender:
        agents.set_tracing_disabled(True)
        return Contender(chats(setting))

    def ours(setting: Setting, store: Path | None) -> Contender:
        agents.set_tracing_disabled(True)
        our = Ours(store)
        return our.watching(Contender(chats(setting, Runner(our.monitor))))

    def openinference(setting: Setting) -> Contender:
        spans = OpenInference()
        agents.set_trace_processors([])  # The SDK's own would upload.
        OpenAIAgentsInstrumentor().instrument(tracer_provider=spans.provider)
        return Contender(chats(setting), spans.flush, provider=spans.provider)

    def langsmith(setting: Setting) -> Contender:
        smith = Smith(setting)
        agents.set_trace_processors([OpenAIAgentsTracingProcessor(client=smith.client)])
        return Contender(chats(setting), smith.flush)

    peers = {"OpenInference": openinference, "LangSmith's processor": langsmith}
    return Interface(bare, ours, peers)


WITH_SESSION = _interface(session=True)
WITH_HISTORY = _interface(session=False)
