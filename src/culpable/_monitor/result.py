"""What a monitored run hands back: `Result`, the `with` block that fills one, and `verdict_of`."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Generic, TypeVar

from culpable._model import Run, Verdict
from culpable._monitor.exceptions import attached_to
from culpable._monitor.live import LiveRun
from culpable._recording.step import position, start_of

T = TypeVar("T")

_MOVED = (
    "the block went on in another context, where its steps are not recorded; "
    "if a server drives it as a generator, make that an async one"
)


class Result(Generic[T]):
    """The output of a monitored run, with its verdict.

    Args:
        output: What the application returned, unchanged.
        verdict: The run's verdict, or `None` while the run is under way.

    Example:
        result = monitor.run(support, "Where is my order?")
        if result.verdict.cause:
            print(result.run_id, result.verdict.cause)
        send(result.output)
    """

    output: T

    def __init__(self, output: T, verdict: Verdict | None) -> None:
        self.output = output
        self._verdict = verdict

    @property
    def verdict(self) -> Verdict:
        """The run's verdict. Inside the run's `with` block there is none yet."""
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
        """The record of the run and its steps."""
        return self.verdict.run

    def __repr__(self) -> str:
        status = self._verdict.status if self._verdict else "running"
        return f"Result(output={self.output!r}, verdict=<{status}>)"


class _OpenResult(Result[Any]):
    """The result of a `with` block. Its `output` reads as `None` until somebody sets it."""

    def __init__(self, live: LiveRun) -> None:
        self._verdict = None
        self._live: LiveRun | None = live

    @property
    def run_id(self) -> str:
        if self._live is None:
            return self.verdict.run_id
        self._live.is_id_known = True
        return self._live.recording.id

    def _close(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._live = None  # It holds the application's values, and does not pickle.

    def __getattr__(self, name: str) -> Any:
        if name == "output":
            return None
        return object.__getattribute__(self, name)


class RunContext:
    """The context manager that `Monitor.start` returns, for `with` and `async with`.

    Args:
        begin: Begins the run, when the block is entered.

    Example:
        with monitor.start("chat", question, thread="ann") as result:
            result.output = draft(search(question))
        print(result.verdict)
    """

    def __init__(self, begin: Callable[[], LiveRun]) -> None:
        self._begin = begin

    def __enter__(self) -> Result[Any]:
        self._live = self._begin()
        self._outer = position.get()
        self._result = _OpenResult(self._live)
        self._token = position.set(start_of(self._live.recording))
        return self._result

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave()
        self._result._close(self._live.end(self._output(), error))

    async def __aenter__(self) -> Result[Any]:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave()
        self._result._close(await self._live.aend(self._output(), error))

    def _leave(self) -> None:
        try:
            position.reset(self._token)
        except ValueError:  # A block inside a generator may end in another context.
            here = position.get()
            if here is not None and here.recording is self._live.recording:
                position.set(self._outer)
            else:
                self._live.recording.add_gap(_MOVED)

    def _output(self) -> object:
        """Return the output that the block set, or else that of its last step."""
        if "output" not in vars(self._result):
            self._result.output = self._live.recording.last_output
        return self._result.output


def verdict_of(thing: object) -> Verdict | None:
    """Return the verdict that something carries, or `None` if it carries none.

    Args:
        thing: A `Result`, a watched graph's state or stream, or any exception.

    Example:
        try:
            monitor.run(support, ticket)
        except Exception as error:
            print(verdict_of(error).cause)
    """
    if isinstance(thing, Verdict):
        return thing
    if isinstance(thing, BaseException):
        attached = attached_to(thing)
        if attached is not None:
            return attached
    found = getattr(thing, "verdict", None)
    return found if isinstance(found, Verdict) else None
