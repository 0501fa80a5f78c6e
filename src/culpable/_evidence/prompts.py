"""What the model of each agent was told, and what it replied."""

from collections import defaultdict

from culpable._graph.order import ancestors
from culpable._model import Json, Run, Step
from culpable._model.run import is_agent, is_tool
from culpable._values.messages import is_history, without_metadata


def model_calls_by_step(run: Run) -> dict[int, list[Step]]:
    """Each step's own model calls, and of one conversation only the last, which holds the rest.

    A call belongs to the nearest agent or tool around it. In a chat, each reply is such a call.
    """
    calls: dict[int, list[Step]] = defaultdict(list)
    for step in run.steps:
        is_reply = run.transcript and is_agent(step) and is_history(step.input)
        if not (step.kind == "model" or is_reply) or step.ending != "returned" or not step.input:
            continue
        calls[step.index].append(step)
        for outer in ancestors(run, step.index):
            own = calls[outer.index]
            own[:] = [each for each in own if not _continues(step.input, each.input)] + [step]
            if is_agent(outer) or is_tool(outer):
                break
    return dict(calls)


def _continues(later: Json, earlier: Json) -> bool:
    if not (isinstance(later, list) and isinstance(earlier, list)) or len(later) <= len(earlier):
        return False
    return bool(without_metadata(later[: len(earlier)]) == without_metadata(earlier))
