"""Lays specs over a finished run: their contracts, their roles and what they expect."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TypeAlias

from culpable._contracts.apply import check_accepts, check_returns, on_input, on_output
from culpable._contracts.spec import (
    Expected,
    Overlay,
    Spec,
    named,
    names_of,
    recorded_specs,
    wildcard_in,
)
from culpable._model import Check, Run, Step, evolve
from culpable._model.errors import subclasses
from culpable._model.evidence import merged
from culpable._model.graph.origin import Traced
from culpable._model.methods import traits_of
from culpable._model.run import is_agent, names_of_step
from culpable._model.text import kind_of_error

Specs: TypeAlias = Sequence[Spec | None]


def reopened(
    run: Run, agents: Mapping[str, Spec], overlay: Overlay | None = None, own_specs: Specs = ()
) -> tuple[Run, Specs]:
    """Return a finished run made ready for another diagnosis, and its steps' specs.

    A spec in `agents` replaces a step's own, with the checks that came of it. Those in a monitor's
    `overlay`, and `"*"`, only add to what is there. The steps' own specs are `own_specs`, or else
    those that the run was recorded with.
    """
    own_specs = own_specs or recorded_specs(run) or [None] * len(run.steps)
    given = [named(agents, *names_of_step(step)) for step in run.steps]
    kept = [check for check in run.checks if _still_holds(check, given)]
    wildcard = wildcard_in(agents)
    specs: list[Spec | None] = []
    unapplied: list[Spec | None] = []  # What each step has not yet been held to.
    for step, new, old in zip(run.steps, given, own_specs, strict=True):
        if new:
            spec = _with_overlays(step, new, wildcard)
            unapplied.append(spec)
        else:
            spec = _with_overlays(step, old, wildcard, overlay)
            unapplied.append(_gained(spec, old))
        specs.append(spec)
    steps = tuple(map(_as_declared, run.steps, unapplied))
    checks = merged(kept, list(contract_checks(run, unapplied)))
    return evolve(run, steps=steps, checks=tuple(checks)), specs


def _as_declared(step: Step, spec: Spec | None) -> Step:
    """Return a step with what a spec says of it, such as its role. Its name and version stay."""
    if spec is None:
        return step
    kept = ("agent", "version")
    declared = {key: value for key, value in spec.identity.items() if key not in kept}
    return evolve(step, **declared)


def spec_for(step: Step, agents: Mapping[str, Spec]) -> Spec | None:
    """Return the spec that `agents` has for a step: by its name, an alias, or through `"*"`."""
    return _with_overlays(step, named(agents, *names_of_step(step)), wildcard_in(agents))


def _with_overlays(step: Step, spec: Spec | None, *overlays: Overlay | None) -> Spec | None:
    for overlay in filter(None, overlays):
        base = spec or Spec(name=step.agent, aliases=step.aliases, expected=step.expected)
        made = overlay.over(base, is_agent(step), step.owner)
        if made is not base:
            spec = made
    return spec


def _gained(spec: Spec | None, old: Spec | None) -> Spec | None:
    """Return `spec` without the contracts that the live run was held to, on whole values."""
    if spec is None or old is None:
        return spec
    same = [name for name in ("accepts", "returns") if getattr(spec, name) is getattr(old, name)]
    return replace(spec, **dict.fromkeys(same))  # type: ignore[arg-type]


def contract_checks(run: Run, specs: Specs) -> Iterator[Check]:
    """Yield the results of holding a saved run's steps to their contracts."""
    traced: Traced = {}
    # `returns` speaks of the final output, which an agent that hands off has left to another.
    handed_off = {step.parent for step in run.steps if _is_a_handoff(step, run)}
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.accepts:
            accepts = functools.partial(
                check_accepts, spec.accepts, steps=run.steps, run_input=run.input, traced=traced
            )
            yield from on_input(spec.accepts, step, accepts)
        was_refused_on_return = step.ending == "refused" and step.output is not None
        has_output = step.ending == "returned" or was_refused_on_return
        if spec and spec.returns and has_output and step.index not in handed_off:
            yield from on_output(spec.returns, step, functools.partial(check_returns, spec.returns))


def _is_a_handoff(step: Step, run: Run) -> bool:
    """Return whether an agent passed the run on by this call. A graph's router only chooses."""
    if step.kind != "router" or step.parent is None or not step.goto:
        return False
    return step.goto == run.steps[step.parent].goto and step.output == step.input


def _still_holds(check: Check, given: Specs) -> bool:
    """Return whether a second diagnosis keeps a check, where `given` has the new specs."""
    traits = traits_of(check)
    if traits.rediagnosis == "drop":
        return False
    if traits.rediagnosis == "keep if answered":
        return check.answered
    owner = check.step if check.consumer_step is None else check.consumer_step
    if owner is None:
        return True
    spec = given[owner]
    if spec is None or traits.option is None:
        return True
    return traits.rediagnosis == "keep without a judge" and bool(getattr(spec, traits.option))


def with_expected(run: Run, specs: Specs, of_monitor: Sequence[Expected]) -> Run:
    """Return the run with `expected` set on it and on its steps, for any later diagnosis to find.

    A record names only an exception's own type, so the subclasses that occur are spelled out.
    """
    if not of_monitor and not any(map(attrgetter("expected"), filter(None, specs))):
        return run
    errors = (run.error, *(step.error for step in run.steps))
    raised = {kind_of_error(error) for error in errors if error}

    def spelled_out(known: Iterable[str], expected: Sequence[Expected]) -> tuple[str, ...]:
        occurring = set()
        for base in expected:
            if raised and isinstance(base, type):
                occurring |= raised.intersection(kind.__name__ for kind in subclasses(base))
        return tuple(dict.fromkeys((*known, *names_of(expected), *sorted(occurring))))

    steps = []
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.expected:
            step = evolve(step, expected=spelled_out(step.expected, spec.expected))
        steps.append(step)
    return evolve(run, steps=tuple(steps), expected=spelled_out(run.expected, of_monitor))
