"""A span, and its times and counts, in terms that no longer depend on who exported it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from culpable._model import Json
from culpable._model.run import Ending
from culpable._model.values.parsing import as_list, as_text

_NUMBER = re.compile(r"\s*\d{1,30}(\.\d+)?([eE]\+?\d{1,2})?\s*")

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
    """The step whose exception it only passed on."""

    @property
    def is_node(self) -> bool:
        return self.superstep is not None and self.kind != "router"

    @property
    def is_unspecific(self) -> bool:
        """Whether it could as well be a wrapper, a router or a tool as an agent."""
        return self.kind in ("chain", "agent") and not self.is_node and not self.is_named_agent

    @property
    def was_sent(self) -> bool:
        """Whether a `Send` started this node, and so made its input."""
        return "__pregel_push" in str(self.metadata.get("langgraph_triggers"))

    @property
    def has_content(self) -> bool:
        return self.input is not None or self.output is not None

    def fill_in(self, other: "Span", *fields: str) -> None:
        """Take from `other` each of these fields that this span lacks."""
        for name in fields:
            if getattr(self, name) is None:
                setattr(self, name, getattr(other, name))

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


def as_texts(value: Json) -> tuple[str, ...]:
    """The names or ids in a list."""
    return tuple(filter(None, map(as_text, as_list(value))))


def as_count(value: Json) -> int | None:
    number = _as_number(value)
    if number is not None and 0 <= number < 2**63:
        return int(number)
    return None


def _as_number(value: Json) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value.strip().isdecimal() else float(value)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    return None


def as_time(value: Json) -> float | None:
    """Seconds since the epoch. A time without a zone is UTC, and a number's size tells its unit."""
    if value is None or value == "":
        return None
    if isinstance(value, list) and len(value) == 2 and all(as_count(n) is not None for n in value):
        return float(value[0]) + float(value[1]) / 1e9  # Seconds and nanoseconds.
    number = _as_number(value)
    if number is not None and 0 <= number < 1e20:
        per_second = next(unit for unit in (1, 10**3, 10**6, 10**9) if number < 10**11 * unit)
        return number / per_second
    try:
        moment = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (AttributeError, ValueError, OverflowError):
        shown = str(value)[:40]
        raise ValueError(f"{shown!r} is not a time in ISO 8601 or since the Unix epoch") from None
