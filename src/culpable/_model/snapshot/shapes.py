"""Secrets that give themselves away by their shape: vendors' keys, JWTs and private keys."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from culpable._model.patterns import lazy_pattern
from culpable._model.values.marks import REDACTED


class Found(NamedTuple):
    """A stretch of a text to hide."""

    start: int
    end: int
    secrets: list[str]
    """The texts whose copies are to be hidden too."""
    replacement: str = REDACTED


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

CLUES = (*_VENDORS, rf"eyJ{_URL_SAFE}{{10,}}\.", _PEM_HEADER)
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


def by_shape(text: str) -> Iterator[Found]:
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
    """An access key's id, and its secret half, which has no prefix but tends to follow it."""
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
