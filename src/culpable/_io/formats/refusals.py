"""A tool call in a trace whose arguments the tool's schema turned away."""

from culpable._model import Check, Json, Step
from culpable._model.text import one_line, shortened
from culpable._model.values.parsing import as_dict, as_list


def refused_arguments(tool: Step, writer: int | None) -> Check:
    """The check that charges the `writer` of a call, as the live adapters record it."""
    problems = [_described(each) for each in as_list(tool.output)]
    reason = "; ".join(filter(None, problems[:3])) or tool.error
    return Check(
        name="arguments",
        category="contract_violation",
        status="fail",
        method="error",
        step=writer,
        consumer=tool.agent,
        consumer_step=tool.index,
        reason=shortened(one_line(reason or "the arguments do not fit its schema"), 400),
    )


def _described(error: Json) -> str | None:
    """One of pydantic's errors, such as `port: Field required`."""
    fields = as_dict(error)
    problem = fields.get("msg") or fields.get("type")
    if not problem:
        return None
    place = ".".join(map(str, as_list(fields.get("loc"))))
    return f"{place or 'the arguments'}: {problem}"
