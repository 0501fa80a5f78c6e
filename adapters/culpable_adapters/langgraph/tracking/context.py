"""The facts of one graph call, which the parts of the tracker share."""

from collections.abc import Callable

from culpable import Step
from culpable._adapt import Position
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, StepDefinition
from culpable_adapters.langgraph.tracking.ledger import Ledger

GRAPH_PART = "part of the graph"
"""What a gap says was not recorded, after a fault of ours."""


class GraphContext:
    """The facts of one call of one graph. Only its ledger, `last` and `has_paused_task` change."""

    def __init__(
        self, loop: pregel.Loop, here: Position, node_specs: NodeSpecs, is_hosted: bool
    ) -> None:
        self.loop = loop
        self.here = here
        self.recording = here.recording
        self.parent = here.parent
        self.node_specs = node_specs
        self.is_hosted = is_hosted
        """It runs within a task of another graph."""
        self.is_nested = pregel.is_nested(loop)
        """LangGraph takes it for a subgraph."""
        self.graph = pregel.graph_of(loop)
        self.channels = pregel.state_channels(self.graph)
        self.has_keys = bool(self.channels)
        self.ledger = Ledger(self.recording)
        self.last: tuple[int, ...] = () if here.previous is None else (here.previous,)
        """The steps of the latest superstep."""
        self.has_paused_task = False

    def is_plumbing(self, definition: StepDefinition) -> bool:
        """Whether a node or a router of this graph is the framework's own part of an agent."""
        return definition.is_nested_plumbing if self.parent else definition.is_plumbing

    def innermost(self, step: Step, did_it: Callable[[Step], bool]) -> Step:
        """The innermost agent or tool within `step` that `did_it`, or else `step` itself.

        A model call is never the answer: its agent is.
        """
        for child in reversed(self.recording.steps[step.index + 1 :]):
            if child.parent == step.index and child.kind in ("agent", "tool") and did_it(child):
                return self.innermost(child, did_it)
        return step
