"""What the model of each agent was told, and what it replied."""

from collections import defaultdict
from typing import NamedTuple

from culpable._model import Json, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.run import is_agent, is_tool
from culpable._model.values.messages import is_history, without_metadata


class Exchange(NamedTuple):
    """One conversation with a model, from the first call in it to the last."""

    first: Step
    last: Step

    @property
    def prompt(self) -> Json:
        """What the model was told before it had done anything."""
        return self.first.input

    @property
    def work(self) -> Json:
        """Its reply, after its own earlier calls and their results if there were any."""
        if self.first is self.last:
            return self.last.output
        return [*self.last.input[len(self.first.input) :], self.last.output]


def exchanges_by_step(run: Run) -> dict[int, list[Exchange]]:
    """Return each step's own conversations with a model.

    A call belongs to the nearest agent or tool around it. In a chat, each reply is such a call.
    """
    exchanges: dict[int, list[Exchange]] = defaultdict(list)
    for step in run.steps:
        is_reply = run.transcript and is_agent(step) and is_history(step.input)
        if not (step.kind == "model" or is_reply) or step.ending != "returned" or not step.input:
            continue
        _add(step, exchanges[step.index])
        for outer in ancestors(run, step.index):
            _add(step, exchanges[outer.index])
            if is_agent(outer) or is_tool(outer):
                break
    return dict(exchanges)


def _add(call: Step, exchanges: list[Exchange]) -> None:
    for place, exchange in enumerate(exchanges):
        if _continues(call.input, exchange.last.input):
            exchanges[place] = Exchange(exchange.first, call)
            return
    exchanges.append(Exchange(call, call))


def _continues(later: Json, earlier: Json) -> bool:
    if not (isinstance(later, list) and isinstance(earlier, list)) or len(later) <= len(earlier):
        return False
    return bool(without_metadata(later[: len(earlier)]) == without_metadata(earlier))
