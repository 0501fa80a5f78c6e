"""What to change in a replay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from culpable._contracts.spec import Spec
from culpable._model import Run, Step
from culpable._model.frameworks import is_runnable
from culpable._model.run import names_of_step
from culpable._model.text import unknown_name
from culpable._recording.callee import name_of


@dataclass(frozen=True, kw_only=True)
class Repair:
    """One change to try in a replay. Make it with one of the class methods.

    Each takes an agent's name, which repairs every call of it, or the index of one step.

    Example:
        repairs = [Repair.output("retrieve", ["Refunds within 30 days."]), Repair.remove("shorten")]
        verdict = monitor.diagnose(result.run, replay=support, repairs=repairs)
    """

    kind: Literal["output", "evidence", "route", "remove", "function"]
    agent: str | int
    value: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.agent, str | int) or isinstance(self.agent, bool):
            raise TypeError(
                "A repair takes an agent's name or a step's index, "
                f"not a {type(self.agent).__name__}"
            )

    @classmethod
    def output(cls, agent: str | int, value: object) -> "Repair":
        """Return a repair that replaces the agent's output with `value`.

        A node keeps its `goto`, unless `value` is a `Command`. A step that writes in place still
        runs first. If it returns nothing, a mapping in `value` is laid over the argument or the
        `self` that it changes.

        Args:
            agent: An agent's name, or a step's index.
            value: The new output, as an object or in its JSON form.

        Example:
            Repair.output("retrieve", ["Refunds within 30 days."])
        """
        return cls(kind="output", agent=agent, value=value)

    @classmethod
    def evidence(cls, agent: str | int, fields: Mapping[str, object]) -> "Repair":
        """Return a repair of the agent's input. If it mends the run, the producer is at fault.

        Args:
            agent: An agent's name, or a step's index.
            fields: The values to lay over its input, by name.

        Example:
            Repair.evidence("draft", {"days": 30})
        """
        if not (isinstance(fields, Mapping) and fields and all(type(k) is str for k in fields)):
            raise TypeError("Repair.evidence takes a mapping of field names to their new values")
        return cls(kind="evidence", agent=agent, value=dict(fields))

    @classmethod
    def route(cls, agent: str | int, to: str) -> "Repair":
        """Return a repair that sends the run to `to` after the agent.

        A graph goes to `to` and nowhere else. A function returns `to`, or has it put in the field
        that named its route.

        Args:
            agent: An agent's name, or a step's index.
            to: The name of the node or the route to take.

        Example:
            Repair.route("triage", "billing")
        """
        if not isinstance(to, str):
            raise TypeError(f"Repair.route takes the name to go to, not a {type(to).__name__}")
        return cls(kind="route", agent=agent, value=to)

    @classmethod
    def remove(cls, agent: str | int) -> "Repair":
        """Return a repair that skips the agent.

        A node then writes nothing, and a function returns its input.

        Args:
            agent: An agent's name, or a step's index.

        Example:
            Repair.remove("shorten")
        """
        return cls(kind="remove", agent=agent)

    @classmethod
    def function(cls, agent: str | int, function: Callable[..., object]) -> "Repair":
        """Return a repair that runs `function` in place of the agent, on the same arguments.

        It is held to the agent's contracts and checks. In place of an agent with `effects=True`,
        it runs only if it has `effects=False` itself.

        It runs even in place of a tool, and gets `self` if it names that parameter. In a graph it
        runs as a node would, and counts as reading every key.

        Args:
            agent: An agent's name, or a step's index.
            function: The candidate fix. It may call the agent that it replaces.

        Example:
            Repair.function("search", lambda word: search(word.lower()))
        """
        if not callable(function) or is_runnable(function):
            raise TypeError(f"Repair.function takes a function, not a {type(function).__name__}")
        return cls(kind="function", agent=agent, value=function)


@dataclass(frozen=True, eq=False)
class BoundRepair:
    """A repair, and the steps of one run that it changes."""

    repair: Repair
    steps: tuple[Step, ...]
    proposed: bool = False
    """Whether the judge proposed it."""

    def __str__(self) -> str:
        repair, name = self.repair, self.steps[0].label
        if repair.kind == "evidence":
            return f"giving {name} another {' and '.join(repair.value)}"
        if repair.kind == "route":
            return f"routing from {name} to {repair.value}"
        if repair.kind == "function":
            return f"running {name_of(repair.value)} in place of {name}"
        if repair.kind == "remove":
            return f"removing {name}"
        if self.proposed:
            return f"replacing the output of {name} with the judge's"
        return f"replacing the output of {name}"


def bind(repair: Repair, run: Run, agents: Mapping[str, Spec]) -> BoundRepair:
    """Return a repair with its steps, which are none if its agent exists and did not run."""
    require_repair(repair)
    target = repair.agent
    if isinstance(target, int):
        if not 0 <= target < len(run.steps):
            raise ValueError(f"No step {target} to repair: the run has {len(run.steps)} steps")
        return BoundRepair(repair, (run.steps[target],))
    steps = steps_named(target, run, agents)
    if not (steps or target in agents or target in run.agents):
        known = (*run.agents, *(step.label for step in run.steps))
        raise ValueError(unknown_name("agent", target, known, "in this run"))
    return BoundRepair(repair, steps)


def require_repair(given: object) -> None:
    if not isinstance(given, Repair):
        raise TypeError(f"repairs takes Repair records, not a {type(given).__name__}")


def steps_named(name: str, run: Run, agents: Mapping[str, Spec]) -> tuple[Step, ...]:
    """Return the calls of the agent that a user means by `name`, also under its other names."""
    spec = agents.get(name)
    steps = tuple(step for step in run.steps if name in names_of_step(step))
    if spec is None or any(step.owner for step in steps):
        return steps
    names = {name, spec.name, *spec.aliases}
    return tuple(step for step in run.steps if names.intersection((step.agent, *step.aliases)))
