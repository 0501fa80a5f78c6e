"""Where things are in the application's code: a function's file and line, and an object's name."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import PurePath
from types import FrameType, TracebackType
from typing import Any

from culpable._model.bytecode import function_in, is_own_module

_folder = ""


def source_of(function: object) -> str | None:
    """Return `path.py:line` of a function of the application's, and `None` for anything else.

    It sees through decorators, partials and bound methods. A callable object is at its `__call__`.
    """
    if function is None:
        return None
    plain = function_in(function)
    if plain is None:
        plain = function_in(inspect.getattr_static(type(function), "__call__", None))
    if plain is None:
        return None
    code = plain.__code__
    return _source(plain.__module__, code.co_filename, code.co_firstlineno)


def source_of_error(error: BaseException) -> str | None:
    """Return `path.py:line` of the last line of the application's that an exception came through.

    That is the line that raised it, or the one that called the library that did.
    """
    trace = innermost_own(error.__traceback__)
    if trace is None:
        return None
    frame = trace.tb_frame
    return _source(str(frame.f_globals.get("__name__")), frame.f_code.co_filename, trace.tb_lineno)


def innermost_own(trace: TracebackType | None) -> TracebackType | None:
    """Return the innermost entry of a traceback that is in the application's own code."""
    found = None
    while trace is not None:
        if is_own_module(trace.tb_frame.f_globals.get("__name__")):
            found = trace
        trace = trace.tb_next
    return found


@functools.lru_cache(maxsize=4096)
def _source(module: str, file: str, line: int) -> str | None:
    if not is_own_module(module) or file.startswith("<"):
        return None
    return f"{_relative(file)}:{line}"


def file_and_line(source: str) -> tuple[str, int | None]:
    """Return the two parts of a `source`."""
    file, _, line = source.rpartition(":")
    if file and line.isdecimal():
        return file, int(line)
    return source, None


def _relative(file: str) -> str:
    """Return a path from the working folder, if the file lies inside that."""
    _note_working_folder()
    path = PurePath(file)
    if path.is_relative_to(_folder):
        path = path.relative_to(_folder)
    return path.as_posix()


def _note_working_folder() -> None:
    global _folder
    # It may have been deleted, and `langgraph dev` refuses this call on its event loop.
    with contextlib.suppress(Exception):
        _folder = os.getcwd()


_note_working_folder()


class Home:
    """The module whose top level is making an object, and so may give it a name.

    That name is what `verify --pipeline` and `--monitor` take.
    """

    def __init__(self) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        self._names: Mapping[str, Any] = frame.f_globals if frame else {}
        self._reference: str | None = None
        self._names_searched = 0

    def reference(self, is_wanted: Callable[[object], bool]) -> str | None:
        """Return `module:name` of the global that is the object, if there is one."""
        # An object with no name asks at every run, so only a new name calls for a new search.
        if self._reference is None and len(self._names) != self._names_searched:
            self._names_searched = len(self._names)
            for name, value in list(self._names.items()):
                if is_wanted(value):
                    self._reference = _reference(self._names, name)
                    break
        return self._reference


def reference_to(function: object) -> str | None:
    """Return `module:name` of a function that stands at the top level of its module."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name = getattr(function, "__name__", "")
    names = getattr(module, "__dict__", {})
    if names.get(name) is not function:
        return None
    return _reference(names, name)


def reference_to_caller(frame: FrameType, given: object) -> str | None:
    """Return `module:name` of a running top-level function, if `given` is all that it needs."""
    code = frame.f_code
    function = function_in(frame.f_globals.get(code.co_name))
    if function is None or function.__code__ is not code:
        return None
    if code.co_argcount - len(function.__defaults__ or ()) > 1 or not code.co_argcount:
        return None
    if given is None or frame.f_locals.get(code.co_varnames[0]) is not given:
        return None
    return _reference(frame.f_globals, code.co_name)


def _reference(names: Mapping[str, Any], name: str) -> str | None:
    spec, file = names.get("__spec__"), names.get("__file__")
    if spec is not None and spec.parent:
        return f"{spec.name}:{name}"
    if isinstance(file, str) and file.endswith(".py"):
        return f"{_script(file)}:{name}"  # Outside a package, its folder may not be on the path.
    return None


_script = functools.lru_cache(maxsize=256)(_relative)
