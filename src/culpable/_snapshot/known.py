"""The secrets that a run has shown, and their copies in other texts."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from culpable._model import Json, Run
from culpable._values.marks import REDACTED
from culpable._values.paths import scalars_in

_SHORTEST = 6  # Anything shorter would match innocent text.
_WORDS = f"password secret string {REDACTED}"  # As would these, which people do use.
_FEW = 100
_SCHEME = re.compile(r"^(?:Bearer|Basic|Token) ")
_CUT = re.compile(r"\.\.\.|<culpable:cut ")


class KnownSecrets:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: set[str] = set()
        self._by_start: defaultdict[str, set[str]] = defaultdict(set)
        """Each form of each secret, by its first characters."""
        self.add(secrets)

    def __len__(self) -> int:
        return len(self.secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret not in self.secrets and len(secret) >= _SHORTEST and secret not in _WORDS:
                self.secrets.add(secret)
                for form in _forms_of(secret):
                    self._by_start[form[:_SHORTEST]].add(form)

    def hidden_in(self, text: str) -> str:
        """`text` with a placeholder for each secret, and for the start of one that was cut."""
        starts: Iterable[str] = self._by_start
        if len(self._by_start) > _FEW:
            starts = {text[at : at + _SHORTEST] for at in range(len(text) - _SHORTEST + 1)}
        present = [start for start in starts if start in self._by_start and start in text]
        forms = sorted((f for s in present for f in self._by_start[s]), key=len, reverse=True)
        for form in forms:
            text = text.replace(form, REDACTED)
        for cut in reversed(list(_CUT.finditer(text))) if forms else ():
            text = self._without_stump(text[: cut.start()], forms) + text[cut.start() :]
        return text

    def _without_stump(self, text: str, forms: list[str]) -> str:
        for form in forms:
            at = text.find(form[:_SHORTEST], max(0, len(text) - len(form)))
            if at >= 0 and form.startswith(text[at:]):
                return text[:at] + REDACTED
        return text


def _forms_of(secret: str) -> set[str]:
    """As it is, and as JSON, a `repr`, a URL and a page would write it."""
    forms = {secret, _SCHEME.sub("", secret)}
    for text in list(forms):
        once = json.dumps(text)[1:-1]
        forms |= {once, json.dumps(once)[1:-1], once.replace("/", "\\/"), repr(text)[1:-1]}
        forms |= {json.dumps(text, ensure_ascii=False)[1:-1], html.escape(text)}
        raw = text.encode(errors="backslashreplace")
        forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {form for form in forms if len(form) >= _SHORTEST and form not in _WORDS}


def secrets_behind(paused: Run, state: Json) -> Iterator[str]:
    """What a resumed run's state has in the places where its first part has placeholders.

    A paused run is stored without its secrets, so another process can learn them only from this.
    """
    shown: defaultdict[str, set[str]] = defaultdict(set)
    written = [paused.input, paused.output, *(step.output for step in paused.steps)]
    for key, text in scalars_in(written):
        # A placeholder alone would match each message of a history.
        if isinstance(text, str) and REDACTED in text and (text != REDACTED or key != "content"):
            shown[key].add(text)
    for key, text in scalars_in(state) if shown else ():
        for each in shown.get(key, ()) if isinstance(text, str) else ():
            yield from _between(each.split(REDACTED), text)


def _between(parts: list[str], text: str) -> list[str]:
    if not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return []
    rest, found = text[len(parts[0]) : len(text) - len(parts[-1])], []
    for part in filter(None, parts[1:-1]):
        secret, is_there, rest = rest.partition(part)
        if not is_there:
            return []
        found.append(secret)
    return [*found, rest]
