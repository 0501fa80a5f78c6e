"""Which steps a replay holds back, and whether the developer has declared the rest safe to run.

A step can act on the world in more ways than we can see, so we never guess that it does not.
"""

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Literal, TypeAlias

from culpable._contracts.spec import Spec, named
from culpable._model import Run, Step
from culpable._model.run import is_tool, names_of_step
from culpable._model.sources import file_and_line
from culpable._model.text import one_line, shortened
from culpable._recording.callee import decorated_names
from culpable._runtime import settings

Danger: TypeAlias = Literal["effects", "tool"]

NOT_DECLARED = "nothing was run, since the application is not declared replayable"

HANDOFF_MODULES = (
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
    "deepagents.middleware.subagents",
)
"""Where frameworks define tools that only hand work to an agent, and so are not held back."""

_NAMES_SHOWN = 100
_LONGEST_NAME = 80


def danger_in(*descriptions: Step | Spec) -> Danger | None:
    """Return why a step is held back, given all that describes it, or `None` if it may run."""
    effects = [description.effects for description in descriptions]
    if True in effects:
        return "effects"
    if False in effects:
        return None
    for description in descriptions:
        if description.role == "tool" or (isinstance(description, Step) and is_tool(description)):
            return "tool"
    return None


def spec_for(step: Step, agents: Mapping[str, Spec]) -> Spec:
    """Return the step's spec among `agents`, or else an empty one."""
    return named(agents, *names_of_step(step)) or Spec()


def is_replayable(by_caller: bool | None, by_application: bool | None) -> bool:
    """Whether the application's code may be run again.

    The first of these that says yes or no decides: the caller's flag or monitor, the monitor that a
    graph is watched with, and `CULPABLE_REPLAYABLE`.
    """
    for declared in (by_caller, by_application):
        if declared is not None:
            return declared
    return settings.flag("REPLAYABLE")


def beyond_reach(run: Run, agents: Mapping[str, Spec]) -> str | None:
    """Return why a traced run cannot be made again: it has a tool that we cannot hold back."""
    if not run.transcript and run.trace_id not in (run.id, *run.aliases):
        return None
    decorated = decorated_names()
    for step in run.steps:
        effects = spec_for(step, agents).effects
        if effects is None:
            effects = step.effects
        if (effects or (effects is None and is_tool(step))) and step.agent not in decorated:
            return (
                f"{step.agent} is known only from a trace, so it cannot be held back; put "
                "@agent(role='tool') on its function, or, if it only reads, give it effects=False"
            )
    return None


def steps_that_would_run(run: Run, known: Iterable[str], agents: Mapping[str, Spec]) -> list[str]:
    """Return the names of the application's steps that a rerun of `run` would not hold back.

    `known` are the agents of today's graph, which may take a way that the recorded run did not.
    """
    held_back: set[int] = set()
    names = []
    for step in run.steps:
        danger = danger_in(step, spec_for(step, agents))
        if step.parent in held_back or danger == "effects":
            held_back.add(step.index)
        elif danger == "tool":
            if not _is_a_frameworks_handoff(step):  # What lies within one of those does run.
                held_back.add(step.index)
        elif step.kind != "model" and not step.plumbing:
            names.append(step.label)
    recorded = {step.agent for step in run.steps}
    for name in known:
        spec = agents.get(name) or Spec()
        if name not in recorded and not spec.effects and spec.role != "tool":
            names.append(name)
    return names


def _is_a_frameworks_handoff(step: Step) -> bool:
    file = PurePath(file_and_line(step.source or "")[0])
    return any(file.match(f"{module.replace('.', '/')}.py") for module in HANDOFF_MODULES)


def refusal_to_run(names: Iterable[str]) -> str:
    """Return the message that says what would run, and how to make that safe."""
    distinct = list(dict.fromkeys(names))
    shown = [shortened(name, _LONGEST_NAME) for name in distinct[:_NAMES_SHOWN]]
    if len(distinct) > _NAMES_SHOWN:
        shown.append(f"{len(distinct) - _NAMES_SHOWN:,} more steps")
    shown.append("all code that is in no step")
    return one_line(
        f"{NOT_DECLARED}. Mark each step that acts on the world with agent(effects=True), then "
        "declare it with Monitor(replayable=True), --replayable or CULPABLE_REPLAYABLE=1. "
        f"These would run again: {', '.join(shown)}"
    )
