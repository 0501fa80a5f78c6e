"""The value in a model's prompt that a new one is a near copy of.

Nothing here calculates. A figure that merely differs from its sources may be a sum, a share or a
suggestion, so only the marks of a slip in copying count.
"""

import re
from decimal import Decimal
from functools import cached_property
from itertools import islice

from culpable._evidence.facts.mentions import FIGURE, Mention, mentions_in
from culpable._evidence.facts.notations import squashed
from culpable._evidence.facts.search import significant_digits
from culpable._model.patterns import lazy_pattern

_MOST_FIGURES = 300
_MOST_NEAR_IDS = 20
_COINCIDENCE = 0.02
"""The highest chance that a right figure has the swapped digits of a given one."""
_YEARS = range(1900, 2100)
_SAME_WORDS = 4
_FEWEST_SAME_WORDS = 3
_LONGEST_LEAD = 56
"""The characters before a figure in which the words that lead up to it are looked for."""
_CLAUSE_END = lazy_pattern(r"[.!?;:]\s|\n")
_NONZERO = lazy_pattern("[1-9]")
_WORD = lazy_pattern(r"[^\W\d_]+")
_ID = lazy_pattern(r"(?<![\w-])(?=[\w-]{0,63}\d)[\w-]{4,64}(?![\w-])")
_LINK = lazy_pattern(r"(?:https?://|www\.)\S+")


class Originals:
    """The most recent part of a prompt, in which to look for what a model copied from.

    Args:
        text: What the model was told.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def candidates_for(self, claim: Mention) -> list[Mention]:
        """The given values that `claim` looks like a miscopy of."""
        if claim.kind == "id":
            return self._mistyped_ids(claim)
        if claim.kind == "url":
            return self._links_to_the_same_site(claim)
        if claim.kind == "number" and not claim.is_spelled:
            return self._swapped_figures(claim) or self._figures_in_the_same_words(claim)
        return []

    @cached_property
    def _ids(self) -> dict[str, str]:
        """Each id, with its letters and digits alone."""
        names = _ID.findall(self.text)
        return dict(zip(names, _without_hyphens(" ".join(names)).split(" "), strict=False))

    @cached_property
    def _text_without_hyphens(self) -> str:
        return _without_hyphens(self.text)

    def _mistyped_ids(self, claim: Mention) -> list[Mention]:
        """The given ids that are one slip away, or none if many are, as in a series."""
        written = squashed(claim.text)
        # One slip leaves the start or the end as it was.
        half = (len(written) - 1) // 2
        start, end = written[:half], written[len(written) - half :]
        if start not in self._text_without_hyphens and end not in self._text_without_hyphens:
            return []
        near = []
        for name, given in self._ids.items():
            may_be_near = given.startswith(start) or given.endswith(end)
            if may_be_near and _is_mistyped(given, written):
                near.append(Mention("id", name, frozenset([given])))
                if len(near) > _MOST_NEAR_IDS:
                    return []
        return near

    def _links_to_the_same_site(self, claim: Mention) -> list[Mention]:
        site = _site_of(claim)
        links = mentions_in(" ".join(dict.fromkeys(_LINK.findall(self.text))))
        # A page of a site whose home page was given is new, and takes the place of nothing.
        pages = [each for each in links if each.kind == "url" and each.readings != {site}]
        return [page for page in pages if _site_of(page) == site]

    @cached_property
    def _figures(self) -> list[re.Match[str]]:
        """The given figures, or none if there are so many that any figure is near to one."""
        figures = list(islice(FIGURE.finditer(self.text), _MOST_FIGURES + 1))
        if len(figures) > _MOST_FIGURES:
            return []
        return figures

    def _swapped_figures(self, claim: Mention) -> list[Mention]:
        """The given figures that differ from the claim by two neighbouring digits' places."""
        if _is_year(claim) or not self._may_have_swapped(claim.number):
            return []
        written = {found[0] for found in self._figures}
        if _may_be_chance(claim.number, len(written)):
            return []
        same_digits = sorted(significant_digits(claim.number).replace("0", ""))
        originals = []
        for text in sorted(written):
            if same_digits[0] not in text or sorted(_NONZERO.findall(text)) != same_digits:
                continue
            for given in mentions_in(text):
                if given.kind == "number" and _are_swapped(given.number, claim.number):
                    originals.append(given)
        return originals

    def _may_have_swapped(self, number: Decimal) -> bool:
        """Whether the text has the last digits of the number with some two of its digits swapped.

        Few figures pass this, and for the others those of the prompt need not be listed.
        """
        if _may_be_chance(number, figures_given=1):
            return False
        plain = _plain(number)
        for at in range(len(plain) - 1):
            pair = plain[at : at + 2]
            if "." in pair or pair[0] == pair[1]:
                continue
            whole, point, fraction = (plain[:at] + pair[::-1] + plain[at + 2 :]).partition(".")
            ending = whole[-3:] + point + fraction  # No separator of thousands stands in this.
            if ending in self.text or (point and ending.replace(".", ",") in self.text):
                return True
        return False

    @cached_property
    def _lower_text(self) -> str:
        return self.text.lower()

    def _has_words_together(self, words: list[str]) -> bool:
        """Whether the words stand close to one another anywhere in the text."""
        text = self._lower_text
        *_, second, longest = sorted(words, key=len)
        at = text.find(longest)
        while at >= 0:
            around = text[max(0, at - _LONGEST_LEAD) : at + _LONGEST_LEAD]
            if second in around and all(map(around.__contains__, words)):
                return True
            at = text.find(longest, at + len(longest))
        return False

    def _figures_in_the_same_words(self, claim: Mention) -> list[Mention]:
        """The figures that stand where the claim does, in a sentence that the model copied."""
        lead = _words_before(claim.before)
        if len(lead) < _FEWEST_SAME_WORDS or not self._has_words_together(lead):
            return []
        following = _word_after(claim.after)
        originals = []
        for found in self._figures:
            before = self.text[max(0, found.start() - len(claim.before) - 8) : found.start()]
            if lead[-1] not in before.lower():
                continue
            after = self.text[found.end() : found.end() + 24]
            if _words_before(before) != lead or _word_after(after) != following:
                continue
            sign = before[-1:].strip(" ")
            for given in mentions_in(sign + found[0] + after)[:1]:
                if given.kind == "number" and given.unit == claim.unit:
                    originals.append(given)
        return originals


