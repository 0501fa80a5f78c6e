"""Which agent answers for a step, under the name that a person would give it."""

from culpable._frameworks import MODEL_NODES
from culpable._model.run import Run, Step, is_traced

_UNNAMED_GRAPH = "LangGraph"


def worker_of(run: Run, step: Step) -> Step:
    """Return the step that answers for this one. A model call and plumbing work for their agent."""
    while step.parent is not None and (step.kind == "model" or step.plumbing):
        step = run.steps[step.parent]
    return step


def name_of_worker(run: Run, worker: Step) -> str:
    """Return a worker's label. A prebuilt agent that is the whole graph has the graph's name."""
    if _is_the_whole_graph(run, worker):
        return run.name
    return worker.label


def _is_the_whole_graph(run: Run, worker: Step) -> bool:
    is_model_node = worker.agent in MODEL_NODES and worker.parent is None and is_traced(worker)
    if not is_model_node or run.name == _UNNAMED_GRAPH:
        return False
    outermost = (step for step in run.steps if step.parent is None)
    return all(step.plumbing or step.agent == worker.agent for step in outermost)
