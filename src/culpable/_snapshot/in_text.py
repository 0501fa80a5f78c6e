"""Secrets that stand in a text under their names: in JSON, a `repr`, a URL or a header."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from culpable._snapshot.secrets import Hides, hides_second, is_secret
from culpable._values.marks import REDACTED

# Each search starts from one character, which is many times faster than from a set of them. It
# then looks back at how the names of secrets end.
_END = (
    "(?i:key|eys|ken|ord|rds|swd|ase|ret|ets|ial|als|ing|str|ion|kie|ies|jwt|dsn|pwd|sig|ure|eam)"
)
_AFTER_A_NAME = {
    mark: re.compile(rf"{mark}(?:{'|'.join(f'(?<={_END}{gap}{mark})' for gap in gaps)}{more})")
    for mark, gaps, more in (
        (":", ("", "[\"']", r'\\"', "[\"'] "), r'|(?<=\\\\":)|(?<=\\" :)'),
        ("=", ("", " "), ""),
        (",", ("[\"']", r'\\"'), r'|(?<=\\\\",)'),
    )
}
_LAST_NAME = re.compile(r"""[\\"' ]*+([\w.-]+(?: [\w-]+)?)""")
_KEY = r"[\w. -]{1,64}+"
# JSON within JSON has a backslash before each quote, and three at the next depth.
_QUOTED_KEY = re.compile(
    rf"""(?<!\\)(?P<opens>[\[(]\s*b?)?(?P<escape>\\*+)(?P<quote>["'])(?P<key>{_KEY})"""
    r"""(?P=escape)(?P=quote)\s*+(?(opens),|:)(?:\s|\\+n)*+b?"""
)
_NAMED = re.compile(
    rf"""(?:name|key)\\*+["']\s*:\s*(?P<escape>\\*+)["'](?P<key>{_KEY})\\*+["']\s*,\s*"""
    r"""\\*+["']value\\*+["']\s*:\s*""",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(r"(?<![\w.-])(?P<key>[\w.-]{2,64}+) ?=(?!=) ?")
_HEADER = re.compile(r"(?<![\w.-])(?P<key>[\w-]{2,64}+): ")
_BEARER = re.compile(r"\bBearer (?=[\w.~+/-]{0,40}\d)([\w.~+/=-]{12,})")
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@\"']{0,256}+:([^\s/?#\"'<>]{1,256})@")
_BARE = re.compile(r"\{[^{};\s]*;[^{}]{0,200}\}|[^\s&;\"'\\,)<>]+")
_NUMBER = re.compile(r"-?\d+(?![\w.])")
_QUOTE_OR_BRACKET = re.compile(r"""(?<!\\)(\\*+)(["'])|[\[\]{}]""")
_TO_FILL_IN = re.compile(r"\{.*\}|<.*>|\$\{?[A-Z_]+\}?|%\(?\w*\)?s|\W*|None|null|[Tt]rue|[Ff]alse")
_UNSET = re.compile(r"YOUR(?:_[A-Z]+)+")  # Why a call was refused, so worth seeing.
_CREDENTIAL = re.compile(r"(?:Basic |Bearer |Token )?(?=\S{0,60}\d)[\w~+/=.-]{8,}")
_OF_A_SCHEMA = re.compile(r"\W{1,12}(?:string|object|array)\b")
_IN_A_QUERY = frozenset({"key", "sig", "signature", "x-amz-credential", "x-goog-signature"})
_LONGEST_CONTAINER = 20_000


class Found(NamedTuple):
    start: int
    end: int
    secrets: list[str]
    replacement: str = REDACTED


def may_hold_secrets(text: str) -> bool:
    """A quick search for a built-in name, which nearly all texts fail."""
    if ":" in text and (_has_a_name(text, ":") or ("@" in text and "://" in text)):
        return True
    if "=" in text and _has_a_name(text, "="):
        return True
    has_quotes = "'" in text or '"' in text
    return (has_quotes and _has_a_name(text, ",")) or ("B" in text and "Bearer " in text)


def _has_a_name(text: str, mark: str) -> bool:
    for found in _AFTER_A_NAME[mark].finditer(text):
        backwards = _LAST_NAME.match(text[max(0, found.start() - 80) : found.start()][::-1])
        words = backwards[1][::-1] if backwards else ""
        last = words.rpartition(" ")[2]
        if is_secret(last) or is_secret(words) or (mark == "=" and last.lower() in _IN_A_QUERY):
            return True
    return False


