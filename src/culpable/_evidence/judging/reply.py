"""Reading what a model wrote back."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from culpable._evidence.judging.prompt import plain_text
from culpable._evidence.judging.question import Answer, Question
from culpable._model.record import Json
from culpable._model.text import one_line, quoted, shortened

_THINKING = "think|thinking|thought|reasoning"
_STARTS_THINKING = re.compile(rf"\s*(<({_THINKING})>|\[THINK\])", re.IGNORECASE)
_ENDS_THINKING = re.compile(rf"</({_THINKING})>|\[/THINK\]", re.IGNORECASE)
_FENCED = re.compile(r"```(?:json\w*)?(.*)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_LINE_END = re.compile(r"[ \t\r]*(\n|```|\Z)")
_SPELLING = re.compile(r"""\\+[nrt]|[\s\\"']""")
_MOST_TRIES = 200
_BOUNDS = ("maxLength", "maxItems")
_VERDICTS = {"pass": True, "fail": False, "unsure": None}
_ANSWER = {"type": "object", "required": ["verdict"], "properties": {"verdict": {"type": "string"}}}


def answer_in(question: Question, reply: Json) -> Answer:
    """Return the answer in a model's reply to the question's prompt, or raise `ValueError`."""
    recorded = [question.input, question.output, question.received, question.calls]
    data = data_in(reply, _ANSWER, plain_text(recorded))
    verdict = data["verdict"].strip().lower()
    if verdict not in _VERDICTS:
        raise ValueError(f"the verdict is {quoted(verdict)}, not pass, fail or unsure")
    is_listed = verdict == "fail" and data.get("category") in question.categories
    return Answer(
        passed=_VERDICTS[verdict],
        reason=str(data.get("reason") or "").strip(),
        category=data["category"] if is_listed else None,
    )


def data_in(value: Any, schema: Json, prompt: str = "") -> Json:
    """Return the data in a reply that fits `schema`, or raise `ValueError`. A reply may be text.

    Among prose, JSON counts only if it ends a line, is no quotation from `prompt`, and has no
    rival. A model that cites a planted answer in order to reject it has not given that answer.
    """
    try:
        found = _found_in(value, schema, prompt) if isinstance(value, str) else [_strict(value)]
        problems = [_problem_with(data, schema) for data in found]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    fitting = [data for data, problem in zip(found, problems, strict=True) if not problem]
    if len({json.dumps(data, sort_keys=True) for data in fitting}) > 1:
        raise ValueError("it holds several different answers")
    if fitting:
        return fitting[0]
    if problems:
        raise ValueError(problems[-1])
    raise ValueError(f"no answer in JSON in {quoted(value)}" if value.strip() else "it is empty")


def _found_in(text: str, schema: Json, prompt: str) -> list[Json]:
    """Return each value that a text may give as its answer, after any thinking."""
    starts = [0, *(end.end() for end in _ENDS_THINKING.finditer(text))]
    if len(starts) > _MOST_TRIES:
        return []
    whole: list[Json] = next(filter(None, (_whole(text[start:]) for start in starts)), [])
    if whole and not _problem_with(whole[0], schema):
        return whole
    rest = text[starts[-1] :]
    if _STARTS_THINKING.match(rest):
        raise ValueError("it ends while the model is still thinking")
    if _may_be_text(schema) and rest.strip():
        return [rest.strip()]
    if whole:
        return whole
    quotable = _SPELLING.sub("", prompt)
    return [
        data
        for data in _ending_lines(rest)
        if _SPELLING.sub("", json.dumps(data, ensure_ascii=False)) not in quotable
    ]


def _whole(text: str) -> list[Json]:
    """Return the value that all of a text is, fenced or not, in a list. Else an empty list."""
    text = text.strip().removeprefix("\ufeff")
    fenced = _FENCED.fullmatch(text)
    try:
        return [_DECODER.decode(fenced[1] if fenced else text)]
    except ValueError:
        return []


def _ending_lines(text: str) -> Iterator[Json]:
    """Yield each object or array in a text that ends a line."""
    position = 0
    for _ in range(_MOST_TRIES):
        opening = _OPENING.search(text, position)
        if not opening:
            return
        try:
            data, position = _DECODER.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            if error.msg.startswith("Unterminated"):
                return
            # Skip what did parse: a part of a broken answer is not the answer.
            position = max(error.pos, opening.end())
            continue
        if _LINE_END.match(text, position):
            yield data
    raise ValueError("it holds too many pieces of JSON")


def _may_be_text(schema: Json) -> bool:
    kinds = schema.get("type") if isinstance(schema, dict) else None
    return kinds == "string" or (isinstance(kinds, list) and "string" in kinds)


def _strict(value: Any) -> Json:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"it is not JSON data: {error}") from None


def _problem_with(data: Json, schema: Json) -> str | None:
    # Slow to import, and a program without a judge never needs them.
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        # An empty registry, so that a `$ref` is never fetched from the network.
        errors = kind(schema, registry=referencing.Registry()).iter_errors(data)
        # Bounds on length only keep a small model from running on. A longer answer is still one.
        error = jsonschema.exceptions.best_match(e for e in errors if e.validator not in _BOUNDS)
    except Exception as failure:
        raise ValueError(one_line(f"the schema cannot be used: {failure}"[:200])) from None
    return error and one_line(shortened(f"at {error.json_path}, {error.message}", 200))


def _finite(text: str) -> float:
    number = float(text)
    return number if abs(number) != float("inf") else _refuse(text)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


# Not strict, since models put real line breaks inside strings.
_DECODER = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite, strict=False)
