"""One request to a model as a step, which lasts as long as its stream."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from typing import Any, Self, TypeVar

from openai import APIResponse, AsyncAPIResponse, AsyncStream, Stream
from pydantic import BaseModel

from culpable._adapt import OpenStep, current, position
from culpable._adapt.specs import Spec
from culpable._adapt.values import names_of_tools
from culpable_adapters._model_call import refuse_hosted_mcp, step_above
from culpable_adapters.openai.raw import RawBody
from culpable_adapters.openai.replies import ChatReply, Reply, ResponsesReply, finish_reason_of

F = TypeVar("F", bound=Callable[..., None])

_REPLIES: dict[str, type[Reply]] = {"/chat/completions": ChatReply, "/responses": ResponsesReply}
_END = object()
_WHAT = "a model call"


@functools.lru_cache(maxsize=256)
def _spec(model: str) -> Spec:
    return Spec(name=model)


def _while_open(method: F) -> F:
    """Decorates a method to run only while the step is open. A fault ends it, and is a gap."""

    @functools.wraps(method)
    def guard(self: "ModelCall", *args: Any) -> None:
        if self.step.is_open:
            try:
                method(self, *args)
            except Exception as error:
                self.step.stop("returned")
                self.step.recording.add_fault(_WHAT, error)

    return guard  # type: ignore[return-value]


class ModelCall:
    """The step of one request to a model. It stays open until the reply has been read."""

    def __init__(self, step: OpenStep, reply: Reply) -> None:
        self.step = step
        self._is_listening = False
        self._is_reading = False
        self._reply = reply
        self._raw: RawBody | None = None

    @classmethod
    def begin(cls, path: str, options: dict[str, Any]) -> Self | None:
        """The call, unless it is not one to record."""
        path = path.partition("?")[0]
        here = current() if path in _REPLIES else None
        if here is None or here.recording.off or step_above():
            return None
        try:
            body, reply = options["body"], _REPLIES[path]()
            if here.recording.replay:
                refuse_hosted_mcp(body)
            model = body.get("model") if isinstance(body.get("model"), str) else None
            spec, input = _spec(model or "model"), reply.input_in(body)
            step = OpenStep(
                here.recording,
                spec,
                input,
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

    def fail(self, error: BaseException) -> None:
        was_open = self.step.is_open
        self.step.fail(error)
        # `parse` raises for a reply that was cut off, and keeps that reply on the exception.
        if was_open and (reason := finish_reason_of(getattr(error, "completion", None))):
            self.step.set(finish_reason=reason)
        if was_open and self._reply.has_begun:
            self.step.set(output=self.step.recording.snapshot(self._reply.output()))

    @_while_open
    def follow(self, result: Any) -> None:
        """Take what the client returned. A stream is listened to as its reader reads it."""
        if isinstance(result, Stream | AsyncStream):
            self._listen(result)
        elif not hasattr(result, "http_response"):
            self._reply.take_whole(result)
            self.end()
        elif isinstance(result, APIResponse | AsyncAPIResponse) or _is_event_stream(result):
            result.parse = self._then_follow(result.parse)
            self._listen_to_bytes(result.http_response)
        else:
            self._reply.take_whole(result.http_response.json())
            self.end()

    def _then_follow(self, parse: Callable[..., Any]) -> Callable[..., Any]:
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

    def _listen(self, stream: Any) -> None:
        """These objects were made for this one call, and keep their types for their reader."""
        if self._is_listening:
            return
        self._is_listening = True
        listen: Any = _heard if isinstance(stream, Stream) else _aheard
        stream._iterator = listen(stream._iterator, self)
        self._listen_to_close(stream.response)

    def _listen_to_bytes(self, response: Any) -> None:
        """Every way to read a response without `parse` comes down to these two methods."""
        self._raw = RawBody(self._reply, "event-stream" in response.headers.get("content-type", ""))
        if response.is_closed:  # Its transport has read it already.
            self.hear(response.content)
            return self.end()
        for name, listen in (("iter_bytes", _heard), ("aiter_bytes", _aheard)):
            setattr(response, name, functools.partial(self._bytes, listen, getattr(response, name)))
        return self._listen_to_close(response)

    def _bytes(self, listen: Any, read: Any, *args: Any, **options: Any) -> Any:
        chunks = read(*args, **options)
        return listen(chunks, self) if self._raw else chunks

    def _listen_to_close(self, response: Any) -> None:
        close, aclose = response.close, response.aclose

        def closing() -> None:
            self._on_close()
            close()

        async def aclosing() -> None:
            self._on_close()
            await aclose()

        response.close, response.aclose = closing, aclosing

    def __enter__(self) -> None:
        """The stream's next event is being read."""
        self._is_reading = True

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._is_reading = False
        if error is not None:
            self.fail(error)

    def _on_close(self) -> None:
        if not self._is_reading:  # Else the stream is ending or failing, which is heard next.
            self.leave()

    @_while_open
    def hear(self, event: Any) -> None:
        if self._raw.take(event) if self._raw else self._reply.take_event(event):
            self.end()

    @_while_open
    def end(self) -> None:
        raw, self._raw = self._raw, None
        if raw:
            raw.finish()
        self.step.close(self._reply.output())
        self.step.set(**self._reply.fields(self.step.record.output))

    @_while_open
    def leave(self) -> None:
        """Its reader closed the stream, or dropped it."""
        if self._reply.is_complete:
            self.end()
        else:
            self.step.stop("cancelled", self.step.recording.snapshot(self._reply.output()))


def tell_step_above(result: Any) -> None:
    """Give a framework's model step the finish reason, which the framework may not pass on."""
    if (step := step_above()) and isinstance(result, BaseModel):
        step.set(finish_reason=finish_reason_of(result))


def _is_event_stream(raw: Any) -> bool:
    return bool(getattr(raw, "_stream", False))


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
