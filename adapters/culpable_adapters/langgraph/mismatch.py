"""Finds the handoffs of a graph whose declared types do not fit, without running it."""

import dis
import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.constants import END, START

from culpable._adapt.specs import Contract, Signature
from culpable._adapt.values import one_line
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, StepDefinition
from culpable_adapters.langgraph.schemas import Shape, breaches
from culpable_adapters.langgraph.settings import settings_of


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """A handoff where something that the producer declares would break what the consumer takes.

    `mismatches` returns these. Each prints as one line.

    Example:
        for mismatch in mismatches(app):
            print(mismatch.producer, mismatch.consumer, mismatch.path, mismatch.reason)
    """

    producer: str | None
    """`None` if only the state's own schema speaks of the field."""
    consumer: str | None
    """`None` for the graph itself: its state, or an edge's routes."""
    path: str
    """The field that may break the contract. Empty for the value as a whole."""
    reason: str
    """How it may break, such as `may be 'refunds', expected 'billing'`."""

    def __str__(self) -> str:
        place = " -> ".join(filter(None, (self.producer or "state", self.consumer)))
        return one_line(f"{place}: {self.path or 'the value'} {self.reason}")


def mismatches(graph: Any) -> list[Mismatch]:
    """Return each handoff in a graph and its subgraphs that the declared types allow to break.

    Nothing is run. What a node does not declare is not held against it.

    A producer declares its output with `returns`, its return annotation or a `Literal` in the
    state. A consumer declares its input with `accepts`, and a router that only returns a field does
    so with its path map. Listed values, types, required fields, bounds and undeclared keys are
    compared. Patterns and validators are not.

    Args:
        graph: What `watch` returned.

    Example:
        assert mismatches(watch(graph)) == []
    """
    settings = settings_of(graph)
    if settings is None:
        raise TypeError(f"mismatches takes what watch() returns, not a {type(graph).__name__}")
    if obstacle := settings.survey().obstacle:
        raise RuntimeError(obstacle)
    discovery = Discovery(graph, settings.node_specs)
    found = (
        mismatch
        for each, node_specs in discovery.graphs
        if pregel.state_channels(each)
        for mismatch in _Declarations(each, node_specs).mismatches()
    )
    return list(dict.fromkeys(found))


