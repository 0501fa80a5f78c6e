"""Finding a judge's quotation in the record, however it was spaced, escaped or punctuated."""

import re
import unicodedata
from typing import NamedTuple

from culpable._evidence.judging.prompt import plain_text
from culpable._model import Json

# An escaped character, an escaped line break, a decimal point, or a letter or digit.
_PIECE = re.compile(r"\\+u(?P<code>[0-9a-fA-F]{4})|(?P<blank>\\+[nrt])|(?<=\d)\.(?=\d)|[^\W_]")
_ELLIPSIS = re.compile(r"\.{3,}|…")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])[\"'”)]*\s+(?![a-z])|(?<=[。！？])")  # noqa: RUF001
_BULLET = re.compile(r"\s*(?:[-*•#]+|\d+[.)])\s+")
_FEWEST_LETTERS = 4


class Span(NamedTuple):
    start: int
    end: int


class Passage:
    """A recorded value, as a text in which quotations are looked up."""

    def __init__(self, value: Json, heading: str = "") -> None:
        self.text = heading + plain_text(value)
        self._body_starts = len(heading)
        self._letters, self._spans = _letters_of(self.text)

    def find(self, quotation: str) -> Span | None:
        """Return where the quotation stands. Parts that an ellipsis divides must come in order."""
        parts = [_letters_of(part)[0] for part in _ELLIPSIS.split(quotation)]
        parts = [part for part in parts if part]
        if sum(map(len, parts)) < _FEWEST_LETTERS:
            return self._find_whole(quotation)
        places, position = [], 0
        for part in parts:
            place = self._place_of(part, position)
            if place is None:
                return None
            places.append(place)
            position = place + len(part)
        span = Span(self._spans[places[0]].start, self._spans[position - 1].end)
        return span if span.end > self._body_starts else None  # Our heading shows nothing.

    def words_at(self, span: Span) -> str:
        """Return the record's own words, with the signs and brackets that touch them."""
        start, end = span
        while start > 0 and _is_attached(self.text[start - 1]):
            start -= 1
        while end < len(self.text) and _is_attached(self.text[end]):
            end += 1
        return self.text[start:end]

    def sentence_at(self, span: Span) -> str:
        """Return the whole sentence that holds most of `span`, without its bullet."""
        starts = [0, *(found.end() for found in _SENTENCE_END.finditer(self.text))]
        sentences = map(Span, starts, [*starts[1:], len(self.text)])
        start, end = max(sentences, key=lambda s: min(s.end, span.end) - max(s.start, span.start))
        bullet = _BULLET.match(self.text, start, end)
        if bullet:
            start = bullet.end()
        return " ".join(self.text[start:end].split())

    def _find_whole(self, quotation: str) -> Span | None:
        """A few letters occur anywhere, so they count only as a whole value, such as `42`."""
        body = self.text[self._body_starts :]
        if body.strip() and body.strip() == quotation.strip().strip('"'):
            return Span(self._body_starts, len(self.text))
        return None

    def _place_of(self, letters: str, start: int) -> int | None:
        """Return the first place of `letters` that cuts no number in two: 16 is not in 164."""
        while (place := self._letters.find(letters, start)) >= 0:
            if not self._is_in_a_number(place) and not self._is_in_a_number(place + len(letters)):
                return place
            start = place + 1
        return None

    def _is_in_a_number(self, place: int) -> bool:
        if not 0 < place < len(self._letters):
            return False
        are_adjacent = self._spans[place - 1].end == self._spans[place].start
        return are_adjacent and self._letters[place - 1 : place + 1].isdigit()


def _letters_of(text: str) -> tuple[str, list[Span]]:
    """Return the letters and digits of a text in one case and form, and where each stands in it."""
    letters: list[str] = []
    spans: list[Span] = []
    for piece in _PIECE.finditer(text):
        if piece["blank"]:
            continue
        character = chr(int(piece["code"], 16)) if piece["code"] else piece[0]
        for letter in unicodedata.normalize("NFKD", character).casefold():
            if letter.isalnum() or piece[0] == ".":
                letters.append(letter)
                spans.append(Span(*piece.span()))
    return "".join(letters), spans


def _is_attached(character: str) -> bool:
    return not (character.isalnum() or character.isspace() or character in ",:;\\")
