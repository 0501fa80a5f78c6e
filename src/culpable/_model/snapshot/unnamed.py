"""Secrets that stand in a text with no name, known by their shape or from the environment."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from culpable._model.snapshot import environment, shapes
from culpable._model.snapshot.cache import SizedCache
from culpable._model.snapshot.known import forms_of, places_of
from culpable._model.snapshot.shapes import Found

_SHORTEST_SHAPE = 16
_CLUE_LENGTH = 32
_BYTES_REMEMBERED = 16_000_000
_IN_PROSE = r"ass(?:word|phrase)(?: is|\*\*:)|Bearer "
"""The names that have no `:` or `=` right after them, which the search for names would miss."""


class UnnamedSecrets:
    """Searches texts for keys of known shapes and for the environment's secrets."""

    def __init__(self) -> None:
        self.from_environment: frozenset[str] = frozenset()
        self.shortest = 0
        """A shorter text holds none."""
        self.search: Callable[[str | bytes], bool] = self._first_search
        """Whether a text may hold one. It takes ASCII text, or bytes in UTF-8."""
        self.searched: SizedCache[Any] = SizedCache(_BYTES_REMEMBERED)
        """What came of the texts and messages that were searched since the secrets last changed.

        Read this attribute before a search, and put the result into the cache that it gave.
        """
        self._variables: Mapping[object, object] | None = None

    def refresh(self) -> frozenset[str]:
        """Read the environment again if it has changed, and return its secrets."""
        now = environment.variables()
        if now != self._variables:
            variables = dict(now)
            secrets = frozenset(environment.secrets_in_environment())
            if secrets != self.from_environment or self._variables is None:
                self.search = _search_for(secrets)
                self.shortest = min([_SHORTEST_SHAPE, *map(len, secrets)])
                self.from_environment = secrets
                self.searched = SizedCache(_BYTES_REMEMBERED)
            self._variables = variables
        return self.from_environment

    def may_be_in(self, text: str) -> bool:
        return self.search(text if text.isascii() else text.encode(errors="replace"))

    def found_in(self, text: str) -> Iterator[Found]:
        if not self.may_be_in(text):
            return
        yield from shapes.by_shape(text)
        for secret in self.from_environment:
            for form in forms_of(secret):
                for start in places_of(form, text):
                    yield Found(start, start + len(form), [secret])

    def _first_search(self, text: str | bytes) -> bool:
        self.refresh()
        return self.search(text)


def _search_for(secrets: frozenset[str]) -> Callable[[str | bytes], bool]:
    """Return one search for all clues at once, which every text of every step goes through."""
    clues = [*shapes.CLUES, _IN_PROSE]
    for secret in secrets:
        for form in forms_of(secret):
            start = form[:_CLUE_LENGTH].encode(errors="replace").decode()
            clues.append("".join(f"\\x{{{ord(character):x}}}" for character in start))
    return quick_search("|".join(clues))


def quick_search(pattern: str) -> Callable[[str | bytes], bool]:
    """Return a function that says whether ASCII text, or bytes in UTF-8, holds a pattern.

    It uses the Rust engine inside pydantic, which looks for many words in one pass. Python's `re`
    is about a hundred times slower at that.
    """
    return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


unnamed = UnnamedSecrets()