class _Declarations:
    """What the nodes and routers of one graph declare that they take and return."""

    def __init__(self, graph: Any, node_specs: NodeSpecs) -> None:
        self._builder = builder = graph.builder
        self._nodes = {name: node_specs.node(graph, name) for name in graph.nodes}
        self._updates = {
            name: shape
            for name, node in self._nodes.items()
            if node.definition
            and (shape := self._output_of(node.definition))
            and shape.properties()
        }
        self._sources: dict[str, set[str]] = defaultdict(set)
        edges = [*builder.edges, *((a, b) for starts, b in builder.waiting_edges for a in starts)]
        for name, node in self._nodes.items():
            if node.definition:
                edges += [(name, to) for to in node.definition.routes]
            for router in node.routers.values():
                edges += [(name, to) for to in router.routes or builder.nodes]
        for source, target in edges:
            self._sources[target].add(source)

    def mismatches(self) -> Iterator[Mismatch]:
        for name, node in self._nodes.items():
            if definition := node.definition:
                yield from self._dropped(name, definition, list(node.routers.values()))
                if wanted := _shape_of(definition.spec.accepts):
                    yield from self._into(definition, wanted, self._sources[name])
            for place, router in node.routers.items():
                labels = pregel.branch_in(node.writers[place]).ends or (
                    *self._builder.nodes,
                    END,
                )
                routed = Shape({"enum": [each for each in labels if isinstance(each, str | int)]})
                if wanted := _shape_of(router.spec.accepts):
                    yield from self._into(router, wanted, {name})
                if key := _key_returned_by(router):
                    yield from self._into(router, Shape({"properties": {key: routed.part}}), {name})
                if (answers := self._output_of(router)) and answers.values() is not None:
                    for _, reason in breaches(answers, routed, "", only_listed=True):
                        name_ = router.spec.name
                        yield Mismatch(producer=name_, consumer=None, path="", reason=reason)

    def _dropped(
        self, name: str, definition: StepDefinition, routers: list[StepDefinition]
    ) -> Iterator[Mismatch]:
        routed = {_key_returned_by(router) for router in routers}
        if name not in self._updates:
            return
        for key in self._updates[name].properties():
            if key not in self._builder.channels and key not in routed:
                reason = "is no key of the state, and would be dropped"
                yield Mismatch(
                    producer=definition.spec.name, consumer=None, path=key, reason=reason
                )

    def _into(
        self, consumer: StepDefinition, wanted: Shape, sources: set[str]
    ) -> Iterator[Mismatch]:
        name = consumer.spec.name
        for key, accepted in wanted.properties().items():
            writers, may_lack = self._writers(key, sources)
            declared = [(self._name_of(w), self._updates[w].properties()[key]) for w in writers]
            merged = pregel.has_reducer(self._builder.channels.get(key))
            for producer, shape in declared or self._in_state(key):
                # A reducer makes a value of its own, of which only the items are the writer's.
                pair = (shape.items(), accepted.items()) if merged else (shape, accepted)
                if pair[0] and pair[1]:
                    path = f"{key}[]" if merged else key
                    for at, why in breaches(pair[0], pair[1], path, only_listed=producer is None):
                        yield Mismatch(producer=producer, consumer=name, path=at, reason=why)
            if may_lack and key in wanted.required() and not merged:
                for producer in [each for each, _ in declared] or self._nearest(sources):
                    reason = "may be missing, but is required"
                    yield Mismatch(producer=producer, consumer=name, path=key, reason=reason)

    def _writers(self, key: str, sources: set[str]) -> tuple[list[str], bool]:
        """The nodes whose `key` may still stand after `sources`, and whether it may be absent."""
        writers, waiting, seen = [], list(sources), set()
        reaches_start, may_be_written = False, False
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            update = self._updates.get(name)
            reaches_start |= name == START
            may_be_written |= name != START and update is None
            if update and key in update.properties():
                writers.append(name)
            if not (update and key in update.required()):
                waiting += self._sources[name]
            else:
                may_be_written = True  # Perhaps on a branch that runs beside the one without it.
        builder = self._builder
        is_given = key in builder.schemas[builder.input_schema] and not writers
        has_default = hasattr(builder.state_schema, key) or not _is_mapping(builder.state_schema)
        unwritten = reaches_start and not (may_be_written or is_given or has_default)
        return sorted(writers), unwritten

    def _nearest(self, sources: set[str]) -> list[str | None]:
        return [self._name_of(name) for name in sorted(sources)]

    def _name_of(self, name: str) -> str | None:
        definition = self._nodes[name].definition
        return definition.spec.name if definition else None

    def _in_state(self, key: str) -> list[tuple[str | None, Shape]]:
        channel = self._builder.channels.get(key)
        shape = _shape_of(channel.ValueType) if channel else None
        return [(None, shape)] if shape else []

    def _output_of(self, definition: StepDefinition) -> Shape | None:
        """The shape of a step's `returns`, or else of its return annotation."""
        if definition.spec.returns or not definition.functions:
            return _shape_of(definition.spec.returns)
        declared = Signature(definition.functions[0], (), {}).annotation("return")
        is_state = any(declared is schema for schema in self._builder.schemas)
        return None if is_state else _shape_of(declared)


def _is_mapping(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, Mapping)


def _shape_of(declared: Any) -> Shape | None:
    try:
        contract = declared if isinstance(declared, Contract | None) else Contract(declared)
        return Shape(contract.schema()) if contract else None
    except Exception:  # Not every type has a JSON Schema.
        return None


def _key_returned_by(router: StepDefinition) -> str | None:
    """The state key that a router returns the value of, if it does nothing else."""
    function = inspect.unwrap(router.functions[0]) if router.functions else None
    if not inspect.isfunction(function):
        return None
    ops = [op for op in dis.get_instructions(function) if op.opname not in ("RESUME", "NOP")]
    if len(ops) < 3:
        return None
    first, *middle, last = ops
    if first.argval not in function.__code__.co_varnames[:1] or last.opname != "RETURN_VALUE":
        return None
    names = [op.argval for op in middle if isinstance(op.argval, str) and op.argval != "get"]
    plain = ("LOAD_CONST", "LOAD_ATTR", "LOAD_METHOD", "BINARY_SUBSCR", "PRECALL", "CALL")
    is_plain = all(op.opname in plain or op.argrepr == "[]" for op in middle)
    return names[0] if is_plain and len(names) == 1 else None
