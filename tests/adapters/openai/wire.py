"""The real `openai` clients, on an in-process transport that replies from a script."""

import importlib
import json

import openai

httpx = importlib.import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")


class Wire:
    """A reply is text, `(tool, arguments)` or an HTTP status. The last one repeats."""

    def __init__(self, *replies, breaks_after=None):
        self.replies, self.requests, self.closed = list(replies), [], 0
        self.breaks_after = breaks_after

    def client(self):
        http = httpx.Client(transport=httpx.MockTransport(self.respond))
        return openai.OpenAI(http_client=http, **SETTINGS)

    def async_client(self):
        http = httpx.AsyncClient(transport=httpx.MockTransport(self.respond))
        return openai.AsyncOpenAI(http_client=http, **SETTINGS)

    def respond(self, request):
        body = json.loads(request.content)
        self.requests.append((dict(request.headers), body))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, int):
            return httpx.Response(reply, json={"error": {"message": "no such luck"}})
        chat = request.url.path.endswith("/chat/completions")
        if not body.get("stream"):
            return httpx.Response(200, json=completion(reply) if chat else response(reply))
        events = chunks(reply, "stream_options" in body) if chat else response_events(reply)
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, stream=Events(self, list(events)))


SETTINGS = {"api_key": "unused", "base_url": "http://127.0.0.1/v1", "max_retries": 0}
HEAD = {"id": "r1", "created": 1, "model": "small"}
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


class Events(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, wire, events):
        self.wire, self.events = wire, events

    def __iter__(self):
        for count, event in enumerate(self.events):
            if count == self.wire.breaks_after:
                event = {"error": {"message": "the server fell over"}}
            yield f"data: {json.dumps(event)}\n\n".encode()
        yield b"data: [DONE]\n\n"

    async def __aiter__(self):
        for line in self:
            yield line

    def close(self):
        self.wire.closed += 1

    async def aclose(self):
        self.close()


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def completion(reply):
    message = {"role": "assistant", "content": reply}
    if not isinstance(reply, str):
        function = {"name": reply[0], "arguments": json.dumps(reply[1])}
        calls = [{"id": "call_1", "type": "function", "function": function}]
        message |= {"content": None, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE}


def chunks(reply, with_usage):
    head = HEAD | {"object": "chat.completion.chunk"}
    if isinstance(reply, str):
        deltas = [{"content": piece} for piece in pieces(reply)]
    else:
        function = {"name": reply[0], "arguments": ""}
        calls = [{"id": "call_1", "type": "function", "function": function}]
        calls += [{"function": {"arguments": piece}} for piece in pieces(json.dumps(reply[1]))]
        deltas = [{"tool_calls": [{"index": 0} | call]} for call in calls]
    deltas[0]["role"] = "assistant"
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    if with_usage:
        yield head | {"choices": [], "usage": USAGE}


def response(reply):
    if isinstance(reply, str):
        content = [{"type": "output_text", "text": reply, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": "call_1", "name": reply[0]}
        item["arguments"] = json.dumps(reply[1])
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    return {
        "id": "r1",
        "object": "response",
        "created_at": 1,
        "model": "small",
        "status": "completed",
        "output": [item | {"id": "i1", "status": "completed"}],
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def response_events(reply):
    whole = response(reply)
    (item,) = whole["output"]
    at = {"output_index": 0, "content_index": 0, "item_id": "i1"}
    events = [{"type": "response.created", "response": whole | {"output": [], "usage": None}}]
    if isinstance(reply, str):
        part = item["content"][0] | {"text": ""}
        events += [
            {"type": "response.output_item.added", "item": item | {"content": []}} | at,
            {"type": "response.content_part.added", "part": part} | at,
            *(
                {"type": "response.output_text.delta", "delta": piece, "logprobs": []} | at
                for piece in pieces(reply)
            ),
        ]
    else:
        events.append({"type": "response.output_item.added", "item": item} | at)
    events.append({"type": "response.output_item.done", "item": item} | at)
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]
