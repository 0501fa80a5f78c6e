"""Secrets that stand in a text with no name: known by their shape, or from the environment."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from pydantic_core import SchemaValidator, core_schema

from culpable._model.patterns import lazy_pattern
from culpable._model.snapshot.cache import SizedCache
from culpable._model.snapshot.known import forms_of, places_of
from culpable._model.snapshot.secrets import is_secret
from culpable._model.values.marks import REDACTED

_SHORTEST_SHAPE = 16
_CLUE_LENGTH = 32
_BYTES_REMEMBERED = 8_000_000
_IN_PROSE = r"ass(?:word|phrase)(?: is|\*\*:)|Bearer "
"""The names that have no `:` or `=` right after them, which the search for names would miss."""

# The shapes of keys
_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = "[A-Za-z0-9_-]"

# Each pattern is also read by Rust's engine, which has no lookaround.
_VENDORS = (
    # OpenAI, Anthropic, OpenRouter, DeepSeek and Langfuse; Cerebras; NVIDIA; Tavily
    rf"(?:sk|csk|nvapi|tvly)-{_URL_SAFE}{{20,}}",
    # GitLab; Google OAuth; Slack
    rf"(?:glpat|GOCSPX|xox[abcdeprs]|xapp)-{_URL_SAFE}{{20,}}",
    # xAI; Perplexity
    rf"(?:xai|pplx)-{_ALNUM}{{32,}}",
    # GitHub; Hugging Face; Groq; Replicate; npm; Notion; Linear; Shopify; ElevenLabs
    rf"(?:gh[opsru]|hf|gsk|r8|npm|ntn|lin_api|shpat|sk)_{_ALNUM}{{30,}}",
    # Stripe
    rf"(?:[sr]k_live|[sr]k_test|whsec)_{_ALNUM}{{20,}}",
    # GitHub; LangSmith; Pinecone; Together; Supabase; Docker; DigitalOcean
    rf"(?:github_pat|lsv2|pcsk|tgp_v1|sb_secret|dckr_pat|dop_v1)_{_URL_SAFE}{{24,}}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16,}",  # AWS
    r"(?:ABSK|ATATT3)[A-Za-z0-9+/_=-]{60,}",  # Amazon Bedrock; Atlassian
    rf"AIza{_URL_SAFE}{{35,}}",  # Google
    rf"(?:ya29|hvs)\.{_URL_SAFE}{{24,}}",  # Google OAuth; Vault
    rf"SG\.{_URL_SAFE}{{22}}\.{_URL_SAFE}{{43,}}",  # SendGrid
    rf"pypi-AgE{_URL_SAFE}{{50,}}",
    r"dapi[0-9a-f]{32,}",  # Databricks
    r"hooks\.slack\.com/services/[A-Za-z0-9/]{40,}",
)
_PEM_HEADER = r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"

_CLUES = (*_VENDORS, rf"eyJ{_URL_SAFE}{{10,}}\.", _PEM_HEADER)
"""A text that matches none of these patterns holds no secret of a known shape."""

# An escape, such as the `\n` of JSON or the `%20` of a URL, ends a word too.
_WORD_START = rf"(?:(?<!{_ALNUM})|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})|(?<=\\u[0-9a-f]{{4}}))"
_KEY = lazy_pattern(rf"{_WORD_START}(?:{'|'.join(_VENDORS)})")
_JWT = lazy_pattern(rf"{_WORD_START}eyJ{_URL_SAFE}{{10,}}+(?:\.{{1,2}}{_URL_SAFE}++){{0,4}}")
_PEM = lazy_pattern(
    rf"{_PEM_HEADER}(?P<body>(?:[^-]|-(?!----))*+)(?P<footer>-----END [A-Z0-9 ]{{1,48}}-----)?"
)
_PEM_LINE = lazy_pattern(r"(?<!\\)[A-Za-z0-9+/=]{16,}")
_PEM_LINES = lazy_pattern(r"(?:(?:\s|\\+[nr])*+(?:[A-Za-z0-9+/=]{16,}|[\w-]+: [\w,-]+))*")
_AWS_SECRET = lazy_pattern(r"(?<![\w+/])[A-Za-z0-9+/]{40}(?![\w+/=])")
_AWS_ID_LENGTH = 20
_AWS_SECRET_WITHIN = 200
_LONG_WORD = lazy_pattern(rf"{_ALNUM}{{20}}")
_CHANGE_OF_KIND = lazy_pattern(r"[a-z](?=[A-Z])|[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])")
_BLANK_TO_FILL = lazy_pattern(r"[xX.*0]{12}")

# The names and values of environment variables
_SHORTEST_VALUE = 8
_LONGER_THAN_WORDS = 16
_WORDS = lazy_pattern(r"(?:(?:[A-Z]?[a-z]++|[A-Z]++)(?:[-_ ]|$))+")
_PERHAPS_SECRET = lazy_pattern(r"(?:^|_)(?:KEY|TOKEN|PASS|PWD|PAT|SECRET|AUTH)(?:_\d+)?$")
_PUBLIC = lazy_pattern(r"PUBLIC|PUBLISHABLE|^(?:OLD)?PWD$|^GPG_KEY$")
_PATH = lazy_pattern(r"(?:~|\.{0,2}|[A-Z]:)[/\\][\w./\\ -]*|[\w./-]+\.(?:json|pem|key|txt|ya?ml)")
_PASSWORD_IN_URL = lazy_pattern(r"[\w+:-]+://[^\s/:@]*:(?![{<]|\$[{A-Z])([^\s/]+)@")


class Found(NamedTuple):
    """A stretch of a text to hide."""

    start: int
    end: int
    secrets: list[str]
    """The texts whose copies are to be hidden too."""
    replacement: str = REDACTED


class UnnamedSecrets:
    """Searches texts for keys of known shapes and for the environment's secrets."""

    def __init__(self) -> None:
        self.from_environment: frozenset[str] = frozenset()
        self.shortest = 0
        """A shorter text holds none."""
        self.search: Callable[[str | bytes], bool] = self._first_search
        """Whether a text may hold one. It takes ASCII text, or bytes in UTF-8."""
        self.searched: SizedCache[Any] = SizedCache(_BYTES_REMEMBERED)
        """What came of the long texts that were searched since the secrets last changed.

        Read this attribute before a search, and put the result into the cache that it gave.
        """
        self._variables: Mapping[object, object] | None = None

    def refresh(self) -> frozenset[str]:
        """Read the environment again if it has changed, and return its secrets."""
        now = _variables()
        if now != self._variables:
            variables = dict(now)
            secrets = frozenset(_secrets_in_environment())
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
        yield from _by_shape(text)
        for secret in self.from_environment:
            for form in forms_of(secret):
                for start in places_of(form, text):
                    yield Found(start, start + len(form), [secret])

    def _first_search(self, text: str | bytes) -> bool:
        self.refresh()
        return self.search(text)


