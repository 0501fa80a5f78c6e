"""The settings that `watch` attaches to a graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from culpable import Monitor
from culpable._adapt.specs import Home, Spec
from culpable_adapters.langgraph.nodes import NodeSpecs


class Survey(NamedTuple):
    """What `watch` found in a graph."""

    specs: Mapping[str, Spec]
    """The spec of every step that the graph is known to make."""
    agents: tuple[str, ...]
    obstacle: str | None = None
    """Why its run loop cannot be followed, if that is so."""


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    """The arguments of one `watch`."""

    kind: type
    """The class of the bare graph."""
    name: str
    monitor: Monitor
    output: tuple[str, ...] | None
    node_specs: NodeSpecs
    survey: Callable[[], Survey]
    """Looks into the graph the first time that it is called, which is never if all is off."""
    home: Home = field(default_factory=Home)

    def reference(self) -> str | None:
        """The `module:name` of the watched graph, if it has a name."""
        return self.home.reference(self._is_its_graph)

    def _is_its_graph(self, value: object) -> bool:
        # By its type first, since reading an attribute of a proxy runs the application's code.
        return issubclass(type(value), self.kind) and settings_of(value) is self

    @property
    def specs(self) -> Mapping[str, Spec]:
        return self.survey().specs


def settings_of(graph: object) -> WatchSettings | None:
    """The settings of a watched graph, or `None` for anything else."""
    # Not `getattr`: a `RunnableBinding` would answer for the graph that it wraps.
    settings = getattr(graph, "__dict__", {}).get("_watch")
    return settings if isinstance(settings, WatchSettings) else None
