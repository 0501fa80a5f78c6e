"""Imports what a flag names in the user's application: specs, a judge or a pipeline."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from culpable._contracts.spec import Spec, specs_of
from culpable._evidence.judging.question import Judge, judge_from
from culpable._io.present.terminal.progress import tell
from culpable._model.errors import InputError
from culpable._model.text import error_text, shortened, unknown_name
from culpable._runtime.plugins import judge_named


def load_specs(args: argparse.Namespace) -> dict[str, Spec] | None:
    """Return the specs that `--agents` names, if it was given."""
    if args.agents is None:
        return None
    if args.agents and (":" not in args.agents or os.path.isfile(args.agents)):
        value = _imported(args.agents, f"--agents {args.agents}")
    else:
        value = load(args.agents, "--agents")
    if isinstance(value, ModuleType) and not specs_of(value):
        advice = "--agents takes MODULE:NAME, or a module with decorated functions"
        raise InputError(f"{advice}, and {args.agents} has none")
    try:
        return specs_of(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"--agents {args.agents}: {error}") from None


def unmatched(specs: Mapping[str, Spec], seen: set[str]) -> list[str]:
    """Return a sentence on each spec that matches no agent, and so would seem to have passed."""
    matched = {spec for name, spec in specs.items() if name in seen}
    names = {spec: name for name, spec in specs.items() if spec not in matched}
    return [unknown_in_runs("agent", name, seen) for name in names.values()]


def warn_of_unmatched(specs: Mapping[str, Spec] | None, seen: set[str]) -> None:
    for sentence in unmatched(specs or {}, seen):
        tell(f"warning: --agents: {sentence}")


def unknown_in_runs(what: str, name: str, known: set[str]) -> str:
    """Return the sentence on an agent, a tag or a key that no run has."""
    return shortened(unknown_name(what, name, known, "in these runs"), 400)


def load_judge(reference: str) -> Judge:
    """Return the judge that `--judge` names: an installed one, or else one in a module."""
    try:
        found = judge_named(reference)
    except InputError as unknown:
        if ":" not in reference:
            raise
        try:
            found = load(reference, "--judge")
        except InputError as error:
            raise InputError(f"{unknown}. {error}") from None
    with contextlib.suppress(TypeError):
        judge = judge_from(found)
        if judge:
            return judge
    wanted = "name an instance with a grade() method, or a LangChain chat model"
    raise InputError(f"--judge {reference} is no judge: {wanted}")


def load(reference: str, flag: str) -> Any:
    """Return the object that `module:name` or `path/to/file.py:name` stands for."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise InputError(f"{flag} takes MODULE:NAME, such as app.graph:agents, not {reference!r}")
    value: Any = _imported(where, f"{flag} {reference}")
    place = f"in {_module_name(where)}"
    for part in name.split("."):
        if not hasattr(value, part):
            known = [each for each in dir(value) if not each.startswith("_")]
            raise InputError(f"{flag}: {unknown_name('object', part, known, place)}")
        value = getattr(value, part)
    return value


def _module_name(where: str) -> str:
    if where.endswith(".py") and os.path.isfile(where):
        return PurePath(where).stem
    return where


def _imported(where: str, option: str) -> ModuleType:
    """Import a module or a file, which may neither start a run nor act meanwhile."""
    from culpable._replay.escapes import only_importing

    module, folders = _module_name(where), [os.getcwd()]
    if module != where:
        folders.insert(0, os.path.dirname(os.path.abspath(where)))
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    # What a module prints as it loads must not end up in our JSON.
    with only_importing(option, _exit_if_the_command), contextlib.redirect_stdout(sys.stderr):
        try:
            return importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(f"{option}: cannot import {module!r}: {error_text(error)}") from None


def _exit_if_the_command(message: str) -> None:
    """End the process with a message, unless it is another program that has called `main`."""
    program = PurePath(sys.argv[0])
    if program.stem == "culpable" or program.parts[-2:] == ("culpable", "__main__.py"):
        tell(message)
        os._exit(2)
