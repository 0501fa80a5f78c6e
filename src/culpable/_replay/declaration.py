"""Whether the developer has declared the application safe to run again, and the refusal if not.

A step can act on the world in more ways than we can see, so we never guess that it does not.
"""

from collections.abc import Iterable, Mapping
from pathlib import PurePath

from culpable._contracts.spec import Spec, named
from culpable._model import Run, Step
from culpable._model.run import is_tool, names_of_step
from culpable._model.sources import file_and_line
from culpable._model.text import one_line, shortened
from culpable._replay.target import ReplayTarget
from culpable._runtime import settings

NOT_DECLARED = "nothing was run, since the application is not declared replayable"

HANDOFF_MODULES = (
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
    "deepagents.middleware.subagents",
)
"""Where frameworks define tools that only hand work to an agent, and so are not held back."""

_NAMES_SHOWN = 100
_LONGEST_NAME = 80


def is_replayable(asked: bool | None, target: ReplayTarget) -> bool:
    """Returns whether the target's code may be run again.

    The first of these that says yes or no decides: the caller (`asked`, from its flag or its
    monitor), the monitor that a graph is watched with, and `CULPABLE_REPLAYABLE`.
    """
    for declared in (asked, target.replayable):
        if declared is not None:
            return declared
    return settings.flag("REPLAYABLE")


def steps_that_would_run(run: Run, target: ReplayTarget, agents: Mapping[str, Spec]) -> list[str]:
    """Returns the names of the application's steps that a rerun of `run` would not hold back."""
    held_back: set[int] = set()
    names = []
    for step in run.steps:
        spec = named(agents, *names_of_step(step)) or Spec()
        effects = (step.effects, spec.effects)
        is_held_tool = (is_tool(step) or spec.role == "tool") and False not in effects
        if step.parent in held_back or True in effects:
            held_back.add(step.index)
        elif is_held_tool:
            if not _is_a_frameworks_handoff(step):  # What lies within one of those does run.
                held_back.add(step.index)
        elif step.kind != "model" and not step.plumbing:
            names.append(step.label)
    # Today's graph may take a way that the recorded run did not.
    recorded = {step.agent for step in run.steps}
    for name in target.agents:
        spec = agents.get(name) or Spec()
        if name not in recorded and not spec.effects and spec.role != "tool":
            names.append(name)
    return names


def _is_a_frameworks_handoff(step: Step) -> bool:
    file = PurePath(file_and_line(step.source or "")[0])
    return any(file.match(f"{module.replace('.', '/')}.py") for module in HANDOFF_MODULES)


def refusal_to_run(names: Iterable[str]) -> str:
    """Returns the message that says what would run, and how to make that safe."""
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
