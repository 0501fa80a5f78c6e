"""A judge on the chat completions API."""

import inspect
import os
import re
import threading
from collections.abc import Awaitable, Generator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import openai

from culpable import Answer, Question
from culpable._adapt.judging import (
    INSTRUCTIONS,
    Generated,
    answer_for,
    asking_for,
    fit,
    recorded_size,
    request_for,
    schema_for,
)

T = TypeVar("T")
_Exchange: TypeAlias = Generator[dict[str, Any], Any, T]
"""Yields requests and is sent their completions, so one body serves sync and async clients."""

_TIMEOUT = 120.0
_GRADE_TOKENS = 2048
_GENERATE_TOKENS = 8192
_REASONING_TOKENS = 16_000
_MOST_STALE_CONNECTIONS = 16
_OTHER_LOOP = re.compile("Event loop is closed|different (event )?loop")
_FEWEST_CHARS = 1000
_LIMITS = ("max_tokens", "max_completion_tokens")
_MENTIONS = {
    "temperature": re.compile("temperature"),
    "max_tokens": re.compile("max_tokens"),
    "max_completion_tokens": re.compile("max_completion_tokens"),
    "response_format": re.compile("response.?format|schema|structured.output|grammar"),
}
_OVERFLOW = re.compile("context.(size|length|window)|prompt is too long|too many tokens")


