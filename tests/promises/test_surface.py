"""What programs are written against. `surface.txt` may gain lines, and must never lose one."""

import argparse
import dataclasses
import functools
import importlib
import inspect
import typing
from importlib.util import find_spec
from pathlib import Path

from culpable import _cli
from culpable._model import Cost, Gap, Problem, Suspect
from culpable._model.cause import Provenance
from culpable._model.evidence import Quotation

EXTRAS = {"local": "transformers", "openai_agents": "agents"}
ABSENT = tuple(f"culpable_adapters.{name}." for name in EXTRAS if not find_spec(EXTRAS[name]))
ADAPTERS = ["langchain", "langgraph", "openai", "otel"]
ADAPTERS += [name for name in EXTRAS if find_spec(EXTRAS[name])]
MODULES = ["culpable", "culpable.rubrics", "culpable.testing"]
MODULES += [f"culpable_adapters.{name}" for name in ADAPTERS]


def calls(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        by_place = f" at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        optional = each.default is not each.empty
        if each.name not in ("self", "cls"):
            yield f"{name}({each.name}{'=' * optional}{by_place})"


def described(name, thing):
    yield name
    if inspect.isfunction(thing):
        for form in typing.get_overloads(thing) or [thing]:
            yield from calls(name, form)
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("culpable")]
        members = {key: value for base in reversed(ours) for key, value in vars(base).items()}
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{f.name}" for f in dataclasses.fields(thing) if f.name[0] != "_")
        elif inspect.isfunction(members.get("__init__")) and not members.get("_is_protocol"):
            yield from calls(name, members["__init__"])
        for key, member in members.items():
            member = getattr(member, "__func__", member)
            is_attribute = isinstance(member, property | functools.cached_property)
            if key[0] != "_" and (is_attribute or inspect.isfunction(member)):
                yield from described(f"{name}.{key}", member)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for record in (
        Cost,
        Gap,
        Problem,
        Provenance,
        Quotation,
        Suspect,
    ):  # Handed out, never imported.
        yield from described(record.__name__, record)
    for command in _cli._COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"culpable._cli.{command}").configure(parser)
        for action in parser._actions:
            for word in action.option_strings or [action.metavar or action.dest]:
                yield f"$ culpable {command} {word}"


def test_the_public_names_arguments_and_flags_are_those_on_record():
    promised = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    promised = {line for line in promised if not line.startswith(ABSENT)}
    offered = set(surface())
    assert sorted(promised - offered) == [], "these were promised"
    assert sorted(offered - promised) == [], (
        "add these to surface.txt, if they are to stay for good"
    )
