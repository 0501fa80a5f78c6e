"""Decides whether a graph's run loop can be followed, and finds the graph's steps if it can."""

import functools
from typing import Any

from culpable._adapt import error_text, log_fault, new_lock
from culpable._adapt.specs import WILDCARD
from culpable_adapters._guards import any_requires
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.internals import unsupported
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.settings import Survey

_testing = new_lock()


def survey_of(graph: Any, node_specs: NodeSpecs) -> Survey:
    """The steps of a graph or, if it has to be recorded from callbacks, the reason why."""
    given = node_specs.given
    with _testing:
        obstacle = _obstacle_in_release()
    if obstacle:
        return Survey(given, (), obstacle)
    try:
        discovery = Discovery(graph, node_specs)
    except (AttributeError, LookupError) as error:  # Any other is a mistake in a spec.
        return Survey(given, (), _logged(error_text(error)))
    node_specs.has_requires |= any_requires(discovery.specs)
    wildcard = {name: given[name] for name in given.keys() & {WILDCARD}}
    return Survey(wildcard | discovery.specs, tuple(dict.fromkeys(discovery.agents)))


@functools.cache
def _obstacle_in_release() -> str | None:
    """Why no run loop of the installed LangGraph can be followed, if that is so."""
    try:
        from culpable_adapters.langgraph.self_test import first_difference

        difference = first_difference()
    except Exception as error:
        difference = error_text(error)
    return _logged(difference) if difference else None


def _logged(difference: str) -> str:
    obstacle = unsupported(difference)
    log_fault(None, obstacle)
    return obstacle
