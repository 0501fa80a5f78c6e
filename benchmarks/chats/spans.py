"""Chats whose verdicts come from another tracer's spans, through `VerdictProcessor`."""

from dataclasses import replace
from pathlib import Path

from chats.client import CLIENT
from chats.contenders import Contender, Interface, Ours, Setting
from chats.graph import GRAPH
from chats.sdk import WITH_SESSION
from culpable_adapters.otel import VerdictProcessor


def _reading(interface: Interface, tracer: str) -> Interface:
    """An interface on which we read the spans of one of its peers."""

    def ours(setting: Setting, store: Path | None) -> Contender:
        traced, our = interface.peers[tracer](setting), Ours(store)
        traced.provider.add_span_processor(VerdictProcessor(our.monitor))
        watched = our.watching(traced)

        def flush() -> int | None:
            traced.flush()
            return watched.flush()

        return replace(watched, flush=flush)

    return Interface(interface.bare, ours, {tracer: interface.peers[tracer]}, on_top_of=tracer)


OF_CLIENT = _reading(CLIENT, "OpenInference")
OF_SDK = _reading(WITH_SESSION, "OpenInference")
OF_GRAPH = _reading(GRAPH, "Langfuse's handler")
