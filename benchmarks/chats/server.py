"""The real `openai` client, on a transport in this process that answers as a chat's model did."""

import importlib
import uuid
from typing import Any

import openai

from chats.script import Chat, Message

MODEL = "recorded"

httpx = importlib.import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")


def client_for(chat: Chat, asynchronous: bool) -> Any:
    replies = iter(chat.replies)

    def respond(request: Any) -> Any:
        tokens = len(request.content) // 4  # Too few would be a sign that the prompt was cut.
        if request.url.path.endswith("/responses"):
            return httpx.Response(200, json=_response(next(replies), chat.policy, tokens))
        return httpx.Response(200, json=_completion(next(replies), tokens))

    transport = httpx.MockTransport(respond)
    settings = {"api_key": "unused", "base_url": "http://127.0.0.1/v1", "max_retries": 0}
    if asynchronous:
        return openai.AsyncOpenAI(http_client=httpx.AsyncClient(transport=transport), **settings)
    return openai.OpenAI(http_client=httpx.Client(transport=transport), **settings)


def _completion(reply: Message, tokens: int) -> dict[str, Any]:
    reason = "tool_calls" if reply.get("tool_calls") else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 0,
        "model": MODEL,
        "choices": [{"index": 0, "message": reply, "finish_reason": reason}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 100, "total_tokens": tokens + 100},
    }


def _response(reply: Message, instructions: str, tokens: int) -> dict[str, Any]:
    calls = reply.get("tool_calls") or ()
    items = []
    if reply["content"] or not calls:
        text = {"type": "output_text", "text": reply["content"] or "", "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [text]})
    for call in calls:
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 0,
        "model": MODEL,
        "status": "completed",
        "instructions": instructions,
        "output": [{**item, "id": uuid.uuid4().hex, "status": "completed"} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 100,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens + 100,
        },
    }
