"""Detectors of a template's variable that was never filled in."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._graph.order import ancestors
from culpable._model import Json, Step
from culpable._model.run import is_tool, result_of, speaker_of
from culpable._text import quoted
from culpable._values.messages import content_of, is_message, latest, role_of, text_of

# One that is part of a path, a quotation or code is meant to be read as it stands.
_VARIABLE = re.compile(
    r"(?<![/=\w`\\{$])(?:\$?\{([A-Za-z_]\w+)\}|\{\{ ?([A-Za-z_]\w+) ?\}\})(?![/`}])"
)
_BLANK_TO_FILL = re.compile(
    r"\[(?:(?:Your|Insert|Customer|Company|Recipient|Client)(?:'s)? [A-Za-z ]{2,24}|Name|Date)\]"
    r"(?!\()"
)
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
    """A variable in the result, laid on the first agent that passed it on."""
    run = scan.run
    result = latest(result_of(run))
    if isinstance(result, dict) and run.output_keys is None:  # A state may hold its templates.
        last = run.steps[run.output_from[-1]].output if run.output_from else None
        result = latest(last)
    text = text_of(result)
    if "{" not in text and "[" not in text:
        return
    prose = _CODE.sub("", text)
    found = _VARIABLE.search(prose) or _BLANK_TO_FILL.search(prose)
    if not found or _is_code(prose) or found[0] in (request := text_of(run.input)):
        return
    if _ABOUT_A_FORM.search(request) or _ABOUT_A_FORM.search(prose):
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


def _is_code(text: str) -> bool:
    return bool(re.search(r"""\bf["']|\b(?:def|function|return|const) \w+.*[(:;=]""", text))
