"""The settings that `watch` attaches to a graph."""

from collections.abc import Mapping
from dataclasses import dataclass

from culpable import Monitor
from culpable._adapt.specs import Spec
from culpable_adapters.langgraph.nodes import NodeSpecs


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    """The arguments of one `watch`, and what it found in the graph."""

    kind: type
    """The class of the bare graph."""
    name: str
    monitor: Monitor
    output: tuple[str, ...] | None
    node_specs: NodeSpecs
    specs: Mapping[str, Spec]
    """The spec of every step that the graph is known to make."""
    agents: tuple[str, ...]


def settings_of(graph: object) -> WatchSettings | None:
    """The settings of a watched graph, or `None` for anything else."""
    # Not `getattr`: a `RunnableBinding` would answer for the graph that it wraps.
    settings = getattr(graph, "__dict__", {}).get("_watch")
    return settings if isinstance(settings, WatchSettings) else None
