"""What a monitored run hands back."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Generic, TypeVar

from culpable._model import Run, Verdict
from culpable._monitor.live import VERDICT, LiveRun
from culpable._recording.recording import Recording
from culpable._recording.step import position, start_of

T = TypeVar("T")

_MOVED = (
    "the block went on in another context, where its steps are not recorded; "
    "if a server drives it as a generator, make that an async one"
)


class Result(Generic[T]):
    """A run's `output`, exactly as the application made it, with its `verdict` and its `run`."""

    output: T

    def __init__(self, output: T, verdict: Verdict | None) -> None:
        self.output = output
        self._verdict = verdict

    @property
    def verdict(self) -> Verdict:
        if self._verdict is None:
            raise AttributeError(
                "There is no verdict yet. Read it after the `with` block; `run_id` is there now."
            )
        return self._verdict

    @property
    def run_id(self) -> str:
        """The run's id, which is there from the start of a `with` block."""
        return self.verdict.run_id

    @property
    def run(self) -> Run:
        return self.verdict.run

    def __repr__(self) -> str:
        status = self._verdict.status if self._verdict else "running"
        return f"Result(output={self.output!r}, verdict=<{status}>)"


class _OpenResult(Result[Any]):
    """Until `output` is set, it is that of the last step."""

    def __init__(self, recording: Recording) -> None:
        self._verdict = None
        self._run_id = recording.id

    @property
    def run_id(self) -> str:
        return self._run_id

    def __getattr__(self, name: str) -> Any:
        if name == "output":
            return None
        return object.__getattribute__(self, name)


class RunContext:
    """`with monitor.start(...) as result`, sync or async."""

    def __init__(self, begin: Callable[[], LiveRun]) -> None:
        self._begin = begin

    def __enter__(self) -> Result[Any]:
        self._live, self._outer = self._begin(), position.get()
        self._result = _OpenResult(self._live.recording)
        self._token = position.set(start_of(self._live.recording))
        return self._result

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._result._verdict = self._live.end(self._leave(), error)

    async def __aenter__(self) -> Result[Any]:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._result._verdict = await self._live.aend(self._leave(), error)

    def _leave(self) -> object:
        # A block inside a generator may end in another context than it began in.
        try:
            position.reset(self._token)
        except ValueError:
            here = position.get()
            if here is not None and here.recording is self._live.recording:
                position.set(self._outer)
            else:
                self._live.recording.add_gap(_MOVED)
        return vars(self._result).setdefault("output", self._live.recording.last_output)


def verdict_of(thing: object) -> Verdict | None:
    """The verdict on a result, a watched graph's state or stream, or an exception from a run.

    `None` if it has none, so that this is safe to call on any exception.
    """
    if isinstance(thing, Verdict):
        return thing
    found = getattr(thing, VERDICT, None) or getattr(thing, "verdict", None)
    return found if isinstance(found, Verdict) else None
