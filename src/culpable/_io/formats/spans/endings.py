"""How a span ended. LangGraph's control flow travels as exceptions, and is no failure."""

import re
from typing import Any

from culpable._io.formats.spans.span import Span
from culpable._model import Json
from culpable._model.text import shortened
from culpable._model.values.parsing import as_dict, as_list, parsed

_TRACEBACK = "Traceback (most recent call last)"
_REPR = re.compile(r"([A-Za-z_]\w*)\((.*)\)", re.DOTALL)
_TYPED = re.compile(r"(?:\w+\.)*(\w+)(:.*)?", re.DOTALL)
_PAUSE = re.compile(r"(GraphInterrupt|NodeInterrupt)\b|[(\[]Interrupt\(")
_CANCEL = re.compile(r"(CancelledError|GeneratorExit)\b")
_TO_PARENT = re.compile(r"(?:ParentCommand\b[:( ]*|(?=Command\(graph=))(.*)", re.DOTALL)
_GOTO = re.compile(r"goto=[\[(]?(?:Send\(node=)?'([^']+)'")


def fail(span: Span, message: str | None, kind: str | None = None) -> None:
    """End a span with an error, unless the exception was only LangGraph's control flow."""
    text = _error_text(message or "", kind)
    if not note_control_flow(span, text):
        span.error, span.ending = shortened(text, 10_000) or "Error", "raised"


def note_control_flow(span: Span, text: str) -> bool:
    """If an error's text is a pause, a cancellation or a command, note so and return `True`."""
    command = _TO_PARENT.match(text)
    if _PAUSE.match(text):
        span.ending = "paused"
    elif _CANCEL.match(text):
        span.ending = "cancelled"
    elif command:
        span.goto = tuple(_GOTO.findall(text)[-1:])
        fields = as_list(parsed(f"[{command[1]}]", reprs=True))[:1]
        if span.output is None and fields:
            span.output = update_of(as_dict(fields[0]))
    else:
        return False
    return True


def update_of(command: dict[str, Any]) -> Json:
    """The update of a `Command`, which older releases of LangGraph keep as a list of pairs."""
    update = command.get("update")
    if isinstance(update, list) and all(
        isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) for pair in update
    ):
        return dict(update)
    return update


def _error_text(message: str, kind: str | None) -> str:
    """`Type: message`, from a repr, a traceback or both."""
    before, _, traceback = (part.strip() for part in message.partition(_TRACEBACK))
    if kind:
        kind = kind.rpartition(".")[2]
        if before.startswith(kind):
            return before
        return _typed(kind, before)
    call = _REPR.fullmatch(before)
    if call:
        kind, text = call.groups()
        arguments = as_list(parsed(f"[{text}]", reprs=True))
        if len(arguments) == 1 and isinstance(arguments[0], str):
            text = arguments[0]
        return _typed(kind, text)
    if before or not traceback:
        return before.partition("\n    at ")[0].strip()  # Without JavaScript's stack.
    last_line = traceback.splitlines()[-1]
    typed = _TYPED.fullmatch(last_line.strip())
    if typed:
        return typed[1] + (typed[2] or "")
    return last_line


def _typed(kind: str, message: str) -> str:
    if message:
        return f"{kind}: {message}"
    return kind


def passes_on(outer: Span, inner: Span) -> bool:
    """Whether the error of `outer` is only that of `inner`, as it is or wrapped."""
    if outer.error is None or inner.error is None:
        return False
    message = inner.error.partition(": ")[2] or inner.error
    if message in outer.error or outer.error in inner.error:
        return True
    # A status without a message says nothing of its own.
    return "Error" in (outer.error, inner.error) and inner is outer.children[-1]
