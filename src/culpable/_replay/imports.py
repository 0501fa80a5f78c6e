"""Keeps the application from running while a command or the pytest plugin imports it.

A script that serves requests at its top level would otherwise serve them again, for real.
"""

import importlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import wrapt

from culpable._contracts.spec import Spec
from culpable._model.bytecode import is_own_module
from culpable._model.errors import InputError
from culpable._model.text import one_line
from culpable._recording.outside import call_listeners, start_listeners
from culpable._replay.escapes import Escaped, is_action
from culpable._runtime.plans import is_own_work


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
        elif is_action(spec, {}):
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
