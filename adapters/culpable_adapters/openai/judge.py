"""A judge on the chat completions API."""

import functools
import inspect
import os
import re
import threading
from collections.abc import Awaitable, Generator
from typing import Any, TypeAlias, TypeVar

import openai

from culpable import Answer, Question
from culpable._adapt import new_lock
from culpable._adapt.judging import (
    ChatJudge,
    CutOff,
    Generated,
    Messages,
    Overflow,
    asking_for,
    blocks_of,
    cache_key_of,
    overflowed,
    require_read_whole,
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
_BAD_REQUEST = (400, 422)
_CACHE = "prompt caching"
_LIMITS = ("max_tokens", "max_completion_tokens")
_OTHER_WORDS_FOR = {"response_format": "response.?format|schema|structured.output|grammar"}
_TOO_MANY = re.compile("too large|at most|less than or equal|valid range")


class OpenAIJudge(ChatJudge):
    """A judge on OpenAI or any compatible server.

    If the server refuses `temperature`, `max_tokens`, `response_format` or a system message, the
    judge asks again without it. If the server's token count shows that it silently cut the prompt,
    as Ollama does, the judge asks again in smaller pieces. To avoid that second request, raise the
    server's context or set `judge.max_chars` to about twice its tokens. Requests to OpenAI carry a
    `prompt_cache_key`.

    Args:
        model: The model's name on that server.
        client: An `OpenAI` or an `AsyncOpenAI`, whose own timeout and retries hold. Without one,
            `OPENAI_API_KEY` and `OPENAI_BASE_URL` say where to ask.
        max_tokens: The longest reply, with the model's thinking. Without it, the limit starts at
            2,048 for a rubric and 8,192 for a review, and rises to 16,000 for a model that thinks.

    Example:
        client = OpenAI(base_url="http://localhost:11434/v1", api_key="unused")
        monitor = Monitor(judge=OpenAIJudge("qwen3", client))
    """

    def __init__(
        self,
        model: str,
        client: openai.OpenAI | openai.AsyncOpenAI | None = None,
        *,
        max_tokens: int | None = None,
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ValueError("OpenAIJudge takes a model's name first, then a client.")
        if max_tokens is not None and not (isinstance(max_tokens, int) and max_tokens > 0):
            raise ValueError("max_tokens must be a whole number above 0")
        self.model = model
        self.max_tokens = max_tokens
        self._thinks = False
        self._client = client
        self._base_url = os.environ.get("OPENAI_BASE_URL") or None
        self._api_key = os.environ.get("OPENAI_API_KEY") or None
        self._refused: set[str] = set()
        self._lock = new_lock()

    def __repr__(self) -> str:
        return f"OpenAIJudge({self.model!r})"

    def prepare(self) -> None:
        """Make the client, and let it do its slow imports away from any event loop."""
        self._completions()

    def grade(self, question: Question, /) -> Answer | Awaitable[Answer]:
        """Return the model's answer to `question`. With an async client, await it."""
        ask = functools.partial(self._asking, schema=question.schema, tokens=_GRADE_TOKENS)
        return self._carry_out(self._grading(question, ask))

    def generate(self, prompt: str, schema: Any, /) -> Generated | Awaitable[Generated]:
        """Return the model's reply to `prompt`, which is asked to fit the JSON Schema."""
        messages: Messages = [{"role": "user", "content": asking_for(prompt, schema)}]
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

    def _asking(
        self, messages: Messages, schema: Any, tokens: int, *, strict: bool = True
    ) -> _Exchange[Generated]:
        """Ask until the server takes the request, leaving out each option that it refuses."""
        left_out: set[str] = set()
        while True:
            refused = self._refused | left_out
            # The models that refuse the older name count their hidden reasoning against the limit.
            thinks = self._thinks or "max_tokens" in refused
            limit = self.max_tokens or (_REASONING_TOKENS if thinks else tokens)
            options = _options(schema, limit, strict, refused)
            caching = {} if _CACHE in refused else self._caching(messages)
            try:
                completion = yield {"model": self.model, "messages": messages, **options, **caching}
                reply = _reply_in(completion, sum(len(message["content"]) for message in messages))
            except CutOff:
                if not (thinks or self.max_tokens):
                    self._thinks = True
                elif _filled_the_context(completion, limit):
                    raise Overflow("the reply was cut off at the end of the context") from None
                else:
                    raise
            except openai.APIStatusError as error:
                name = _refused_in(error, options)
                if name in _LIMITS and (overflowed(error) or _TOO_MANY.search(error.message)):
                    left_out.update(_LIMITS)
                elif name == "response_format" and not strict:
                    left_out.add(name)  # It may be this schema alone that the server dislikes.
                elif name:
                    self._refused.add(name)
                elif self._left_no_room(error, options):
                    self._thinks = False
                    left_out.update(_LIMITS)
                elif caching and error.status_code in _BAD_REQUEST and not overflowed(error):
                    left_out.add(_CACHE)
                else:
                    raise
            else:
                self._refused.update(left_out & {_CACHE})  # So that is what the server disliked.
                return reply

    def _left_no_room(self, error: openai.APIStatusError, options: dict[str, Any]) -> bool:
        """Whether an overflow may be of our own limit, which vLLM reserves within the context."""
        limits = [options[name] for name in _LIMITS if name in options]
        if not limits or self.max_tokens or not overflowed(error):
            return False
        return self._thinks or re.search(rf"\b{limits[0]}\b", error.message) is not None

    def _caching(self, messages: Messages) -> dict[str, Any]:
        """The options that let a provider reuse the start of an earlier prompt."""
        prompt = messages[-1]["content"]
        key = cache_key_of(prompt)
        if key is None:
            return {}
        if "claude" not in self.model.lower():
            return {"prompt_cache_key": key}
        # Anthropic's models cache only up to a mark, which gateways pass on.
        return {"messages": [{"role": "user", "content": blocks_of(prompt)}]}

    def _carry_out(self, exchange: _Exchange[T]) -> T | Awaitable[T]:
        create = self._completions().create
        wrapped_async = inspect.iscoroutinefunction(inspect.unwrap(create))
        if wrapped_async or isinstance(self._client, openai.AsyncOpenAI):
            return _aexchanged(exchange, create)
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


async def _aexchanged(exchange: _Exchange[T], create: Any) -> T:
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
    """Send a request, and again if its pooled connection belonged to another event loop."""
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
        options["max_completion_tokens"] = tokens
    if isinstance(schema, dict) and schema.get("type") == "object":
        options["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema, "strict": strict},
        }
    return {name: value for name, value in options.items() if name not in refused}


def _refused_in(error: openai.APIStatusError, options: dict[str, Any]) -> str | None:
    """The option that the server objects to: the one it names, or else mentions first."""
    if error.status_code not in _BAD_REQUEST:
        return None
    text = f"{error.param} {error.message}".lower()
    places = {}
    for name in options:
        mention = re.search(_OTHER_WORDS_FOR.get(name, name), text)
        if mention and (name in _LIMITS or not overflowed(error)):
            places[name] = mention.start()
    return min(places, key=places.__getitem__, default=None)


def _filled_the_context(completion: Any, limit: int) -> bool:
    """Whether a reply was cut off short of its limit, with the prompt taking most of the room."""
    usage = getattr(completion, "usage", None)
    return 0 < _count(usage, "completion_tokens") < min(limit, _count(usage, "prompt_tokens"))


def _reply_in(completion: Any, characters: int) -> Generated:
    # The client validates nothing: a proxy's web page or a body with no choices arrives here.
    choices: Any = getattr(completion, "choices", None) or [None]
    message = getattr(choices[0], "message", None)
    if message is None:
        raise ValueError(f"the server sent no chat completion: {str(completion)[:200]!r}")
    refusal = getattr(message, "refusal", None)
    if refusal:
        raise ValueError(f"the model refused: {refusal}")
    usage = getattr(completion, "usage", None)
    require_read_whole(characters, _count(usage, "prompt_tokens"))
    if choices[0].finish_reason == "length":
        raise CutOff("the reply was cut off at the token limit")
    if choices[0].finish_reason == "content_filter":
        raise ValueError("the server's content filter withheld the reply")
    content = message.content or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return Generated(
        value=content,
        tokens_in=_count(usage, "prompt_tokens"),
        tokens_out=_count(usage, "completion_tokens"),
        tokens_cached=_count(getattr(usage, "prompt_tokens_details", None), "cached_tokens"),
    )


def _count(usage: Any, name: str) -> int:
    count = getattr(usage, name, None)
    return count if isinstance(count, int) else 0
