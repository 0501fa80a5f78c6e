"""The latest part of what a model was told, as one text.

A history comes again with every call, so the signs read only this much of it.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

from culpable._evidence.facts.fields import cleaned
from culpable._evidence.facts.search import is_quoted, strings_in
from culpable._model import Json
from culpable._model.values.media import is_encoded, without_media
from culpable._model.values.messages import content_of, is_history, is_message, role_of

_MOST_TEXT = 30_000
_MOST_MESSAGES = 500


class _Said(NamedTuple):
    """What one message says."""

    text: str
    is_the_models_own: bool


MessagesRead: TypeAlias = dict[int, _Said]
"""The messages that have been read, by their `id`. The prompts of one run share most of theirs."""


class RecentPrompt:
    """The last messages of a model's prompt.

    Args:
        prompt: The input of a model call.
        read: The messages that other prompts of the run have read. It gains those of this one.

    Attributes:
        text: What the model was told, the latest first. Its own replies are left out.
    """

    def __init__(self, prompt: Json, read: MessagesRead | None = None) -> None:
        if read is None:
            read = {}
        messages = [prompt]
        if is_history(prompt):
            messages = prompt[-_MOST_MESSAGES:]
        told, self._replies = [], []
        room = _MOST_TEXT
        for message in reversed(messages):
            said = read.get(id(message))
            if said is None:
                said = read[id(message)] = _said_in(message)
            if said.is_the_models_own:
                self._replies.append(said.text)
                continue
            told.append(said.text[:room])
            room -= len(said.text)
            if room <= 0:
                break
        self.text = cleaned(without_media("\n".join(told)))
        self._is_quoted: dict[str, bool] = {}

    @cached_property
    def _own_text(self) -> str:
        return "\n".join(self._replies)[:_MOST_TEXT]

    def quotes(self, value: str) -> bool:
        """Whether the model was told a value as it is, or had itself said so before."""
        answer = self._is_quoted.get(value)
        if answer is None:
            answer = is_quoted(value, self.text) or is_quoted(value, self._own_text)
            self._is_quoted[value] = answer
        return answer


def _said_in(message: Json) -> _Said:
    content, is_the_models_own = message, False
    if is_message(message):
        content = content_of(message)
        is_the_models_own = role_of(message) == "assistant"
    if isinstance(content, str) and not is_encoded(content):
        return _Said(content, is_the_models_own)
    texts = []
    room = _MOST_TEXT
    for text in strings_in(content):
        texts.append(text)
        room -= len(text) + 1
        if room < 0:
            break
    return _Said("\n".join(texts), is_the_models_own)
