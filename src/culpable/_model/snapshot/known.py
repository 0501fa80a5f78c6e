"""The secrets that a run has shown, and their copies in other texts."""

import functools
import html
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from culpable._model.patterns import lazy_pattern
from culpable._model.values.marks import REDACTED

_SHORTEST = 6  # Anything shorter would match innocent text.
_WORDS = f"password secret string {REDACTED}"  # As would these, which people do use.
_FEW = 100
_LONGEST_STUMP = 4096
_SCHEME = lazy_pattern(r"^(?:Bearer|Basic|Token) ")
_CUT = lazy_pattern(r"\.\.\.|<culpable:cut ")


class KnownSecrets:
    """A set of secrets that can be hidden in any text, in time linear in that text."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: set[str] = set()
        self.hash = 0
        """Equal for equal sets of secrets."""
        self._secret_by_form: dict[str, str] = {}
        self._forms_by_start: defaultdict[str, set[str]] = defaultdict(set)
        self._lengths_by_start: defaultdict[str, set[int]] = defaultdict(set)
        self.add(secrets)

    def __len__(self) -> int:
        return len(self.secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret in self.secrets or len(secret) < _SHORTEST or secret in _WORDS:
                continue
            self.secrets.add(secret)
            self.hash ^= hash(secret)
            for form in forms_of(secret):
                self._secret_by_form[form] = secret
                self._forms_by_start[form[:_SHORTEST]].add(form)
                self._lengths_by_start[form[:_SHORTEST]].add(len(form))

    def hidden_in(self, text: str, met: set[str]) -> str:
        """Return `text` with a placeholder for each secret, and for the start of one that was cut.

        Each secret that it holds in full is added to `met`.
        """
        pieces, done = [], 0
        for start in self._starts_in(text):
            end = self._end_of_secret(text, start, met)
            if end is None:
                continue
            if start >= done:
                pieces += [text[done:start], REDACTED]
            done = max(done, end)  # Secrets that overlap share one placeholder.
        if not pieces:
            return text
        return "".join([*pieces, text[done:]])

    def _starts_in(self, text: str) -> list[int]:
        """Return the places at which the first characters of some secret stand, in order."""
        starts = self._forms_by_start
        if len(starts) > _FEW:
            return [at for at in range(len(text)) if text[at : at + _SHORTEST] in starts]
        places: list[int] = []
        for start in starts:
            if start in text:
                places += places_of(start, text)
        return sorted(places)

    def _end_of_secret(self, text: str, at: int, met: set[str]) -> int | None:
        """Return where the secret that may begin here ends, whole or cut short, or `None`."""
        start = text[at : at + _SHORTEST]
        lengths = sorted(self._lengths_by_start[start], reverse=True)
        for length in lengths:
            form = text[at : at + length]
            if form in self._secret_by_form:
                met.add(self._secret_by_form[form])
                return at + len(form)
        reach = at + min(lengths[0], _LONGEST_STUMP) + len("<culpable:cut ")
        cut = _CUT.search(text, at + _SHORTEST, reach)
        if cut is None:
            return None
        stump = text[at : cut.start()]
        if any(form.startswith(stump) for form in self._forms_by_start[start]):
            return cut.start()
        return None


def places_of(part: str, text: str) -> Iterator[int]:
    """Yield each index at which `part` stands in `text`."""
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


@functools.lru_cache(maxsize=2048)
def forms_of(secret: str) -> frozenset[str]:
    """Return a secret as it is, and as JSON, a `repr`, a URL and a page would write it."""
    forms = {secret, _SCHEME.sub("", secret)}
    for text in list(forms):
        if text.isascii() and text.replace("-", "").replace("_", "").isalnum():
            continue  # Nothing escapes these characters.
        once = json.dumps(text)[1:-1]
        forms |= {once, json.dumps(once)[1:-1], once.replace("/", "\\/"), repr(text)[1:-1]}
        forms |= {json.dumps(text, ensure_ascii=False)[1:-1], html.escape(text)}
        raw = text.encode(errors="backslashreplace")
        forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return frozenset(form for form in forms if len(form) >= _SHORTEST and form not in _WORDS)
