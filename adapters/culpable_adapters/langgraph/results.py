"""What a watched graph hands back: what the bare one does, with the verdict beside it."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from culpable import Run, Verdict
from culpable_adapters.langgraph.call import GraphCall


class _Alike(type):
    """Stands for its builtin base in a table of types, which is how `yaml.safe_dump` finds it."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class State(dict[str, Any], metaclass=_Alike):
    """A graph's result. The verdict is no key, so it is never saved, sent or compared."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return dict, (), None, None, iter(self.items())


class Items(list[Any], metaclass=_Alike):
    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return list, (), None, iter(self)


def with_verdict(output: Any, verdict: Verdict | None) -> Any:
    kind = type(output)
    if verdict is None or not (kind is dict or kind is list or kind.__name__ == "GraphOutput"):
        return output
    output = State(output) if kind is dict else Items(output) if kind is list else output
    vars(output).update(verdict=verdict, run=verdict.run)
    return output


class _Stream:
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
