"""What the developer says about an agent."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeAlias

from culpable._contracts import Contract
from culpable._model import Run, Step

StepCheck: TypeAlias = Callable[[Step], object]
Outcome: TypeAlias = Callable[[Run], object] | str


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    name: str = ""
    version: str | None = None
    aliases: tuple[str, ...] = ()
    role: str = "agent"
    accepts: Contract | None = None
    returns: Contract | None = None
    checks: tuple[StepCheck, ...] = ()
    rubric: str | None = None
    reference: str | Callable[[Step], object] | None = None
    categories: tuple[str, ...] = ()
    needs: str | None = None
    strict: bool | None = None
    effects: bool | None = None
    ignore: tuple[str, ...] = ()

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The fields that it gives to each of its steps."""
        fields = {name: getattr(self, name) for name in ("role", "version", "effects", "aliases")}
        fields["kind"] = "tool" if self.role == "tool" else "agent"
        return {name: value for name, value in fields.items() if value != getattr(Step, name)}


def spec_of(value: object, not_contracts: Iterable[Any] = ()) -> Spec | None:
    """A spec itself, or that of a decorated function, with the contracts in its annotations.

    `not_contracts` are annotations that make none, such as a graph's own state schema.
    """
    if isinstance(value, Spec):
        return value
    find = getattr(value, "__culpable_spec__", None)
    found = find(tuple(not_contracts)) if find and not isinstance(value, type) else None
    return found if isinstance(found, Spec) else None


def specs_of(value: object) -> dict[str, Spec]:
    """Specs by name and by alias, from a mapping, decorated functions, a module or a watched graph.

    A watched graph gives its mapping through `__culpable_specs__()`.
    """
    if find := getattr(type(value), "__culpable_specs__", None):
        value = find(value)
    elif isinstance(value, ModuleType):
        found = (spec_of(each) for each in vars(value).values())
        value = [spec for spec in found if spec and spec.name]
    elif spec_of(value):
        value = [value]
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise TypeError(
            "agents must be a mapping of names to agent(...), a list of decorated functions "
            f"or a watched graph, not {type(value).__name__}"
        )
    pairs = value.items() if isinstance(value, Mapping) else (("", each) for each in value)
    specs = dict(_named(name, each) for name, each in pairs)
    old = {alias: spec for spec in specs.values() for alias in (spec.name, *spec.aliases)}
    return old | specs


def _named(name: str, value: object) -> tuple[str, Spec]:
    spec = spec_of(value)
    if spec is None:
        raise TypeError(f"{name or value!r} in agents is neither agent(...) nor decorated with it")
    if not (name or spec.name):
        raise TypeError("An agent(...) in a list needs name=, or use a mapping of names to specs")
    return name or spec.name, spec if spec.name else replace(spec, name=name)