def without_secrets(text: str, test: Hides) -> tuple[str, list[str]]:
    """The text with a placeholder for each secret, and the secrets."""
    found = [*_under_quoted_keys(text, test), *_assigned(text, test), *_headers(text, test)]
    found += _passwords_in_urls(text)
    pieces: list[str] = []
    secrets, done = [], 0
    for each in sorted(found):
        is_no_secret = text.startswith(REDACTED, each.start) or _UNSET.fullmatch(text, *each[:2])
        if each.start >= done and not is_no_secret:
            pieces += text[done : each.start], each.replacement
            secrets += each.secrets
            done = each.end
    return ("".join([*pieces, text[done:]]) if pieces else text), secrets


def _passwords_in_urls(text: str) -> Iterator[Found]:
    for found in _PASSWORD_IN_URL.finditer(text):
        if not _TO_FILL_IN.fullmatch(found[1]):
            yield Found(*found.span(1), [found[1], unquote(found[1])])


def _under_quoted_keys(text: str, test: Hides) -> Iterator[Found]:
    for pattern in (_QUOTED_KEY, _NAMED):
        done = 0
        for key in pattern.finditer(text):
            if key.start() < done or not test(key["key"], None):
                continue
            if found := _value_at(text, key.end(), key["escape"]):
                done, value = found.end, found.secrets[-1] if found.secrets else None
                is_pair = key.groupdict().get("opens")
                if hides_second(key["key"], value, test) if is_pair else test(key["key"], value):
                    yield found


def _value_at(text: str, start: int, escape: str) -> Found | None:
    """The string, number, list or object that starts here."""
    placeholder = f'{escape}"{REDACTED}{escape}"'
    if number := _NUMBER.match(text, start):
        return Found(start, number.end(), [number[0]], placeholder)
    if not text.startswith(("[", "{"), start):
        string = _string_at(text, start, escape)
        return string if string and string.start < string.end else None
    depth, at, secrets = 0, start, []
    while token := _QUOTE_OR_BRACKET.search(text, at, start + _LONGEST_CONTAINER):
        at = token.end()
        if token[2] and (string := _string_at(text, token.start(), escape)):
            at = string.end + len(escape) + 1
            if not text[at : at + 8].lstrip().startswith(":"):
                secrets += string.secrets
            elif string.secrets[0] == "type" and depth == 1 and _OF_A_SCHEMA.match(text, at):
                return None  # A schema, which only describes such a value.
        elif not token[2] and not (depth := depth + (1 if token[0] in "[{" else -1)):
            break
    return Found(start, at, secrets, placeholder) if secrets else None


def _string_at(text: str, start: int, escape: str) -> Found | None:
    """The inside of the string whose quote is here. One that is cut short runs to the end."""
    quote = text[start + len(escape) : start + len(escape) + 1]
    if not text.startswith(escape, start) or quote not in ('"', "'"):
        return None
    start += len(escape) + 1
    end = len(text)
    for token in _QUOTE_OR_BRACKET.finditer(text, start):
        # Each backslash of the value itself is written as this many.
        if token[2] == quote and len(token[1]) % (2 * len(escape) + 2) == len(escape):
            end = token.end() - len(escape) - 1
            break
    forms = [text[start:end]]
    with contextlib.suppress(ValueError):
        for _ in range((len(escape) + 1).bit_length()):
            forms.append(json.loads(f'"{forms[-1]}"'))
    return Found(start, end, forms)


def _assigned(text: str, test: Hides) -> Iterator[Found]:
    """In a query or a connection string any value counts. Elsewhere it may be a line of code."""
    for key in _ASSIGNED.finditer(text) if "=" in text else ():
        before = text[max(0, key.start() - 2) : key.start()]
        is_option = before.endswith(("?", "&", ";")) and " " not in key[0]
        in_query = before.endswith(("?", "&")) and key["key"].lower() in _IN_A_QUERY
        if not (in_query or test(key["key"], None)):
            continue
        if string := _string_at(text, key.end(), ""):
            value = string.secrets[0]
            if "\n" not in value and not _TO_FILL_IN.fullmatch(value) and test(key["key"], value):
                yield string
        elif bare := _BARE.match(text, key.end()):
            value = bare[0].strip("{}") if ";" in bare[0] else bare[0]
            is_setting = (is_option and not in_query) or text.startswith(";", bare.end())
            is_setting = is_setting and " " not in key[0] and not _TO_FILL_IN.fullmatch(value)
            is_hidden = in_query or test(key["key"], value)
            if is_hidden and (is_setting or _CREDENTIAL.fullmatch(value.replace("%", ""))):
                yield Found(*bare.span(), [value, unquote(value)])


def _headers(text: str, test: Hides) -> Iterator[Found]:
    for found in _BEARER.finditer(text):
        yield Found(*found.span(1), [found[1]])
    for header in _HEADER.finditer(text):
        value = test(header["key"], None) and _CREDENTIAL.match(text, header.end())
        if value and test(header["key"], secret := value[0].rstrip(".")):
            yield Found(value.start(), value.start() + len(secret), [secret])
