"""Finds and stops the actions that are called outside any run, where nothing can hold them back.

That happens in a thread that was started without `in_run`, and in a script that does its work as
it is imported.
"""

import importlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import wrapt

from culpable._contracts.spec import Spec
from culpable._model import Run, Step
from culpable._model.bytecode import is_own_module
from culpable._model.errors import InputError
from culpable._model.text import one_line
from culpable._recording.outside import OutsideCall, call_listeners, outside_calls, start_listeners
from culpable._replay.declaration import Danger, danger_in
from culpable._runtime.plans import is_own_work


class Escaped(BaseException):
    """Stops an action outside a replay. No `except Exception` catches it."""


def escape_during(run: Run, agents: Mapping[str, Spec]) -> OutsideCall | None:
    """Return the last action that was called in no run while this one went on, if any."""
    # A resumed run's own latency leaves out its pauses, so it does not span its later steps.
    timed: list[Run | Step] = [run, *(step for step in run.steps if step.parent is None)]
    spans = [
        (part.started_at, part.started_at + (part.latency_ms or 0) / 1000)
        for part in timed
        if part.started_at is not None
    ]
    if not spans:
        return None
    escapes = [
        call
        for call in outside_calls(since=spans[0][0])
        if _danger_of(call.spec, agents) and any(start < call.at <= end for start, end in spans)
    ]
    return max(escapes, key=lambda call: call.at, default=None)


def effect_since(time: float, agents: Mapping[str, Spec]) -> OutsideCall | None:
    """Return a call with `effects=True` in no run. Work in a thread may outlast its sender."""
    for call in outside_calls(time):
        if _danger_of(call.spec, agents) == "effects":
            return call
    return None


def _danger_of(spec: Spec, agents: Mapping[str, Spec]) -> Danger | None:
    return danger_in(spec, agents.get(spec.name, spec))


def refusal(call: OutsideCall) -> str:
    """Return why a run in which this call escaped is not made again."""
    return (
        f"{call.spec.name} was called outside any run while this one went on, and a replay could "
        "not hold it back; if it is this run's work, send it to its thread with in_run"
    )


def admission(call: OutsideCall) -> str:
    """Return what to tell the user of a call that escaped from a replay."""
    return (
        f"{call.spec.name} was called outside any run during a replay, and really ran; "
        "if it is this run's work, send it to its thread with in_run"
    )


@contextmanager
def stopping_escapes(agents: Mapping[str, Spec], tell: Callable[[str], None]) -> Iterator[None]:
    """Stop each action and each run that begins outside a replay, and tell why.

    This is for a process that does no other work, in which they can only be a replay's.
    """

    def stop(what: str) -> None:
        if not is_own_work.get():  # A check or a judge may call what it likes.
            reason = (
                f"{what} in a thread outside the run, and was stopped; "
                "send the work to its thread with in_run"
            )
            tell(reason)
            raise Escaped(reason)

    def on_call(spec: Spec) -> None:
        if _danger_of(spec, agents):
            stop(f"{spec.name} was called")

    def on_start() -> None:
        stop("another run was begun")

    call_listeners.append(on_call)
    start_listeners.append(on_start)
    try:
        yield
    finally:
        call_listeners.remove(on_call)
        start_listeners.remove(on_start)


@contextmanager
def only_importing(
    what: str,
    give_up: Callable[[str], None] | None = None,
    stop: Callable[[str], BaseException] = Escaped,
) -> Iterator[None]:
    """Stop each run and each action that begins in this block, or in a thread that it starts.

    Args:
        what: What is being imported, for the message.
        give_up: Called with the message if the code tries again after it was stopped. A loop
            that catches everything might never end.
        stop: Makes the exception that stops the code, which no `except Exception` may catch.

    Raises:
        InputError: If something was stopped, even where the code caught the exception.
    """
    wrapt.register_post_import_hook(_hear_langchains_tools, "langchain_core")
    stopper = _Stopper(what, give_up, stop)
    threads_before = set(threading.enumerate())
    start_listeners.append(stopper.on_start)
    call_listeners.append(stopper.on_call)
    try:
        yield
    except BaseException:
        if stopper.message is None:
            raise
    finally:
        stopper.threads = set(threading.enumerate()) - threads_before
        if not stopper.threads:
            start_listeners.remove(stopper.on_start)
            call_listeners.remove(stopper.on_call)
    if stopper.message is not None:
        raise InputError(stopper.message) from None


class _Stopper:
    """The listeners of one import."""

    def __init__(
        self, what: str, give_up: Callable[[str], None] | None, stop: Callable[[str], BaseException]
    ) -> None:
        self._exception = stop
        self._what = what
        self._give_up = give_up
        self._importer = threading.get_ident()
        self.message: str | None = None
        """What was stopped first, and what to do about it."""
        self.threads: set[threading.Thread] | None = None
        """Once the import is over, the threads that it left running. Only they are stopped then."""

    def on_start(self) -> None:
        self._stop("starts a run", "")

    def on_call(self, spec: Spec) -> None:
        if spec.effects:
            self._stop(f"calls {spec.name}, which has effects,", "")
        elif danger_in(spec):
            other_way = " or, if it only reads, give its function @agent(effects=False)"
            self._stop(f"calls the tool {spec.name}", other_way)

    def _stop(self, deed: str, other_way: str) -> None:
        is_importing = self.threads is None
        if is_own_work.get():
            return
        if self.threads is not None and threading.current_thread() not in self.threads:
            return
        if self.message is None:
            line = _top_level_line(self._importer)
            self.message = one_line(
                f"{self._what}: {line} {deed} as it is imported. "
                "That was stopped before it began. "
                f'Put it under `if __name__ == "__main__":`{other_way}.'
            )
        elif is_importing and self._give_up:
            self._give_up(self.message)
        raise self._exception(self.message)


def _top_level_line(thread: int) -> str:
    """Return `file.py:line` of the application's top-level statement that a thread is in."""
    innermost = sys._current_frames().get(thread) or sys._getframe()
    for frame, line in traceback.walk_stack(innermost):
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" and module != "__main__" and is_own_module(module):
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return "the module"


def _hear_langchains_tools(_module: object) -> None:
    """Load the adapter that reports tool calls, which a script with a bare graph does not."""
    if "culpable_adapters.langchain" not in sys.modules:
        with suppress(ImportError):
            importlib.import_module("culpable_adapters.langchain")
