"""What a watched graph returns: its output or its stream, with the verdict as an attribute.

A server's client sees no attributes, so it can ask for the verdict as a stream's last chunk.
"""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from culpable import Run, Verdict
from culpable_adapters.langgraph.call import GraphCall

_KEY = "culpable_verdict"


class _EqualToBase(type):
    """A metaclass whose classes equal their builtin base, so `yaml.safe_dump` accepts them."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class State(dict[str, Any], metaclass=_EqualToBase):
    """A graph's result. The verdict is no key, so it is never saved, sent or compared."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return dict, (), None, None, iter(self.items())


class Items(list[Any], metaclass=_EqualToBase):
    """A graph's result where that is a list."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return list, (), None, iter(self)


def with_verdict(output: Any, verdict: Verdict | None) -> Any:
    """A graph's output with `verdict` and `run` attributes, if its type can take them."""
    kind = type(output)
    if verdict is None:
        return output
    if kind is dict:
        output = State(output)
    elif kind is list:
        output = Items(output)
    elif kind.__name__ != "GraphOutput":
        return output
    vars(output).update(verdict=verdict, run=verdict.run)
    return output


class Delivery:
    """Delivers the verdict of one stream. This class is for a client that has not asked for it."""

    def note(self, chunk: Any) -> None:
        """Look at a chunk that the stream yields."""

    def chunks(self, verdict: Verdict) -> Iterator[Any]:
        """The chunks that follow LangGraph's own."""
        return iter(())


def wants_verdict(config: Any) -> bool:
    return bool(config) and (config.get("configurable") or {}).get(_KEY) is True


class EventDelivery(Delivery):
    """Delivers the verdict as a custom event."""

    def __init__(self, run_id: object) -> None:
        self._run_id = str(run_id or "")

    def chunks(self, verdict: Verdict) -> Iterator[Any]:
        event = {"event": "on_custom_event", "name": _KEY, "run_id": self._run_id}
        yield event | {"data": verdict.to_dict(), "tags": [], "metadata": {}, "parent_ids": []}


class ChunkDelivery(Delivery):
    """Delivers the verdict in a chunk, which is shaped like the others of its stream."""

    def __init__(self, graph: Any, options: dict[str, Any]) -> None:
        modes = options.get("stream_mode") or graph.stream_mode
        self._names_modes = isinstance(modes, list)  # LangGraph names none for a tuple or a set.
        self._modes = {modes} if isinstance(modes, str) else set(modes)
        self._only_mode = next(iter(self._modes)) if len(self._modes) == 1 else None
        self._has_parts = options.get("version") == "v2"
        self._has_namespaces = bool(options.get("subgraphs"))
        self._state: Any = None
        """The outermost graph's latest state."""

    def note(self, chunk: Any) -> None:
        namespace, mode, data = (), self._only_mode, chunk
        if self._has_parts:
            namespace, mode, data = chunk["ns"], chunk["type"], chunk["data"]
        elif self._has_namespaces and self._names_modes:
            namespace, mode, data = chunk
        elif self._has_namespaces:
            namespace, data = chunk
        elif self._names_modes:
            mode, data = chunk
        if mode == "values" and not namespace:
            self._state = data

    def chunks(self, verdict: Verdict) -> Iterator[Any]:
        if "custom" in self._modes:
            yield self._shaped("custom", {_KEY: verdict.to_dict()})
        # A client that only waits gets the last state, which must still show an interrupt.
        elif isinstance(self._state, dict) and verdict.run.ending == "returned":
            yield self._shaped("values", {**self._state, _KEY: verdict.to_dict()})

    def _shaped(self, mode: str, data: dict[str, Any]) -> Any:
        if self._has_parts:
            part = {"type": mode, "ns": (), "data": data}
            return part | {"interrupts": ()} if mode == "values" else part
        head = [()] * self._has_namespaces + [mode] * self._names_modes
        return (*head, data) if head else data


