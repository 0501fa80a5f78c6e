"""What the developer says about an agent."""

import dataclasses
import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeAlias

from culpable._contracts import Contract
from culpable._model import Run, Step
from culpable._model.bytecode import is_own_module
from culpable._model.run import label_of, names_for, trimmed_name
from culpable._model.snapshot.attributes import class_around, owner_of

StepCheck: TypeAlias = Callable[[Step], object]
Precondition: TypeAlias = Callable[[Step], object] | Callable[[Step, Any], object] | str
Outcome: TypeAlias = Callable[[Run], object] | str
Expected: TypeAlias = str | type[BaseException]

WILDCARD = "*"
_ADDED = ("checks", "expected", "requires")
_MOST_CACHED = 4096  # Some applications name each call afresh.

guarded_specs: "weakref.WeakSet[Spec]" = weakref.WeakSet()
"""The specs that have `requires` or `retries`. These hold even if a monitor is off."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """An agent's options. `agent` documents each of them."""

    name: str = ""
    version: str | None = None
    aliases: tuple[str, ...] = ()
    role: str = "agent"
    accepts: Contract | None = None
    returns: Contract | None = None
    checks: tuple[StepCheck, ...] = ()
    requires: tuple[Precondition, ...] = ()
    retries: int = 0
    rubric: str | None = None
    reference: str | Callable[[Step], object] | None = None
    categories: tuple[str, ...] = ()
    needs: str | None = None
    strict: bool | None = None
    effects: bool | None = None
    ignore: tuple[str, ...] = ()
    expected: tuple[Expected, ...] = ()
    pinned: frozenset[str] = frozenset()
    """The options that came from an adapter's `agents=`, which a monitor's leave alone."""
    argument: str | None = None
    """The name of its function's one parameter, if it has just one."""
    source: str | None = None
    """`path.py:line` of its function."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", trimmed_name(self.name))
        if self.aliases:
            object.__setattr__(self, "aliases", tuple(map(trimmed_name, self.aliases)))
        if self.is_guarded:  # Also a copy, which may outlive the spec that the user wrote.
            guarded_specs.add(self)

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The fields that it gives to each of its steps."""
        fields = {name: getattr(self, name) for name in ("role", "version", "effects", "aliases")}
        fields["source"] = self.source
        fields["kind"] = "tool" if self.role == "tool" else "agent"
        fields["expected"] = names_of(self.expected)
        stated = {name: value for name, value in fields.items() if value != getattr(Step, name)}
        return {"agent": self.name} | stated

    @functools.cached_property
    def is_guarded(self) -> bool:
        """Whether it has `requires` or `retries`, which whoever runs its step has to enforce."""
        return bool(self.requires or self.retries)

    @functools.cached_property
    def may_stop(self) -> bool:
        """Whether a step of it may need a guard. `checks` do in strict mode."""
        return self.is_guarded or bool(self.checks)

    @property
    def acts(self) -> bool:
        """Whether it has effects, or is a tool that is not known to only read."""
        return bool(self.effects) or (self.role == "tool" and self.effects is None)

    @functools.cached_property
    def stated(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        options = {name: getattr(self, name) for name in OPTIONS}
        return {name: value for name, value in options.items() if value != OPTIONS[name]}


OPTIONS = {
    field.name: field.default
    for field in dataclasses.fields(Spec)
    if field.name not in ("pinned", "argument", "source")
}
"""The keywords of `agent`, with their defaults."""


def recorded_specs(run: Run) -> tuple[Spec | None, ...]:
    """Return each step's spec, if this process recorded the run. A saved run has none."""
    return run._local.specs if run._local else ()


def laid_over(base: Spec, given: Spec, *, pin: bool = False) -> Spec:
    """Return `base` with the options that `given` states, and the `requires` of both.

    An option that `base` has pinned stays. With `pin`, so will those that it takes now.
    """
    stated = {name: value for name, value in given.stated.items() if name not in base.pinned}
    if given.requires:
        stated["requires"] = tuple(dict.fromkeys((*base.requires, *given.requires)))
    pinned = base.pinned.union(stated) if pin else base.pinned
    return replace(base, **stated, pinned=pinned)


def _with_wildcard(spec: Spec, wildcard: Spec) -> Spec:
    """Return `spec` with the checks of `"*"` beside its own, and the options that it leaves out."""
    taken = {name: value for name, value in wildcard.stated.items() if name not in spec.stated}
    for name in _ADDED:
        taken[name] = tuple(dict.fromkeys((*getattr(spec, name), *getattr(wildcard, name))))
    if spec.acts:
        taken.pop("retries", None)
    taken.update(name=spec.name, aliases=spec.aliases)
    return replace(spec, **taken)


class Overlay:
    """The specs in an `agents=`, to be laid over those that steps bring with them."""

    def __init__(self, agents: Mapping[str, Spec]) -> None:
        self.agents = agents
        self._made: dict[tuple[Spec, bool, str | None], Spec] = {}

    def over(self, spec: Spec, may_be_agent: bool, owner: str | None = None) -> Spec:
        """Return the spec that a step is held to.

        Args:
            spec: The spec that the step brings.
            may_be_agent: False for a tool, a model call, a router and plumbing, which `"*"` skips.
            owner: Of a method, its class, as in `Step.owner`.
        """
        made = self._made.get((spec, may_be_agent, owner))
        if made is None:
            made = self._with_named(spec, owner)
            if may_be_agent and made.role != "tool" and WILDCARD in self.agents:
                made = _with_wildcard(made, self.agents[WILDCARD])
            if len(self._made) > _MOST_CACHED:
                self._made.clear()
            self._made[spec, may_be_agent, owner] = made
        return made

    def _with_named(self, spec: Spec, owner: str | None) -> Spec:
        names = names_for(spec.name, spec.aliases, owner)
        given = named(self.agents, *names)
        if given is None:
            return spec
        made = laid_over(spec, given)
        if made.name == spec.name:
            return made
        if made.name in names and made.name not in spec.aliases:
            return replace(made, name=spec.name)  # It was only picked out by its owner.
        return replace(made, aliases=(*made.aliases, spec.name))


def wildcard_in(agents: Mapping[str, Spec]) -> Overlay | None:
    """Return the `"*"` of an adapter's `agents=`. The adapter matches the other entries itself."""
    return Overlay({WILDCARD: agents[WILDCARD]}) if WILDCARD in agents else None


def named(agents: Mapping[str, Spec], *names: str) -> Spec | None:
    """Return the spec under the first of `names` that has one."""
    return next((agents[name] for name in names if name in agents), None)


def refuse_guards(agents: Mapping[str, Spec], why: str) -> None:
    """Raise `ValueError` if any of `agents` has `requires` or `retries`. `why` says why not."""
    for name, spec in agents.items():
        if spec.is_guarded:
            keyword = "requires" if spec.requires else "retries"
            raise ValueError(f"{name!r} has {keyword}=, which cannot be enforced: {why}")


def expected_in(given: object, owner: str) -> tuple[Expected, ...]:
    """Return the categories and exception types in an `expected=`, or raise `TypeError`."""
    items = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
    for item in items:
        is_exception = isinstance(item, type) and issubclass(item, BaseException)
        if not (is_exception or isinstance(item, str)):
            raise TypeError(f"{owner}(expected=...) takes categories and exception types: {item!r}")
    return items


def names_of(expected: Iterable[Expected]) -> tuple[str, ...]:
    """Return the items of an `expected=` as a record holds them."""
    return tuple(each if isinstance(each, str) else each.__name__ for each in expected)


def spec_of(value: object, not_contracts: Iterable[Any] = ()) -> Spec | None:
    """Return a spec itself, or a decorated function's, with the contracts in its annotations.

    `not_contracts` are annotations that make none, such as a graph's own state schema.
    """
    if isinstance(value, Spec):
        return value
    find_spec = getattr(value, "__culpable_spec__", None)
    if not find_spec or isinstance(value, type):
        return None
    spec = find_spec(tuple(not_contracts))
    return spec if isinstance(spec, Spec) else None


def specs_of(value: object) -> dict[str, Spec]:
    """Return the specs in an `agents=`, by name and by alias.

    It takes a mapping, one or more decorated functions, a module, or a watched graph, which gives
    its mapping through `__culpable_specs__()`.
    """
    find_specs = getattr(type(value), "__culpable_specs__", None)
    if find_specs:
        value = find_specs(value)
    elif isinstance(value, ModuleType):
        value = list(filter(_has_a_named_spec, _members(value)))
    elif spec_of(value):
        value = [value]
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise TypeError(
            "agents must be a mapping of names to agent(...), a list of decorated functions "
            f"or a watched graph, not {type(value).__name__}"
        )
    if not isinstance(value, Mapping):
        value = dict(map(_labelled, value))
    specs = dict(_with_name(name, each) for name, each in value.items())
    # A spec is also found under its own name and its aliases, unless another has that name too.
    specs_called = Counter(spec.name for spec in set(specs.values()))
    by_alias = {alias: spec for spec in specs.values() for alias in (spec.name, *spec.aliases)}
    return {name: spec for name, spec in by_alias.items() if specs_called[name] < 2} | specs


def _has_a_named_spec(value: object) -> bool:
    spec = spec_of(value)
    return bool(spec and spec.name)


def _members(module: ModuleType) -> Iterator[object]:
    """Yield what a module holds, and the methods of the application's classes among that."""
    for value in list(vars(module).values()):
        yield value
        if not issubclass(type(value), type) or not is_own_module(value.__module__):
            continue
        methods: dict[str, Any] = {}
        for base in reversed(value.__mro__):
            methods |= vars(base)
        for method in methods.values():
            yield method.__func__ if type(method) in (staticmethod, classmethod) else method


def _labelled(function: object) -> tuple[str, Spec]:
    """Return the label of a function in a list, such as `Planner.run`, and its spec."""
    name, spec = _with_name("", function)
    instance = getattr(function, "__self__", None)
    owner = class_around(function) if instance is None else owner_of(instance)
    return label_of(name, owner), spec


def _with_name(name: str, value: object) -> tuple[str, Spec]:
    """Return the name and the spec of an entry. Either name stands in for a missing other."""
    spec = spec_of(value)
    if spec is None:
        raise TypeError(f"{name or value!r} in agents is neither agent(...) nor decorated with it")
    if not (name or spec.name):
        raise TypeError("An agent(...) in a list needs name=, or use a mapping of names to specs")
    if not spec.name:
        spec = replace(spec, name=name)
    return trimmed_name(name) or spec.name, spec
