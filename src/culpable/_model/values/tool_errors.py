"""Errors that a tool or a program returned instead of raising.

A result is an error if it opens like one, reports a failing exit code or HTTP status, is marked as
an error, or is an `{"error": ...}` object with no data beside it.
"""

import re

from culpable._model import Json, Step
from culpable._model.patterns import lazy_pattern
from culpable._model.text import quoted, shortened
from culpable._model.values.messages import is_result
from culpable._model.values.parsing import first, parsed

# Anchored at the start: a page or a log that a tool fetched may well mention errors further down.
_OPENING = lazy_pattern(
    r"""\s*+(?:
        (?:Error|ERROR|error|Exception|Fatal|FATAL|fatal)\s*(?::|\(\d+\):|\d{3}\b:?|code:\s*\d)
      | Error\ (?:(?!handling|logging|reporting|tracking|monitoring)[a-z]+ing
                 |occurred|in\ tool|while|from\ server)\b[^\n]{0,160}:
      | (?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::\s|\(['"])
      | An\ (?:unexpected\ )?error\ (?:has\ )?occurred\b
      | Traceback\ \(most\ recent\ call\ last\)
      | (?:Tool|Query|Command)\ (?:execution\ |call\ )?(?:error|failed):
      | (?:SQL|Database|API|HTTP)\ [Ee]rror(?:\ \d{3})?:
      | [Ee]xit\ ?code:\ -?[1-9]
      | (?:Command|Process)\b[^\n]{0,200}\ (?:exited|failed|returned)\ (?:with\ )?(?:non-zero\ )?
            (?:exit\ )?(?:code|status):?\ -?[1-9]
      | (?:(?:Failed|Unable)\ to|Could\ not)\ [a-z]+\b[^\n]{0,160}:\ \S
      | (?:Request|Search|Fetch|Lookup|Execution)\ (?:failed:|timed\ out\b)
      | MCP\ error\b | \[?ERROR\]\ | (?:/bin/)?(?:ba|z)?sh:\ [^\n]{1,80}not\ found
      | [45]\d\d\ (?:Client|Server)\ Error:
    )""",
    re.VERBOSE,
)
_NO_ERROR = lazy_pattern(
    r"\s*+(?:error\s*+:\s*+)?(?:none|null|nil|false|ok|no(?: errors?)?|0)?\W*+$", re.I
)
_RAISED = lazy_pattern(r"[\w.]*(?:Error|Exception)\b")
_JSON_ERROR = lazy_pattern(r"""["'](?:error|status|success|ok|is_?[eE]rror|\w*+(?<=[cC]ode))["']""")
_EXIT = lazy_pattern(r"\bexit(?:ed with)?(?: \w+)? ?(?:code|status):? (-?\d{1,9})", re.IGNORECASE)
_TRACEBACK = "Traceback (most recent call last)"
_FAILED_AT_THE_END = lazy_pattern(
    r"(?:\[Command failed with exit code|\nExit code:) -?[1-9]\d*\]?\s*\Z"
)
_STATUS_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_LONGEST_ENVELOPE = 2000
_ENVELOPE = frozenset(
    """error errors code error_code error_type status status_code message msg reason detail details
    type success ok body text""".split()  # noqa: SIM905
)


def returned_error(step: Step) -> str | None:
    """The error that a step which did not raise gave as its whole result, in one line."""
    if step.error:
        return None
    return error_in(step.output)


def error_in(value: Json, depth: int = 0) -> str | None:
    """The error that a tool's result, or the message that carries it, consists of."""
    if isinstance(value, str):
        return _error_in_text(value, depth)
    if isinstance(value, list):
        if len(value) == 1 and _is_content(value[0]):
            return error_in(value[0], depth + 1)
        return None
    if not isinstance(value, dict) or depth > 3:
        return None
    if value.get("isError") is True or value.get("is_error") is True:
        return _gist_of(_content(value))
    if _is_content(value):
        if value.get("status") == "error":
            return _gist_of(_content(value))
        return error_in(value.get("content", value.get("text")), depth + 1)
    return _failed_command(value) or _error_envelope(value)


def is_error_result(message: dict[str, Json]) -> bool:
    """Whether a tool's message is marked as an error, or consists of one."""
    return message.get("status") == "error" or bool(error_in(message.get("content")))


def _error_in_text(text: str, depth: int) -> str | None:
    if len(text) < _LONGEST_ENVELOPE and text[:1] == "{" and _JSON_ERROR.search(text):
        data = parsed(text, reprs=True)
        if data is text:
            return None
        return error_in(data, depth + 1)
    if _FAILED_AT_THE_END.search(text, max(len(text) - 60, 0)):
        return _gist_of(text)
    if _OPENING.match(text) and not _NO_ERROR.match(text):
        return _gist_of(text)
    return None


def _failed_command(report: dict[str, Json]) -> str | None:
    """The error in the report of a command that exited with a failing status."""
    status = first(report, *_STATUS_KEYS)
    has_output = not report.keys().isdisjoint(("stdout", "stderr", "output"))
    if type(status) is not int or status == 0 or not has_output:
        return None
    complaint = report.get("stderr") or report.get("error")
    printed = str(first(report, "stdout", "output"))
    # `grep` and `diff` exit with 1 to answer a question, and then complain of nothing.
    if status == 1 and not complaint and not error_in_report(printed):
        return None
    return f"exit status {status}: {_gist_of(str(complaint or printed))}"


def _error_envelope(value: dict[str, Json]) -> str | None:
    """The error in a mapping that holds nothing else, unlike the record of a job that failed."""
    for key, item in value.items():
        if item and key not in _ENVELOPE:
            return None
    code = value.get("status_code", value.get("status"))
    has_failed = (
        value.get("success") is False
        or value.get("status") == "error"
        or (type(code) is int and 400 <= code < 600)
    )
    error = value.get("error")
    if has_failed:
        error = error or first(value, "message", "msg", "reason", "detail", "body", "text")
        if not error and len(value) > 1:
            error = quoted(value)
    if not error or not isinstance(error, str | dict):
        return None
    if isinstance(error, dict):
        error = str(error.get("message", error))
    if _NO_ERROR.match(error):
        return None
    return _gist_of(error)


def exit_status(text: str) -> int | None:
    """The status with which a program's report opens, if it is one."""
    found = _EXIT.search(text, 0, 120)
    return int(found[1]) if found else None


def error_in_report(text: str) -> str | None:
    """The error in what a program printed: a traceback near its start, or a failing status."""
    return _gist_of(text) if _TRACEBACK in text[:300] or exit_status(text) else None


def _is_content(value: Json) -> bool:
    """Whether `value` is a tool's message, or a part of one that holds text."""
    return is_result(value) or (isinstance(value, dict) and value.get("type") == "text")


def _content(message: dict[str, Json]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return " ".join(str(p.get("text", p) if isinstance(p, dict) else p) for p in content)
    return str(content or "its status is error")


def _gist_of(text: str) -> str:
    """The line that says most: of a traceback the exception, of anything else the opening."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if _TRACEBACK in text:
        lines = [line for line in lines if _RAISED.match(line)][-1:] or lines
    return shortened(" ".join(lines[:2]), 300)