class _Stream:
    """The verdict and the run of a streamed call."""

    def __init__(self, call: GraphCall) -> None:
        self._call = call
        self._is_left = False

    @property
    def verdict(self) -> Verdict | None:
        """`None` until the stream has ended, been closed, or been left with `break`."""
        if self._is_left:
            self._call.end(GeneratorExit())
        return self._call.verdict

    @property
    def run(self) -> Run | None:
        verdict = self.verdict
        return verdict.run if verdict else None


class _Cursor:
    """One `for` loop over a stream. It is dropped when the loop is left."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        stream._is_left = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __del__(self) -> None:
        self._stream._is_left = True


class _SyncCursor(_Cursor):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._stream)


class _AsyncCursor(_Cursor):
    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    def __anext__(self) -> Any:
        return anext(self._stream)


class Stream(_Stream, Generator[Any, Any, None]):
    """What `stream` returns: LangGraph's chunks, and a verdict at their end."""

    def __init__(self, call: GraphCall, source: Any, delivery: Delivery) -> None:
        super().__init__(call)
        self._chunks = _chunks(call, source, delivery)

    def __iter__(self) -> Any:
        return _SyncCursor(self)

    def send(self, value: Any) -> Any:
        self._is_left = False
        return self._chunks.send(value)

    def throw(self, *error: Any) -> Any:
        return self._chunks.throw(*error)

    def close(self) -> None:
        self._chunks.close()


class AsyncStream(_Stream, AsyncGenerator[Any, Any]):
    """What `astream` and `astream_events` return. See `Stream`."""

    def __init__(self, call: GraphCall, source: Any, delivery: Delivery) -> None:
        super().__init__(call)
        self._chunks = _achunks(call, source, delivery)

    def __aiter__(self) -> Any:
        return _AsyncCursor(self)

    def __anext__(self) -> Any:
        return self.asend(None)

    def asend(self, value: Any) -> Any:
        self._is_left = False
        return self._chunks.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._chunks.athrow(*error)

    def aclose(self) -> Any:
        return self._chunks.aclose()


def _chunks(call: GraphCall, source: Any, delivery: Delivery) -> Generator[Any, Any, None]:
    try:
        with closing(source):
            for chunk in source:
                if call.is_waiting():  # The reader may resume without reading on.
                    call.end()
                delivery.note(chunk)
                yield chunk
    except BaseException as error:
        call.end(error)
        if call.verdict and isinstance(error, Exception):
            yield from delivery.chunks(call.verdict)
        raise
    call.end()
    if call.verdict:
        yield from delivery.chunks(call.verdict)


async def _achunks(call: GraphCall, source: Any, delivery: Delivery) -> AsyncGenerator[Any, Any]:
    try:
        async with aclosing(source):
            await call.aprepare()
            async for chunk in source:
                if call.is_waiting():
                    await call.aend()
                delivery.note(chunk)
                yield chunk
    except BaseException as error:
        await call.aend(error)
        if call.verdict and isinstance(error, Exception):
            for chunk in delivery.chunks(call.verdict):
                yield chunk
        raise
    await call.aend()
    if call.verdict:
        for chunk in delivery.chunks(call.verdict):
            yield chunk


class _RunStream:
    """A mixin for the class of a version 3 event stream, which reads one of the streams above."""

    _culpable_stream: _Stream

    @property
    def verdict(self) -> Verdict | None:
        return self._culpable_stream.verdict

    @property
    def run(self) -> Run | None:
        return self._culpable_stream.run


@functools.cache
def _run_stream_class(kind: type) -> type:
    return type(kind.__name__, (_RunStream, kind), {})


def with_verdict_of(streams: list[Any], run_stream: Any) -> Any:
    """A version 3 event stream, with the `verdict` and `run` of the stream that it has opened."""
    if streams and hasattr(run_stream, "__dict__"):
        run_stream._culpable_stream = streams[0]
        run_stream.__class__ = _run_stream_class(run_stream.__class__)
    return run_stream
