"""The spec for a step that a framework names."""

import difflib
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from culpable._adapt import Recording, log_fault
from culpable._adapt.specs import WILDCARD, Callee, Spec, callee_of, laid_over, wildcard_in

_Cache = dict[tuple[str, str, str | None], Spec]
_MOST_NAMES = 4096  # Some applications name each call afresh.


class Specs:
    """Finds each step's spec, from `agents=` and from the decorator on its function."""

    def __init__(self, given: Mapping[str, Spec]) -> None:
        self.given = given
        self.wildcard = wildcard_in(given)
        self._unmet = {spec.name for spec in given.values()} - {WILDCARD}
        self._plain: _Cache = {}
        self._decorated: weakref.WeakKeyDictionary[Callee, _Cache] = weakref.WeakKeyDictionary()

    def find(
        self, name: str, what: str, callee: Callee | None = None, source: str | None = None
    ) -> Spec:
        """The spec of a step. `what` is the framework's word for it, such as `tool`."""
        cache = self._decorated.setdefault(callee, {}) if callee else self._plain
        spec = cache.get((name, what, source))
        if spec is None:
            spec = self._declared(name, callee)
            if what in ("tool", "retriever") and spec.role == "agent":
                spec = replace(spec, role="tool")
            if what == "retriever" and spec.effects is None:
                spec = replace(spec, effects=False)
            if len(cache) > _MOST_NAMES:
                cache.clear()
            spec = cache[name, what, source] = replace(spec, source=source or spec.source)
        return spec

    def _declared(self, name: str, callee: Callee | None) -> Spec:
        """The spec in `agents=`, else that of the decorated function, else a plain one."""
        spec = Spec(name=name)
        given = self.given.get(name) or self.given.get(spec.name)  # A spec trims its name.
        if given:
            spec = laid_over(spec, given, pin=True)
        if callee is None:
            return spec
        decorated, signature = callee.resolved(callee.function)
        if given:  # Its input is still what the decorator would record.
            spec = replace(spec, argument=signature.lone)
            return laid_over(spec, Spec(requires=callee.declared.requires))
        if decorated.name == getattr(callee.function, "__name__", None):
            return replace(decorated, name=name)
        return decorated

    def warn_of_misspellings(self, recording: Recording) -> None:
        """Warn of names in `agents=` that are close to a step's. Others may yet be met."""
        if not self._unmet:
            return
        met = {step.agent for step in recording.steps}
        self._unmet = self._unmet - met
        for name in self._unmet:
            for like in difflib.get_close_matches(name, met.difference(self.given), 1, 0.8):
                self._unmet = self._unmet - {name}
                advice = f"agents= names {name!r}, and no step so far does. Did you mean {like!r}?"
                log_fault(recording.id, advice)


def absorbable(function: object, is_tool: bool = False) -> Callee | None:
    """The decorated function that a step is, unless that has to be a step of its own within it.

    A generator's items are not what the step returns. Only its decorator can try a function again,
    or block one that is no tool.
    """
    callee = callee_of(function)
    if callee is None or callee.is_generator or callee.is_async_generator:
        return None
    if callee.declared.retries or (callee.declared.requires and not is_tool):
        return None
    return callee


def input_for(callee: Callee | None, arguments: Any) -> Any:
    """A tool's input: its arguments by name, or what `@agent` on its function would record."""
    if callee is None:
        return arguments
    signature = callee.resolved(callee.function)[1]
    if isinstance(arguments, dict):
        return signature.input_of((), arguments)
    return signature.input_of((arguments,), {})
