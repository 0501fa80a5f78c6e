"""Secrets in a text, most of them under their names: in JSON, a `repr`, a URL or a header."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from culpable._model.patterns import lazy_pattern
from culpable._model.snapshot.secrets import LAST_WORDS, Hides, hides, hides_second, is_secret
from culpable._model.snapshot.unnamed import Found, looks_random, quick_search, unnamed
from culpable._model.values.marks import REDACTED

# Each search starts from one character, which is many times faster than from a set of them. It
# then looks back at how the names of secrets end.
_END = f"(?i:{'|'.join(sorted({word[-3:] for word in LAST_WORDS}))})"


def _after_a_name(mark: str, gaps: Iterable[str], otherwise: str = "") -> re.Pattern[str]:
    ways = "|".join(f"(?<={_END}{gap}{mark})" for gap in gaps)
    return lazy_pattern(f"{mark}(?:{ways}{otherwise})")


_AFTER_A_NAME = {
    ":": _after_a_name(":", ("", "[\"']", r'\\"', "[\"'] "), r'|(?<=\\\\":)|(?<=\\" :)'),
    "=": _after_a_name("=", ("", " ")),
    ",": _after_a_name(",", ("[\"']", r'\\"'), r'|(?<=\\\\",)'),
}
_LAST_NAME = lazy_pattern(r"""[\\"' ]*+([\w.-]+(?: [\w-]+)?)""")
_KEY = r"[\w. -]{1,64}+"
# JSON within JSON has a backslash before each quote, and three at the next depth.
_QUOTED_KEY = lazy_pattern(
    rf"""(?<!\\)(?P<opens>[\[(]\s*b?)?(?P<escape>\\*+)(?P<quote>["'])(?P<key>{_KEY})"""
    r"""(?P=escape)(?P=quote)\s*+(?(opens),|:)(?:\s|\\+n)*+b?"""
)
_NAMED = lazy_pattern(
    rf"""(?:name|key)\\*+["']\s*:\s*(?P<escape>\\*+)["'](?P<key>{_KEY})\\*+["']\s*,\s*"""
    r"""\\*+["']value\\*+["']\s*:\s*""",
    re.IGNORECASE,
)
_ASSIGNED = lazy_pattern(r"(?<![\w.-])(?P<key>[\w.-]{2,64}+) ?=(?!=) ?")
_LABEL = lazy_pattern(
    r"(?<![\w.-])(?P<key>[\w-]{2,64}+)(?:(?:\*\*)?:(?:\*\*)?|(?P<is> is\b):?)(?P<gap>[ \t]{0,16})"
)
_WORD_BEFORE = lazy_pattern(r"(?<!\w)\w{1,16} $")
_PASSWORD = lazy_pattern(r"(?:password|passphrase|passwd|pwd)$", re.IGNORECASE)
_SCHEME = lazy_pattern(r"(?:Basic |Bearer |Token )?")
_BEARER = lazy_pattern(r"\bBearer (?=[\w.~+/-]{0,40}\d)([\w.~+/=-]{12,})")
_PASSWORD_IN_URL = lazy_pattern(
    r"""://[^\s/:@"'\[]{0,256}+:"""
    # With `/`, `?` or `#` in it, it must not begin as a port does.
    r"""([^\s/?#"'<>]{1,256}|(?!\d*[/?#]|[{$<])[^\s"'<>@]{1,256}+)@"""
)
_IN_BRACES = lazy_pattern(r"\{([^{};\s]{0,200};[^{}]{0,200})\}")
_QUERY_VALUE = lazy_pattern(r"[^\s&;\"'\\,)<>]+")
# A password may hold any symbol, so a value goes on until something clearly ends it.
_VALUE_ENDS = (
    r"""[&,][\w.-]{1,64}=|;[\w .-]{1,64}=""",  # the next setting
    r"""\\{0,7}["'](?:[\s,:;)\]}>]|\.\s|\.?$|\\{1,8}["'n])""",  # the end of the string around it
    r"\\{1,8}[nr]|</|<br|<culpable:",  # the end of a line, or markup
    r"[\u3000-\u303f\uff00-\uff0f]",  # punctuation in scripts that have no spaces
)
_VALUE = lazy_pattern(rf"(?:(?!{'|'.join(_VALUE_ENDS)})\S)++")
_CLOSING = ".,;:)]}`"
_CALL_OR_INDEX = lazy_pattern(
    r"""\(?(?:[A-Za-z$]+|[A-Za-z_$]\w*[._][\w.]*)[(\[](?:.*[)\],]|[bfr]{0,2}["'].*|)[.;:}]*"""
)
_DOTTED_NAME = lazy_pattern(r"[A-Za-z_][\w.]*")
_AMOUNT = lazy_pattern(r"\d{1,3}(?:[,.]\d{3})+|\d+(?:-\d+)?-[a-z]+")
_CAPITAL_INSIDE = lazy_pattern(r"[a-z][A-Z]")
_SYMBOL = lazy_pattern(r"[!@#$%^&*?~+=|;<>\\]")
_JUDGED_BY = 256
_NUMBER = lazy_pattern(r"-?\d+(?![\w.])")
_QUOTE_OR_BRACKET = lazy_pattern(r"""(?<!\\)(\\*+)(["'])|[\[\]{}]""")
_TO_FILL_IN = lazy_pattern(
    r"\$?\{.*\}|<.*>|\$\{?[A-Z_]+|%\(?\w*\)?s|\W*|None|null|[Tt]rue|[Ff]alse"
)
_UNSET = lazy_pattern(r"YOUR(?:_[A-Z]+)+")  # Why a call was refused, so worth seeing.
_OF_A_SCHEMA = lazy_pattern(r"\W{1,12}(?:string|object|array)\b")
_IN_A_QUERY = frozenset({"key", "sig", "signature", "x-amz-credential", "x-goog-signature"})
_LONGEST_CONTAINER = 20_000


