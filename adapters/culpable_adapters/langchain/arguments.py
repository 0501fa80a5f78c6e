"""Who wrote the call whose arguments do not fit a LangChain tool's schema."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from culpable import Step
from culpable._adapt import OpenStep
from culpable._adapt.values import Json, calls_in
from culpable_adapters._arguments import (
    breaches_in,
    refuse_arguments,
    undeclared_in,
    warn_of_undeclared,
)


class ToolCall(NamedTuple):
    """A LangChain tool, and the arguments that it was called with."""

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
        faulty = _fields_named_by(error)
        if faulty:
            fields &= faulty
            if not fields:
                return
        found = breaches_in(self.tool.args_schema, shown)
        breaches = []
        for breach in found:
            is_in_a_field = breach.location and breach.location[0] in fields
            if is_in_a_field or (not breach.location and isinstance(shown, dict)):
                breaches.append(breach)
        if error is None and found and not breaches and isinstance(shown, dict):
            return
        writer = self._writer(recording.steps[: step.index], shown)
        if writer is None:
            where = (breaches[0].location, breaches[0].missing) if breaches else ((), False)
            writer = recording.writer_of(record, *where)
        refuse_arguments(step, writer, breaches, shown)

    def note_undeclared(self, step: OpenStep) -> None:
        """Warn of arguments that the tool's schema lacks. LangChain drops them in silence."""
        schema = getattr(self.tool, "args_schema", None)
        # A call with no id was made by the application's own code.
        if self.id is None or step.index is None:
            return
        undeclared = undeclared_in(schema, self.arguments)
        if undeclared:
            recording = step.recording
            writer = self._writer(recording.steps[: step.index], None)
            warn_of_undeclared(step, writer, undeclared)

    def _writer(self, earlier: Sequence[Step], shown: Json) -> int | None:
        """The last step to make or change this call. A model speaks for its agent."""
        for step in reversed(earlier):
            made = [call for call in calls_in(step.output) if self._is(call, shown)]
            if made and step.kind == "model":
                if step.parent is None:
                    return step.index
                return step.parent
            if made and step.kind != "router" and made[-1] not in calls_in(step.input):
                return step.index
        return None

    def _is(self, call: dict[str, Json], shown: Json) -> bool:
        if self.id:
            return call.get("id") == self.id
        return bool(call.get("name") == self.tool.name and call["arguments"] == shown)


def _fields_named_by(error: Any) -> set[Any]:
    """The fields that a validation error names. None if it objects to the arguments as a whole."""
    places = [each["loc"] for each in error.errors()] if error else []
    return {place[0] for place in places} if all(places) else set()
