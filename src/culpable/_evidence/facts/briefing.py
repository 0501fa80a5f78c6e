"""What a step was there to do and what it had to go on, by its name and its prompt. English."""

import re

from culpable._evidence.facts.fields import Field
from culpable._evidence.facts.units import key_words
from culpable._model import Json, Step
from culpable._values.marks import marks_in
from culpable._values.messages import content_of, is_history, is_message, role_of

_PASSES_ON = re.compile(
    r"summar|digest|condens|compress|recap|format|render|relay|forward|cop[yi]|pass|hand|draft|writ"
    r"|compos|present|report|repl[yi]|respon|answer|polish|edit|rewr|rephras|translat|extract|pars"
    r"|normali|clean|explain|notif|confirm"
)
_MAKES_VALUES = re.compile(
    r"search|retriev|find|look|fetch|quer|get$|load|read$|scrap|brows|research|calc|comput|add$"
    r"|appl[yi]|convert|tax|discount|pric|quot|total|sum$|count|estimat|forecast|scor|rat[ei]|bump"
    r"|incr|decr|updat|adjust|scal|doubl|tripl|multipl|extend|renew|schedul|creat|mint|new$|next"
    r"|generat|assign|allocat|negotiat|clamp|cap$|round|shorten|resolv|redirect|upgrad|replac"
)
_SUMMARISES = re.compile(r"summar|digest|condens|compress|recap|tldr")
_ASKS_FOR_SUMMARY = re.compile(
    r"(?:^|[.:!\n] ?|\b(?:please|to|you|briefly) )"
    r"(?:summari[sz]e|condense|(?:write|give|make) (?:me )?an? (?:\w+ )?summary|tl;?dr)\b",
    re.IGNORECASE,
)
_NAMES_SOURCES = re.compile(
    r"\b(?:using|from|based on|according to) (?:only )?(?:the|this|these) (?:\w+ )?"
    r"(?:context|sources?|documents?|polic(?:y|ies)|data|notes|text|pages?|passages?|results)\b"
    r"|^(?:context|sources?|documents?|notes):",
    re.IGNORECASE | re.MULTILINE,
)
_HOSTED = re.compile(r"web_search|file_search|google_search|code_interpreter|code_execution|^mcp$")
_OPENING = 120
_TEXT_ONLY = {"redacted", "cut", "bytes", "iterator"}


def _is_named(step: Step, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.match, key_words(step.agent)))


def passes_on(step: Step) -> bool:
    """Whether its name says that it words or carries what it is given."""
    return _is_named(step, _PASSES_ON)


def makes_values(step: Step) -> bool:
    """Whether its name says that it looks things up, calculates or mints."""
    return _is_named(step, _MAKES_VALUES) and not is_named_summary(step)


def is_named_summary(step: Step) -> bool:
    return _is_named(step, _SUMMARISES)


def asks_for_summary(prompt: Json) -> bool:
    """Whether a prompt opens or closes with that request. One deep in a policy is not its task."""
    ends = (prompt[0], prompt[-1]) if is_history(prompt) else (prompt,)
    for at, message in enumerate(ends):
        if is_message(message) and role_of(message) not in ("system", "user"):
            continue
        text = content_of(message) if is_message(message) else message
        if isinstance(text, str) and ("umma" in text or "ondense" in text or ";" in text):
            closing = text[-_OPENING:] if at == len(ends) - 1 else ""
            if _ASKS_FOR_SUMMARY.search(f"{text[:_OPENING]}\n{closing}"):
                return True
    return False


def names_sources(fields: list[Field]) -> bool:
    """Whether a prompt tells its model to work from what it holds."""
    return any(isinstance(text, str) and _NAMES_SOURCES.search(text) for _, text in fields)


def is_all_on_record(call: Step, *, in_transcript: bool) -> bool:
    """Whether we see all that a model saw: no image, hosted search or history on a server."""
    prompt = call.input
    if prompt is None or any(map(_HOSTED.search, call.tools or ())):
        return False
    if is_history(prompt):
        messages = [each for each in prompt if is_message(each)]
        asked = [content_of(each) for each in messages if role_of(each) == "user"]
        is_continued = not asked and role_of(messages[0]) == "tool"
        if is_continued or any(isinstance(content, list) for content in asked):
            return False
    # A long chat is cut from each turn's input, but the earlier turns hold the rest.
    return marks_in(prompt).isdisjoint(_TEXT_ONLY - {"cut"} if in_transcript else _TEXT_ONLY)
