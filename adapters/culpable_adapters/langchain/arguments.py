"""Arguments that a tool's own schema turned away. Whoever wrote the call answers for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from culpable import Check, Step
from culpable._adapt import OpenStep
from culpable._adapt.specs import Contract
from culpable._adapt.values import Json, Problem, calls_in

_SHOWN = 3


class ToolCall(NamedTuple):
    tool: Any
    arguments: Any
    id: str | None

    def refuse(self, step: OpenStep, error: BaseException | None) -> None:
        """Charge the call's writer, unless the fault is in what the framework injected.

        There is no `error` where the tool has turned it into text.
        """
        if self.tool is None or step.index is None:
            return
        recording, record = step.recording, step.record
        shown = recording.snapshot(self.arguments)
        offered = getattr(self.tool.tool_call_schema, "model_fields", None)
        fields = {
            *(self.tool.args if offered is None else offered),
            *(shown if isinstance(shown, dict) else ()),
        }
        if faulty := _fields_named_by(error):
            fields &= faulty
            if not fields:
                return
        found = self._breaches(shown)
        breaches = [
            each
            for each in found
            if (each.location[0] in fields if each.location else isinstance(shown, dict))
        ]
        if error is None and found and not breaches and isinstance(shown, dict):
            return
        problems: tuple[Problem, ...] = tuple(each.problem(shown) for each in breaches)
        writer = self._writer(recording.steps[: step.index], shown)
        if writer is None:
            where = (breaches[0].location, breaches[0].missing) if breaches else ((), False)
            writer = recording.writer_of(record, *where)
        reason = "; ".join(map(str, problems[:_SHOWN])) or "the arguments do not fit its schema"
        recording.add_check(
            Check(
                name="arguments",
                category="contract_violation",
                status="fail",
                method="error",
                step=writer,
                consumer=record.agent,
                consumer_step=step.index,
                problems=problems,
                reason=reason,
            )
        )
        step.set(ending="refused")

    def _breaches(self, shown: Json) -> list[Any]:
        try:
            return Contract(self.tool.args_schema).examine(shown, False).breaches
        except Exception:  # A schema that only an older pydantic reads, or a validator that raises.
            return []

    def _writer(self, earlier: Sequence[Step], shown: Json) -> int | None:
        """The last step to make or change this call. A model speaks for its agent."""
        for step in reversed(earlier):
            made = [call for call in calls_in(step.output) if self._is(call, shown)]
            if made and step.kind == "model":
                return step.index if step.parent is None else step.parent
            if made and step.kind != "router" and made[-1] not in calls_in(step.input):
                return step.index
        return None

    def _is(self, call: dict[str, Json], shown: Json) -> bool:
        if self.id:
            return call.get("id") == self.id
        return bool(call.get("name") == self.tool.name and call["arguments"] == shown)


def _fields_named_by(error: Any) -> set[Any]:
    """Empty if it objects to the arguments as a whole."""
    places = [each["loc"] for each in error.errors()] if error else []
    return {place[0] for place in places} if all(places) else set()
