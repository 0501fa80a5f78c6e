"""Detectors of a template's variable that was never filled in, or was filled with `None`."""

import re
from collections.abc import Iterator

from culpable._evidence import words
from culpable._evidence.detectors.actions import sends
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._model import Json, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.graph.origin import origin_of
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool, read_by, result_of, speaker_of
from culpable._model.text import quoted
from culpable._model.values.media import without_media
from culpable._model.values.messages import content_of, is_message, latest, role_of, text_of
from culpable._model.values.paths import path_of, places_in

# One that is part of a path, a quotation or code is meant to be read as it stands.
_VARIABLE = lazy_pattern(
    r"(?<![/=\w`\\{$])(?:\$?\{([A-Za-z_]\w+)\}|\{\{ ?([A-Za-z_]\w+) ?\}\})(?![/`}])"
)
_OPENS_A_VARIABLE = lazy_pattern(r"\{(?:[A-Za-z_]|\{ ?[A-Za-z_])")
# After a colon it may well be meant, as in "Allergies: None".
_NULL = lazy_pattern(r"(?:(?<=[a-z,] )|(?<=[$#\u20ac\u00a3]))None\b(?! of\b)")
_FENCED = lazy_pattern(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_CODE = lazy_pattern(r"""\bf["']|\b(?:def|function|return|const) \w[^\n]{0,200}[(:;=]""")


def unfilled_prompts(scan: Scan) -> Iterator[Finding]:
    """Find a prompt with a `{variable}` where its value belongs."""
    for model, variable in _unfilled_in_prompts(scan):
        reason = f"its model's prompt has {quoted(variable)} where a value should be"
        yield Finding(speaker_of(scan.run, model).index, reason)


def _unfilled_in_prompts(scan: Scan) -> Iterator[tuple[Step, str]]:
    """Each model call with an unfilled variable. A text that comes again is reported once."""
    if scan.run.transcript:
        return
    variables: dict[str, list[re.Match[str]]] = {}
    for model in scan.models:
        for text in _instructions(model.input):
            if text not in variables:
                variables[text] = list(_VARIABLE.finditer(_prose_of(text)))
            for found in variables[text]:
                if _was_meant_filled(scan.run, model, found):
                    yield model, found[0]
                    variables[text] = []
                    break


def _prose_of(text: str) -> str:
    """A text without its code and its media."""
    return _FENCED.sub("", without_media(text))


def _instructions(prompt: Json) -> Iterator[str]:
    """What the application wrote of a prompt. The middle of a history was judged in its turn."""
    parts = prompt if isinstance(prompt, list) else [prompt]
    if len(parts) > 3:
        parts = [*parts[:2], parts[-1]]
    for part in parts:
        if is_message(part) and role_of(part) in ("system", "user"):
            part = content_of(part)
        if isinstance(part, str) and "{" in part and _OPENS_A_VARIABLE.search(part):
            yield part


def _was_meant_filled(run: Run, model: Step, found: re.Match[str]) -> bool:
    """Whether a variable names something that the agent had, or stands alone after a label."""
    inputs = [step.input for step in ancestors(run, model.index)] or [run.input]
    data = [run.input]
    if not isinstance(inputs[0], list):
        data.append(inputs[0])
    if found[0] in text_of(data):
        return False  # It came with the data.
    name = found[1] or found[2]
    for given in inputs:
        if isinstance(given, dict) and given.get(name):
            return text_of(given[name])[:200] not in text_of(model.input)
    text = found.string
    before = text[: found.start()].rstrip(" ")
    after = text[found.end() :].lstrip(" .")
    stands_alone = before.endswith((":", "\n")) and after[:1] in ("", "\n")
    return stands_alone and not words.ABOUT_A_FORM.search(text)


def unfilled_answers(scan: Scan) -> Iterator[Finding]:
    """Find a `{variable}` or a `[Your Name]` in the result, or in a message that a tool sent."""
    run = scan.run
    for call in scan.calls:
        blank = sends(call.name) and _blank_in(text_of(call.arguments), run)
        if blank:
            reason = f"its model called {call.name} with {quoted(blank)} left unfilled"
            yield call.reply.finding(reason)
    answer = scan.once(_answer_in)
    blank = _blank_in(answer, run)
    if not blank or any(blank == variable for _, variable in _unfilled_in_prompts(scan)):
        return
    writer = _writer_of(blank, answer, run)
    if writer:
        yield Finding(writer.index, f"the answer has {quoted(blank)} where a value should be")


def _answer_in(scan: Scan) -> str:
    """The text that the run gave its user."""
    run = scan.run
    result = latest(result_of(run))
    if isinstance(result, dict) and run.output_keys is None:  # A state may hold its templates.
        if not run.output_from:
            return ""
        result = latest(run.steps[run.output_from[-1]].output)
    return text_of(result)


def _blank_in(text: str, run: Run) -> str | None:
    """The first unfilled blank in a text, unless the text is code, or the user wanted a form."""
    if not _OPENS_A_VARIABLE.search(text) and not words.BLANK_TO_FILL.search(text):
        return None
    prose = _prose_of(text)
    found = _VARIABLE.search(prose) or words.BLANK_TO_FILL.search(prose)
    if not found or _CODE.search(prose) or words.ABOUT_A_FORM.search(prose):
        return None
    request = without_media(text_of(run.input))
    if found[0] in request or words.ABOUT_A_FORM.search(request):
        return None
    return found[0]


def _writer_of(blank: str, answer: str, run: Run) -> Step | None:
    """The first agent to pass a blank on.

    One that gave a template is not at fault. The step that filled its other variables is.
    """
    first = None
    for step in run.steps:
        if step.kind != "agent" or is_tool(step):
            continue
        said = text_of(latest(step.output))
        if blank in said:
            if all(variable[0] in answer for variable in _VARIABLE.finditer(said)):
                return step
            first = first or step
    return first


def nulls_in_answers(scan: Scan) -> Iterator[Finding]:
    """Find the step that gave a `None` which code then worded into the answer."""
    run = scan.run
    answer = scan.once(_answer_in)
    if run.transcript or "None" not in answer:
        return
    answer = _prose_of(answer)
    found = _NULL.search(answer)
    if found is None:
        return
    phrase = answer[max(0, found.start() - 12) : found.end()].rpartition("\n")[2]
    holders = [s for s in run.steps if s.kind != "router" and phrase in text_of(latest(s.output))]
    if not holders or any(step.kind == "model" for step in holders):
        return
    reader = holders[0]
    nulls = [location for location, _, value in places_in(read_by(reader)) if value is None]
    if len(nulls) != 1 or phrase in text_of(reader.input):
        return
    origin = origin_of(run.steps, run.input, reader, nulls[0], missing=False)
    if origin.step is not None and origin.observed:
        said = quoted(answer[max(0, found.start() - 40) : found.end() + 20].strip())
        reason = f"{path_of(nulls[0]) or 'the value'} is None, and the answer says {said}"
        yield Finding(origin.step, reason, consumer=reader.index)
