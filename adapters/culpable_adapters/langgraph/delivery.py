"""The verdict as a stream's last chunk, for a client that has asked for it and has no other way."""

from collections.abc import Iterator
from typing import Any

from culpable import Verdict

KEY = "culpable_verdict"


def delivery_for(config: Any, options: dict[str, Any], graph: Any) -> "Delivery | None":
    """`graph` is `None` for a stream of events."""
    is_wanted = config and (config.get("configurable") or {}).get(KEY) is True
    return Delivery(options, graph, config.get("run_id")) if is_wanted else None


class Delivery:
    """Shapes the verdict like the other chunks of one stream."""

    def __init__(self, options: dict[str, Any], graph: Any, run_id: object) -> None:
        modes: Any = options.get("stream_mode") or getattr(graph, "stream_mode", ())
        self._names_modes = not isinstance(modes, str)
        self._modes: Any = modes if self._names_modes else [modes]
        self._has_parts = options.get("version") == "v2"
        self._has_namespaces = bool(options.get("subgraphs"))
        self._is_events = graph is None
        self._run_id = str(run_id or "")
        self._state: Any = None

    def note(self, chunk: Any) -> None:
        """Keeps the outermost graph's latest state."""
        if self._is_events:
            return
        if self._has_parts:
            namespace, mode, data = chunk["ns"], chunk["type"], chunk["data"]
        else:
            items = list(chunk) if self._has_namespaces or self._names_modes else [chunk]
            namespace = items[0] if self._has_namespaces else ()
            mode, data = items[-2] if self._names_modes else self._modes[0], items[-1]
        if mode == "values" and not namespace:
            self._state = data

    def chunks(self, verdict: Verdict | None) -> Iterator[Any]:
        if verdict is None:
            return
        if self._is_events:
            event = {"event": "on_custom_event", "name": KEY, "run_id": self._run_id}
            yield event | {"data": verdict.to_dict(), "tags": [], "metadata": {}, "parent_ids": []}
        elif "custom" in self._modes:
            yield self._shaped("custom", {KEY: verdict.to_dict()})
        # A client that only waits gets the last state, which must still show an interrupt.
        elif isinstance(self._state, dict) and verdict.run.ending == "returned":
            yield self._shaped("values", {**self._state, KEY: verdict.to_dict()})

    def _shaped(self, mode: str, data: dict[str, Any]) -> Any:
        if self._has_parts:
            part = {"type": mode, "ns": (), "data": data}
            return part | {"interrupts": ()} if mode == "values" else part
        head = [()] * self._has_namespaces + [mode] * self._names_modes
        return (*head, data) if head else data