def has_clue(text: str) -> bool:
    """Whether a text may hold one of the usual secrets. It is quick, and nearly all texts fail."""
    # Every text of every step comes through here, so the cheapest test of each kind is first.
    searchable = text if text.isascii() else text.encode(errors="replace")
    if ":" in text or '"' in text or "'" in text or "=" in text:  # noqa: SIM102
        if ("@" in text and "://" in text) or _search_for_last_words()(searchable):
            return True
    return len(text) >= unnamed.shortest and unnamed.search(searchable)


def may_hold_secrets(text: str) -> bool:
    """Whether a text has a clue that stands a closer look, so that it must be read in full."""
    if not has_clue(text):
        return False
    if ("@" in text and "://" in text) or unnamed.may_be_in(text):
        return True
    marks = ":=," if '"' in text or "'" in text else ":="
    return any(_has_a_name(text, mark) for mark in marks)


@functools.cache
def _search_for_last_words() -> Callable[[str | bytes], bool]:
    """Return a search that spares most JSON `_has_a_name`, which is forty times slower."""
    words = "|".join("[_. -]?".join(word) for word in LAST_WORDS)
    return quick_search(rf"""(?i:{words})[_.-]*[\\"' ]*[:=,]""")


def _has_a_name(text: str, mark: str) -> bool:
    for found in _AFTER_A_NAME[mark].finditer(text):
        backwards = _LAST_NAME.match(text[max(0, found.start() - 80) : found.start()][::-1])
        words = backwards[1][::-1] if backwards else ""
        last = words.rpartition(" ")[2]
        if is_secret(last) or is_secret(words) or (mark == "=" and last.lower() in _IN_A_QUERY):
            return True
    return False


def without_secrets(text: str) -> tuple[str, list[str]]:
    """Return the text with a placeholder for each of the usual secrets, and those secrets."""
    return _replaced(text, [*_named(text, hides), *unnamed.found_in(text)])


def without_values(text: str, test: Hides) -> tuple[str, list[str]]:
    """The text with a placeholder for each value whose name passes `test`, and those values."""
    return _replaced(text, _named(text, test))


def _named(text: str, test: Hides) -> Iterator[Found]:
    yield from _under_quoted_keys(text, test)
    if "=" in text:
        yield from _assigned(text, test)
    yield from _labelled(text, test)
    yield from _passwords_in_urls(text)
    for found in _BEARER.finditer(text):
        yield Found(*found.span(1), [found[1]])


