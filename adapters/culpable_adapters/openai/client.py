"""`wrap`: a client whose model calls are steps."""

import contextlib
import functools
from typing import Any, TypeVar

from openai import AsyncOpenAI, OpenAI
from pydantic import BaseModel

from culpable_adapters._model_call import step_above
from culpable_adapters.openai.call import ModelCall
from culpable_adapters.openai.replies import finish_reason_of

Client = TypeVar("Client", bound=OpenAI | AsyncOpenAI)


def wrap(client: Client) -> Client:
    """Return a copy of `client` that records its Chat Completions and Responses calls as steps.

    The copy shares the client's settings and connections, and `client` itself records nothing.
    `create`, `parse` and `stream` are recorded, also through `with_options`, `with_raw_response`
    and `with_streaming_response`. `responses.retrieve` and WebSocket connections are not.

    A step's input is the messages, or the input items with `instructions` as a system message. Its
    output is the assistant's message (a list if there are several choices), or the output items.
    Tools that the provider runs, such as web search, appear only in that output. A call that
    another adapter also records is one step.

    A stream keeps its type, and its step ends when it does. If you close or drop it early, the step
    is `cancelled` and holds the text so far. If it is still open when the run ends, the step is
    `cancelled` with no output.

    Args:
        client: An `OpenAI` or `AsyncOpenAI` client, or one of their Azure forms.

    Example:
        client = wrap(OpenAI())


        @agent
        def draft(ticket):
            return client.responses.create(model="gpt-4.1-mini", input=ticket).output_text
    """
    if isinstance(client, _Recorded | _AsyncRecorded):
        return client
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise TypeError(f"wrap takes an OpenAI or AsyncOpenAI client, not {type(client).__name__}")
    kind: Any = client.__class__
    twin: Client = object.__new__(_recorded(kind))
    # `chat` and the other cached resources are bound to the client that they came from.
    vars(twin).update(
        (name, value)
        for name, value in vars(client).items()
        if not isinstance(getattr(kind, name, None), functools.cached_property)
    )
    return twin


@functools.cache
def _recorded(kind: type) -> type[Any]:
    """A subclass, so that `with_options` and `isinstance` keep working."""
    mixin = _AsyncRecorded if issubclass(kind, AsyncOpenAI) else _Recorded
    return type(kind.__name__, (mixin, kind), {})  # Its name is sent as the user agent.


class _Recorded:
    """Records a client's `post`, which `create`, `parse`, `stream` and their raw forms all call."""

    def post(self, path: str, **options: Any) -> Any:
        call = ModelCall.begin(path, options)
        with call or contextlib.nullcontext():
            result = super().post(path, **options)  # type: ignore[misc]
        return _followed(result, call)


class _AsyncRecorded:
    async def post(self, path: str, **options: Any) -> Any:
        call = ModelCall.begin(path, options)
        with call or contextlib.nullcontext():
            result = await super().post(path, **options)  # type: ignore[misc]
        return _followed(result, call)


def _followed(result: Any, call: ModelCall | None) -> Any:
    """Give the client's result to the step that records it, if one does, and return it."""
    if call:
        call.follow(result)
        return result
    step = step_above()
    if step and isinstance(result, BaseModel):  # Its framework may not pass the reason on.
        step.set(finish_reason=finish_reason_of(result))
    return result
