"""How much of the review's text is new, when a chat is played turn by turn.

    python benchmarks/review_turns.py RUNS.jsonl

Each conversation goes through `create_agent` with a checkpointer, one run a turn. Text is new if no
earlier question of that chat began with it, so that a provider's cache could not serve it. No model
is asked: the judge finds nothing.
"""

import argparse
import json
import logging
import os
import statistics
from pathlib import Path
from typing import Any

from answering import Metered
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from review import chosen, written_out

from culpable import Monitor
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

TARGET = 2.0


class Recorded(GenericFakeChatModel):
    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self.bind(tools=[{"name": each.name} for each in tools])


def tools_of(messages: list[dict[str, Any]]) -> list[StructuredTool]:
    """Tools that give the results which the conversation has for their arguments, in turn."""
    results: dict[tuple[str, str], list[str]] = {}
    calls = {}
    for message in messages:
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        if message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            arguments = json.dumps(json.loads(call["arguments"]), sort_keys=True)
            results.setdefault((call["name"], arguments), []).append(message["content"])

    def tool(name: str) -> StructuredTool:
        def answer(**arguments: Any) -> str:
            return results[name, json.dumps(arguments, sort_keys=True)].pop(0)

        return StructuredTool(name=name, description=name, func=answer, args_schema={})

    return [tool(name) for name in sorted({name for name, _ in results})]


def questions_on(messages: list[dict[str, Any]]) -> list[str]:
    """Play a chat, and return what the judge was sent for each turn."""
    policy, *chat = messages
    chat = chat[next(n for n, each in enumerate(chat) if each["role"] == "user") :]
    replies = [
        {**each, "content": each["content"] or ""} for each in chat if each["role"] == "assistant"
    ]
    model = Recorded(messages=iter(convert_to_messages(replies)))
    graph = create_agent(
        model, tools_of(chat), system_prompt=policy["content"], checkpointer=InMemorySaver()
    )
    judge = Metered(ScriptedJudge(review={}))
    app = watch(graph, Monitor(judge=judge))
    answered = max((n for n, each in enumerate(chat) if each["role"] == "assistant"), default=0)
    for message in chat[:answered]:
        if message["role"] == "user":
            app.invoke({"messages": [message]}, {"configurable": {"thread_id": "chat"}})
    return judge.prompts


def new_text(questions: list[str]) -> int:
    total = 0
    for number, question in enumerate(questions):
        starts = [os.path.commonprefix([question, old]) for old in questions[:number]]  # noqa: RUF071
        total += len(question) - max(map(len, starts), default=0)
    return total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path, metavar="RUNS.jsonl")
    parser.add_argument("--count", type=int, default=60, help="how many chats (60)")
    options = parser.parse_args()
    logging.getLogger("culpable").setLevel(logging.ERROR)
    ratios, in_all = [], []
    for row in chosen(options.runs, "test", options.count):
        if row["messages"][-1]["role"] == "tool":
            continue  # It was cut off before the reply that would end its last turn.
        questions, size = questions_on(row["messages"]), len(written_out(row["messages"]))
        ratios.append(new_text(questions) / size)
        in_all.append(sum(map(len, questions)) / size)
    print(
        f"{len(ratios)} chats. New text is {statistics.fmean(ratios):.2f} times the chat's, and at "
        f"most {max(ratios):.2f} (target {TARGET:g}). "
        f"All text is {statistics.fmean(in_all):.1f} times."
    )
    return int(statistics.fmean(ratios) > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
