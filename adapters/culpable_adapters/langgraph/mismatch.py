"""Finds the handoffs of a graph whose declared types do not fit, without running it."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.constants import END, START

from culpable._adapt import key_returned_by, one_line
from culpable._adapt.specs import Contract, Signature
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, StepDefinition, edges_of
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
    obstacle = settings.survey().obstacle
    if obstacle:
        raise RuntimeError(obstacle)
    found: list[Mismatch] = []
    for subgraph, node_specs in Discovery(graph, settings.node_specs).graphs:
        if pregel.state_channels(subgraph):
            found += _Declarations(subgraph, node_specs).mismatches()
    return list(dict.fromkeys(found))


class _Declarations:
    """What the nodes and routers of one graph declare that they take and return."""

    def __init__(self, graph: Any, node_specs: NodeSpecs) -> None:
        self._builder = graph.builder
        self._nodes = {name: node_specs.node(graph, name) for name in graph.nodes}
        self._updates: dict[str, Shape] = {}
        """The shape of each node's update, where that names its keys."""
        self._sources: dict[str, set[str]] = defaultdict(set)
        """The nodes that may run just before each node."""
        edges = edges_of(self._builder)
        for name, node in self._nodes.items():
            if node.definition:
                edges += [(name, target) for target in node.definition.routes]
                update = self._output_of(node.definition)
                if update and update.properties():
                    self._updates[name] = update
            for router in node.routers.values():
                edges += [(name, target) for target in router.routes or self._builder.nodes]
        for source, target in edges:
            self._sources[target].add(source)

    def mismatches(self) -> Iterator[Mismatch]:
        for name, node in self._nodes.items():
            if name in self._updates:
                yield from self._dropped_keys(name)
            if node.definition:
                accepted = _shape_of(node.definition.spec.accepts)
                yield from self._into(node.definition, accepted, self._sources[name])
            for place, router in node.routers.items():
                yield from self._of_router(router, name, pregel.branch_in(node.writers[place]).ends)

    def _dropped_keys(self, name: str) -> Iterator[Mismatch]:
        routed_on = set(map(_key_routed_on, self._nodes[name].routers.values()))
        for key in self._updates[name].properties():
            if key not in self._builder.channels and key not in routed_on:
                reason = "is no key of the state, and would be dropped"
                yield Mismatch(producer=self._name_of(name), consumer=None, path=key, reason=reason)

    def _of_router(self, router: StepDefinition, node: str, ends: Any) -> Iterator[Mismatch]:
        """The mismatches in what a router is given, and between its answers and its routes."""
        labels = ends or (*self._builder.nodes, END)
        routes = Shape({"enum": [label for label in labels if isinstance(label, str | int)]})
        yield from self._into(router, _shape_of(router.spec.accepts), {node})
        key = _key_routed_on(router)
        if key:
            routable = routes.part
            if self._holds_a_list(key):  # The run goes to each of its items.
                routable = {"type": "array", "items": routes.part}
            yield from self._into(router, Shape({"properties": {key: routable}}), {node})
        answers = self._output_of(router)
        if answers and answers.values() is not None:
            for _, reason in breaches(answers, routes, "", only_listed=True):
                yield Mismatch(producer=router.spec.name, consumer=None, path="", reason=reason)

    def _holds_a_list(self, key: str) -> bool:
        shapes = [shape for _, shape in self._declarations_of(key, writers=[])]
        return any(option.items() for shape in shapes for option in shape.options())

    def _into(
        self, consumer: StepDefinition, wanted: Shape | None, sources: set[str]
    ) -> Iterator[Mismatch]:
        """The ways in which the state after `sources` may break what `consumer` wants."""
        if wanted is None:
            return
        name = consumer.spec.name
        for key, accepted in wanted.properties().items():
            writers, may_be_missing = self._writers(key, sources)
            for producer, shape in self._declarations_of(key, writers):
                for path, reason in self._breaches(key, shape, accepted, producer is None):
                    yield Mismatch(producer=producer, consumer=name, path=path, reason=reason)
            has_reducer = pregel.has_reducer(self._builder.channels.get(key))
            if may_be_missing and key in wanted.required() and not has_reducer:
                reason = "may be missing, but is required"
                for producer in map(self._name_of, writers or sorted(sources)):
                    yield Mismatch(producer=producer, consumer=name, path=key, reason=reason)

    def _declarations_of(self, key: str, writers: list[str]) -> list[tuple[str | None, Shape]]:
        """The shape that each writer declares for a key, or else the one that the state does."""
        if writers:
            return [
                (self._name_of(name), self._updates[name].properties()[key]) for name in writers
            ]
        channel = self._builder.channels.get(key)
        shape = channel and _shape_of(channel.ValueType)
        return [(None, shape)] if shape else []

    def _breaches(
        self, key: str, made: Shape, accepted: Shape, only_listed: bool
    ) -> Iterable[tuple[str, str]]:
        if not pregel.has_reducer(self._builder.channels.get(key)):
            return breaches(made, accepted, key, only_listed)
        # A reducer makes a value of its own, of which only the items are the writer's.
        items, accepted_items = made.items(), accepted.items()
        if items and accepted_items:
            return breaches(items, accepted_items, f"{key}[]", only_listed)
        return ()

    def _writers(self, key: str, sources: set[str]) -> tuple[list[str], bool]:
        """The nodes whose `key` may still stand after `sources`, and whether it may be absent."""
        writers, waiting, seen = [], list(sources), set()
        may_be_written = False
        while waiting:
            name = waiting.pop()
            if name in seen:
                continue
            seen.add(name)
            update = self._updates.get(name)
            if update and key in update.properties():
                writers.append(name)
            if update and key in update.required():
                may_be_written = True  # Perhaps on a branch that runs beside the one without it.
            else:
                may_be_written |= name != START and update is None
                waiting += self._sources[name]
        builder = self._builder
        is_given = key in builder.schemas[builder.input_schema] and not writers
        has_default = hasattr(builder.state_schema, key) or not _is_mapping(builder.state_schema)
        return sorted(writers), START in seen and not (may_be_written or is_given or has_default)

    def _name_of(self, name: str) -> str | None:
        definition = self._nodes[name].definition
        return definition.spec.name if definition else None

    def _output_of(self, definition: StepDefinition) -> Shape | None:
        """The shape of a step's `returns`, or else of its return annotation."""
        if definition.spec.returns or not definition.functions:
            return _shape_of(definition.spec.returns)
        declared = Signature(definition.functions[0], (), {}).annotation("return")
        if any(declared is schema for schema in self._builder.schemas):
            return None
        return _shape_of(declared)


def _is_mapping(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, Mapping)


def _shape_of(declared: Any) -> Shape | None:
    if declared is None:
        return None
    try:
        contract = declared if isinstance(declared, Contract) else Contract(declared)
        return Shape(contract.schema())
    except Exception:  # Not every type has a JSON Schema.
        return None


def _key_routed_on(router: StepDefinition) -> str | None:
    """The state key that a router returns the value of, if it does nothing else."""
    function = router.functions and inspect.unwrap(router.functions[0])
    return key_returned_by(function.__code__) if inspect.isfunction(function) else None
