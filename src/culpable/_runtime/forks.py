"""Keeps a forked child from waiting for a thread that exists only in its parent.

A fork copies every lock as it is, but only the thread that forks. Three kinds of lock could
therefore stay held for ever: our own, those that Python takes while it imports a module for us,
and, in Python 3.11, the one inside each `functools.cached_property`.
"""

import _imp
import functools
import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_PACKAGES = ("culpable", "culpable_adapters")
_MOST_SECONDS_FOR_IMPORTS = 10.0

_locks: set[weakref.ref[Any]] = set()
_resets: "weakref.WeakKeyDictionary[Any, Callable[[Any], object]]" = weakref.WeakKeyDictionary()
_logging_lock = logging._lock  # type: ignore[attr-defined]

no_fork = threading.RLock()
"""A fork waits while another thread holds this. It is for C code with locks of its own."""


def new_lock() -> threading.Lock:
    """Return a lock that is free in a forked child. Use it in place of `threading.Lock()`."""
    lock = threading.Lock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def new_reentrant_lock() -> "threading.RLock":
    """Return a reentrant lock that is free in a forked child.

    The garbage collector may close an abandoned stream, and so end its run, between any two lines.
    A lock that ending a run takes must therefore be one that its holder can take again.
    """
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def reset_in_child(owner: T, reset: Callable[[T], object]) -> None:
    """Have each forked child call `reset(owner)`, for as long as `owner` lives."""
    _resets[owner] = reset


def _before_fork() -> None:
    """Wait for the imports that we have under way, and let no other begin until the fork."""
    deadline = time.monotonic() + _MOST_SECONDS_FOR_IMPORTS
    while True:
        no_fork.acquire()
        # The fork itself takes these two next, in this order. Any other order could deadlock.
        _logging_lock.acquire()
        _imp.acquire_lock()
        if not _is_another_thread_importing() or time.monotonic() > deadline:
            return
        _after_fork_in_parent()
        time.sleep(0.002)


def _after_fork_in_parent() -> None:
    _imp.release_lock()
    _logging_lock.release()
    no_fork.release()


def _after_fork_in_child() -> None:
    _imp.release_lock()  # `logging` has already freed its lock.
    no_fork._at_fork_reinit()  # type: ignore[attr-defined]
    for find_lock in _locks.copy():
        lock = find_lock()
        if lock is not None:
            lock._at_fork_reinit()
    if sys.version_info < (3, 12):
        _free_cached_properties()
    for owner, reset in list(_resets.items()):
        reset(owner)


def _is_another_thread_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(_is_importing_for_us(frame) for frame in frames.values())


def _is_importing_for_us(frame: FrameType | None) -> bool:
    """Whether a thread's stack has an import of one of our modules, or one below our code."""
    is_importing = False
    while frame is not None:
        if frame.f_code.co_name == "_find_and_load":
            is_importing = True
            if _is_ours(frame.f_locals.get("name")):
                return True
        elif is_importing and _is_ours(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def _is_ours(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] in _PACKAGES


def _free_cached_properties() -> None:
    for name, module in sys.modules.copy().items():
        if not _is_ours(name):
            continue
        for value in getattr(module, "__dict__", {}).values():
            if not issubclass(type(value), type) or value.__module__ != name:
                continue
            for member in vars(value).values():
                if type(member) is functools.cached_property:
                    vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