def _replaced(text: str, found: Iterable[Found]) -> tuple[str, list[str]]:
    pieces: list[str] = []
    secrets, done = [], 0
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if text.startswith(REDACTED, each.start) or _UNSET.fullmatch(text, each.start, each.end):
            continue
        if each.start >= done:
            pieces += text[done : each.start], each.replacement
        done = max(done, each.end)  # Secrets that overlap share one placeholder.
        secrets += each.secrets
    if not pieces:
        return text, secrets
    return "".join([*pieces, text[done:]]), secrets


def _passwords_in_urls(text: str) -> Iterator[Found]:
    for found in _PASSWORD_IN_URL.finditer(text):
        if not _TO_FILL_IN.fullmatch(found[1]):
            yield Found(*found.span(1), [found[1], unquote(found[1])])


def _under_quoted_keys(text: str, test: Hides) -> Iterator[Found]:
    """The values in JSON and in a `repr`: `"name": value`, a pair, or a name and value record."""
    for pattern in (_QUOTED_KEY, _NAMED):
        done = 0
        no_strings_until = 0
        for key in pattern.finditer(text):
            name, start, escape = key["key"], key.end(), key["escape"]
            if key.start() < done or not test(name, None):
                continue
            if not text.startswith(("[", "{"), start):
                found = _scalar_at(text, start, escape)
            elif start >= no_strings_until:
                found = _container_at(text, start, escape)
            else:
                continue
            if found is None:
                continue
            if not found.secrets:
                no_strings_until = found.end  # So that nested lists are not each read to the end.
                continue
            done, value = found.end, found.secrets[-1]
            is_pair = key.groupdict().get("opens")
            if hides_second(name, value, test) if is_pair else test(name, value):
                yield found


def _scalar_at(text: str, start: int, escape: str) -> Found | None:
    """Return the number, or the string that is not empty, that starts here."""
    if number := _NUMBER.match(text, start):
        return Found(start, number.end(), [number[0]], f'{escape}"{REDACTED}{escape}"')
    string = _string_at(text, start, escape)
    if string and string.start < string.end:
        return string
    return None


def _container_at(text: str, start: int, escape: str) -> Found | None:
    """The list or object that starts here, with the strings in it. `None` if it is a schema."""
    depth, at, secrets = 0, start, []
    while token := _QUOTE_OR_BRACKET.search(text, at, start + _LONGEST_CONTAINER):
        at = token.end()
        is_bracket = not token[2]
        if is_bracket:
            depth += 1 if token[0] in "[{" else -1
            if depth == 0:
                break
        elif string := _string_at(text, token.start(), escape):
            at = string.end + len(escape) + 1
            is_key = text[at : at + 8].lstrip().startswith(":")
            if not is_key:
                secrets += string.secrets
            elif string.secrets[0] == "type" and depth == 1 and _OF_A_SCHEMA.match(text, at):
                return None  # It only describes such a value.
    return Found(start, at, secrets, f'{escape}"{REDACTED}{escape}"')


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
    """Yield the values in `name=value`."""
    done = 0
    for key in _ASSIGNED.finditer(text):
        if key.start() >= done and (found := _assigned_value(text, key, test)):
            done = found.end
            yield found


def _assigned_value(text: str, key: re.Match[str], test: Hides) -> Found | None:
    """In a query or a connection string any value counts. Elsewhere it may be a line of code."""
    name, start = key["key"], key.end()
    before = text[max(0, key.start() - 1) : key.start()]
    is_in_query = before in ("?", "&")
    is_signature = is_in_query and name.lower() in _IN_A_QUERY
    if not (is_signature or test(name, None)):
        return None
    if text.startswith(('"', "'"), start):
        return _quoted_value(text, start, name, test)
    if braces := _IN_BRACES.match(text, start):
        return Found(*braces.span(), [braces[1]])
    pattern = _QUERY_VALUE if is_in_query and not _PASSWORD.search(name) else _VALUE
    written = _beginning(pattern, text, start)
    value = written.rstrip(_CLOSING)
    if _is_blank_to_fill(written):
        return None
    is_tight = " " not in key[0]
    is_option = is_in_query or before == ";" or text.startswith(";", start + len(value))
    is_variable = name.isupper() and value.isalpha() and not value.isupper()
    is_setting = is_tight and not is_signature and (is_option or is_variable)
    is_credential = _looks_like_a_credential(name, written)
    if _DOTTED_NAME.fullmatch(value) and not looks_random(value):  # Perhaps `user.apiKey`.
        is_credential = is_credential and any(map(str.isdigit, value))
    if not (is_setting or is_credential):
        return None
    if not (is_signature or test(name, value)):
        return None
    return _bare_value(pattern, text, start)