class OpenAIJudge:
    """A judge on OpenAI or any compatible server.

    `client` is an `OpenAI` or an `AsyncOpenAI`, whose own timeout and retries hold. Without one,
    `OPENAI_API_KEY` and `OPENAI_BASE_URL` say where to ask.
    """

    def __init__(
        self, model: str, client: openai.OpenAI | openai.AsyncOpenAI | None = None
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ValueError("OpenAIJudge takes a model's name first, then a client.")
        self.model = model
        self.max_chars = 60_000
        self._client = client
        self._base_url = os.environ.get("OPENAI_BASE_URL") or None
        self._api_key = os.environ.get("OPENAI_API_KEY") or None
        self._refused: set[str] = set()
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"OpenAIJudge({self.model!r})"

    def prepare(self) -> None:
        """Make the client, and let it do its slow imports away from any event loop."""
        self._completions()

    def grade(self, question: Question, /) -> Answer | Awaitable[Answer]:
        return self._carry_out(self._grading(question))

    def generate(self, prompt: str, schema: Any, /) -> Generated | Awaitable[Generated]:
        messages = [{"role": "user", "content": asking_for(prompt, schema)}]
        return self._carry_out(self._asking(messages, schema, _GENERATE_TOKENS, strict=False))

    def _completions(self) -> Any:
        with self._lock:
            if self._client is None:
                base_url = self._base_url or os.environ.get("OPENAI_BASE_URL") or None
                key = self._api_key or os.environ.get("OPENAI_API_KEY")
                if not (key or base_url):
                    raise ValueError("set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server")
                # Local servers want no key, but the client insists on one.
                self._client = openai.OpenAI(
                    api_key=key or "none", base_url=base_url, timeout=_TIMEOUT
                )
        return self._client.chat.completions

    def _grading(self, question: Question) -> _Exchange[Answer]:
        asked, limit = question, 0
        while True:
            messages = [
                {"role": "system", "content": INSTRUCTIONS},
                {"role": "user", "content": request_for(asked)},
            ]
            try:
                reply = yield from self._asking(messages, schema_for(asked), _GRADE_TOKENS)
            except openai.APIStatusError as error:
                limit = recorded_size(asked) // 2
                if not _overflowed(error) or limit < _FEWEST_CHARS:
                    raise
                asked, _ = fit(question, limit)
                continue
            answer = answer_for(asked, reply)
            if not limit:
                return answer
            self.max_chars = min(self.max_chars, limit)
            return replace(answer, reason=f"{answer.reason} (cut to fit the model's context)")

    def _asking(
        self, messages: list[dict[str, str]], schema: Any, tokens: int, *, strict: bool = True
    ) -> _Exchange[Generated]:
        left_out: set[str] = set()
        while True:
            options = _options(schema, tokens, strict, self._refused | left_out)
            try:
                completion = yield {"model": self.model, "messages": messages, **options}
            except openai.APIStatusError as error:
                if not (name := _refused_in(error, options)):
                    raise
                if _overflowed(error):
                    left_out.update(_LIMITS)
                elif name == "response_format" and not strict:
                    left_out.add(name)  # It may be this schema alone that the server dislikes.
                else:
                    self._refused.add(name)
            else:
                return _reply_in(completion)

    def _carry_out(self, exchange: _Exchange[T]) -> T | Awaitable[T]:
        create = self._completions().create
        wrapped_async = inspect.iscoroutinefunction(inspect.unwrap(create))
        if wrapped_async or isinstance(self._client, openai.AsyncOpenAI):
            return _exchanged_on_a_loop(exchange, create)
        return _exchanged(exchange, create)


def _exchanged(exchange: _Exchange[T], create: Any) -> T:
    try:
        request = next(exchange)
        while True:
            try:
                completion = create(**request)
            except openai.APIStatusError as error:
                request = exchange.throw(error)
            else:
                request = exchange.send(completion)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def _exchanged_on_a_loop(exchange: _Exchange[T], create: Any) -> T:
    try:
        request = next(exchange)
        while True:
            try:
                completion = await _sent_from_any_loop(create, request)
            except openai.APIStatusError as error:
                request = exchange.throw(error)
            else:
                request = exchange.send(completion)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def _sent_from_any_loop(create: Any, request: dict[str, Any]) -> Any:
    """A pooled connection works only on the event loop that opened it."""
    if threading.current_thread() is not threading.main_thread():
        # Probably not the application's loop, so leave no connection for it to trip over.
        request = {**request, "extra_headers": {"Connection": "close"}}
    for _ in range(_MOST_STALE_CONNECTIONS):
        try:
            return await create(**request)
        except (RuntimeError, openai.APIConnectionError) as error:
            # The pool has now dropped that connection.
            if not _OTHER_LOOP.search(f"{error} {error.__cause__}"):
                raise
    return await create(**request)


def _options(schema: Any, tokens: int, strict: bool, refused: set[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"temperature": 0, "max_tokens": tokens}
    if "max_tokens" in refused:
        # The models that want this name count their hidden reasoning against it.
        options["max_completion_tokens"] = _REASONING_TOKENS
    if isinstance(schema, dict) and schema.get("type") == "object":
        options["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema, "strict": strict},
        }
    return {name: value for name, value in options.items() if name not in refused}


def _refused_in(error: openai.APIStatusError, options: dict[str, Any]) -> str | None:
    """The option that the server objects to: the one it names, or else mentions first."""
    if error.status_code not in (400, 422):
        return None
    text = f"{error.param} {error.message}".lower()
    suspects = [name for name in options if name in _LIMITS or not _overflowed(error)]
    places = {name: at.start() for name in suspects if (at := _MENTIONS[name].search(text))}
    return min(places, key=places.__getitem__, default=None)


def _overflowed(error: openai.APIStatusError) -> bool:
    text = f"{error.code} {error.type} {error.message}".lower()
    return error.status_code == 413 or (error.status_code == 400 and bool(_OVERFLOW.search(text)))


def _reply_in(completion: Any) -> Generated:
    # The client validates nothing: a proxy's web page or a body with no choices arrives here.
    choices = getattr(completion, "choices", None)
    message = getattr(choices[0], "message", None) if choices else None
    if not choices or message is None:
        raise ValueError(f"the server sent no chat completion: {str(completion)[:200]!r}")
    if refusal := getattr(message, "refusal", None):
        raise ValueError(f"the model refused: {refusal}")
    if choices[0].finish_reason == "length":
        raise ValueError("the reply was cut off at the token limit")
    if choices[0].finish_reason == "content_filter":
        raise ValueError("the server's content filter withheld the reply")
    content = message.content or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
    usage = getattr(completion, "usage", None)
    return Generated(
        value=content,
        tokens_in=_count(usage, "prompt_tokens"),
        tokens_out=_count(usage, "completion_tokens"),
    )


def _count(usage: Any, name: str) -> int:
    count = getattr(usage, name, None)
    return count if isinstance(count, int) else 0
