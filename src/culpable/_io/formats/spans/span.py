"""A span in terms that no longer depend on who exported it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from culpable._model import Json
from culpable._model.run import Ending

SpanKind: TypeAlias = Literal[
    "agent",
    "router",
    "tool",
    "model",
    "chain",  # named work, which may or may not be an agent's
    "graph",
    "plumbing",
    "trace",  # no span, but what the exporter says of the trace as a whole
]


class Piece(NamedTuple):
    """A record that holds a span, or part of one."""

    trace: str | None
    id: str
    parent: str | None
    start: float | None
    data: dict[str, Any]


@dataclass(kw_only=True, eq=False)
class Span:
    """One span of a trace, in the same terms for every exporter."""

    id: str
    parent_id: str | None = None
    name: str = "span"
    kind: SpanKind = "plumbing"
    is_named_agent: bool = False
    """It says which agent it is, so it is no mere wrapper."""
    start: float | None = None
    end: float | None = None
    input: Json = None
    output: Json = None
    is_boxed: bool = False
    """A value that is no mapping stands under the key `input` or `output`."""
    argument: str | None = None
    """The name of its one argument, where a decorator has told it."""
    is_typed: bool = False
    """Its output was written as JSON, so a number and its text can be told apart."""
    is_trimmed: bool = False
    """Its tracer had no room for all of its attributes."""
    error: str | None = None
    ending: Ending = "returned"
    refused_its_arguments: bool = False
    """It is a tool whose schema turned the call away, so that it never ran."""
    goto: tuple[str, ...] = ()
    model: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    finish_reason: str | None = None
    parse_error: str | None = None
    tools: tuple[str, ...] | None = None
    thread: str | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    own_attributes: dict[str, Any] = field(default_factory=dict)
    """Those that no convention defines, and so are the application's."""
    source: str | None = None
    children: list["Span"] = field(default_factory=list)
    superstep: int | None = None
    """Set for the nodes of a LangGraph graph, and for their routers."""
    node: "Span | None" = None
    """Of a router, the node that it follows."""
    error_from: "Span | None" = None

    @property
    def is_node(self) -> bool:
        return self.superstep is not None and self.kind != "router"

    def descendants(self) -> Iterator["Span"]:
        waiting = self.children[::-1]
        while waiting:
            span = waiting.pop()
            yield span
            waiting += span.children[::-1]

    def holds_in_time(self, other: "Span") -> bool:
        if self.start is None or self.end is None or other.start is None or other.end is None:
            return False
        return self.start <= other.start and other.end <= self.end

    @property
    def moment(self) -> float:
        """Where it stands in time, even if its start was lost."""
        return self.start or self.end or 0.0

    @property
    def seconds(self) -> float | None:
        if self.start is None or self.end is None:
            return None
        return max(self.end - self.start, 0.0)


def in_start_order(spans: list[Span]) -> list[Span]:
    """The spans by their start. Times are often rounded, so what else is known breaks ties."""
    return sorted(
        spans,
        key=lambda span: (
            span.moment,
            span.superstep or 0,
            span.kind == "router",
            str(span.metadata.get("langgraph_path")),
            span.end or float("inf"),
            span.name,
            span.id,
        ),
    )
