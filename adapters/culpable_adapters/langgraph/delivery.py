"""The verdict as a stream's last chunk, for a client that has asked for it and has no other way."""

from collections.abc import Iterator
from typing import Any

from culpable import Verdict

_KEY = "culpable_verdict"


class Delivery:
    """Delivers the verdict of one stream. This class is for a client that has not asked for it."""

    def note(self, chunk: Any) -> None:
        """Look at a chunk that the stream yields."""

    def chunks(self, verdict: Verdict) -> Iterator[Any]:
        """The chunks that follow LangGraph's own."""
        return iter(())


def wants_verdict(config: Any) -> bool:
    return bool(config) and (config.get("configurable") or {}).get(_KEY) is True


class EventDelivery(Delivery):
    """Delivers the verdict as a custom event."""

    def __init__(self, run_id: object) -> None:
        self._run_id = str(run_id or "")

    def chunks(self, verdict: Verdict) -> Iterator[Any]:
        event = {"event": "on_custom_event", "name": _KEY, "run_id": self._run_id}
        yield event | {"data": verdict.to_dict(), "tags": [], "metadata": {}, "parent_ids": []}


class ChunkDelivery(Delivery):
    """Delivers the verdict in a chunk, which is shaped like the others of its stream."""

    def __init__(self, graph: Any, options: dict[str, Any]) -> None:
        modes = options.get("stream_mode") or graph.stream_mode
        self._names_modes = not isinstance(modes, str)
        self._modes = modes if self._names_modes else [modes]
        self._has_parts = options.get("version") == "v2"
        self._has_namespaces = bool(options.get("subgraphs"))
        self._state: Any = None
        """The outermost graph's latest state."""

    def note(self, chunk: Any) -> None:
        namespace, mode, data = (), self._modes[0], chunk
        if self._has_parts:
            namespace, mode, data = chunk["ns"], chunk["type"], chunk["data"]
        elif self._has_namespaces and self._names_modes:
            namespace, mode, data = chunk
        elif self._has_namespaces:
            namespace, data = chunk
        elif self._names_modes:
            mode, data = chunk
        if mode == "values" and not namespace:
            self._state = data

    def chunks(self, verdict: Verdict) -> Iterator[Any]:
        if "custom" in self._modes:
            yield self._shaped("custom", {_KEY: verdict.to_dict()})
        # A client that only waits gets the last state, which must still show an interrupt.
        elif isinstance(self._state, dict) and verdict.run.ending == "returned":
            yield self._shaped("values", {**self._state, _KEY: verdict.to_dict()})

    def _shaped(self, mode: str, data: dict[str, Any]) -> Any:
        if self._has_parts:
            part = {"type": mode, "ns": (), "data": data}
            return part | {"interrupts": ()} if mode == "values" else part
        head = [()] * self._has_namespaces + [mode] * self._names_modes
        return (*head, data) if head else data
