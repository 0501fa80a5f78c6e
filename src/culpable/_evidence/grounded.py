"""A check for invented facts that needs no model."""

from collections.abc import Sequence

from culpable._evidence.code_checks import steps_within
from culpable._evidence.facts.claims import ToolResult, claims_in, parts_of, passages_of
from culpable._evidence.facts.fields import fields_in
from culpable._evidence.facts.mentions import Mention, cleaned
from culpable._evidence.facts.sources import Sources, tokens_in
from culpable._model import Json, Step
from culpable._model.run import is_tool, read_by
from culpable._model.text import shortened
from culpable._model.values.blank import is_blank
from culpable._model.values.changes import keys_in
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import leaves
from culpable._runtime.plans import GivenUp

_MOST_NAMED = 8
_HIDING = {
    "cut": "was too large to record, or is not in the trace",
    "redacted": "was redacted",
    "iterator": "is an iterator, which is never read",
}


class Unseen(GivenUp, LookupError):
    """The record lacks something that the check needs, so its result is a gap."""


def grounded(step: Step) -> bool:
    """Passes if each number, date, id and URL in the output follows from what the step was given.

    That is its input, the data on `self`, its model's prompts, and the results of its tools and
    of agents inside it. Other spellings, other units, rounding and simple arithmetic all pass.
    Use it on steps that report facts, and not on those that look things up or mint ids.

    It also covers times and email addresses, and the arguments of the step's tool calls count as
    output. It reads JSON and CSV inside text, and knows the names of months and numbers only in
    English.

    Args:
        step: The step to check. The monitor passes it.

    Raises:
        AssertionError: The check fails. The message names the values.
        LookupError: A value was cut, redacted or never recorded, so the result is a gap.

    Example:
        @agent(checks=[grounded])
        def confirm(order: dict) -> str:
            return f"We refunded ${order['total']:,.2f}."
    """
    inner = steps_within(step)
    _require_values(step, inner)
    if not any(map(claims_in, passages_of(_stated_by(step)))):
        return True
    missing = list(dict.fromkeys(claim.text for claim in _unsupported(step, inner)))
    if not missing:
        return True
    named = ", ".join(shortened(name, 100) for name in missing[:_MOST_NAMED])
    if len(missing) > _MOST_NAMED:
        named += f" and {len(missing) - _MOST_NAMED} more"
    why = _hidden_in([each.input if each.kind == "model" else each.output for each in inner])
    if why:
        raise Unseen(f"{named} may be in the part of a prompt or a result that {why}")
    if "cut" in marks_in(step.state):
        raise Unseen(f"{named} may be in the part of the data on self that {_HIDING['cut']}")
    raise AssertionError(f"not in the input or any tool result: {named}")


def _stated_by(step: Step) -> Json:
    """A step's output, and what it wrote in place, without the counters and logs that it keeps."""
    if not step.changed:
        return step.output
    if step.output is None:
        given = keys_in({"": step.input, "self": step.state})
        counters = {key for key, item in given if isinstance(item, int | float)}
        written = []
        for change in step.changed.values():
            if isinstance(change, dict):
                change = {key: item for key, item in change.items() if key not in counters}
            written.append(change)
        return written[0] if len(written) == 1 else written
    handed_on = {name: change for name, change in step.changed.items() if name != "self"}
    prose = [text for _, text in leaves(handed_on) if isinstance(text, str) and " " in text]
    return [step.output, *prose] if prose else step.output


def _require_values(step: Step, inner: Sequence[Step]) -> None:
    """Raise `Unseen` unless the step's input and output are on record."""
    for name, value in (("output", step.output), ("input", read_by(step))):
        why = _hidden_in(value)
        if why:
            raise Unseen(f"part of the {name} {why}")
    if _is_absent(_stated_by(step)) and not step.goto:
        raise Unseen("there is no output on record")
    if _is_absent(step.input) and not (inner or step.state):
        raise Unseen("there is no input on record")


def _hidden_in(value: Json) -> str | None:
    marks = marks_in(value)
    return next((why for mark, why in _HIDING.items() if mark in marks), None)


def _is_absent(value: Json) -> bool:
    """Whether the record has nothing, or only a placeholder. An empty text is a value."""
    if isinstance(value, str):
        return not is_blank(value) and is_blank(cleaned(value))
    return value is None


def _unsupported(step: Step, inner: Sequence[Step]) -> list[Mention]:
    """The claims in a step's output that its sources lack."""
    sources = Sources()
    sources.add(step.input)
    if step.state:
        sources.add(step.state)
    # What its own model made up comes back in the next prompt, and in a tool's "Refunded 48.50".
    invented: set[str] = set()

    def note_inventions(claims: list[Mention]) -> None:
        for claim in sources.lacks(claims):
            invented.update(tokens_in(claim.text))

    own_steps = {step.index}
    for each in inner:
        is_own = each.parent in own_steps
        if each.plumbing and is_own:
            own_steps.add(each.index)
        elif each.kind == "model" and is_own:
            sources.add(each.input, without=invented)
            note_inventions(_claims_of(each.output))
        elif is_tool(each) or (each.kind == "agent" and is_own):
            echoed = invented and invented & _tokens_of(each.input)
            sources.add([each.output, each.error], without=echoed)
            if each.changed:
                sources.add(each.changed, without=echoed)
    claims = []
    for part in parts_of(_stated_by(step)):
        if isinstance(part, ToolResult):
            sources.add(part.content, without=invented)
            continue
        in_part = claims_in(part)
        claims += in_part
        if part.tool:
            note_inventions(in_part)
    return sources.lacks(claims)


def _claims_of(output: Json) -> list[Mention]:
    return [claim for passage in passages_of(output) for claim in claims_in(passage)]


def _tokens_of(value: Json) -> set[str]:
    texts = (text for _, text in fields_in(value) if isinstance(text, str))
    return {token for text in texts for token in tokens_in(text)}
