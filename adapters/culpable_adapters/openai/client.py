"""`wrap`: a client whose model calls are steps, each of which lasts as long as its stream."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from typing import Any, Self, TypeVar

from openai import APIResponse, AsyncAPIResponse, AsyncOpenAI, AsyncStream, OpenAI, Stream
from pydantic import BaseModel

from culpable._adapt import OpenStep, current, guarded, names_of_tools, position
from culpable._adapt.specs import Spec
from culpable_adapters._model_call import refuse_hosted_mcp, step_above
from culpable_adapters.openai.replies import (
    ChatReply,
    RawBody,
    Reply,
    ResponsesReply,
    finish_reason_of,
)

Client = TypeVar("Client", bound=OpenAI | AsyncOpenAI)

_REPLIES: dict[str, type[Reply]] = {"/chat/completions": ChatReply, "/responses": ResponsesReply}
_END = object()
_WHAT = "a model call"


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


def _followed(result: Any, call: "ModelCall | None") -> Any:
    """Give the client's result to the step that records it, if one does, and return it."""
    if call:
        call.follow(result)
        return result
    step = step_above()
    if step and isinstance(result, BaseModel):  # Its framework may not pass the reason on.
        step.set(finish_reason=finish_reason_of(result))
    return result


@functools.lru_cache(maxsize=256)
def _spec(model: str) -> Spec:
    return Spec(name=model)


def _while_open(method: Callable[..., None]) -> Callable[..., None]:
    """Skip a method once its step has ended. A fault of ours ends it, so that it is one gap."""

    @guarded(_WHAT)
    def unless_ended(call: "ModelCall", *args: Any) -> None:
        if not call.step.is_open:
            return
        try:
            method(call, *args)
        except Exception:
            call.step.stop("returned")
            raise

    return unless_ended


class ModelCall:
    """The step of one request to a model. It stays open until the reply has been read.

    Send the request, and read each part of the reply, within `with call:`. An error in that block
    fails the step.
    """

    def __init__(self, step: OpenStep, reply: Reply) -> None:
        self.step = step
        self.recording = step.recording
        self._is_listening = False
        self._is_reading = False
        self._reply = reply
        self._raw: RawBody | None = None
        """Set while the reader takes the reply as bytes, and not through `parse`."""

    @classmethod
    def begin(cls, path: str, options: dict[str, Any]) -> Self | None:
        """Open the step for a request, or return `None` if it is not one to record."""
        path = path.partition("?")[0]
        here = current()
        if path not in _REPLIES or here is None or here.recording.off or step_above():
            return None
        try:
            body, reply = options["body"], _REPLIES[path]()
            if here.recording.replay:
                refuse_hosted_mcp(body)
            model = body.get("model")
            if not isinstance(model, str):
                model = None
            step = OpenStep(
                here.recording,
                _spec(model or "model"),
                reply.input_in(body),
                here.parent,
                here.enter(),
                kind="model",
                model=model,
                tools=names_of_tools(body.get("tools") or ()),
            )
        except Exception as error:
            here.recording.add_fault(_WHAT, error)
            return None
        position.set(step.position_after(here))
        return cls(step, reply)

    def __enter__(self) -> None:
        self._is_reading = True

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._is_reading = False
        if error is None or not self.step.is_open:
            return
        self.step.fail(error)
        # `parse` raises for a reply that was cut off, and keeps that reply on the exception.
        reason = finish_reason_of(getattr(error, "completion", None))
        if reason:
            self.step.set(finish_reason=reason)
        if self._reply.has_begun:
            self.step.set(output=self.recording.snapshot(self._reply.output()))

    @_while_open
    def follow(self, result: Any) -> None:
        """Take what the client returned. A stream is listened to as its reader reads it."""
        if isinstance(result, Stream | AsyncStream):
            self._listen_to_events(result)
        elif not hasattr(result, "http_response"):
            self._reply.take_whole(result)
            self.end()
        elif isinstance(result, APIResponse | AsyncAPIResponse) or getattr(result, "_stream", None):
            result.parse = self._then_follow(result.parse)
            self._listen_to_bytes(result.http_response)
        else:  # A raw response that has been read whole.
            self._reply.take_whole(result.http_response.json())
            self.end()

    @_while_open
    def hear(self, event: Any) -> None:
        """Take a stream's next event, or its next bytes."""
        is_last = self._raw.take(event) if self._raw else self._reply.take_event(event)
        if is_last:
            self.end()

    @_while_open
    def end(self) -> None:
        """Close the step with the whole reply."""
        raw, self._raw = self._raw, None
        if raw:
            raw.finish()
        self.step.close(self._reply.output())
        self.step.set(**self._reply.fields(self.step.record.output))

    @_while_open
    def leave(self) -> None:
        """End the step, as the reader has closed the stream or dropped it."""
        if self._reply.is_complete:
            self.end()
        else:
            self.step.stop("cancelled", self.recording.snapshot(self._reply.output()))

    def _then_follow(self, parse: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a raw response's `parse`, so that what it returns is followed."""

        def plain(**options: Any) -> Any:
            self._raw = None
            with self:
                parsed = parse(**options)
            self.follow(parsed)
            return parsed

        async def awaited(**options: Any) -> Any:
            self._raw = None
            with self:
                parsed = await parse(**options)
            self.follow(parsed)
            return parsed

        return awaited if inspect.iscoroutinefunction(parse) else plain

    def _listen_to_events(self, stream: Any) -> None:
        """Hear a stream's events. It is changed in place, so that it keeps its type."""
        if self._is_listening:
            return
        self._is_listening = True
        listen: Any = _heard if isinstance(stream, Stream) else _aheard
        stream._iterator = listen(stream._iterator, self)
        self._listen_to_close(stream.response)

    def _listen_to_bytes(self, response: Any) -> None:
        """Hear a response that is read without `parse`. Every way to do so calls `iter_bytes`."""
        self._raw = RawBody(self._reply, "event-stream" in response.headers.get("content-type", ""))
        if response.is_closed:  # Its transport has read it already.
            self.hear(response.content)
            self.end()
            return
        for name, listen in (("iter_bytes", _heard), ("aiter_bytes", _aheard)):
            setattr(
                response, name, functools.partial(self._iter_bytes, listen, getattr(response, name))
            )
        self._listen_to_close(response)

    def _iter_bytes(self, listen: Any, read: Any, *args: Any, **options: Any) -> Any:
        chunks = read(*args, **options)
        if self._raw is None:  # `parse` is reading them, and its events are heard.
            return chunks
        return listen(chunks, self)

    def _listen_to_close(self, response: Any) -> None:
        close, aclose = response.close, response.aclose

        def closing() -> None:
            self._on_close()
            close()

        async def aclosing() -> None:
            self._on_close()
            await aclose()

        response.close, response.aclose = closing, aclosing

    def _on_close(self) -> None:
        if not self._is_reading:  # Else the stream is ending or failing, which is heard next.
            self.leave()


def _heard(events: Generator[Any, None, None], call: ModelCall) -> Iterator[Any]:
    with contextlib.closing(events):
        while True:
            with call:
                event = next(events, _END)
            if event is _END:
                return call.end()
            call.hear(event)
            try:
                yield event
            except GeneratorExit:
                call.leave()
                raise


async def _aheard(events: AsyncGenerator[Any, None], call: ModelCall) -> AsyncIterator[Any]:
    async with contextlib.aclosing(events):
        while True:
            with call:
                event = await anext(events, _END)
            if event is _END:
                call.end()
                return
            call.hear(event)
            try:
                yield event
            except GeneratorExit:
                call.leave()
                raise
