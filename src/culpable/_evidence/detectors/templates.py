"""Detectors of a template's variable that was never filled in, or was filled with `None`."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.actions import sends
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._graph.order import ancestors
from culpable._graph.origin import origin_of
from culpable._model import Json, Run, Step
from culpable._model.run import is_tool, read_by, result_of, speaker_of
from culpable._text import quoted
from culpable._values.messages import content_of, is_message, latest, role_of, text_of
from culpable._values.paths import path_of, places_in

# One that is part of a path, a quotation or code is meant to be read as it stands.
_VARIABLE = re.compile(
    r"(?<![/=\w`\\{$])(?:\$?\{([A-Za-z_]\w+)\}|\{\{ ?([A-Za-z_]\w+) ?\}\})(?![/`}])"
)
_BLANK_TO_FILL = re.compile(
    r"\[(?:(?:Your|Insert|Customer|Company|Recipient|Client)(?:'s)? [A-Za-z ]{2,24}|Name|Date)\]"
    r"(?!\()"
)
# After a colon it may well be meant, as in "Allergies: None".
_NULL = re.compile(r"(?:(?<=[a-z,] )|(?<=[$#\u20ac\u00a3]))None\b(?! of\b)")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_ABOUT_A_FORM = re.compile(
    r"\bformat|templat|placeholder|(?<![./])\bexample(?!\.\w)|variable|f-string|e\.g\.", re.I
)


def unfilled_prompts(scan: Scan) -> Iterator[Finding]:
    """A variable that names something the agent had, or that stands where its value belongs."""
    examined: dict[str, list[re.Match[str]]] = {}
    given = None
    for step in () if scan.run.transcript else scan.models:
        for text in _instructions(step.input):
            if text not in examined:
                examined[text] = list(_VARIABLE.finditer(_CODE.sub("", text)))
            for found in examined[text]:
                given = text_of(scan.run.input) if given is None else given
                if found[0] not in given and _was_meant_filled(scan, step, found):
                    reason = f"its model's prompt has {quoted(found[0])} where a value should be"
                    yield Finding(speaker_of(scan.run, step).index, reason)
                    examined[text] = []
                    break


def _instructions(prompt: Json) -> Iterator[str]:
    """What the application wrote of a prompt. The middle of a history was judged in its turn."""
    for part in [*prompt[:2], *prompt[2:][-1:]] if isinstance(prompt, list) else [prompt]:
        if is_message(part) and role_of(part) in ("system", "user"):
            part = content_of(part)
        if isinstance(part, str) and "{" in part:
            yield part


def _was_meant_filled(scan: Scan, model: Step, found: re.Match[str]) -> bool:
    name, text = found[1] or found[2], found.string
    inputs = [step.input for step in ancestors(scan.run, model.index)] or [scan.run.input]
    if any(found[0] in text_of(each) for each in inputs[:1] if not isinstance(each, list)):
        return False  # It came with the data.
    for given in inputs:
        if isinstance(given, dict) and given.get(name):
            return text_of(given[name])[:200] not in text_of(model.input)
    before, after = text[: found.start()].rstrip(" "), text[found.end() :].lstrip(" .")
    stands_alone = before.endswith((":", "\n")) and after[:1] in ("", "\n")
    return stands_alone and not _ABOUT_A_FORM.search(text)


def unfilled_answers(scan: Scan) -> Iterator[Finding]:
    """A variable in the result, or in a message that a tool sent."""
    for reply in scan.replies:
        for call in reply.calls:
            if sends(call["name"]) and (found := _blank_in(text_of(call["arguments"]), scan.run)):
                reason = f"its model called {call['name']} with {quoted(found[0])} left unfilled"
                yield Finding(reply.speaker.index, reason)
    yield from _in_the_result(scan.run)


def _answer_in(run: Run) -> str:
    result = latest(result_of(run))
    if isinstance(result, dict) and run.output_keys is None:  # A state may hold its templates.
        result = latest(run.steps[run.output_from[-1]].output if run.output_from else None)
    return text_of(result)


def _blank_in(text: str, run: Run) -> re.Match[str] | None:
    if "{" not in text and "[" not in text:
        return None
    prose = _CODE.sub("", text)
    found = _VARIABLE.search(prose) or _BLANK_TO_FILL.search(prose)
    if not found or _is_code(prose) or found[0] in (request := text_of(run.input)):
        return None
    return None if _ABOUT_A_FORM.search(request) or _ABOUT_A_FORM.search(prose) else found


def _in_the_result(run: Run) -> Iterator[Finding]:
    """It is laid on the first agent that passed it on."""
    text = _answer_in(run)
    if not (found := _blank_in(text, run)):
        return
    holders = [
        (step, said)
        for step in run.steps
        if step.kind == "agent" and not is_tool(step)
        if found[0] in (said := text_of(latest(step.output)))
    ]
    # One that gave a template is not at fault. The step that filled its other variables is.
    writers = (s for s, said in holders if all(v[0] in text for v in _VARIABLE.finditer(said)))
    if step := next(writers, holders[0][0] if holders else None):
        yield Finding(step.index, f"the answer has {quoted(found[0])} where a value should be")


def nulls_in_answers(scan: Scan) -> Iterator[Finding]:
    """A `None` that code worded into the answer, laid on the step that gave it."""
    run = scan.run
    found = _NULL.search(_CODE.sub("", _answer_in(run)))
    if found is None or run.transcript:
        return
    words = found.string[max(0, found.start() - 12) : found.end()].rpartition("\n")[2]
    holders = [s for s in run.steps if s.kind != "router" and words in text_of(latest(s.output))]
    if not holders or any(step.kind == "model" for step in holders):
        return
    reader = holders[0]
    nulls = [location for location, _, value in places_in(read_by(reader)) if value is None]
    if len(nulls) == 1 and words not in text_of(reader.input):
        origin = origin_of(run.steps, run.input, reader, nulls[0], missing=False)
        if origin.step is not None and origin.observed:
            said = quoted(found.string[max(0, found.start() - 40) : found.end() + 20].strip())
            reason = f"{path_of(nulls[0]) or 'the value'} is None, and the answer says {said}"
            yield Finding(origin.step, reason, consumer=reader.index)


def _is_code(text: str) -> bool:
    return bool(re.search(r"""\bf["']|\b(?:def|function|return|const) \w+.*[(:;=]""", text))
