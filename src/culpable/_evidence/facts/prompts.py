"""The latest part of what a model was told.

A history comes again with every call, so the signs read only this much of it.
"""

from functools import cached_property
from typing import TypeAlias

from pydantic_core import to_json

from culpable._evidence.facts.fields import cleaned
from culpable._evidence.facts.search import is_quoted, strings_in
from culpable._model import Json
from culpable._model.values.media import is_encoded, without_media
from culpable._model.values.messages import content_as_sent, is_history, is_message, role_of

_MOST_TEXT = 30_000
_MOST_MESSAGES = 500


_Said: TypeAlias = tuple[str, bool]
"""The text of a message, and whether it is the model's own."""
MessagesRead: TypeAlias = dict[int, _Said]
"""The messages that have been read, by their `id`. The prompts of one run share most of theirs."""


class RecentPrompt:
    """The last messages of a model's prompt. One is read only when a search gets that far back.

    Args:
        prompt: The input of a model call.
        read: The messages that other prompts of the run have read. It gains those of this one.
    """

    def __init__(self, prompt: Json, read: MessagesRead | None = None) -> None:
        self._read = {} if read is None else read
        self._unread = prompt[-_MOST_MESSAGES:] if is_history(prompt) else [prompt]
        self._room = _MOST_TEXT
        self._texts: list[str] = []
        """Of the messages read so far, the latest first."""
        self._told: list[str] = []
        """The same, without the model's own replies."""
        self._is_quoted: dict[str, bool] = {}

    @cached_property
    def text(self) -> str:
        """What the model was told, the latest first. Its own replies are left out."""
        while self._read_one_more():
            pass
        return cleaned(without_media("\n".join(self._told)))

    def quotes(self, value: str) -> bool:
        """Whether the model was told a value as it is, or had itself said so before."""
        if value not in self._is_quoted:
            self._is_quoted[value] = self._search(value)
        return self._is_quoted[value]

    def _search(self, value: str) -> bool:
        for text in self._texts:
            if value in text and is_quoted(value, text):
                return True
        while self._read_one_more():
            if is_quoted(value, self._texts[-1]):
                return True
        return False

    def _read_one_more(self) -> bool:
        """Read the next message back, unless there is none or enough has been read."""
        if not self._unread or self._room <= 0:
            return False
        message = self._unread.pop()
        said = self._read.get(id(message))
        if said is None:
            said = self._read[id(message)] = _said_in(message)
        text, is_the_models_own = said
        self._texts.append(text[: self._room])
        if not is_the_models_own:
            self._told.append(self._texts[-1])
            self._room -= len(text)
        return True


def _said_in(message: Json) -> _Said:
    content, role = message, None
    if is_message(message):
        content, role = content_as_sent(message), role_of(message)
    is_the_models_own = role == "assistant"
    if isinstance(content, str) and not is_encoded(content):
        return content, is_the_models_own
    if role == "tool" and isinstance(content, (dict, list)):
        # An importer has parsed it. To write it out again is far quicker than to walk it.
        return without_media(to_json(content, indent=0).decode()[:_MOST_TEXT]), False
    texts = []
    room = _MOST_TEXT
    for text in strings_in(content):
        texts.append(text)
        room -= len(text) + 1
        if room < 0:
            break
    return "\n".join(texts), is_the_models_own
