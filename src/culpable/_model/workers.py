"""Which agent answers for a step, under the name that a person would give it.

Every prebuilt agent has the same inner nodes, and many agents call the same model. Under such a
name, an alert or a score would mix them all, so those steps go by the name of their *worker*.
"""

import weakref
from typing import Literal, NamedTuple

from culpable._model.frameworks import MODEL_NODES, UNNAMED_GRAPH
from culpable._model.run import Run, Step, is_traced
from culpable._model.text import shortened

_last_answer: tuple[weakref.ref[Run], bool] | None = None


class Parties(NamedTuple):
    """The workers at the two ends of a failure, as a `Cause` names them."""

    agent: str | None
    owner: str | None
    consumer: str | None
    consumer_owner: str | None


def worker_of(run: Run, step: Step) -> Step:
    """Return the step that answers for this one. A model call and plumbing work for their agent."""
    while step.parent is not None and (step.kind == "model" or step.plumbing):
        step = run.steps[step.parent]
    return step


def declared_at(run: Run, index: int | None, field: Literal["source", "version"]) -> str | None:
    """Return a step's source or version. A model call and plumbing have that of their agent."""
    while index is not None:
        step = run.steps[index]
        value: str | None = getattr(step, field)
        if value or not (step.kind == "model" or step.plumbing):
            return value
        index = step.parent
    return None


def name_of_worker(run: Run, worker: Step) -> str:
    """Return a worker's label. A prebuilt agent that is the whole graph has the graph's name."""
    if _is_the_whole_graph(run, worker):
        return run.name
    return worker.label


def worker_at(run: Run, index: int | None) -> tuple[str | None, str | None]:
    """Return the name and the owner of the agent that answers for a step."""
    if index is None:
        return None, None
    worker = worker_of(run, run.steps[index])
    if worker.owner:
        return worker.agent, worker.owner
    return name_of_worker(run, worker), None


def label_at(run: Run, index: int) -> str:
    """Return the label of the agent that answers for a step: `draft`, or `Planner.run`."""
    return name_of_worker(run, worker_of(run, run.steps[index]))


def label_in(run: Run, index: int | None, agent: str) -> str:
    """Return the label of a step's worker, or `agent` if the verdict was read without its run."""
    if index is None or not run.steps:
        return agent
    return label_at(run, index)


def agents_around(run: Run, index: int | None) -> str | None:
    """Return the agents around a step's worker, outermost first: `supervisor/refunds`."""
    if index is None or not run.steps:
        return None
    names = []
    step = worker_of(run, run.steps[index])
    while step.parent is not None:
        step = run.steps[step.parent]
        if not step.plumbing:
            names.append(step.label)
    return shortened("/".join(dict.fromkeys(reversed(names))), 80) or None


def parties_at(
    run: Run, step: int | None, consumer_step: int | None, consumer: str | None
) -> Parties:
    """Return the workers at both ends of a handoff. One inside a worker has no consumer.

    Args:
        run: The run.
        step: The producer's index, or `None` for the run's input.
        consumer_step: The consumer's index, if it is a step.
        consumer: The consumer's name, which stands if it is no step.
    """
    agent, owner = worker_at(run, step)
    if consumer_step is None:
        return Parties(agent, owner, consumer, None)
    consumer, consumer_owner = worker_at(run, consumer_step)
    is_one_agent = (consumer, consumer_owner) == (agent, owner)
    is_inner_part = consumer != run.steps[consumer_step].agent
    if is_one_agent and is_inner_part:
        return Parties(agent, owner, None, None)
    return Parties(agent, owner, consumer, consumer_owner)


class Workers:
    """Folds the plumbing of a run into its workers, for the scores and the drawn runs."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.plumbing: dict[int, int] = {}
        """The worker's index, for each step of its plumbing and each model call within that."""
        for step in run.steps:
            if step.parent is None or step.kind == "tool":
                continue
            is_folded = step.parent in self.plumbing if step.kind == "model" else step.plumbing
            if is_folded:
                self.plumbing[step.index] = worker_of(run, step).index
        self._rounds = _rounds_of_lone_agent(run)
        if self._rounds:
            self._fold_into_rounds()
        self.prebuilt = set(self.plumbing.values())
        """The workers that have plumbing."""

    def _fold_into_rounds(self) -> None:
        """No step stands for a prebuilt agent that is the whole graph, so its model node does."""
        latest = min(self._rounds)
        for step in self._run.steps:
            if step.index in self._rounds:
                latest = step.index
                continue
            worker = worker_of(self._run, step)
            if worker.index in self._rounds:
                self.plumbing[step.index] = worker.index
            elif worker.plumbing and step.kind != "tool":
                self.plumbing[step.index] = latest

    def owner(self, index: int | None) -> int | None:
        """Return the step that this one counts with, which is mostly itself."""
        if index is None:
            return None
        return self.plumbing.get(index, index)

    def name(self, index: int) -> str:
        """Return the label of the step that this one counts with."""
        step = self._run.steps[self.plumbing.get(index, index)]
        if step.index in self._rounds:
            return name_of_worker(self._run, step)
        return step.label


def _rounds_of_lone_agent(run: Run) -> set[int]:
    """Return the steps of the model node, if the run is that of one prebuilt agent."""
    if not _has_only_model_nodes(run):
        return set()
    nodes = [step for step in run.steps if step.parent is None and not step.plumbing]
    if any(step.source for step in nodes):
        return set()  # The application has a function of that name.
    return {step.index for step in nodes}


def _is_the_whole_graph(run: Run, worker: Step) -> bool:
    """Return whether a step is the model node, or plumbing, of a graph with no other node."""
    if worker.parent is not None or run.name == UNNAMED_GRAPH:
        return False
    if not worker.plumbing and not _is_model_node(run, worker):
        return False
    return _has_only_model_nodes(run)


def _has_only_model_nodes(run: Run) -> bool:
    """Each step of a run is named in turn, so the answer for the last run is kept."""
    global _last_answer
    last = _last_answer
    if last is not None and last[0]() is run:
        return last[1]
    nodes = [step for step in run.steps if step.parent is None and not step.plumbing]
    answer = bool(nodes) and all(_is_model_node(run, step) for step in nodes)
    _last_answer = weakref.ref(run), answer
    return answer


def _is_model_node(run: Run, step: Step) -> bool:
    is_a_node = is_traced(step) or step.agent in run.agents  # One that raised is not traced.
    return is_a_node and step.agent in MODEL_NODES