def _without_hyphens(text: str) -> str:
    """A text in which each id is `squashed`."""
    return text.replace("-", "").replace("_", "").casefold()


def _is_mistyped(one: str, other: str) -> bool:
    """Whether two ids differ by a swap, or by one wrong, lost or added character.

    The next id in a series is no slip.
    """
    if min(len(one), len(other)) < 4 or max(len(one), len(other)) > 64:
        return False
    if len(one) == len(other):
        differences = sum(a != b for a, b in zip(one, other, strict=True))
        is_next = ord(other[-1]) - ord(one[-1]) == 1
        return (differences == 1 and not is_next) or _is_transposed(one, other)
    short, long = sorted((one, other), key=len)
    if len(long) - len(short) > 1:
        return False
    return any(long[:at] + long[at + 1 :] == short for at in range(len(long)))


def _is_transposed(one: str, other: str) -> bool:
    """Whether two neighbouring characters have changed places."""
    if len(one) != len(other):
        return False
    for at, (char, other_char) in enumerate(zip(one, other, strict=True)):
        if char != other_char:
            return other == one[:at] + one[at : at + 2][::-1] + one[at + 2 :]
    return False


def _are_swapped(given: Decimal, written: Decimal) -> bool:
    one, other = _plain(given), _plain(written)
    return one.find(".") == other.find(".") and _is_transposed(one, other)


def _plain(number: Decimal) -> str:
    return format(number.normalize(), "f")


def _may_be_chance(number: Decimal, figures_given: int) -> bool:
    """Whether a right figure might well have the swapped digits of one of so many others."""
    digits = len(significant_digits(number))
    if digits < 3:
        return number < 100 or figures_given > 1
    swaps = digits - 1
    return bool(figures_given * swaps / 10**digits > _COINCIDENCE)


def _is_year(number: Mention) -> bool:
    return number.text.isdecimal() and int(number.text) in _YEARS and not number.unit.dimension


def _words_before(text: str) -> list[str]:
    clause = _CLAUSE_END.split(text)[-1]
    return _WORD.findall(clause.lower())[-_SAME_WORDS:]


def _word_after(text: str) -> list[str]:
    clause = _CLAUSE_END.split(text)[0]
    return _WORD.findall(clause.lower())[:1]


def _site_of(link: Mention) -> str:
    (address,) = link.readings
    return str(address).partition("/")[0]
