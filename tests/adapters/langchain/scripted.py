"""A chat model that replies from a script, and the ways in which a runnable can be called."""

import asyncio
import functools
import json
import operator

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

USAGE = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}


class Scripted(BaseChatModel):
    """A reply is text, an exception or a list of `(tool, arguments)`. The last one repeats."""

    replies: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _next(self):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            return reply, []
        return "", [
            {"name": name, "args": args, "id": f"call_{len(self.replies)}_{place}"}
            for place, (name, args) in enumerate(reply)
        ]

    def _generate(self, messages, stop=None, run_manager=None, **options):
        text, calls = self._next()
        message = AIMessage(text, tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text, calls = self._next()
        for start in range(0, len(text), 4):
            yield ChatGenerationChunk(message=AIMessageChunk(text[start : start + 4]))
        parts = [c | {"args": json.dumps(c["args"]), "index": i} for i, c in enumerate(calls)]
        last = AIMessageChunk("", tool_call_chunks=parts, usage_metadata=USAGE)
        yield ChatGenerationChunk(message=last)


def says(*replies):
    return Scripted(replies=list(replies))


def joined(chunks):
    return functools.reduce(operator.add, chunks)


async def _astream(runnable, input, config):
    return joined([chunk async for chunk in runnable.astream(input, config)])


async def _events(runnable, input, config):
    events = [event async for event in runnable.astream_events(input, config)]
    return events[-1]["data"]["output"]


WAYS = {
    "invoke": lambda r, *call: r.invoke(*call),
    "stream": lambda r, *call: joined(r.stream(*call)),
    "batch": lambda r, input, config: r.batch([input], config)[0],
    "ainvoke": lambda r, *call: asyncio.run(r.ainvoke(*call)),
    "astream": lambda r, *call: asyncio.run(_astream(r, *call)),
    "abatch": lambda r, input, config: asyncio.run(r.abatch([input], config))[0],
    "astream_events": lambda r, *call: asyncio.run(_events(r, *call)),
}