def _labelled(text: str, test: Hides) -> Iterator[Found]:
    """Yield the values in `Name: value`, and in `the password is value`."""
    done = 0
    for label in _LABEL.finditer(text):
        name = _secret_name(text, label, test)
        if name is None or label.start() < done:
            continue
        scheme = _SCHEME.match(text, label.end())
        start = scheme.end() if scheme else label.end()
        found = None
        if text.startswith(('"', "'"), start):
            if label["gap"] and not label["is"] and _PASSWORD.search(name):
                found = _quoted_value(text, start, name, test)
            start += 1
        elif text.startswith("`", start):
            start += 1
        if found is None:
            written = _beginning(_VALUE, text, start)
            # In a sentence, as in "the password is wrong!", the mark is no part of the word.
            judged = written.rstrip("!") if label["is"] else written
            if _looks_like_a_credential(name, judged) and test(name, written.rstrip(_CLOSING)):
                found = _bare_value(_VALUE, text, start)
        if found:
            done = found.end
            yield found


def _secret_name(text: str, label: re.Match[str], test: Hides) -> str | None:
    """The name in a label, of one word or of two as in `API key:`, if it is that of a secret."""
    name = label["key"]
    if label["is"] or not label["gap"]:  # Too loose for any name that ids and prose also use.
        return name if _PASSWORD.search(name) and test(name, None) else None
    if test(name, None):
        return name
    before = _WORD_BEFORE.search(text, max(0, label.start() - 18), label.start())
    if before and test(before[0] + name, None):
        return before[0] + name
    return None


def _quoted_value(text: str, start: int, name: str, test: Hides) -> Found | None:
    string = _string_at(text, start, "")
    if string is None:
        return None
    value = string.secrets[0]
    # The quote may close a string instead, as in `input("Password: ")`.
    is_code = "\n" in value or value.startswith((")", ", ", " +", ": "))
    if is_code or _TO_FILL_IN.fullmatch(value) or not test(name, value):
        return None
    return string


def _beginning(pattern: re.Pattern[str], text: str, start: int) -> str:
    """Return enough of a value to judge it by. Reading all of each would take quadratic time."""
    match = pattern.match(text, start, start + _JUDGED_BY)
    return match[0] if match else ""


def _bare_value(pattern: re.Pattern[str], text: str, start: int) -> Found | None:
    match = pattern.match(text, start)
    if match is None:
        return None
    value = match[0].rstrip(_CLOSING)
    # A last `!` or `?` may be the sentence's, so copies are looked for without it too.
    return Found(start, start + len(value), [value, value.rstrip("!?*"), unquote(value)])


def _looks_like_a_credential(name: str, written: str) -> bool:
    """Whether an unquoted value is a secret, and not a word, a link, code or a blank to fill in."""
    value = written.rstrip(_CLOSING)
    is_password = _PASSWORD.search(name) is not None
    if len(value) < (6 if is_password else 8) or "://" in value or _AMOUNT.fullmatch(value):
        return False
    if _CALL_OR_INDEX.fullmatch(written) or _is_blank_to_fill(written):
        return False
    if not value[0].isascii() and value[:3].isalpha():
        return False  # A sentence in a script that has no spaces.
    if any(map(str.isdigit, value)) or _SYMBOL.search(value.strip("*").rstrip("?")):
        return True
    return len(_CAPITAL_INSIDE.findall(value)) >= (2 if is_password else 3) or looks_random(value)


def _is_blank_to_fill(written: str) -> bool:
    """Whether a value only stands for a secret, as `${PASSWORD}`, `<key>` and `****` do."""
    bare = written.rstrip(_CLOSING), written.rstrip(".,;)")
    return any(map(_TO_FILL_IN.fullmatch, bare))