def _search_for(secrets: frozenset[str]) -> Callable[[str | bytes], bool]:
    """Return one search for all clues at once, which every text of every step goes through."""
    clues = [*_CLUES, _IN_PROSE]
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


def _by_shape(text: str) -> Iterator[Found]:
    """The vendors' keys, JWTs and private keys in a text. Ids and hashes have no such shape."""
    for match in _KEY.finditer(text):
        key = match[0]
        if key.startswith(("AKIA", "ASIA")):
            yield from _aws_keys(text, match)
        elif looks_random(key):
            yield Found(*match.span(), [key])
    for match in _JWT.finditer(text):
        # With no dots it is only encoded JSON, such as a page's cursor.
        if match[0].count(".") >= 2 or ".eyJ" in match[0]:
            yield Found(*match.span(), [match[0]])
    yield from _private_keys(text)


def looks_random(text: str) -> bool:
    """Whether a text looks generated, and not like words joined by dashes or a blank to fill in."""
    if _BLANK_TO_FILL.search(text) and len(set(text)) < 20:
        return False
    return bool(_LONG_WORD.search(text)) or len(_CHANGE_OF_KIND.findall(text)) >= 5


def _aws_keys(text: str, match: re.Match[str]) -> Iterator[Found]:
    """Yield an access key's id, and its secret half, which has no prefix but tends to follow it."""
    key_id = match[0]
    is_word = key_id.startswith("ASIA") and key_id.isalpha()
    if len(key_id) != _AWS_ID_LENGTH or is_word:
        return
    yield Found(*match.span(), [key_id])
    secret = _AWS_SECRET.search(text, match.end(), match.end() + _AWS_SECRET_WITHIN)
    if secret and not (secret[0].islower() or secret[0].isupper()):  # A hash has one case.
        yield Found(*secret.span(), [secret[0]])


def _private_keys(text: str) -> Iterator[Found]:
    """PEM blocks, whole or cut short. Certificates and public keys are no secrets."""
    for block in _PEM.finditer(text):
        start, end = block.span()
        if not block["footer"]:
            body = _PEM_LINES.match(text, block.start("body"))
            end = body.end() if body else start
        lines = _PEM_LINE.findall(text, start, end)
        if lines:
            yield Found(start, end, lines)


def _variables() -> Mapping[object, object]:
    """Return the environment in a form that is quick to compare, to see whether it has changed."""
    # `os.environ` decodes every name and value that is read, which costs more than a step does.
    return getattr(os.environ, "_data", os.environ)  # type: ignore[arg-type]


def _secrets_in_environment() -> Iterator[str]:
    """The values of the variables whose names say that they are secret, and passwords in URLs."""
    for name, value in os.environ.copy().items():
        value = value.strip()
        if url := _PASSWORD_IN_URL.match(value):
            yield from filter(_is_distinctive, (url[1], unquote(url[1])))
        if _is_distinctive(value) and _names_a_secret(name.upper(), value):
            yield value


def _names_a_secret(name: str, value: str) -> bool:
    if _PUBLIC.search(name):
        return False
    if is_secret(name):
        # A variable may only say where the secret is kept. Base64 can begin with a slash too.
        return not _PATH.fullmatch(value) or ("." not in value and looks_random(value))
    # `SORT_KEY` is no secret and `MISTRAL_KEY` is one, so the value decides.
    is_long = len(value) >= _LONGER_THAN_WORDS
    return is_long and bool(_PERHAPS_SECRET.search(name)) and looks_random(value)


def _is_distinctive(value: str) -> bool:
    """Whether hiding a value spares ordinary text, as `postgres` or `not-needed` would not."""
    if len(value) >= _LONGER_THAN_WORDS:
        return True
    return len(value) >= _SHORTEST_VALUE and not _WORDS.fullmatch(value)


unnamed = UnnamedSecrets()
