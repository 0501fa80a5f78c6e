"""What a watched graph streams: its chunks, and then a verdict."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from culpable import Run, Verdict
from culpable_adapters.langgraph.call import GraphCall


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

    def __init__(self, call: GraphCall, source: Any) -> None:
        super().__init__(call)
        self._chunks = _chunks(call, source)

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

    def __init__(self, call: GraphCall, source: Any) -> None:
        super().__init__(call)
        self._chunks = _achunks(call, source)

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


def _chunks(call: GraphCall, source: Any) -> Generator[Any, Any, None]:
    try:
        with closing(source):
            for chunk in source:
                if call.is_waiting():  # The reader may resume without reading on.
                    call.end()
                yield chunk
    except BaseException as error:
        call.end(error)
        raise
    call.end()


async def _achunks(call: GraphCall, source: Any) -> AsyncGenerator[Any, Any]:
    try:
        async with aclosing(source):
            async for chunk in source:
                if call.is_waiting():
                    await call.aend()
                yield chunk
    except BaseException as error:
        await call.aend(error)
        raise
    await call.aend()
